//! The pipeline's reading end: keeps the consumer on the partitions and offsets that the engine wants, and gives the
//! engine their records.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::assignment::{Assignment, Start};
use super::blocking::blocking;
use super::event::Event;
use super::steering::{Change, Steering, make_changes};
use crate::engine::{Bookmark, Engine, PartitionId, Time};
use crate::intake::{Incoming, Intake};
use crate::kafka::{Consumer, Fetched, Position};
use crate::payload::{Part, TopicPartition};
use crate::telemetry::may_log;

/// How long reading waits for the disk. After that, records that need the spill are left to Kafka.
const DISK_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Reader {
    intake: Intake,
    consumer: Option<Arc<Consumer>>,
    assignment: Assignment,
    steering: Steering,
    /// A change that the consumer could not make.
    failure: Option<anyhow::Error>,
    /// Since when records have waited for the disk.
    disk_behind_since: Option<Time>,
    expired_records: u64,
    events: UnboundedSender<Event>,
}

impl Reader {
    pub fn new(intake: Intake, events: UnboundedSender<Event>) -> Self {
        Self {
            intake,
            consumer: None,
            assignment: Assignment::default(),
            steering: Steering::default(),
            failure: None,
            disk_behind_since: None,
            expired_records: 0,
            events,
        }
    }

    pub fn consumer(&self) -> Option<&Arc<Consumer>> {
        self.consumer.as_ref()
    }

    pub fn set_consumer(&mut self, consumer: Option<Arc<Consumer>>) {
        self.consumer = consumer;
        self.assignment = Assignment::default();
        self.steering = Steering::default();
        self.failure = None;
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    /// Offsets that retention removed before they were read.
    pub fn expired_records(&self) -> u64 {
        self.expired_records
    }

    /// For a consumer or the disk to call when it has something.
    pub fn waker(&self) -> impl Fn() + Send + Sync + use<> {
        let events = self.events.clone();
        move || drop(events.send(Event::Wake))
    }

    // Steering the consumer.

    pub fn change(&mut self, change: Change) {
        self.steering.push(change);
    }

    /// Has the changes so far made, on a thread where they may block.
    pub fn steer(&mut self) {
        if let Some(changes) = self.steering.begin()
            && let Some(consumer) = self.consumer.clone()
        {
            let events = self.events.clone();
            tokio::spawn(blocking(move || {
                let result = make_changes(&consumer, changes);
                let _ended = events.send(Event::Steered(consumer, result));
            }));
        }
    }

    pub fn steered(&mut self, consumer: &Arc<Consumer>, result: anyhow::Result<()>) {
        if self.consumer.as_ref().is_some_and(|current| Arc::ptr_eq(current, consumer)) {
            self.steering.finish();
            self.failure = result.err();
        }
    }

    pub fn take_failure(&mut self) -> Option<anyhow::Error> {
        self.failure.take()
    }

    /// Gives the partitions to the engine, and has the consumer read each from where the engine says.
    pub fn assign(&mut self, starts: Vec<Start>, engine: &mut Engine) {
        let mut offsets = Vec::new();
        for Start { topic_partition, identity, committed, end } in starts {
            let committed = committed.as_ref().map(|(bookmark, metadata)| (*bookmark, &metadata[..]));
            let (id, offset) = engine.assign(topic_partition.clone(), identity, committed);
            let end = end.unwrap_or(i64::MAX);
            if offset.unwrap_or(0) < end {
                self.assignment.insert(id, topic_partition.clone(), end);
                offsets.push((topic_partition, offset));
            }
        }
        self.change(Change::Assign(offsets));
    }

    /// Has the consumer let go of partitions that the engine is done with.
    pub fn unassign(&mut self, topic_partitions: Vec<TopicPartition>) {
        for topic_partition in &topic_partitions {
            // The client would remember the pause, should the partition come back.
            if self.assignment.remove(topic_partition).is_some_and(|entry| entry.is_paused) {
                self.change(Change::Resume(topic_partition.clone()));
            }
        }
        self.change(Change::Unassign(topic_partitions));
    }

    pub fn set_paused(&mut self, id: PartitionId, paused: bool) {
        let Some(topic_partition) = self.assignment.set_paused(id, paused).cloned() else { return };
        tracing::debug!(%topic_partition, paused, "a partition's share of the buffer");
        self.change(if paused { Change::Pause(topic_partition) } else { Change::Resume(topic_partition) });
    }

    pub fn seek(&mut self, id: PartitionId, place: Option<Bookmark>) {
        if let Some(topic_partition) = self.assignment.topic_partition(id) {
            self.change(Change::Seek(topic_partition.clone(), place));
        }
    }

    // Records.

    pub fn look_at_disk(&mut self) {
        self.disk_behind_since.take_if(|_| !self.intake.assembler.store.is_behind());
    }

    pub fn is_ready(&self, now: Time) -> bool {
        self.steering.is_settled() && self.disk_behind_since.is_none_or(|since| now >= since + DISK_PATIENCE)
    }

    /// Gives the record's size.
    pub fn take_record(&mut self, fetched: &Fetched, engine: &mut Engine, now: Time) -> usize {
        let Some(id) = self.assignment.find(fetched.topic(), fetched.partition()) else { return 0 };
        let entry = self.assignment.get(id);
        let end = entry.end;
        if fetched.offset() >= end {
            self.stop_reading(id, engine, now);
            return 0;
        }
        let (record, is_readable) = fetched.copy();
        let size = record.size();
        let incoming = Incoming { record, leader_epoch: fetched.leader_epoch(), is_readable };
        let mut is_disk_behind = false;
        let arrival =
            self.intake.arrival(&entry.topic_partition, incoming, engine, |part| is_disk_behind = self.store(part));
        if is_disk_behind {
            self.disk_behind_since.get_or_insert(now);
        }
        let gap = engine.handle_record(id, arrival, now);
        self.count_expired(id, gap);
        // The engine may have asked for the record again instead.
        if fetched.offset() == end - 1 && engine.position(id) == Some(end) {
            self.stop_reading(id, engine, now);
        }
        size
    }

    pub fn take_end(&mut self, end: &Position, engine: &mut Engine, now: Time) {
        let Some(id) = self.assignment.id(&end.topic_partition) else { return };
        if end.offset >= self.assignment.get(id).end {
            return self.stop_reading(id, engine, now);
        }
        let gap = engine.handle_end(id, end.offset, now);
        self.count_expired(id, gap);
    }

    /// A replay has read all that it came for in this partition.
    fn stop_reading(&mut self, id: PartitionId, engine: &mut Engine, now: Time) {
        let entry = self.assignment.get(id);
        engine.handle_end(id, entry.end, now);
        engine.handle_last(id, now);
        self.unassign(vec![entry.topic_partition.clone()]);
    }

    /// True if the disk has fallen behind.
    fn store(&self, part: &mut Part) -> bool {
        let (store, wake) = (&self.intake.assembler.store, self.waker());
        store.keep(part, move |written| {
            if let Err(error) = written
                && may_log("spill failed")
            {
                tracing::error!(%error, "cannot spill a record; it will be read from Kafka again");
            }
            wake();
        });
        store.is_behind()
    }

    /// Most gaps are transaction markers or compaction. One below the log's start is retention.
    fn count_expired(&mut self, id: PartitionId, gap: Option<Range<i64>>) {
        let Some((gap, consumer)) = gap.zip(self.consumer.as_ref()) else { return };
        let topic_partition = &self.assignment.get(id).topic_partition;
        if let Some(start) =
            consumer.log_start(topic_partition).map(|start| start.min(gap.end)).filter(|&start| start > gap.start)
        {
            self.expired_records += (start - gap.start) as u64;
            let (topic, partition) = (&*topic_partition.topic, topic_partition.partition);
            tracing::warn!(
                topic,
                partition,
                from = gap.start,
                to = start,
                "retention removed records before they were read; going on from the log's start"
            );
        }
    }
}
