//! A consumer, and the changes to it. Each waits for librdkafka's own thread, so they are made off the loop, in order.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::mpsc::UnboundedSender;

use super::event::Event;
use crate::blocking::blocking;
use crate::engine::Bookmark;
use crate::kafka::{Consumer, Error};
use crate::payload::TopicPartition;

pub(super) enum Change {
    Subscribe(BTreeSet<Arc<str>>),
    /// The member's answers to a rebalance.
    Accept,
    Release,
    Close,
    /// Each with its first offset; `None` is the log's start.
    Assign(Vec<(TopicPartition, Option<i64>)>),
    Unassign(Vec<TopicPartition>),
    Pause(TopicPartition),
    Resume(TopicPartition),
    Seek(TopicPartition, Option<Bookmark>),
}

pub(super) struct Steering {
    consumer: Arc<Consumer>,
    waiting: Vec<Change>,
    is_busy: bool,
}

impl Steering {
    pub fn new(consumer: Arc<Consumer>) -> Self {
        Self { consumer, waiting: Vec::new(), is_busy: false }
    }

    pub fn consumer(&self) -> &Arc<Consumer> {
        &self.consumer
    }

    pub fn push(&mut self, change: Change) {
        self.waiting.push(change);
    }

    /// No record may be polled until it is, since it might have been fetched before a seek.
    pub fn is_settled(&self) -> bool {
        !self.is_busy && self.waiting.is_empty()
    }

    /// Has the changes so far made, unless earlier ones are still being made. `Event::Steered` tells of their end.
    pub fn begin(&mut self, events: &UnboundedSender<Event>) {
        if self.is_busy || self.waiting.is_empty() {
            return;
        }
        self.is_busy = true;
        let (consumer, changes, events) = (self.consumer.clone(), std::mem::take(&mut self.waiting), events.clone());
        tokio::spawn(blocking(move || {
            // All are made, whichever fail.
            let results: Vec<_> = changes.into_iter().map(|change| make_change(&consumer, change)).collect();
            let _ended = events.send(Event::Steered(consumer, results.into_iter().collect()));
        }));
    }

    /// False if it was another consumer that was steered.
    pub fn finish(&mut self, steered: &Arc<Consumer>) -> bool {
        let is_own = Arc::ptr_eq(&self.consumer, steered);
        self.is_busy &= !is_own;
        is_own
    }
}

fn make_change(consumer: &Consumer, change: Change) -> anyhow::Result<()> {
    // A topic that is deleted has nothing left to read, and must not stop the others.
    let unless_deleted =
        |result: Result<(), Error>| result.or_else(|error| if error.is_missing_topic() { Ok(()) } else { Err(error) });
    match change {
        Change::Subscribe(topics) => consumer.subscribe(topics).context("cannot subscribe to kafka.topics"),
        Change::Accept => consumer.accept().context("cannot take the assignment"),
        Change::Release => consumer.release().context("cannot give up the assignment"),
        Change::Assign(offsets) => consumer.assign(&offsets).context("cannot begin to fetch"),
        Change::Unassign(topic_partitions) => consumer.unassign(&topic_partitions).context("cannot stop fetching"),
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
