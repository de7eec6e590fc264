//! The pipeline's reading end: has the engine's partitions fetched, and gives it their records.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::assignment::{Assignment, Start};
use super::event::{Event, Model, waker};
use super::fetcher::Fetcher;
use super::steering::Change;
use crate::config::Settings;
use crate::engine::{Engine, PartitionId, Time};
use crate::intake::{Incoming, Intake};
use crate::kafka::{self, Connector, Consumer, fixed_fetch_size};
use crate::payload::{Part, TopicPartition};
use crate::prefetch::{Item, Prefetch, Steer};
use crate::telemetry::may_log;

/// How long reading waits for the disk. After that, records that need the spill are left to Kafka.
const DISK_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Reader {
    intake: Intake,
    pub fetcher: Fetcher,
    pub prefetch: Prefetch,
    assignment: Assignment,
    /// Since when records have waited for the disk.
    disk_behind_since: Option<Time>,
    records_read: u64,
    expired_records: u64,
    events: UnboundedSender<Event>,
}

/// Logs what a consumer goes on after, and gives what it does not.
pub(super) fn check(event: kafka::Event) -> anyhow::Result<()> {
    match event {
        kafka::Event::Trouble(error) if may_log("the Kafka consumer has met an error") => {
            tracing::error!("kafka: {error}")
        }
        kafka::Event::Fatal(error) => return Err(anyhow::Error::new(error).context("fatal Kafka error")),
        _ => {}
    }
    Ok(())
}

impl Reader {
    pub fn new(settings: &Settings, connector: Arc<Connector>, intake: Intake, events: UnboundedSender<Event>) -> Self {
        Self {
            intake,
            fetcher: Fetcher::new(connector, events.clone()),
            prefetch: Prefetch::new(settings.buffer.size.0, fixed_fetch_size(&settings.kafka)),
            assignment: Assignment::default(),
            disk_behind_since: None,
            records_read: 0,
            expired_records: 0,
            events,
        }
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    pub fn records_read(&self) -> u64 {
        self.records_read
    }

    /// Offsets that retention removed before they were read.
    pub fn expired_records(&self) -> u64 {
        self.expired_records
    }

    // Partitions and fetchers coming and going.

    /// Forgets all partitions and the fetcher, and says whether there should be a new one.
    pub fn reset(&mut self, needs_fetcher: bool) {
        for id in std::mem::take(&mut self.assignment).ids() {
            self.prefetch.remove(id);
        }
        self.fetcher.reset(needs_fetcher);
    }

    /// Gives the partitions to the engine, and has them fetched.
    pub fn assign(&mut self, starts: Vec<Start>, engine: &mut Engine) {
        let mut ids = Vec::new();
        for Start { topic_partition, identity, committed, end } in starts {
            let committed = committed.as_ref().map(|(bookmark, metadata)| (*bookmark, &metadata[..]));
            let id = engine.assign(topic_partition.clone(), identity, committed);
            let end = end.unwrap_or(i64::MAX);
            if engine.next_needed(id).map_or(0, |next| next.offset) < end {
                self.assignment.insert(id, topic_partition, end);
                self.prefetch.add(id);
                ids.push(id);
            }
        }
        self.begin_fetching(ids, engine);
    }

    fn begin_fetching(&mut self, ids: Vec<PartitionId>, engine: &Engine) {
        let offset = |id| self.prefetch.next_to_fetch(id, engine).map(|next| next.offset);
        let start = |id| (self.assignment.get(id).topic_partition.clone(), offset(id));
        self.fetcher.change(Change::Assign(ids.into_iter().map(start).collect()));
    }

    /// Stops fetching partitions that the engine is done with.
    pub fn unassign(&mut self, mut topic_partitions: Vec<TopicPartition>) {
        topic_partitions.retain(|topic_partition| {
            let Some(id) = self.assignment.remove(topic_partition) else { return false };
            // The client would remember the pause, should the partition come back.
            if self.prefetch.remove(id) {
                self.fetcher.change(Change::Resume(topic_partition.clone()));
            }
            true
        });
        self.fetcher.change(Change::Unassign(topic_partitions));
    }

    pub fn take_fetcher(
        &mut self,
        model: Model,
        made: Result<Arc<Consumer>, kafka::Error>,
        engine: &Engine,
        now: Time,
    ) {
        if self.fetcher.made(model, made, now) {
            self.prefetch.start_again(model.fetch_size, now);
            self.begin_fetching(self.assignment.ids().collect(), engine);
        }
    }

    /// Has the fetcher follow what the engine and the prefetch have decided.
    pub fn steer(&mut self, engine: &Engine, now: Time) {
        let name = |id| self.assignment.get(id).topic_partition.clone();
        self.prefetch.steer(engine, |steer| {
            self.fetcher.change(match steer {
                Steer::Pause(id) => Change::Pause(name(id)),
                Steer::Resume(id) => Change::Resume(name(id)),
                Steer::Seek(id, place) => Change::Seek(name(id), place),
            });
        });
        self.fetcher.steer(self.prefetch.wanted_fetch_size(), now);
    }

    // Records.

    pub fn look_at_disk(&mut self) {
        self.disk_behind_since.take_if(|_| !self.intake.assembler.store.is_behind());
    }

    /// False while the disk is behind.
    pub fn is_ready(&self, now: Time) -> bool {
        self.disk_behind_since.is_none_or(|since| now >= since + DISK_PATIENCE)
    }

    /// When `read` will have something to do, if nothing happens meanwhile.
    pub fn next_read_at(&self, now: Time) -> Option<Time> {
        if self.prefetch.has_ready() {
            return Some(Time::ZERO);
        }
        let (consumer, earliest) = (self.fetcher.settled()?, self.prefetch.refill_at()?);
        if consumer.queued() > 0 { Some(earliest) } else { Some(self.prefetch.deadline(now)?.max(earliest)) }
    }

    /// Offers the engine the next record, which it must want. Gives its size, or `None` if there is none for now.
    pub fn read(&mut self, engine: &mut Engine, now: Time) -> anyhow::Result<Option<u64>> {
        self.refill(now)?;
        if !self.prefetch.has_ready() {
            return Ok(None);
        }
        let Some((id, item)) = self.prefetch.take(engine, now) else { return Ok(Some(0)) };
        let size = item.size();
        match item {
            Item::Record(incoming) => self.take_record(id, incoming, engine, now),
            Item::End(end) => self.take_end(id, end, engine, now),
            Item::NewClient => engine.handle_new_client(id),
        }
        Ok(Some(size))
    }

    fn refill(&mut self, now: Time) -> anyhow::Result<()> {
        let is_time = self.prefetch.refill_at().is_some_and(|time| time <= now) && !self.prefetch.needs_steering();
        let Some(consumer) = self.fetcher.settled().filter(|_| is_time) else { return Ok(()) };
        let (assignment, mut result) = (&self.assignment, Ok(()));
        // What comes meanwhile is left for the next refill. Nothing is read past a batch that is damaged.
        let events = std::iter::from_fn(|| consumer.poll_records(Duration::ZERO)).take(consumer.queued());
        let items = events.map_while(|event| match event {
            kafka::Event::Record(fetched) => Some(assignment.find(fetched.topic(), fetched.partition()).map(|id| {
                let (record, is_readable) = fetched.copy();
                (
                    id,
                    Item::Record(Incoming { record, leader_epoch: fetched.leader_epoch(), is_readable }),
                    fetched.broker(),
                )
            })),
            kafka::Event::End(end) => {
                Some(assignment.id(&end.topic_partition).map(|id| (id, Item::End(end.offset), -1)))
            }
            other => {
                result = check(other);
                result.is_ok().then_some(None)
            }
        });
        let log_end = |id| Some(consumer.log_bounds(assignment.topic_partition(id)?)?.end);
        self.prefetch.refill(items.flatten(), log_end, now);
        result
    }

    fn take_record(&mut self, id: PartitionId, incoming: Incoming, engine: &mut Engine, now: Time) {
        let (entry, offset) = (self.assignment.get(id), incoming.record.offset);
        let end = entry.end;
        if offset >= end {
            return self.stop_reading(id, engine, now);
        }
        self.records_read += 1;
        let mut is_disk_behind = false;
        let arrival =
            self.intake.arrival(&entry.topic_partition, incoming, engine, |part| is_disk_behind = self.store(part));
        if is_disk_behind {
            self.disk_behind_since.get_or_insert(now);
        }
        let gap = engine.handle_record(id, arrival, now);
        self.count_expired(id, gap);
        // The engine may have asked for the record again instead.
        if offset == end - 1 && engine.next_needed(id).is_some_and(|next| next.offset >= end) {
            self.stop_reading(id, engine, now);
        }
    }

    fn take_end(&mut self, id: PartitionId, end: i64, engine: &mut Engine, now: Time) {
        if end >= self.assignment.get(id).end {
            return self.stop_reading(id, engine, now);
        }
        let gap = engine.handle_end(id, end, now);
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
        let (store, wake) = (&self.intake.assembler.store, waker(&self.events));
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
        let Some((gap, consumer)) = gap.zip(self.fetcher.consumer()) else { return };
        let topic_partition = &self.assignment.get(id).topic_partition;
        if let Some(start) =
            consumer.log_bounds(topic_partition).map(|log| log.start.min(gap.end)).filter(|&start| start > gap.start)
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
