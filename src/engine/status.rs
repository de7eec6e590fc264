//! What the engine shows of itself.

use std::sync::Arc;
use std::time::Duration;

use super::message::State;
use super::{Engine, Holder, PartitionId, Time};
use crate::payload::{Origin, Reason};

/// How a record came to be settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    DeadLettered,
    Dropped,
    Skipped,
    Orphan,
    RepeatedChunk,
}

impl Outcome {
    pub const NAMES: [&str; 6] = ["delivered", "dead_lettered", "dropped", "skipped", "orphan", "repeated_chunk"];
}

slotmap::new_key_type! {
    /// A topic's place in `Counts::settled`.
    pub struct TallyId;
}

#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Records by topic and `Outcome`.
    pub settled: slotmap::SlotMap<TallyId, (Arc<str>, [u64; Outcome::NAMES.len()])>,
    /// Messages by `Reason`.
    pub dead_letters: [u64; Reason::ALL.len()],
    /// Messages, however many records each had.
    pub delivered: u64,
    pub set_aside: u64,
    pub dead_letter_failures: u64,
    pub decode_failures: u64,
    pub late_answers: u64,
    pub outages: u64,
    /// Accepted, then refused.
    pub commits: [u64; 2],
}

impl Counts {
    pub(super) fn tally(&mut self, topic: &Arc<str>) -> TallyId {
        let known = self.settled.iter().find(|(_, (known, _))| known == topic).map(|(id, _)| id);
        known.unwrap_or_else(|| self.settled.insert((topic.clone(), Default::default())))
    }

    pub(super) fn settle(&mut self, tally: TallyId, outcome: Outcome) {
        self.settled[tally].1[outcome as usize] += 1;
    }
}

#[derive(Clone, Debug)]
pub struct PartitionStatus {
    pub id: PartitionId,
    pub origin: Arc<Origin>,
    pub committed: Option<i64>,
    pub log_end: Option<i64>,
    pub lag: Option<i64>,
    pub pending: usize,
    pub oldest: Option<Oldest>,
}

/// The record that holds a partition's commit.
#[derive(Clone, Debug)]
pub struct Oldest {
    pub offset: i64,
    pub age: Duration,
    pub state: &'static str,
    pub attempts: u32,
    pub last_error: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug)]
pub struct EndpointStatus {
    pub available: bool,
    pub limit: usize,
    pub in_flight: usize,
}

impl Engine {
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// Forgets the counts of topics that are neither subscribed to nor being read.
    pub fn forget_topics(&mut self, is_subscribed: impl Fn(&str) -> bool) {
        let in_use: std::collections::HashSet<_> = self.partitions.values().map(|partition| partition.tally).collect();
        self.counts.settled.retain(|id, (topic, _)| in_use.contains(&id) || is_subscribed(topic));
    }

    /// The offset after the last one that has been taken in.
    pub fn position(&self, id: PartitionId) -> Option<i64> {
        self.partitions.get(id)?.offsets.position()
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Whether no message is pending.
    pub fn is_idle(&self) -> bool {
        self.messages.is_empty()
    }

    /// Since when Kafka's client has had no record, if it has none.
    pub fn idle_since(&self) -> Option<Time> {
        self.turns.idle_since
    }

    pub fn buffered_bytes(&self) -> u64 {
        self.budget.held
    }

    pub fn partial_messages(&self) -> usize {
        self.chunks.partials.len()
    }

    pub fn endpoints(&self) -> impl Iterator<Item = EndpointStatus> {
        self.endpoints.iter().map(|endpoint| EndpointStatus {
            available: !endpoint.outage.is_on(),
            limit: endpoint.limit.get(),
            in_flight: endpoint.open(),
        })
    }

    pub fn partitions(&self, now: Time) -> impl Iterator<Item = PartitionStatus> {
        self.partitions.iter().map(move |(id, partition)| {
            let log_end = partition.log_end.max(partition.offsets.position());
            PartitionStatus {
                id,
                origin: partition.origin.clone(),
                committed: partition.committed,
                log_end,
                lag: log_end.zip(partition.committed.or(partition.log_start)).map(|(end, from)| (end - from).max(0)),
                pending: partition.offsets.pending().len(),
                oldest: partition
                    .offsets
                    .pending()
                    .next()
                    .and_then(|(offset, holder)| self.oldest(offset, *holder, now)),
            }
        })
    }

    fn oldest(&self, offset: i64, holder: Holder, now: Time) -> Option<Oldest> {
        let (read_at, state, attempts, last_error) = match holder {
            Holder::SetAside => return None,
            Holder::Partial(id) => {
                let partial = &self.chunks.partials[id];
                let error = self.chunks.defect(partial).map(|defect| defect.detail.into());
                (partial.envelope.read_at, if partial.reported { "incomplete" } else { "awaiting_chunks" }, 0, error)
            }
            Holder::Message(id) => {
                let message = &self.messages[id];
                let state = match message.state {
                    State::Behind => "behind_its_lane",
                    State::Ready => "waiting",
                    State::Assembling => "assembling",
                    State::Sending => "in_flight",
                    State::Backoff(_) => "backoff",
                    State::GivingUp => "dead_lettering",
                };
                let error = message.history.as_ref().and_then(|history| history.last_error.clone());
                (message.read_at, state, message.attempts(), error)
            }
        };
        Some(Oldest { offset, age: now - read_at, state, attempts, last_error })
    }
}
