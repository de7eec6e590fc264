//! All that the log and the delivery tell each other. `Engine` carries it between them.

use std::sync::Arc;

use super::events::{Outcome, Route};
use super::ids::{KeyHash, PartitionId, Ticket, Time};
use crate::payload::{Content, TopicPartition};

/// A message that the log has read in full, or has stopped waiting for.
#[derive(Debug)]
pub(super) struct Message {
    pub partition: PartitionId,
    /// Where the app is told that it lies.
    pub topic_partition: Arc<TopicPartition>,
    pub content: Content,
    pub key: Option<KeyHash>,
    pub route: Route,
    /// False for one that lacks chunks, and so has no place in any order.
    pub is_whole: bool,
    pub read_at: Time,
}

/// How far a message has got with its tries. It outlives a restart and a rebalance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tries {
    pub attempts: u32,
    /// Its backoffs in a row.
    pub waits: u32,
    pub next_at: Time,
}

#[derive(Debug)]
pub(super) enum FromLog {
    /// With what an earlier owner has told of its tries.
    Admit(Ticket, Message, Option<Tries>),
    /// These partitions will be read again, so their tickets are void.
    Rewound(Vec<PartitionId>),
    /// These partitions have gone to another owner, so their tickets are void.
    Lost(Vec<PartitionId>),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum FromDelivery {
    Settled(Ticket, Outcome),
    Tried(Ticket, Tries),
    /// It is still pending, but is not expected to be delivered.
    GivenUp(Ticket),
    /// Nothing of this partition is moving, so waiting will not make room in it.
    Stalled(PartitionId),
}

/// What one partition's messages are doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    /// Those that are with the app or on their way to a topic. A drain waits for them.
    pub open: usize,
    /// Untried ones that wait for nothing but a worker or an answer, and so will most likely settle soon.
    pub advancing: usize,
}

/// What the log may ask of the delivery.
pub(super) trait Demand {
    /// Whether more messages would be put to use.
    fn is_hungry(&self) -> bool;
    fn load(&self, partition: PartitionId) -> Load;
    /// The bytes of replies that wait, and of what it keeps about failed messages. They count against the buffer too.
    fn size_beside_records(&self) -> u64;
}

#[cfg(test)]
impl Message {
    /// A plain record with a value of this size.
    pub fn sample(partition: PartitionId, key: &str, size: usize) -> Self {
        let record = crate::payload::Record::new(Some(key.as_bytes()), Some(&vec![0; size]), std::iter::empty());
        Self {
            partition,
            topic_partition: Arc::new(TopicPartition { topic: "orders".into(), partition: 0 }),
            content: Content::Plain(record),
            key: Some(KeyHash::of(key.as_bytes())),
            route: Route::default(),
            is_whole: true,
            read_at: Time::ZERO,
        }
    }
}
