//! From the consumer's partitions and records to the engine's.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::pipeline::Pipeline;
use super::steering::Change;
use crate::engine::ledger::Identity;
use crate::engine::{Arrival, Bookmark, KeyHash, PartitionId, Shape, Wanted};
use crate::kafka::{Fetched, Position};
use crate::payload::{Defect, Origin, Part, Reason, Record};
use crate::telemetry::may_log;

/// What each record counts for in a turn, beside its bytes.
const RECORD_COST: usize = 256;

/// A partition to take on.
pub(super) struct Start {
    pub origin: Origin,
    pub identity: Identity,
    pub committed: Option<(Bookmark, Vec<u8>)>,
    /// Where a replay stops.
    pub end: Option<i64>,
}

struct Entry {
    origin: Origin,
    end: i64,
    paused: bool,
}

/// The partitions that are being read.
#[derive(Default)]
pub(super) struct Assignment {
    entries: slotmap::SecondaryMap<PartitionId, Entry>,
    ids: HashMap<Origin, PartitionId>,
    /// Records come in runs of one partition.
    last: Option<PartitionId>,
}

impl Assignment {
    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.entries.keys()
    }

    pub fn id(&self, origin: &Origin) -> Option<PartitionId> {
        self.ids.get(origin).copied()
    }

    pub fn origin(&self, id: PartitionId) -> Option<&Origin> {
        self.entries.get(id).map(|entry| &entry.origin)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn find(&mut self, topic: &[u8], partition: i32) -> Option<PartitionId> {
        let is_it = |origin: &Origin| origin.partition == partition && origin.topic.as_bytes() == topic;
        if !self.last.and_then(|id| self.origin(id)).is_some_and(is_it) {
            self.last = self.id(&Origin { topic: String::from_utf8_lossy(topic).into(), partition });
        }
        self.last
    }

    fn remove(&mut self, id: PartitionId) -> Option<Entry> {
        self.entries.remove(id).inspect(|entry| {
            self.ids.remove(&entry.origin);
        })
    }
}

impl Pipeline {
    /// Gives the partitions to the engine, and has the consumer read each from where the engine says.
    pub fn assign(&mut self, starts: Vec<Start>) {
        let (mut offsets, mut empty) = (Vec::new(), Vec::new());
        for Start { origin, identity, committed, end } in starts {
            let committed = committed.as_ref().map(|(bookmark, metadata)| (*bookmark, &metadata[..]));
            let (id, offset) = self.engine.assign(origin.clone(), identity, committed);
            self.assignment.ids.insert(origin.clone(), id);
            self.assignment
                .entries
                .insert(id, Entry { origin: origin.clone(), end: end.unwrap_or(i64::MAX), paused: false });
            match end {
                Some(end) if offset.unwrap_or(0) >= end => empty.push(id),
                _ => offsets.push((origin, offset)),
            }
        }
        empty.into_iter().for_each(|id| drop(self.assignment.remove(id)));
        self.steering.push(Change::Assign(offsets));
    }

    /// Has the consumer let go of partitions that the engine is done with.
    pub fn unassign(&mut self, origins: Vec<Origin>) {
        for origin in &origins {
            if self.assignment.id(origin).and_then(|id| self.assignment.remove(id)).is_some_and(|entry| entry.paused) {
                self.steering.push(Change::Resume(origin.clone()));
            }
        }
        self.steering.push(Change::Unassign(origins));
    }

    pub(super) fn set_paused(&mut self, id: PartitionId, paused: bool) {
        let Some(entry) = self.assignment.entries.get_mut(id) else { return };
        tracing::debug!(origin = %entry.origin, paused, "a partition's share of the buffer");
        entry.paused = paused;
        let origin = entry.origin.clone();
        self.steering.push(if paused { Change::Pause(origin) } else { Change::Resume(origin) });
    }

    /// Gives what it counts for in a turn.
    pub(super) fn take_record(&mut self, fetched: &Fetched) -> usize {
        let Some(id) = self.assignment.find(fetched.topic(), fetched.partition()) else { return RECORD_COST };
        let end = self.assignment.entries[id].end;
        if fetched.offset() >= end {
            self.stop_reading(id);
            return RECORD_COST;
        }
        let (record, readable) = fetched.copy();
        let size = record.size();
        let arrival = self.arrival(id, record, fetched.leader_epoch(), readable);
        let gap = self.engine.handle_record(id, arrival, self.now);
        self.count_expired(id, gap);
        // The engine may have asked for the record again instead.
        if fetched.offset() == end - 1 && self.engine.position(id) == Some(end) {
            self.stop_reading(id);
        }
        size + RECORD_COST
    }

    pub(super) fn take_end(&mut self, end: &Position) {
        let Some(id) = self.assignment.id(&end.origin) else { return };
        if end.offset >= self.assignment.entries[id].end {
            return self.stop_reading(id);
        }
        let gap = self.engine.handle_end(id, end.offset);
        self.count_expired(id, gap);
    }

    /// A replay has read all that it came for in this partition.
    fn stop_reading(&mut self, id: PartitionId) {
        let entry = &self.assignment.entries[id];
        let origin = entry.origin.clone();
        self.engine.handle_end(id, entry.end);
        self.engine.handle_last(id, self.now);
        self.unassign(vec![origin]);
    }

    fn arrival(&mut self, id: PartitionId, record: Record, leader_epoch: Option<i32>, readable: bool) -> Arrival {
        let (offset, timestamp) = (record.offset, record.timestamp);
        let (record, origin, wanted) = self.jobs.selection.view(record);
        let topic = &origin.as_deref().unwrap_or(&self.assignment.entries[id].origin).topic;
        let (key, route) = (record.key().map(KeyHash::of), self.app.route(topic, &record));
        if route.is_none() && wanted == Wanted::Yes {
            let partition = origin.as_deref().unwrap_or(&self.assignment.entries[id].origin).partition;
            tracing::debug!(topic = &**topic, partition, offset = record.offset, "a route drops a record");
        }
        let assembler = &self.jobs.assembler;
        let chunk = match readable {
            true => assembler.format.parse(&record),
            false => Err(Defect::new(Reason::TooLarge, "its headers are too many to read")),
        };
        let has_room = !self.engine.buffer_is_full(record.size()) || wanted != Wanted::Yes;
        let shape = match chunk {
            Ok(None) if has_room && assembler.is_plain(&record) => Shape::Plain(record),
            Ok(Some(mut chunk)) => {
                // Dead letters of many partitions meet in one, and all of a message's share their coordinates.
                if let Some(origin) = &origin {
                    let place = (Arc::as_ref(origin), assembler.format.ids_repeat().then_some(record.offset));
                    chunk.id.extend(format!("{place:?}").bytes());
                }
                Shape::Chunk(self.stored(Part::new(offset, record, chunk.prefix)), chunk)
            }
            single => {
                let part = Part::new(offset, record, 0);
                Shape::Single(if has_room { part } else { self.stored(part) }, single.err())
            }
        };
        Arrival { offset, timestamp, leader_epoch, origin, key, route, wanted, shape }
    }

    fn stored(&mut self, mut part: Part) -> Part {
        let (store, wake) = (&self.jobs.assembler.store, self.waker());
        store.keep(&mut part, move |written| {
            if let Err(error) = written
                && may_log("spill failed")
            {
                tracing::error!(%error, "cannot spill a record; it will be read from Kafka again");
            }
            wake();
        });
        if store.is_behind() {
            self.disk_behind_since.get_or_insert(self.now);
        }
        part
    }

    /// Most gaps are transaction markers or compaction. One below the log's start is retention.
    fn count_expired(&mut self, id: PartitionId, gap: Option<Range<i64>>) {
        let Some((gap, consumer)) = gap.zip(self.consumer.as_ref()) else { return };
        let origin = &self.assignment.entries[id].origin;
        if let Some(start) =
            consumer.log_start(origin).map(|start| start.min(gap.end)).filter(|&start| start > gap.start)
        {
            self.metrics.expired_records += (start - gap.start) as u64;
            let (topic, partition) = (&*origin.topic, origin.partition);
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
