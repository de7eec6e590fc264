//! One sidecar: an engine, and a stand-in for its Kafka client and its workers.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use outrigger::engine::{
    Action, Arrival, Commit, DeadLetter, Engine, Fate, KeyHash, Notice, Ordering, PartitionId, Request, Route, Shape,
    Wanted,
};
use outrigger::payload::{Content, Origin, Part, Reason};

use crate::app::Health;
use crate::checks::{Checks, Tenure};
use crate::plan::{HEALED, Nature, number_of};
use crate::world::{Event, World};

pub struct Node {
    pub engine: Engine,
    /// Changes with each crash; an event for an earlier life is dropped.
    pub life: usize,
    pub assigned: BTreeMap<usize, Assigned>,
    /// The endpoint and size of each open request.
    pub open: Vec<(usize, u64)>,
    pub timer: Option<Duration>,
    /// What its log has told the operator of.
    pub undecodable: Vec<(Arc<Origin>, i64)>,
}

pub struct Assigned {
    pub id: PartitionId,
    /// The coordinator's count of assignments when it made this one.
    pub generation: usize,
    pub position: i64,
    pub paused: bool,
    pub revoked: bool,
    pub cut_short: bool,
    pub tenure: Tenure,
}

impl World {
    /// What the sidecar's loop does after any event.
    pub fn turn(&mut self, index: usize) {
        loop {
            let mut read = false;
            while self.nodes[index].engine.wants_records() && self.read(index) {
                read = true;
            }
            while let Some(action) = self.nodes[index].engine.poll_action(self.now) {
                read = true;
                self.act(index, action);
            }
            if !(read || self.nodes[index].engine.wants_records() && self.read(index)) {
                break;
            }
        }
        self.hand_over(index);
        let node = &mut self.nodes[index];
        if let Some(time) = node.engine.poll_timeout().filter(|&time| node.timer.is_none_or(|timer| time < timer)) {
            assert!(time > self.now, "the engine would spin");
            node.timer = Some(time);
            self.schedule(time - self.now, index, Event::Timer);
        }
    }

    /// Hands the engine one record, or one partition's end. False if there is nothing.
    fn read(&mut self, index: usize) -> bool {
        let (node, plan) = (&mut self.nodes[index], &self.plan);
        let readable = |(partition, assigned): &(&usize, &mut Assigned)| {
            !assigned.paused && assigned.position < self.log_ends[**partition]
        };
        let mut candidates: Vec<_> = node.assigned.iter_mut().filter(readable).collect();
        if candidates.is_empty() {
            node.engine.handle_idle(self.now);
            return false;
        }
        let (&partition, assigned) = candidates.swap_remove(self.random.usize(..candidates.len()));
        let entries = &plan.logs[partition].entries;
        let next = entries.get(entries.partition_point(|entry| entry.record.offset < assigned.position));
        let Some(entry) = next.filter(|entry| entry.record.offset < self.log_ends[partition]) else {
            assigned.position = self.log_ends[partition];
            node.engine.handle_end(assigned.id, assigned.position);
            return true;
        };
        let (record, message) = (entry.record.clone(), &plan.messages[entry.message]);
        let offset = record.offset;
        // Kafka's client may hand out a record twice in a row.
        assigned.position = if self.random.u8(..100) == 0 { offset } else { offset + 1 };
        let tenure = &mut assigned.tenure;
        let known = [&tenure.inherited, &tenure.settled].iter().any(|known| known.contains(&entry.message));
        let taken_in = !message.chunked
            && message.route.is_some()
            && !assigned.revoked
            && !self.checks.settled.contains(&entry.message);
        if taken_in && !known && tenure.held.insert(entry.message, record.size()).is_none() {
            tenure.held_bytes += record.size();
        }
        let (key, route) = (record.key().map(KeyHash::of), message.route.map(|endpoint| Route { endpoint, rule: 0 }));
        let shape = match self.assembler.format.parse(&record).unwrap() {
            Some(chunk) => Shape::Chunk(Part::new(offset, record, 0), chunk),
            None if self.assembler.is_plain(&record) => Shape::Plain(record),
            None => Shape::Single(Part::new(offset, record, 0), None),
        };
        let arrival = Arrival {
            offset,
            timestamp: Some(offset),
            leader_epoch: None,
            origin: None,
            key,
            route,
            wanted: Wanted::Yes,
            shape,
        };
        node.engine.handle_record(assigned.id, arrival, self.now);
        // A lost partition's messages may have been settled by its next owner, unseen here.
        let current =
            node.assigned.iter().filter(|(partition, assigned)| assigned.generation == self.generations[**partition]);
        Checks::memory_is_bounded(plan, current.map(|(_, assigned)| assigned.tenure.held_bytes).sum());
        true
    }

    fn act(&mut self, index: usize, action: Action) {
        self.trace(index, &action);
        let node = &mut self.nodes[index];
        let mut by_id = |id, change: &dyn Fn(&mut Assigned)| {
            node.assigned.values_mut().filter(|assigned| assigned.id == id).for_each(change)
        };
        match action {
            Action::Pause(id) => by_id(id, &|assigned| assigned.paused = true),
            Action::Resume(id) => by_id(id, &|assigned| assigned.paused = false),
            Action::Seek(id, offset) => {
                by_id(id, &|assigned| assigned.position = offset.map_or(0, |place| place.offset))
            }
            Action::Send(request) => self.send(index, request),
            Action::Commit(commits) => self.commit(index, commits),
            Action::DeadLetter(letter) => self.dead_letter(index, &letter),
            Action::Assemble(messages) => {
                let delay = self.delay(3);
                self.schedule(delay, index, Event::Assembled(messages));
            }
            Action::Notify(Notice::DrainCutShort { origin, .. }) => {
                node.assigned.entry(origin.partition as usize).and_modify(|assigned| assigned.cut_short = true);
            }
            Action::Notify(Notice::Rewound { why, .. }) => panic!("no log is rewound here, yet {why}"),
            Action::Notify(Notice::Message { fate: Fate::Discarded(reason), .. }) => {
                assert!(matches!(reason, Reason::Orphan | Reason::Skipped))
            }
            Action::Notify(Notice::Message { fate: Fate::Held, origin, offset, error, .. })
                if self.mended && error.starts_with("undecodable") =>
            {
                node.undecodable.push((origin, offset));
            }
            Action::Notify(_) => {}
        }
    }

    fn outage(&self, endpoint: usize) -> Option<(usize, usize)> {
        matches!(self.endpoints[endpoint].health, Health::Down(_))
            .then_some((endpoint, self.endpoints[endpoint].period))
    }

    fn send(&mut self, index: usize, request: Request) {
        let outage = self.outage(request.endpoint);
        let (node, plan) = (&mut self.nodes[index], &self.plan);
        node.open
            .push((request.endpoint, request.deliveries.iter().map(|delivery| delivery.message.body.size()).sum()));
        Checks::requests_are_bounded(plan, &request, &node.open);
        let (mut numbers, mut generations) = (Vec::new(), Vec::new());
        for (position, delivery) in request.deliveries.iter().enumerate() {
            let number = number_of(&delivery.message.head);
            let assigned = node.assigned.get_mut(&plan.messages[number].partition).unwrap();
            assert!(
                !assigned.revoked && plan.messages[number].route == Some(request.endpoint),
                "message {number} should not be sent"
            );
            Checks::arrives_whole(plan, delivery);
            Checks::little_is_repeated(&assigned.tenure, number);
            self.checks.order_holds(plan, &assigned.tenure, number, &request.deliveries[..position]);
            self.checks.first_met.entry((node.life, number)).or_insert(outage);
            assigned.tenure.unsettled.insert(number);
            numbers.push(number);
            generations.push(assigned.generation);
        }
        let messages: Vec<_> = numbers.iter().map(|&number| &plan.messages[number]).collect();
        let reply = self.endpoints[request.endpoint].reply(&messages, self.mended, &mut self.random);
        self.checks.settled.extend(reply.taken.iter().map(|&position| numbers[position]));
        // Behind a record that it named, the app may take records of other keys that the lane must send again.
        let counts = |&position: &usize| {
            let failed_before = |earlier: usize| {
                messages[earlier].partition == messages[position].partition && !reply.taken.contains(&earlier)
            };
            plan.rules.ordering != Ordering::Partition
                || reply.taken.len() == numbers.len()
                || !(0..position).any(failed_before)
        };
        let done = reply
            .taken
            .iter()
            .copied()
            .filter(counts)
            .map(|position| (numbers[position], generations[position]))
            .collect();
        self.schedule(reply.after, index, Event::Answer { request, answer: reply.answer, done });
    }

    fn dead_letter(&mut self, index: usize, letter: &DeadLetter) {
        let records = match &letter.content {
            Content::Plain(record) => vec![record.clone()],
            Content::Parts(content) => {
                content.parts.iter().map(|part| part.load(&mut |_| Ok(None)).unwrap().unwrap()).collect()
            }
        };
        let number = number_of(&records[0]);
        let message = &self.plan.messages[number];
        let (partition, whole) = (message.partition, !matches!(letter.reason, Reason::Orphan | Reason::Incomplete));
        let was_seen_whole =
            message.nature == Nature::Broken || message.route.is_none() || self.checks.settled.contains(&number);
        let repeats = || records.iter().all(|record| self.entry(partition, record.offset).repeat);
        assert!(
            whole || was_seen_whole || repeats(),
            "message {number} is {:?}, though all of it is in the log",
            letter.reason
        );
        let outage = message.route.and_then(|endpoint| self.outage(endpoint));
        self.checks.outage_is_no_poison(&self.plan, self.nodes[index].life, number, letter.reason, outage);
        let (written, acknowledged) = self.attempt();
        if written {
            self.checks.given_up.extend(records.iter().map(|record| (partition, record.offset)));
            self.checks.settled.extend(Some(number).filter(|_| whole));
        }
        let generation = self.nodes[index].assigned[&partition].generation;
        let done = Some((number, generation)).filter(|_| whole && acknowledged);
        let delay = self.delay(50);
        self.schedule(delay, index, Event::DeadLettered { id: letter.id, acknowledged, done });
    }

    fn commit(&mut self, index: usize, commits: Vec<Commit>) {
        let own = |commit: Commit| {
            let assigned = &self.nodes[index].assigned[&(commit.origin.partition as usize)];
            let covered: HashSet<usize> = assigned.tenure.settled.clone();
            (commit, assigned.generation, covered)
        };
        let commits = commits.into_iter().map(own).collect();
        let slow = self.now < HEALED && self.random.u8(..50) == 0;
        let delay = self.delay(if slow { 8000 } else { 20 });
        self.schedule(delay, index, Event::Commit(commits));
    }
}
