//! One sidecar: an engine, and a stand-in for its Kafka client and its workers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use outrigger::engine::{Action, Commit, DeadLetter, Engine, Happened, Notice, Ordering, PartitionId, Request};
use outrigger::intake::{Incoming, Intake};
use outrigger::payload::{Assembler, Content, Encoding, Preset, Reason, Store};
use outrigger::prefetch::{Item, Prefetch, Steer};

use crate::blame::Blame;
use crate::checks::{Checks, Letter, Tenure};
use crate::plan::{HEALED, Log, Nature, Plan, number_of};
use crate::stalls::Progress;
use crate::world::{Event, World, topic_partition};
use crate::writes::replies_to;

pub struct Node {
    pub engine: Engine,
    /// Changes with each crash; an event for an earlier life is dropped.
    pub life: usize,
    pub assigned: BTreeMap<usize, Assigned>,
    /// The endpoint and size of each open request.
    pub open: Vec<(usize, u64)>,
    pub timer: Option<Duration>,
    /// The partition and offset of each bad message that its log has said is held.
    pub held: Vec<(usize, i64)>,
    pub intake: Intake,
    pub prefetch: Prefetch,
    pub blame: Blame,
    pub progress: Progress,
}

impl Node {
    pub fn new(plan: &Plan, life: usize, seed: u64) -> Self {
        // With no room on disk, what the store cannot keep in memory is read from the log again.
        let store = Store::new(plan.rules.buffer_size, std::env::temp_dir(), 0, plan.rules.max_size);
        let assembler = Assembler {
            format: Preset::Outrigger.into(),
            encoding: Encoding::None,
            max_size: plan.rules.max_size,
            store,
        };
        Self {
            engine: Engine::new(plan.rules.clone(), seed),
            life,
            assigned: BTreeMap::new(),
            open: Vec::new(),
            timer: None,
            held: Vec::new(),
            intake: Intake {
                routes: Arc::new(plan.routes()),
                assembler: Arc::new(assembler),
                transcoder: None,
                replay: None,
            },
            prefetch: Prefetch::with_room(plan.prefetch_room, Some(plan.fetch_size)),
            blame: Blame::default(),
            progress: Progress::default(),
        }
    }
}

pub struct Assigned {
    pub id: PartitionId,
    /// The coordinator's count of assignments when it made this one.
    pub generation: usize,
    /// Where its client fetches next; `None` from a pause until a seek.
    pub position: Option<i64>,
    pub revoked: bool,
    pub cut_short: bool,
    pub tenure: Tenure,
}

impl Assigned {
    pub fn start_fetching(&mut self, prefetch: &Prefetch, engine: &Engine) {
        self.position = Some(prefetch.next_to_fetch(self.id, engine).map_or(0, |next| next.offset));
    }

    fn fetch(&mut self, log: &Log, end: i64) -> Option<Item> {
        let position = self.position.filter(|&position| position < end)?;
        let next = log.entries.get(log.entries.partition_point(|entry| entry.record.offset < position));
        let record = next.map(|entry| entry.record.clone()).filter(|record| record.offset < end);
        self.position = Some(record.as_ref().map_or(end, |record| record.offset + 1));
        Some(
            record.map_or(Item::End(end), |record| {
                Item::Record(Incoming { record, leader_epoch: None, is_readable: true })
            }),
        )
    }
}

impl World {
    /// What the sidecar's loop does after any event.
    pub fn turn(&mut self, index: usize) {
        loop {
            let mut moved = false;
            while self.nodes[index].engine.wants_records() && self.read(index) {
                moved = true;
            }
            while let Some(action) = self.nodes[index].engine.poll_action(self.now) {
                moved = true;
                self.act(index, action);
            }
            if !(self.steer(index) || moved) {
                break;
            }
        }
        self.hand_over(index);
        self.nodes[index].engine.drain_settlements().for_each(drop);
        // It walks every pending message, so the few runs with thousands of them check less often.
        if self.plan.messages.len() < 1000 || self.random.u32(..1000) == 0 {
            self.nodes[index].engine.check_invariants();
            self.nodes[index].prefetch.check_invariants();
        }
        let (node, now) = (&mut self.nodes[index], self.now);
        let refills = [node.prefetch.refill_at(), node.prefetch.deadline(now)].into_iter().flatten();
        let wake = refills.filter(|&time| time > now).chain(node.engine.poll_timeout()).min();
        if let Some(time) = wake.filter(|&time| node.timer.is_none_or(|timer| time < timer)) {
            assert!(time > self.now, "the engine would spin");
            node.timer = Some(time);
            self.schedule(time - self.now, index, Event::Timer);
        }
    }

    /// Has the client follow the prefetch. True if it had to.
    fn steer(&mut self, index: usize) -> bool {
        let Node { prefetch, engine, assigned, .. } = &mut self.nodes[index];
        let mut has_steered = false;
        prefetch.steer(engine, |steer| {
            has_steered = true;
            let (id, position) = match steer {
                Steer::Pause(id) | Steer::Resume(id) => (id, None),
                Steer::Seek(id, place) => (id, Some(place.map_or(0, |place| place.offset))),
            };
            assigned
                .values_mut()
                .filter(|assigned| assigned.id == id)
                .for_each(|assigned| assigned.position = position);
        });
        has_steered
    }

    /// Fetches a few records of each partition, in a fixed order as Kafka's client does. True if that changed anything.
    fn refill(&mut self, index: usize) -> bool {
        let Node { prefetch, engine, assigned, .. } = &mut self.nodes[index];
        if prefetch.needs_steering() || prefetch.refill_at().is_none_or(|time| time > self.now) {
            return false;
        }
        if self.now < HEALED && self.random.u8(..50) == 0 {
            prefetch.start_again(self.plan.fetch_size, self.now);
            assigned.values_mut().for_each(|assigned| assigned.start_fetching(prefetch, engine));
            return true;
        }
        let ends: HashMap<_, _> = assigned.iter().map(|(&partition, own)| (own.id, self.log_ends[partition])).collect();
        let (per_partition, in_all) = (self.random.usize(1..20), self.random.usize(1..40));
        let mut has_fetched = false;
        let runs = assigned.iter_mut().flat_map(|(&partition, assigned)| {
            let (log, end) = (&self.plan.logs[partition], self.log_ends[partition]);
            std::iter::from_fn(move || Some((assigned.id, assigned.fetch(log, end)?, 1))).take(per_partition)
        });
        prefetch.refill(runs.take(in_all).inspect(|_| has_fetched = true), |id| Some(ends[&id]), self.now);
        has_fetched
    }

    /// Hands the engine one record, or one partition's end. False if there is nothing.
    fn read(&mut self, index: usize) -> bool {
        let has_fetched = self.refill(index);
        let (node, plan) = (&mut self.nodes[index], &self.plan);
        if !node.prefetch.has_ready() {
            if !node.prefetch.expects_more(self.now) {
                node.engine.handle_idle(self.now);
            }
            return has_fetched;
        }
        let Some((id, item)) = node.prefetch.take(&mut node.engine, self.now) else { return true };
        let (&partition, assigned) = node.assigned.iter_mut().find(|(_, assigned)| assigned.id == id).unwrap();
        let incoming = match item {
            Item::Record(incoming) => incoming,
            Item::End(end) => {
                node.engine.handle_end(id, end, self.now);
                return true;
            }
            Item::NewClient => {
                node.engine.handle_new_client(id);
                return true;
            }
        };
        let entry = plan.entry(partition, incoming.record.offset);
        let (record, message) = (&entry.record, &plan.messages[entry.message]);
        let tenure = &mut assigned.tenure;
        let known = [&tenure.inherited, &tenure.settled].iter().any(|known| known.contains(&entry.message));
        let taken_in = !message.chunked
            && message.route.is_some()
            && !assigned.revoked
            && !self.checks.settled.contains(&entry.message);
        if taken_in && !known && tenure.held.insert(entry.message, record.size()).is_none() {
            tenure.held_bytes += record.size();
        }
        let store = &node.intake.assembler.store;
        let arrival =
            node.intake.arrival(&topic_partition(partition), incoming, &node.engine, |part| store.keep(part, drop));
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
        match action {
            Action::Pause(id) => node.prefetch.set_stopped(id, true),
            Action::Resume(id) => node.prefetch.set_stopped(id, false),
            Action::Seek(id) => node.prefetch.seek(id),
            Action::Send(request) => self.send(index, request),
            Action::Commit(commits) => self.commit(index, commits),
            Action::Produce(letter) => self.dead_letter(index, &letter),
            Action::Write(write) => self.write(index, write),
            Action::Decode(messages) => {
                let delay = self.delay(3);
                self.schedule(delay, index, Event::Decoded(messages));
            }
            Action::Notify(Notice::DrainCutShort { topic_partition, .. }) => {
                node.assigned
                    .entry(topic_partition.partition as usize)
                    .and_modify(|assigned| assigned.cut_short = true);
            }
            Action::Notify(Notice::Rewound { why, .. }) => panic!("no log is rewound here, yet {why}"),
            Action::Notify(Notice::Message { happened, topic_partition, offset, error, .. }) => {
                let partition = topic_partition.partition as usize;
                let number = self.plan.entry(partition, offset).message;
                let is_bad = self.plan.messages[number].nature.is_refused() || error.starts_with("undecodable");
                match happened {
                    Happened::Discarded(reason) => {
                        assert!(matches!(reason, Reason::Orphan | Reason::Skipped));
                        node.assigned.entry(partition).and_modify(|assigned| assigned.tenure.let_go(number));
                        node.progress.note(self.now);
                    }
                    Happened::Held if is_bad && self.now >= HEALED => node.held.push((partition, offset)),
                    _ => {}
                }
            }
            Action::Notify(_) => {}
        }
    }

    fn send(&mut self, index: usize, mut request: Request) {
        let (node, plan) = (&mut self.nodes[index], &self.plan);
        node.open.push((request.endpoint, request.parcels.iter().map(|parcel| parcel.message.body.size()).sum()));
        Checks::requests_are_bounded(plan, &request, &node.open);
        node.blame.sent(&request);
        node.progress.sent(&request, plan.rules.attempts, self.now);
        let (mut numbers, mut generations) = (Vec::new(), Vec::new());
        for (position, parcel) in request.parcels.iter().enumerate() {
            let number = number_of(&parcel.message.head);
            let assigned = node.assigned.get_mut(&plan.messages[number].partition).unwrap();
            assert!(
                !assigned.revoked && plan.messages[number].route == Some(request.endpoint),
                "message {number} should not be sent"
            );
            let produced_at = plan.entry(plan.messages[number].partition, parcel.message.head.offset).produced_at;
            assert!(self.now + Duration::from_millis(1) >= produced_at + plan.rules.delay, "message {number} is early");
            Checks::arrives_whole(plan, parcel);
            Checks::little_is_repeated(&assigned.tenure, number);
            self.checks.order_holds(plan, &assigned.tenure, number, &request.parcels[..position]);
            assigned.tenure.unsettled.insert(number);
            numbers.push(number);
            generations.push(assigned.generation);
        }
        let messages: Vec<_> = numbers.iter().map(|&number| &plan.messages[number]).collect();
        let reaction = self.endpoints[request.endpoint].react(&messages, self.now, &mut self.random);
        self.checks.settled.extend(reaction.taken.iter().map(|&position| numbers[position]));
        // Behind a record that it named, the app may take records of other keys that the lane must send again.
        let counts = |&position: &usize| {
            let failed_before = |earlier: usize| {
                messages[earlier].partition == messages[position].partition && !reaction.taken.contains(&earlier)
            };
            plan.rules.ordering != Ordering::Partition
                || reaction.taken.len() == numbers.len()
                || !(0..position).any(failed_before)
        };
        let done = reaction
            .taken
            .iter()
            .copied()
            .filter(counts)
            .map(|position| (numbers[position], generations[position]))
            .collect();
        for &position in &reaction.taken {
            request.parcels[position].replies = replies_to(plan, numbers[position]);
        }
        if reaction.kills_app {
            self.schedule(reaction.after - Duration::from_micros(1), index, Event::Killed(request.endpoint));
        }
        let any_taken = !reaction.taken.is_empty();
        self.schedule(reaction.after, index, Event::Answer { request, answer: reaction.answer, done, any_taken });
    }

    fn dead_letter(&mut self, index: usize, letter: &DeadLetter) {
        let seen = self.examine(index, letter);
        let (written, acknowledged) = self.attempt();
        if written {
            self.checks.letter_shows(&self.plan, &seen);
        }
        let done = (seen.is_whole && acknowledged).then_some((seen.message, seen.generation));
        let delay = self.delay(50);
        self.schedule(delay, index, Event::Produced { ticket: letter.ticket, acknowledged, done });
    }

    /// Checks that there are grounds for it.
    pub fn examine(&mut self, index: usize, letter: &DeadLetter) -> Letter {
        let (partition, reason) = (letter.source.partition as usize, letter.defect.reason);
        let reread = &mut |offset| Ok(Some(self.plan.entry(partition, offset).record.clone()));
        let records = match &letter.content {
            Content::Plain(record) => vec![record.clone()],
            Content::Parts(content) => content.parts.iter().map(|part| part.load(reread).unwrap().unwrap()).collect(),
        };
        let number = number_of(&records[0]);
        let message = &self.plan.messages[number];
        let whole = !matches!(reason, Reason::Orphan | Reason::Incomplete);
        let was_seen_whole =
            message.nature == Nature::Broken || message.route.is_none() || self.checks.settled.contains(&number);
        let repeats = || records.iter().all(|record| self.plan.entry(partition, record.offset).repeat);
        assert!(whole || was_seen_whole || repeats(), "message {number} is {reason:?}, though all of it is in the log");
        let is_for_reply = letter.defect.detail.starts_with("cannot write its reply");
        assert!(
            !is_for_reply || message.nature == Nature::Unwritable,
            "message {number} is blamed for another's reply"
        );
        let node = &mut self.nodes[index];
        let generation = node.assigned[&partition].generation;
        if matches!(reason, Reason::Rejected | Reason::AttemptsExhausted) && !is_for_reply {
            node.blame.check_proof(&self.plan, number, generation);
        }
        let offsets = records.iter().map(|record| record.offset).collect();
        Letter { message: number, generation, offsets, is_whole: whole }
    }

    pub fn with_tenure(&self, index: usize, commit: Commit) -> (Commit, usize, HashSet<usize>) {
        let assigned = &self.nodes[index].assigned[&(commit.topic_partition.partition as usize)];
        (commit, assigned.generation, assigned.tenure.covered())
    }

    fn commit(&mut self, index: usize, commits: Vec<Commit>) {
        let commits = commits.into_iter().map(|commit| self.with_tenure(index, commit)).collect();
        let slow = self.now < HEALED && self.random.u8(..50) == 0;
        let delay = self.delay(if slow { 8000 } else { 20 });
        self.schedule(delay, index, Event::Commit(commits));
    }
}
