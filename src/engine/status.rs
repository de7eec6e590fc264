//! What the engine shows of itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::events::Outcome;
use super::ids::PartitionId;
use crate::payload::{Reason, TopicPartition};

#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Records, by topic.
    pub settled: Vec<(Arc<str>, Settled)>,
    pub commits: CommitCounts,
    pub messages: MessageCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settled {
    delivered: u64,
    dead_lettered: u64,
    dropped: u64,
    skipped: u64,
    orphan: u64,
    repeated_chunk: u64,
}

impl Settled {
    pub(super) fn add(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Delivered => self.delivered += 1,
            Outcome::DeadLettered => self.dead_lettered += 1,
            Outcome::Dropped => self.dropped += 1,
            Outcome::Skipped => self.skipped += 1,
            Outcome::Orphan => self.orphan += 1,
            Outcome::RepeatedChunk => self.repeated_chunk += 1,
            Outcome::FailedInReplay => {}
        }
    }

    pub fn by_name(&self) -> [(&'static str, u64); 6] {
        [
            ("delivered", self.delivered),
            ("dead_lettered", self.dead_lettered),
            ("dropped", self.dropped),
            ("skipped", self.skipped),
            ("orphan", self.orphan),
            ("repeated_chunk", self.repeated_chunk),
        ]
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CommitCounts {
    pub accepted: u64,
    pub refused: u64,
}

/// Of messages, however many records each had.
#[derive(Clone, Debug, Default)]
pub struct MessageCounts {
    pub delivered: u64,
    pub dead_letters: BTreeMap<Reason, u64>,
    /// Those that a replay tried and gave up.
    pub failed_in_replay: u64,
    pub dead_letter_failures: u64,
    /// Replies that Kafka has, and failed writes of a message's replies.
    pub replies: u64,
    pub reply_failures: u64,
    /// The bytes of the replies that wait to be written.
    pub reply_bytes: u64,
    pub decode_failures: u64,
    pub late_answers: u64,
    pub outages: u64,
}

#[derive(Clone, Debug)]
pub struct PartitionStatus {
    pub id: PartitionId,
    pub topic_partition: Arc<TopicPartition>,
    pub committed: Option<i64>,
    pub log_end: Option<i64>,
    pub lag: Option<i64>,
    pub pending: usize,
    pub oldest: Option<Oldest>,
    /// Why no more of it is being read, if it is not.
    pub not_read: Option<&'static str>,
    /// Nothing but `workers.delay` holds its commit.
    pub is_delayed: bool,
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
    /// Why no further request is open.
    pub limited_by: &'static str,
}
