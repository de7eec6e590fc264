//! The clock, the coordinator, and the events between them and the nodes.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use outrigger::engine::ledger::Identity;
use outrigger::engine::{Answer, Bookmark, Commit, CommitResult, Decoding, GiveUp, NotDecoded, Request, Ticket};
use outrigger::payload::TopicPartition;

use crate::app::{Endpoint, Health};
use crate::checks::{Checks, Tenure};
use crate::node::{Assigned, Node};
use crate::plan::{HEALED, Plan, pick};
use crate::writes::OpenWrite;

const TICK: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(200_000);

/// A message, and the generation of the assignment that hears of it.
type Done = (usize, usize);

#[derive(Debug)]
pub enum Event {
    Timer,
    Answer {
        request: Request,
        answer: Answer,
        done: Vec<Done>,
        any_taken: bool,
    },
    /// The app at this endpoint dies of a message.
    Killed(usize),
    Decoded(Vec<Decoding>),
    LookupEnded(u64),
    Produced {
        ticket: Ticket,
        acknowledged: bool,
        done: Option<Done>,
    },
    /// Each with its assignment's generation, and the messages that were settled when it was made.
    Commit(Vec<(Commit, usize, HashSet<usize>)>),
    Write(Box<OpenWrite>),
    Lost {
        partition: usize,
        generation: usize,
    },
}

pub struct World {
    pub plan: Plan,
    pub random: Rng,
    pub now: Duration,
    pub nodes: Vec<Node>,
    pub endpoints: Vec<Endpoint>,
    pub checks: Checks,
    pub log_ends: Vec<i64>,
    /// Only the assignment of a partition's present generation may commit.
    pub generations: Vec<usize>,
    pub fault_kinds: Vec<u8>,
    /// Whether commits, dead letters and spill files fail now and then.
    pub unreliable: bool,
    pub lives: usize,
    unowned: Vec<usize>,
    committed: Vec<Option<(i64, String)>>,
    /// By time and number, with the node and its life.
    events: BTreeMap<(Duration, u64), (usize, usize, Event)>,
    scheduled: u64,
    tracing: bool,
}

pub fn topic_partition(partition: usize) -> TopicPartition {
    TopicPartition { topic: "topic".into(), partition: partition as i32 }
}

fn identity(partition: usize) -> Identity {
    Identity::new("cluster", &topic_partition(partition), 7)
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let plan = Plan::new(&mut random);
        let partitions = plan.logs.len();
        let names_failures = plan.rules.batch_records > 1 && random.bool();
        Self {
            nodes: (0..plan.nodes).map(|life| Node::new(&plan, life, random.u64(..))).collect(),
            endpoints: (0..plan.rules.endpoints)
                .map(|_| Endpoint { health: Health::Up, dead_until: Duration::ZERO, names_failures })
                .collect(),
            checks: Checks::default(),
            log_ends: vec![0; partitions],
            generations: vec![0; partitions],
            fault_kinds: (0..9).filter(|&kind| kind == 8 || random.bool()).collect(),
            unreliable: false,
            lives: plan.nodes,
            unowned: (0..partitions).collect(),
            committed: vec![None; partitions],
            events: BTreeMap::new(),
            scheduled: 0,
            tracing: std::env::var_os("TRACE").is_some(),
            now: Duration::ZERO,
            plan,
            random,
        }
    }

    pub fn run(mut self) {
        self.trace(0, &self.plan.rules);
        let fault_gap = pick(&mut self.random, &[300, 3000, 30_000]);
        let (mut next_tick, mut next_fault) = (Duration::ZERO, self.delay(fault_gap));
        while !self.lag_is_zero() {
            let next_event = self.events.first_key_value().map_or(Duration::MAX, |((time, _), _)| *time);
            self.now = next_event.min(next_tick).min(next_fault);
            if self.now == next_fault {
                self.fault();
                next_fault =
                    Some(self.now + self.delay(fault_gap)).filter(|&time| time < HEALED).unwrap_or(Duration::MAX);
            } else if self.now == next_tick {
                self.tick();
                next_tick += if self.now >= HEALED { 5 * TICK } else { TICK };
            } else if let Some((_, (index, life, event))) =
                self.events.pop_first().filter(|(_, (index, life, _))| self.nodes[*index].life == *life)
            {
                self.trace(index, &(life, &event));
                self.deliver(index, event);
                self.turn(index);
            }
            let stuck = || self.nodes.iter().flat_map(|node| node.engine.partitions(self.now)).collect::<Vec<_>>();
            assert!(self.now < DEADLINE, "the lag does not reach 0: {:?}", stuck());
        }
    }

    fn lag_is_zero(&self) -> bool {
        self.committed
            .iter()
            .zip(&self.plan.logs)
            .all(|(committed, log)| committed.as_ref().is_some_and(|(offset, _)| *offset == log.end))
    }

    /// Producers produce, the coordinator assigns, and each node asks for the logs' ends.
    fn tick(&mut self) {
        for (end, log) in self.log_ends.iter_mut().zip(&self.plan.logs) {
            let produced = log.entries.partition_point(|entry| entry.produced_at <= self.now);
            *end = log.entries.get(produced).map_or(log.end, |entry| entry.record.offset);
        }
        if self.now >= HEALED {
            self.heal();
        }
        for partition in std::mem::take(&mut self.unowned) {
            self.assign(partition);
        }
        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            for (partition, assigned) in &node.assigned {
                node.engine.handle_log_bounds(assigned.id, None, self.log_ends[*partition], self.now);
            }
            node.engine.handle_survey(|_| true, self.now, self.now);
            if self.now <= HEALED {
                node.progress.note(self.now);
            } else if self.plan.rules.give_up == GiveUp::Never {
                self.skip_held(index);
            }
            self.watch_for_stall(index);
            self.turn(index);
        }
    }

    fn assign(&mut self, partition: usize) {
        let node = &mut self.nodes[self.random.usize(..self.plan.nodes)];
        // It has yet to hear that it lost this partition.
        if node.assigned.contains_key(&partition) {
            return self.unowned.push(partition);
        }
        node.progress.note(self.now);
        let committed =
            self.committed[partition].as_ref().map(|(offset, metadata)| (Bookmark::at(*offset), metadata.as_bytes()));
        let id = node.engine.assign(topic_partition(partition), identity(partition), committed);
        let tenure =
            Tenure { inherited: self.checks.durable.get(&partition).cloned().unwrap_or_default(), ..Tenure::default() };
        let generation = self.generations[partition];
        let mut assigned = Assigned { id, generation, position: None, revoked: false, cut_short: false, tenure };
        node.prefetch.add(id);
        assigned.start_fetching(&node.prefetch, &node.engine);
        node.assigned.insert(partition, assigned);
    }

    pub fn release(&mut self, partition: usize, generation: usize) {
        if self.generations[partition] == generation {
            self.generations[partition] += 1;
            self.unowned.push(partition);
        }
    }

    /// Gives back the partitions whose drain is over.
    pub fn hand_over(&mut self, index: usize) {
        let Node { assigned, engine, .. } = &mut self.nodes[index];
        for (partition, assigned) in
            assigned.extract_if(.., |_, assigned| !engine.owns(assigned.id)).collect::<Vec<_>>()
        {
            self.nodes[index].prefetch.remove(assigned.id);
            if assigned.revoked && !assigned.cut_short && assigned.generation == self.generations[partition] {
                self.checks.drain_is_complete(&self.plan, partition, &assigned.tenure);
            }
            self.release(partition, assigned.generation);
        }
    }

    fn deliver(&mut self, index: usize, event: Event) {
        let (node, now) = (&mut self.nodes[index], self.now);
        let may_wait = self.plan.has_replies && matches!(event, Event::Answer { .. });
        let mut hear = |(message, generation): Done| {
            let assigned = node.assigned.get_mut(&self.plan.messages[message].partition);
            if let Some(assigned) = assigned.filter(|assigned| assigned.generation == generation) {
                assigned.tenure.settle(message);
                if may_wait {
                    assigned.tenure.unwritten.insert(message);
                }
                node.progress.note(now);
            }
        };
        match event {
            Event::Timer => node.timer = node.timer.filter(|&timer| timer > now),
            Event::Killed(endpoint) => self.kill_app(endpoint, 800),
            Event::Answer { request, answer, done, any_taken } => {
                done.into_iter().for_each(hear);
                node.blame.answered(&request, &answer, any_taken);
                let own = (request.endpoint, request.parcels.iter().map(|parcel| parcel.message.body.size()).sum());
                node.open.swap_remove(node.open.iter().position(|open| *open == own).unwrap());
                node.engine.handle_answer(request, &answer, now);
            }
            Event::Produced { ticket, acknowledged, done } => {
                done.into_iter().for_each(&mut hear);
                node.engine.handle_produced(ticket, if acknowledged { Ok(()) } else { Err("refused".into()) }, now);
            }
            Event::Decoded(messages) => {
                let mut lookup = None;
                for Decoding { ticket, source, content, .. } in messages {
                    let reread =
                        &mut |offset| Ok(Some(self.plan.entry(source.partition as usize, offset).record.clone()));
                    let result = match self.random.u8(..10) {
                        0 | 1 if self.unreliable => {
                            Err(NotDecoded::Unavailable(std::io::ErrorKind::StorageFull.into()))
                        }
                        2 if self.unreliable => {
                            Err(NotDecoded::AwaitsLookup(*lookup.get_or_insert(self.random.u64(..3))))
                        }
                        _ => node.intake.assembler.assemble(&content, reread).map_err(Into::into),
                    };
                    node.engine.handle_decoded(ticket, result, now);
                }
                if let Some(lookup) = lookup {
                    let delay = self.delay(500);
                    self.schedule(delay, index, Event::LookupEnded(lookup));
                }
            }
            Event::Write(write) => self.end_write(index, *write),
            Event::LookupEnded(lookup) => node.engine.handle_lookup_end(lookup, now),
            Event::Lost { partition, generation } => {
                if let Some(assigned) =
                    node.assigned.get(&partition).filter(|assigned| assigned.generation == generation)
                {
                    node.engine.lose(&[assigned.id], now);
                }
            }
            Event::Commit(commits) => {
                let results: BTreeMap<_, _> = commits
                    .into_iter()
                    .map(|(commit, generation, covered)| {
                        (commit.topic_partition.partition, self.store(commit, generation, covered))
                    })
                    .collect();
                self.nodes[index].engine.handle_commit(|topic_partition| results[&topic_partition.partition], now);
            }
        }
    }

    fn store(&mut self, commit: Commit, generation: usize, covered: HashSet<usize>) -> CommitResult {
        self.check_commit(&commit);
        if commit.metadata.len() > self.plan.metadata_limit {
            return CommitResult::MetadataTooLarge;
        }
        let (stored, acknowledged) = self.attempt();
        if !stored || generation != self.generations[commit.topic_partition.partition as usize] {
            return CommitResult::Refused;
        }
        self.keep(commit, covered);
        if acknowledged { CommitResult::Accepted } else { CommitResult::Refused }
    }

    pub fn check_commit(&self, Commit { topic_partition, bookmark, metadata, .. }: &Commit) {
        let partition = topic_partition.partition as usize;
        self.checks.nothing_is_lost(&self.plan, partition, identity(partition), bookmark.offset, metadata);
        assert!(metadata.len() < 4096 && metadata.bytes().all(|byte| byte.is_ascii_graphic()));
    }

    pub fn keep(&mut self, commit: Commit, covered: HashSet<usize>) {
        let partition = commit.topic_partition.partition as usize;
        let before = self.committed[partition].replace((commit.bookmark.offset, commit.metadata));
        assert!(
            before.is_none_or(|(offset, _)| offset <= commit.bookmark.offset),
            "the commit of partition {partition} moved back"
        );
        if self.plan.metadata_limit == 4096 {
            self.checks.durable.entry(partition).or_default().extend(covered);
        }
    }

    /// Whether a write happens, and whether its writer hears so.
    pub fn attempt(&mut self) -> (bool, bool) {
        if self.unreliable {
            pick(&mut self.random, &[(true, true), (true, false), (false, false)])
        } else {
            (true, true)
        }
    }

    /// Takes back the chosen events, each with its node.
    pub fn cancel(&mut self, is_chosen: impl Fn(&Event) -> bool) -> Vec<(usize, Event)> {
        let chosen =
            self.events.extract_if(.., |_, (index, life, event)| self.nodes[*index].life == *life && is_chosen(event));
        chosen.map(|(_, (index, _, event))| (index, event)).collect()
    }

    pub fn delay(&mut self, most_millis: u64) -> Duration {
        Duration::from_micros(self.random.u64(1..most_millis * 1000))
    }

    pub fn schedule(&mut self, after: Duration, index: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + after, self.scheduled), (index, self.nodes[index].life, event));
    }

    pub fn trace(&self, index: usize, what: &dyn std::fmt::Debug) {
        if self.tracing {
            println!("{:?} node {index}: {what:?}", self.now);
        }
    }
}
