//! Changes to what the consumer reads. Each waits for librdkafka's own thread, so they are made off the loop, in order.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;

use crate::engine::Bookmark;
use crate::kafka::{Consumer, Error};
use crate::payload::TopicPartition;

pub(super) enum Change {
    Subscribe(BTreeSet<Arc<str>>),
    /// Each with its first offset; `None` is the log's start.
    Assign(Vec<(TopicPartition, Option<i64>)>),
    Unassign(Vec<TopicPartition>),
    Pause(TopicPartition),
    Resume(TopicPartition),
    Seek(TopicPartition, Option<Bookmark>),
    Close,
}

/// The changes for one consumer.
#[derive(Default)]
pub(super) struct Steering {
    waiting: Vec<Change>,
    is_busy: bool,
}

impl Steering {
    pub fn push(&mut self, change: Change) {
        self.waiting.push(change);
    }

    /// No record may be polled until it is, since it might have been fetched before a seek.
    pub fn is_settled(&self) -> bool {
        !self.is_busy && self.waiting.is_empty()
    }

    /// The changes to make next, unless earlier ones are still being made. `finish` follows.
    pub fn begin(&mut self) -> Option<Vec<Change>> {
        if self.is_busy || self.waiting.is_empty() {
            return None;
        }
        self.is_busy = true;
        Some(std::mem::take(&mut self.waiting))
    }

    pub fn finish(&mut self) {
        self.is_busy = false;
    }
}

/// Blocks. Makes all the changes, and gives the first failure.
pub(super) fn make_changes(consumer: &Consumer, changes: Vec<Change>) -> anyhow::Result<()> {
    let results: Vec<_> = changes.into_iter().map(|change| make_change(consumer, change)).collect();
    results.into_iter().collect()
}

fn make_change(consumer: &Consumer, change: Change) -> anyhow::Result<()> {
    // A topic that is deleted has nothing left to read, and must not stop the others.
    let unless_deleted =
        |result: Result<(), Error>| result.or_else(|error| if error.is_missing_topic() { Ok(()) } else { Err(error) });
    match change {
        Change::Subscribe(topics) => consumer.subscribe(topics).context("cannot subscribe to kafka.topics"),
        Change::Assign(offsets) => consumer.assign(&offsets).context("cannot take the assignment"),
        Change::Unassign(topic_partitions) => {
            consumer.unassign(&topic_partitions).context("cannot give up the assignment")
        }
        Change::Pause(topic_partition) => unless_deleted(consumer.set_paused(&topic_partition, true))
            .with_context(|| format!("cannot pause {topic_partition}")),
        Change::Resume(topic_partition) => unless_deleted(consumer.set_paused(&topic_partition, false))
            .with_context(|| format!("cannot resume {topic_partition}")),
        // Reading on from anywhere else might skip records.
        Change::Seek(topic_partition, place) => unless_deleted(consumer.seek(&topic_partition, place))
            .with_context(|| format!("cannot seek in {topic_partition}")),
        Change::Close => consumer.close().context("cannot leave the group"),
    }
}
