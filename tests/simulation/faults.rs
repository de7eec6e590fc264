//! The faults.

use std::time::Duration;

use outrigger::engine::{Answer, Class, Dependency};

use crate::app::{Health, failure};
use crate::node::Node;
use crate::plan::pick;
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
            6 => self.kill_app(partition % self.plan.rules.endpoints, 5000),
            _ => {
                let manners = [Class::Unreachable, Class::Rejected, Class::Failed, Class::TimedOut, Class::Later(None)];
                let down = Health::Down(pick(&mut self.random, &manners));
                let endpoint = &mut self.endpoints[self.random.usize(..self.plan.rules.endpoints)];
                endpoint.health = pick(&mut self.random, &[Health::Up, Health::Slow, Health::Flaky, down, down]);
            }
        }
        self.turn(index);
    }

    pub fn resume(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        for outage in node.engine.outages() {
            if let (Dependency::App(endpoint), false) = (outage.of, node.engine.is_paused()) {
                node.blame.vouch_for(endpoint);
            }
        }
        node.engine.resume(self.now);
    }

    /// The app dies, so its open requests break one after another. It is back within this many milliseconds.
    pub fn kill_app(&mut self, endpoint: usize, restart_millis: u64) {
        self.endpoints[endpoint].dead_until = self.now + Duration::from_millis(2) + self.delay(restart_millis);
        let is_open = |event: &Event| match event {
            Event::Answer { request, answer, .. } => {
                let class = answer.first_failure().map(|failure| failure.class);
                request.endpoint == endpoint && !matches!(class, Some(Class::Unreachable | Class::NotSent))
            }
            _ => false,
        };
        for (index, event) in self.cancel(is_open) {
            let Event::Answer { request, .. } = event else { unreachable!() };
            let (answer, delay) = (Answer::Failed(failure(Class::Broken)), self.delay(2));
            self.schedule(delay, index, Event::Answer { request, answer, done: Vec::new(), any_taken: false });
        }
    }

    fn crash(&mut self, index: usize) {
        self.evict(index);
        self.lives += 1;
        self.nodes[index] = Node::new(&self.plan, self.lives, self.random.u64(..));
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
        if self.plan.rules.exactly_once && self.plan.metadata_limit < 4096 {
            // The operator does as the status asks.
            self.plan.metadata_limit = 4096;
            (0..self.nodes.len()).for_each(|index| self.crash(index));
        }
        self.endpoints.iter_mut().for_each(|endpoint| endpoint.health = Health::Up);
        for index in 0..self.nodes.len() {
            if self.nodes[index].engine.is_paused() {
                self.resume(index);
            }
        }
    }
}
