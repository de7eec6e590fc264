//! The faults, and the operator who ends what only an operator can.

use outrigger::engine::{Class, Engine, PartitionStatus};

use crate::app::Health;
use crate::plan::{Nature, pick};
use crate::world::{Event, World};

impl World {
    pub fn fault(&mut self) {
        let (index, partition) = (self.random.usize(..self.nodes.len()), self.random.usize(..self.plan.logs.len()));
        let kind = pick(&mut self.random, &self.fault_kinds);
        self.trace(index, &("fault", kind, partition));
        match kind {
            0 => self.crash(index),
            1 => self.revoke(index, |own| own == partition),
            2 => self.revoke(index, |_| true),
            3 => self.evict(index),
            4 => self.unreliable = !self.unreliable,
            5 if self.nodes[index].engine.is_paused() => self.resume(index),
            5 => self.nodes[index].engine.pause(),
            _ => {
                let manners = [Class::Unreachable, Class::Rejected, Class::Failed, Class::TimedOut, Class::Later(None)];
                let down = Health::Down(pick(&mut self.random, &manners));
                let endpoint = &mut self.endpoints[self.random.usize(..self.plan.rules.endpoints)];
                endpoint.health = pick(&mut self.random, &[Health::Up, Health::Slow, Health::Flaky, down, down]);
                endpoint.period += 1;
            }
        }
        self.turn(index);
    }

    /// An operator's `resume` takes on the risk that an outage guards against.
    fn resume(&mut self, index: usize) {
        self.nodes[index].engine.resume();
        self.endpoints.iter_mut().for_each(|endpoint| endpoint.period += 1);
    }

    fn crash(&mut self, index: usize) {
        self.evict(index);
        self.lives += 1;
        let node = &mut self.nodes[index];
        (node.engine, node.life, node.timer) =
            (Engine::new(self.plan.rules.clone(), self.random.u64(..)), self.lives, None);
        node.assigned.clear();
        node.open.clear();
    }

    fn revoke(&mut self, index: usize, chosen: impl Fn(usize) -> bool) {
        let node = &mut self.nodes[index];
        for (_, assigned) in node.assigned.iter_mut().filter(|(partition, _)| chosen(**partition)) {
            assigned.revoked = true;
            node.engine.revoke(&[assigned.id], self.now);
        }
    }

    /// The coordinator gives the node's partitions to others, and the node hears of it only later.
    fn evict(&mut self, index: usize) {
        let held: Vec<_> =
            self.nodes[index].assigned.iter().map(|(partition, assigned)| (*partition, assigned.generation)).collect();
        for (partition, generation) in held {
            self.release(partition, generation);
            let delay = self.delay(3000);
            self.schedule(delay, index, Event::Lost { partition, generation });
        }
    }

    pub fn heal(&mut self) {
        self.unreliable = false;
        self.endpoints.iter_mut().for_each(|endpoint| endpoint.health = Health::Up);
        for index in 0..self.nodes.len() {
            if self.nodes[index].engine.is_paused() {
                self.resume(index);
            }
        }
    }

    /// Without a dead-letter topic, nothing else ends a message that can never be whole.
    pub fn skip_broken(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let holds_commit = |status: PartitionStatus| {
            Some((status.origin, status.oldest.filter(|oldest| oldest.state == "incomplete")?.offset))
        };
        let incomplete: Vec<_> = node.engine.partitions(self.now).filter_map(holds_commit).collect();
        for (origin, offset) in std::mem::take(&mut node.undecodable).into_iter().chain(incomplete) {
            let number = self.entry(origin.partition as usize, offset).message;
            if self.nodes[index].engine.skip(&origin, offset, false, self.now).is_ok() {
                let known =
                    self.plan.messages[number].nature == Nature::Broken || self.checks.settled.contains(&number);
                assert!(
                    known || self.plan.messages[number].route.is_none(),
                    "message {number} is held, though all of it is in the log"
                );
                self.checks.settled.insert(number);
            }
        }
    }
}
