//! The clock, the coordinator, and the events between them and the nodes.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use outrigger::engine::ledger::Identity;
use outrigger::engine::{Answer, Assembly, Bookmark, Commit, CommitResult, Engine, GiveUp, MessageId, Request};
use outrigger::payload::{Assembler, AssemblyError, Encoding, Origin, Preset, Store};

use crate::app::{Endpoint, Health};
use crate::checks::{Checks, Tenure};
use crate::node::{Assigned, Node};
use crate::plan::{Entry, HEALED, Plan, pick};

const TICK: Duration = Duration::from_secs(1);
/// With a dead-letter topic, the bad records must be gone before anyone mends the app, unless they look like an outage.
const MENDED: Duration = Duration::from_secs(100);
const DEADLINE: Duration = Duration::from_secs(20_000);

/// A message, and the generation of the assignment that hears of it.
type Done = (usize, usize);

#[derive(Debug)]
pub enum Event {
    Timer,
    Answer {
        request: Request,
        answer: Answer,
        done: Vec<Done>,
    },
    Assembled(Vec<Assembly>),
    DeadLettered {
        id: MessageId,
        acknowledged: bool,
        done: Option<Done>,
    },
    /// Each with its assignment's generation, and the messages that were settled when it was made.
    Commit(Vec<(Commit, usize, HashSet<usize>)>),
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
    pub assembler: Assembler,
    pub checks: Checks,
    pub log_ends: Vec<i64>,
    /// Only the assignment of a partition's present generation may commit.
    pub generations: Vec<usize>,
    pub fault_kinds: Vec<u8>,
    /// Whether commits, dead letters and spill files fail now and then.
    pub unreliable: bool,
    pub mended: bool,
    pub lives: usize,
    unowned: Vec<usize>,
    committed: Vec<Option<(i64, String)>>,
    /// By time and number, with the node and its life.
    events: BTreeMap<(Duration, u64), (usize, usize, Event)>,
    scheduled: u64,
    tracing: bool,
}

fn origin(partition: usize) -> Origin {
    Origin { topic: "topic".into(), partition: partition as i32 }
}

fn identity(partition: usize) -> Identity {
    Identity::new("cluster", &origin(partition), 7)
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let plan = Plan::new(&mut random);
        let partitions = plan.logs.len();
        let node = |life| Node {
            engine: Engine::new(plan.rules.clone(), seed),
            life,
            assigned: BTreeMap::new(),
            open: Vec::new(),
            timer: None,
            undecodable: Vec::new(),
        };
        let names_failures = plan.rules.batch_records > 1 && random.bool();
        let store = Store::new(1 << 30, std::env::temp_dir(), 0, plan.rules.max_size);
        Self {
            nodes: (0..plan.nodes).map(node).collect(),
            endpoints: (0..plan.rules.endpoints)
                .map(|_| Endpoint { health: Health::Up, period: 0, names_failures })
                .collect(),
            assembler: Assembler {
                format: Preset::Outrigger.into(),
                encoding: Encoding::None,
                max_size: plan.rules.max_size,
                store,
            },
            checks: Checks::default(),
            log_ends: vec![0; partitions],
            generations: vec![0; partitions],
            fault_kinds: (0..9).filter(|&kind| kind == 8 || random.bool()).collect(),
            unreliable: false,
            mended: false,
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
                next_tick += if self.mended { 5 * TICK } else { TICK };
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
        self.mended = self.now >= MENDED;
        for partition in std::mem::take(&mut self.unowned) {
            self.assign(partition);
        }
        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            for (partition, assigned) in &node.assigned {
                node.engine.handle_log_bounds(assigned.id, None, self.log_ends[*partition]);
            }
            node.engine.handle_survey(|_| true, self.now, self.now);
            if self.mended && self.plan.rules.give_up == GiveUp::Never {
                self.skip_broken(index);
            }
            self.turn(index);
        }
    }

    fn assign(&mut self, partition: usize) {
        let node = &mut self.nodes[self.random.usize(..self.plan.nodes)];
        // It has yet to hear that it lost this partition.
        if node.assigned.contains_key(&partition) {
            return self.unowned.push(partition);
        }
        let committed =
            self.committed[partition].as_ref().map(|(offset, metadata)| (Bookmark::at(*offset), metadata.as_bytes()));
        let (id, start) = node.engine.assign(origin(partition), identity(partition), committed);
        let tenure =
            Tenure { inherited: self.checks.durable.get(&partition).cloned().unwrap_or_default(), ..Tenure::default() };
        let (generation, position) = (self.generations[partition], start.unwrap_or(0));
        node.assigned.insert(
            partition,
            Assigned { id, generation, position, paused: false, revoked: false, cut_short: false, tenure },
        );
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
            if assigned.revoked && !assigned.cut_short && assigned.generation == self.generations[partition] {
                self.checks.drain_is_complete(&self.plan, partition, &assigned.tenure);
            }
            self.release(partition, assigned.generation);
        }
    }

    fn deliver(&mut self, index: usize, event: Event) {
        let (node, now) = (&mut self.nodes[index], self.now);
        let mut hear = |(message, generation): Done| {
            let assigned = node.assigned.get_mut(&self.plan.messages[message].partition);
            if let Some(assigned) = assigned.filter(|assigned| assigned.generation == generation) {
                assigned.tenure.settle(message);
            }
        };
        match event {
            Event::Timer => node.timer = node.timer.filter(|&timer| timer > now),
            Event::Answer { request, answer, done } => {
                done.into_iter().for_each(hear);
                let own =
                    (request.endpoint, request.deliveries.iter().map(|delivery| delivery.message.body.size()).sum());
                node.open.swap_remove(node.open.iter().position(|open| *open == own).unwrap());
                node.engine.handle_answer(request, &answer, now);
            }
            Event::DeadLettered { id, acknowledged, done } => {
                done.into_iter().for_each(&mut hear);
                node.engine.handle_dead_letter(id, if acknowledged { Ok(()) } else { Err("refused".into()) }, now);
            }
            Event::Assembled(messages) => {
                for Assembly { id, content, .. } in messages {
                    let result = match self.unreliable && self.random.u8(..5) == 0 {
                        true => Err(AssemblyError::Unavailable(std::io::ErrorKind::StorageFull.into())),
                        false => self.assembler.assemble(&content, &mut |_| Ok(None)),
                    };
                    node.engine.handle_assembled(id, result, now);
                }
            }
            Event::Lost { partition, generation } => {
                if let Some(assigned) =
                    node.assigned.get(&partition).filter(|assigned| assigned.generation == generation)
                {
                    node.engine.lose(&[assigned.id]);
                }
            }
            Event::Commit(commits) => {
                let results: BTreeMap<_, _> = commits
                    .into_iter()
                    .map(|(commit, generation, covered)| {
                        (commit.origin.partition, self.store(commit, generation, covered))
                    })
                    .collect();
                self.nodes[index].engine.handle_commit(|origin| results[&origin.partition], now);
            }
        }
    }

    fn store(&mut self, commit: Commit, generation: usize, covered: HashSet<usize>) -> CommitResult {
        let partition = commit.origin.partition as usize;
        self.checks.nothing_is_lost(
            &self.plan,
            partition,
            identity(partition),
            commit.bookmark.offset,
            &commit.metadata,
        );
        assert!(commit.metadata.len() < 4096 && commit.metadata.bytes().all(|byte| byte.is_ascii_graphic()));
        if commit.metadata.len() > self.plan.metadata_limit {
            return CommitResult::MetadataTooLarge;
        }
        let (stored, acknowledged) = self.attempt();
        if !stored || generation != self.generations[partition] {
            return CommitResult::Refused;
        }
        let before = self.committed[partition].replace((commit.bookmark.offset, commit.metadata));
        assert!(
            before.is_none_or(|(offset, _)| offset <= commit.bookmark.offset),
            "the commit of partition {partition} moved back"
        );
        if self.plan.metadata_limit == 4096 {
            self.checks.durable.entry(partition).or_default().extend(covered);
        }
        if acknowledged { CommitResult::Accepted } else { CommitResult::Refused }
    }

    /// Whether a write happens, and whether its writer hears so.
    pub fn attempt(&mut self) -> (bool, bool) {
        if self.unreliable {
            pick(&mut self.random, &[(true, true), (true, false), (false, false)])
        } else {
            (true, true)
        }
    }

    pub fn entry(&self, partition: usize, offset: i64) -> &Entry {
        let entries = &self.plan.logs[partition].entries;
        &entries[entries.partition_point(|entry| entry.record.offset < offset)]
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
