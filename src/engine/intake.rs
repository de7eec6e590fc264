//! From records that have been read to messages in their lanes.

use std::ops::Range;
use std::sync::Arc;

use super::chunks::{Fit, Name, Partial, PartialId};
use super::lanes::Lane;
use super::message::{Message, State};
use super::offsets::Offsets;
use super::{
    Arrival, Engine, Fate, GiveUp, Holder, KeyHash, MessageId, Notice, Outcome, PartitionId, Route, Shape, Time, Turn,
    Wanted,
};
use crate::payload::{Chunk, Content, Defect, Origin, Part, Parts, Reason};

/// What a message takes beside its bytes: its entry, its pending offset, its lane and its place in a queue.
const MESSAGE_OVERHEAD: u64 = 320;
/// A settled stretch of this many offsets is worth a seek.
const SEEK_OVER: i64 = 10_000;

/// What decides a message's way, apart from its bytes.
#[derive(Clone)]
pub(super) struct Envelope {
    pub origin: Arc<Origin>,
    pub key: Option<KeyHash>,
    pub route: Option<Route>,
    pub wanted: Wanted,
    pub read_at: Time,
    /// The name by which repeats of its chunks are known.
    pub chunked_as: Option<Name>,
}

impl Engine {
    /// Takes a record. Gives the offsets that reading jumped over, if any.
    pub fn handle_record(&mut self, id: PartitionId, arrival: Arrival, now: Time) -> Option<Range<i64>> {
        self.turns.idle_since = None;
        let Arrival { offset, timestamp, leader_epoch, origin, key, route, wanted, shape } = arrival;
        let partition = self.partitions.get_mut(id).filter(|partition| partition.drain_deadline.is_none())?;
        // A record of an epoch that was known at the commit shows that the log was not cut back before it.
        let is_familiar = leader_epoch <= partition.leader_epoch && Some(offset) >= partition.offsets.position();
        if std::mem::take(&mut partition.is_unverified) && !is_familiar {
            self.actions.push_back(partition.seek_next(id));
            return None;
        }
        // When a rebalance pauses it, Kafka's client may hand out its last record once more.
        if partition.last_read.replace((offset, timestamp)) == Some((offset, timestamp)) {
            return None;
        }
        let gap = self.reach(id, offset, Offsets::position)?;
        let partition = &mut self.partitions[id];
        match partition.leader_epoch {
            // The ledger's writer never saw this epoch, so it settled other records than those that lie here now.
            Some(known) if leader_epoch > Some(known) => {
                partition.offsets.disinherit(offset);
                partition.leader_epoch = leader_epoch;
            }
            // A ledger with no epoch may reach into a later one than this record's.
            None if !partition.offsets.has_inherited() => partition.leader_epoch = leader_epoch,
            _ => {}
        }
        if partition.turn != Turn::Yielded {
            partition.turn = Turn::Read;
        }
        self.turns.bytes += MESSAGE_OVERHEAD
            + match &shape {
                Shape::Plain(record) => record.size() as u64,
                Shape::Single(part, _) | Shape::Chunk(part, _) => part.len,
            };
        if partition.offsets.read(offset) {
            if partition.offsets.next_needed().is_some_and(|next| next - offset > SEEK_OVER) {
                self.actions.push_back(partition.seek_next(id));
            }
            let origin = origin.unwrap_or_else(|| partition.origin.clone());
            let envelope = Envelope { origin, key, route, wanted, read_at: now, chunked_as: None };
            match shape {
                Shape::Plain(record) => self.admit(id, offset, envelope, Content::Plain(record), now),
                Shape::Single(part, defect) => self.admit_single(id, envelope, part, defect, now),
                Shape::Chunk(part, chunk) => self.add_chunk(id, envelope, part, &chunk, now),
            }
            self.block_if_full(id, now);
        }
        Some(gap).filter(|gap| !gap.is_empty())
    }

    /// Reading has reached the log's end, which lies past any transaction marker. Gives a gap as `handle_record` does.
    pub fn handle_end(&mut self, id: PartitionId, offset: i64) -> Option<Range<i64>> {
        let partition = self.partitions.get_mut(id).filter(|partition| partition.drain_deadline.is_none())?;
        if std::mem::take(&mut partition.is_unverified) {
            self.actions.push_back(partition.seek_next(id));
            return None;
        }
        let gap = self.reach(id, offset, Offsets::read_to)?;
        self.partitions[id].offsets.advance(offset);
        Some(gap).filter(|gap| !gap.is_empty())
    }

    /// Kafka's client has nothing more for now, so a batch need not wait to fill.
    pub fn handle_idle(&mut self, now: Time) {
        self.turns.idle_since.get_or_insert(now);
    }

    /// The offsets that lie between the position and `offset`; `None` if it is below the `least` expected.
    fn reach(
        &mut self,
        id: PartitionId,
        offset: i64,
        least: fn(&Offsets<Holder>) -> Option<i64>,
    ) -> Option<Range<i64>> {
        let offsets = &self.partitions[id].offsets;
        if Some(offset) < least(offsets) {
            let from = offsets.commit().map(|commit| commit.min(offset));
            self.rewind(id, from, "the log is shorter than what had been read");
            return None;
        }
        Some(offsets.next_needed().unwrap_or(offset)..offset)
    }

    fn admit_single(&mut self, id: PartitionId, envelope: Envelope, part: Part, defect: Option<Defect>, now: Time) {
        let offset = part.offset;
        let content = Parts { parts: vec![part], chunked: false, defect };
        self.admit(id, offset, envelope, Content::Parts(Arc::new(content)), now);
    }

    fn add_chunk(&mut self, id: PartitionId, envelope: Envelope, part: Part, chunk: &Chunk, now: Time) {
        let epoch = self.partitions[id].epoch;
        let known = match self.chunks.fit(epoch, chunk, &part) {
            Fit::Free(known) => known,
            Fit::Supersedes(old) => {
                self.end_partial(old, None, now);
                None
            }
            Fit::Repeat => {
                let partition = &mut self.partitions[id];
                partition.offsets.pass();
                return self.counts.settle(partition.tally, Outcome::RepeatedChunk);
            }
            Fit::Conflict => {
                let defect = Defect::undecodable("a chunk contradicts another of the same message id");
                return self.admit_single(id, envelope, part, Some(defect), now);
            }
        };
        let partition = &mut self.partitions[id];
        partition.partials += usize::from(known.is_none());
        let partial = known.unwrap_or_else(|| self.chunks.begin(id, epoch, chunk, envelope.clone()));
        partition.offsets.hold(part.offset, Holder::Partial(partial));
        if self.chunks.add(partial, chunk, part, &envelope, now) {
            self.end_partial(partial, None, now);
        }
    }

    /// Makes a message of a partial one, whole or not.
    pub(super) fn end_partial(&mut self, partial: PartialId, defect: Option<Defect>, now: Time) {
        let Partial { partition: id, reported, .. } = self.chunks.partials[partial];
        let Some((envelope, mut content)) = self.chunks.take(partial) else { return };
        self.partitions[id].partials -= usize::from(!reported);
        content.defect = defect.or(content.defect);
        let offset = content.parts.iter().map(|part| part.offset).max().unwrap_or_default();
        self.admit(id, offset, envelope, Content::Parts(Arc::new(content)), now);
    }

    fn admit(&mut self, partition_id: PartitionId, offset: i64, envelope: Envelope, content: Content, now: Time) {
        let (charge, flaw) = match &content {
            Content::Plain(record) => (record.size() as u64, None),
            Content::Parts(content) => (self.charge(content), content.defect.as_ref().map(|defect| defect.reason)),
        };
        // A message that never became whole has no place in a lane, and its route may be unknown.
        let unfinished = matches!(flaw, Some(Reason::Orphan | Reason::Incomplete | Reason::Skipped));
        let passes = envelope.wanted != Wanted::Yes || envelope.route.is_none() && flaw != Some(Reason::Orphan);
        let lane = Lane::of(self.rules.ordering, envelope.key).filter(|_| !unfinished && !passes);
        let message = Message {
            partition: partition_id,
            origin: envelope.origin,
            offset,
            content,
            whole: None,
            staged: None,
            endpoint: envelope.route.unwrap_or_default().endpoint,
            rule: envelope.route.unwrap_or_default().rule,
            key: envelope.key,
            lane,
            next: None,
            first_in_lane: true,
            state: State::Behind,
            advancing: false,
            suspect: false,
            charge: charge + MESSAGE_OVERHEAD,
            read_at: envelope.read_at,
            ready_at: now,
            history: None,
            // What a route drops, it would drop again.
            chunked_as: envelope.chunked_as.filter(|_| envelope.route.is_some()),
        };
        let partition = &mut self.partitions[partition_id];
        partition.held += message.charge;
        self.budget.held += message.charge;
        let id = self.messages.insert(message);
        self.messages[id].offsets().for_each(|offset| partition.offsets.hold(offset, Holder::Message(id)));
        match (envelope.wanted, lane.and_then(|lane| partition.lanes.join(lane, id))) {
            (Wanted::NotNow, _) => self.finish(id, None, now),
            _ if passes => self.finish(id, Some(Outcome::Dropped), now),
            (_, Some(before)) => self.link(before, id),
            (_, None) => self.make_ready(id, now),
        }
    }

    fn link(&mut self, before: MessageId, id: MessageId) {
        self.messages[before].next = Some(id);
        self.messages[id].first_in_lane = false;
    }

    fn charge(&self, content: &Parts) -> u64 {
        let entries = (content.parts.len() * size_of::<Part>()) as u64;
        let resident = if content.chunked { 0 } else { content.parts.iter().map(|part| part.resident() as u64).sum() };
        entries + self.budget.stored_charge(content.size()).max(resident)
    }

    /// Follow a round of these with `handle_survey`.
    pub fn handle_log_bounds(&mut self, id: PartitionId, start: Option<i64>, end: i64) {
        if let Some(partition) = self.partitions.get_mut(id) {
            (partition.log_start, partition.log_end) = (start.or(partition.log_start), Some(end));
        }
    }

    /// Ends a round of `handle_log_bounds`. `fresh` tells which partitions' bounds were asked for at `asked_at`.
    pub fn handle_survey(&mut self, fresh: impl Fn(PartitionId) -> bool, asked_at: Time, now: Time) {
        self.expire_partials(fresh, asked_at, now);
        self.take_turns(now);
    }

    /// Gives up partial messages whose missing chunks are not in the log. Neither a pause nor a backlog ages a message,
    /// since reading must get to the end that was noted.
    fn expire_partials(&mut self, fresh: impl Fn(PartitionId) -> bool, asked_at: Time, now: Time) {
        let mut expired = Vec::new();
        for (id, partial) in &mut self.chunks.partials {
            let partition = &self.partitions[partial.partition];
            if partial.deadline <= asked_at && fresh(partial.partition) {
                partial.expires_at = partial.expires_at.or(partition.log_end);
            }
            let reached = partial.expires_at.is_some() && partition.offsets.next_needed() >= partial.expires_at;
            if reached && partition.drain_deadline.is_none() && !partial.reported {
                expired.push(id);
            }
        }
        for id in expired {
            let partial = &self.chunks.partials[id];
            let waits = self.rules.give_up == GiveUp::Never && partial.envelope.route.is_some();
            match self.chunks.defect(partial).filter(|defect| waits && defect.reason != Reason::Orphan) {
                // With nowhere to put it, it may as well wait for its last chunks.
                Some(defect) => {
                    let offset = partial.slots.values().map(|part| part.offset).min().unwrap_or_default();
                    let (origin, error) = (partial.envelope.origin.clone(), defect.to_string().into());
                    self.notify(Notice::Message {
                        fate: Fate::Held,
                        origin,
                        offset,
                        chunk_offsets: Vec::new(),
                        attempts: 0,
                        error,
                    });
                    self.chunks.partials[id].reported = true;
                    self.partitions[self.chunks.partials[id].partition].partials -= 1;
                }
                None => self.end_partial(id, None, now),
            }
        }
    }

    /// A replay reads no further, so no partial message of this partition will be completed.
    pub fn handle_last(&mut self, id: PartitionId, now: Time) {
        let own = self.chunks.partials.iter().filter(|(_, partial)| partial.partition == id);
        for partial in own.map(|(partial, _)| partial).collect::<Vec<_>>() {
            self.end_partial(partial, None, now);
        }
    }
}
