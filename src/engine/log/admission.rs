//! From records to messages: what a record that has been read comes to, and the ticket that a whole message gets.

use std::ops::Range;
use std::sync::Arc;

use super::chunks::{Fit, PartialId};
use super::finished::Name;
use super::flow::Stop;
use super::ledger::Retry;
use super::partition::{Found, Holder};
use crate::engine::events::{Arrival, Envelope, Outcome, Shape};
use crate::engine::handoff::{FromLog, Message, Tries};
use crate::engine::ids::{PartitionId, Time};
use crate::engine::rules::GiveUp;
use crate::payload::{Chunk, Content, Defect, Part, Parts, Reason};

use super::{Claim, Log};

/// A stretch of this many offsets that an earlier owner settled is worth a seek.
const SEEK_OVER: i64 = 10_000;

impl Log {
    /// Whether `workers.delay` lets this record be read now. If not, its partition is paused until it does.
    pub fn is_due(&mut self, id: PartitionId, offset: i64, timestamp: Option<i64>, now: Time) -> bool {
        if self.rules.delay.is_zero() || self.being_read(id).is_none() {
            return true;
        }
        let due = self.delay.due(id, offset, timestamp.and_then(|timestamp| self.calendar.age(timestamp, now)), now);
        self.flow.set_stop(id, due.map(Stop::Delay));
        due.is_none()
    }

    pub fn read(&mut self, id: PartitionId, arrival: Arrival, now: Time) -> Option<Range<i64>> {
        let Arrival { offset, leader_epoch, envelope, shape } = arrival;
        let found = self.being_read(id)?.read(offset, leader_epoch);
        self.flow.note_read();
        let Found::New { gap } = found else { return self.act_on(id, found) };
        if self.partitions[id].next_needed().is_some_and(|next| next.offset - offset > SEEK_OVER) {
            self.flow.seek(id);
        }
        match shape {
            Shape::Plain(record) => self.admit(id, offset, envelope, Content::Plain(record), now, None),
            Shape::Single(part, defect) => self.admit_single(id, envelope, part, defect, now),
            Shape::Chunk(part, chunk) => self.add_chunk(id, envelope, part, &chunk, now),
        }
        Some(gap).filter(|gap| !gap.is_empty())
    }

    pub fn reach_end(&mut self, id: PartitionId, end: i64) -> Option<Range<i64>> {
        let found = self.being_read(id)?.reach_end(end);
        self.act_on(id, found)
    }

    /// Gives the gap that was found, if any.
    fn act_on(&mut self, id: PartitionId, found: Found) -> Option<Range<i64>> {
        match found {
            Found::New { gap } | Found::Nothing { gap } => return Some(gap).filter(|gap| !gap.is_empty()),
            Found::Doubt => self.flow.seek(id),
            Found::Cut { from } => self.rewind(id, from, "the log is shorter than what had been read"),
        }
        None
    }

    fn admit_single(&mut self, id: PartitionId, envelope: Envelope, part: Part, defect: Option<Defect>, now: Time) {
        let offset = part.offset;
        let content = Content::Parts(Arc::new(Parts { parts: vec![part], chunked: false, defect }));
        self.admit(id, offset, envelope, content, now, None);
    }

    fn add_chunk(&mut self, id: PartitionId, envelope: Envelope, part: Part, chunk: &Chunk, now: Time) {
        let partial = match self.chunks.fit(id, chunk, &part) {
            Fit::Joins(partial) => partial,
            Fit::First => self.chunks.begin(id, chunk, envelope.clone(), now),
            Fit::Supersedes(old) => {
                self.end_partial(old, None);
                self.chunks.begin(id, chunk, envelope.clone(), now)
            }
            Fit::Repeat => {
                self.partitions[id].mark_changed();
                return self.tallies.add(id, Outcome::RepeatedChunk);
            }
            Fit::Conflict => {
                let defect = Defect::undecodable("a chunk contradicts another of the same message id");
                return self.admit_single(id, envelope, part, Some(defect), now);
            }
        };
        self.partitions[id].hold(part.offset, Holder::Partial(partial));
        if self.chunks.add(partial, chunk, part, envelope, now) {
            self.end_partial(partial, None);
        }
        // With nowhere to put them, none is given up: `is_full` stops their partition instead.
        while self.rules.give_up != GiveUp::Never
            && let Some(evicted) = self.chunks.choose_to_evict()
        {
            let detail =
                "too many messages lacked chunks at once, and this one had been silent for longest (buffer.size)";
            self.end_partial(evicted, Some(Defect::new(Reason::Incomplete, detail)));
        }
    }

    /// Makes a message of a partial one, whole or not. A `defect` stands in for its own.
    pub(super) fn end_partial(&mut self, partial: PartialId, defect: Option<Defect>) {
        let Some(mut ended) = self.chunks.end(partial) else { return };
        let first_offset = ended.content.parts[0].offset;
        // Without chunk 0 its route is unknown, so it cannot count as dropped.
        if ended.content.defect.as_ref().is_some_and(|defect| defect.reason == Reason::Orphan) {
            ended.envelope.route.get_or_insert_default();
        }
        ended.content.defect = defect.or(ended.content.defect);
        let content = Content::Parts(Arc::new(ended.content));
        self.admit(ended.partition, first_offset, ended.envelope, content, ended.read_at, ended.remembered_as);
    }

    fn admit(
        &mut self,
        id: PartitionId,
        first_offset: i64,
        envelope: Envelope,
        content: Content,
        read_at: Time,
        remembered_as: Option<Name>,
    ) {
        let (more_offsets, flaw) = match &content {
            Content::Plain(_) => (Box::default(), None),
            Content::Parts(content) => {
                let more_offsets = content.parts[1..].iter().map(|part| part.offset).collect();
                (more_offsets, content.defect.as_ref().map(|defect| defect.reason))
            }
        };
        // What a route drops, it would drop again, so its repeats stay repeats.
        let remembered_as = remembered_as.filter(|_| envelope.route.is_some()).map(Box::new);
        let charge = self.budget.charge(id, &content);
        let (original_place, coordinates) = (envelope.original_place.clone(), content.coordinates());
        let claim = Claim {
            partition: id,
            first_offset,
            more_offsets,
            charge,
            is_settling: false,
            remembered_as,
            original_place,
            coordinates,
        };
        let ticket = self.claims.insert(claim);
        let partition = &mut self.partitions[id];
        self.claims[ticket].offsets().for_each(|offset| partition.hold(offset, Holder::Message(ticket)));
        let Some(route) = envelope.route.filter(|_| !envelope.is_passed_over) else {
            self.redeem(ticket, Outcome::Dropped);
            return;
        };
        let message = Message {
            partition: id,
            topic_partition: envelope.original_place.unwrap_or_else(|| partition.name().clone()),
            content,
            key: envelope.key,
            route,
            is_whole: !matches!(flaw, Some(Reason::Orphan | Reason::Incomplete | Reason::Skipped)),
            read_at,
        };
        let tries = partition.retry_of(first_offset).map(|Retry { attempts, waits, due }| Tries {
            attempts,
            waits,
            next_at: self.calendar.time_of(due),
        });
        self.news.push_back(FromLog::Admit(ticket, message, tries));
    }
}
