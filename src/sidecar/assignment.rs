//! The partitions that are being read, by the engine's ids and by Kafka's names.

use std::cell::Cell;
use std::collections::HashMap;

use crate::engine::ledger::Identity;
use crate::engine::{Bookmark, PartitionId};
use crate::payload::TopicPartition;

/// A partition to take on.
pub(super) struct Start {
    pub topic_partition: TopicPartition,
    pub identity: Identity,
    pub committed: Option<(Bookmark, Vec<u8>)>,
    /// Where a replay stops.
    pub end: Option<i64>,
}

pub(super) struct Entry {
    pub topic_partition: TopicPartition,
    /// Where reading stops.
    pub end: i64,
}

#[derive(Default)]
pub(super) struct Assignment {
    entries: slotmap::SecondaryMap<PartitionId, Entry>,
    ids: HashMap<TopicPartition, PartitionId>,
    /// Records come in runs of one partition.
    last: Cell<Option<PartitionId>>,
}

impl Assignment {
    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.entries.keys()
    }

    pub fn id(&self, topic_partition: &TopicPartition) -> Option<PartitionId> {
        self.ids.get(topic_partition).copied()
    }

    pub fn topic_partition(&self, id: PartitionId) -> Option<&TopicPartition> {
        self.entries.get(id).map(|entry| &entry.topic_partition)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, id: PartitionId) -> &Entry {
        &self.entries[id]
    }

    pub fn insert(&mut self, id: PartitionId, topic_partition: TopicPartition, end: i64) {
        self.ids.insert(topic_partition.clone(), id);
        self.entries.insert(id, Entry { topic_partition, end });
    }

    pub fn find(&self, topic: &[u8], partition: i32) -> Option<PartitionId> {
        let is_it = |topic_partition: &TopicPartition| {
            topic_partition.partition == partition && topic_partition.topic.as_bytes() == topic
        };
        if !self.last.get().and_then(|id| self.topic_partition(id)).is_some_and(is_it) {
            self.last.set(self.id(&TopicPartition { topic: String::from_utf8_lossy(topic).into(), partition }));
        }
        self.last.get()
    }

    pub fn remove(&mut self, topic_partition: &TopicPartition) -> Option<PartitionId> {
        self.ids.remove(topic_partition).inspect(|&id| drop(self.entries.remove(id)))
    }
}
