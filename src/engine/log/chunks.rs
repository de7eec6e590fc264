//! Partial messages: those whose chunks have not all been read. Each has a slot for every index, so that chunks may repeat
//! and come in any order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use slotmap::{SecondaryMap, SlotMap};

use super::finished::{Evicted, Finished, Name};
use crate::engine::events::Envelope;
use crate::engine::ids::{PartitionId, Time};
use crate::engine::rules::Rules;
use crate::engine::status::Oldest;
use crate::payload::{Chunk, Defect, Part, Parts, Reason};

/// A message known to be too large waits only for the chunks that are already on their way.
const TOO_LARGE_TIMEOUT: Duration = Duration::from_secs(1);
/// What keeping track of a partial message takes, and of each of its chunks. Their bytes are the store's to budget.
const MESSAGE_COST: u64 = 2048;
const CHUNK_COST: u64 = 256;

slotmap::new_key_type! { pub struct PartialId; }

struct Partial {
    partition: PartitionId,
    name: Name,
    envelope: Envelope,
    read_at: Time,
    slots: BTreeMap<u32, Part>,
    count: Option<u32>,
    /// The bytes that its chunks hold so far.
    size: u64,
    declared_size: Option<u64>,
    declared_crc32: Option<u32>,
    is_too_large: bool,
    /// The number of its latest chunk among all that have been read.
    latest_chunk: u64,
    silence: Silence,
}

/// A missing chunk may be in the backlog, so time alone does not make a message incomplete.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Silence {
    /// At this time it will have lasted too long.
    Until(Time),
    /// It has, and the log ended here then. If reading gets there with no further chunk, none is coming.
    UntilOffset(i64),
    /// None has come, and there is nowhere to put the message, so it waits on.
    Overdue,
}

/// Where a chunk belongs.
pub(super) enum Fit {
    /// The same bytes have been read before.
    Repeat,
    /// It begins a message.
    First,
    Joins(PartialId),
    /// It begins another message of the same id, so this one will never be whole.
    Supersedes(PartialId),
    Conflict,
}

/// A partial message that has ended, whole or not.
pub(super) struct Ended {
    pub partition: PartitionId,
    pub envelope: Envelope,
    pub read_at: Time,
    pub content: Parts,
    /// Set if repeats of its chunks are known by this name.
    pub remembered_as: Option<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Share {
    /// Changes when the partition is read again, so that what was read before is not taken for a repeat.
    reading: u64,
    partials: usize,
    overdue: usize,
    cost: u64,
}

pub(super) struct Chunks {
    rules: Rules,
    partials: SlotMap<PartialId, Partial>,
    by_name: HashMap<Name, PartialId>,
    /// The one that has been silent for longest comes first.
    by_latest_chunk: BTreeMap<u64, PartialId>,
    shares: SecondaryMap<PartitionId, Share>,
    cost: u64,
    finished: Finished,
    evicted: Evicted,
    /// Numbers chunks and readings.
    counter: u64,
}

impl Partial {
    fn is_complete(&self) -> bool {
        self.count == Some(self.slots.len() as u32)
    }

    fn cost(&self) -> u64 {
        MESSAGE_COST + self.name.1.len() as u64 + CHUNK_COST * self.slots.len() as u64
    }

    fn crc32(&self) -> u32 {
        let mut whole = crc32fast::Hasher::new();
        for part in self.slots.values() {
            whole.combine(&crc32fast::Hasher::new_with_initial_len(part.crc32, part.len));
        }
        whole.finalize()
    }

    /// Why it cannot be delivered as it stands, if it cannot.
    fn defect(&self, max_size: u64) -> Option<Defect> {
        let arrived = || {
            let count = self.count.map_or("an unknown number of".into(), |count| count.to_string());
            format!("{} of {count} chunks arrived", self.slots.len())
        };
        if !self.slots.contains_key(&0) {
            Some(Defect::new(Reason::Orphan, arrived()))
        } else if self.is_too_large {
            Some(Defect::too_large(max_size))
        } else if !self.is_complete() {
            Some(Defect::new(Reason::Incomplete, arrived()))
        } else if self.declared_size.is_some_and(|size| size != self.size) {
            Some(Defect::undecodable("the joined chunks do not have the declared size"))
        } else if self.declared_crc32.is_some_and(|declared| declared != self.crc32()) {
            Some(Defect::undecodable("the joined chunks do not have the declared checksum"))
        } else {
            None
        }
    }
}

impl Chunks {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            partials: SlotMap::with_key(),
            by_name: HashMap::new(),
            by_latest_chunk: BTreeMap::new(),
            shares: SecondaryMap::new(),
            cost: 0,
            finished: Finished::default(),
            evicted: Evicted::default(),
            counter: 0,
        }
    }

    /// Begins a reading of a partition that has no partial messages.
    pub fn open(&mut self, partition: PartitionId) {
        self.counter += 1;
        self.shares.insert(partition, Share { reading: self.counter, ..Share::default() });
    }

    pub fn close(&mut self, partition: PartitionId) {
        self.shares.remove(partition);
    }

    fn name(&self, partition: PartitionId, chunk: &Chunk) -> Name {
        (self.shares[partition].reading, chunk.id.as_slice().into())
    }

    pub fn fit(&self, partition: PartitionId, chunk: &Chunk, part: &Part) -> Fit {
        let name = self.name(partition, chunk);
        let Some(&id) = self.by_name.get(&name) else {
            return if self.finished.has(&name, chunk.index, part.crc32) { Fit::Repeat } else { Fit::First };
        };
        let partial = &self.partials[id];
        let count = partial.count.or(chunk.count);
        let highest = partial.slots.keys().next_back().map_or(chunk.index, |&last| last.max(chunk.index));
        let counts_agree =
            chunk.count.is_none_or(|own| Some(own) == count) && count.is_none_or(|count| highest < count);
        let starts_anew = self.rules.chunk_ids_repeat && chunk.index == 0 && highest > 0;
        let belongs = counts_agree && !starts_anew;
        match partial.slots.get(&chunk.index) {
            None if belongs => Fit::Joins(id),
            Some(known) if belongs && (known.crc32, known.len) == (part.crc32, part.len) => Fit::Repeat,
            _ if self.rules.chunk_ids_repeat => Fit::Supersedes(id),
            _ => Fit::Conflict,
        }
    }

    /// `add` follows.
    pub fn begin(&mut self, partition: PartitionId, chunk: &Chunk, envelope: Envelope, now: Time) -> PartialId {
        let name = self.name(partition, chunk);
        let partial = Partial {
            partition,
            name: name.clone(),
            envelope,
            read_at: now,
            slots: BTreeMap::new(),
            count: None,
            size: 0,
            declared_size: None,
            declared_crc32: None,
            is_too_large: false,
            latest_chunk: 0,
            silence: Silence::Until(now),
        };
        let share = &mut self.shares[partition];
        share.partials += 1;
        share.cost += partial.cost();
        self.cost += partial.cost();
        let id = self.partials.insert(partial);
        self.by_name.insert(name, id);
        id
    }

    /// Fills a free slot. True if that completes the message.
    pub fn add(&mut self, id: PartialId, chunk: &Chunk, mut part: Part, envelope: Envelope, now: Time) -> bool {
        let partial = &mut self.partials[id];
        // Chunk 0 has the message's headers, and the last to come has its timestamp.
        partial.envelope.is_passed_over = envelope.is_passed_over;
        if chunk.index == 0 {
            partial.envelope = envelope;
        }
        partial.count = partial.count.or(chunk.count);
        partial.declared_size = partial.declared_size.or(chunk.total_size);
        partial.declared_crc32 = partial.declared_crc32.or(chunk.crc32);
        partial.size += part.len;
        if !partial.is_too_large && partial.size.max(partial.declared_size.unwrap_or(0)) > self.rules.max_size {
            partial.is_too_large = true;
            partial.slots.values_mut().for_each(Part::forget);
        }
        let mut timeout = self.rules.chunk_timeout;
        if partial.is_too_large {
            part.forget();
            timeout = timeout.min(TOO_LARGE_TIMEOUT);
        }
        partial.slots.insert(chunk.index, part);

        let share = &mut self.shares[partial.partition];
        share.overdue -= usize::from(partial.silence == Silence::Overdue);
        share.cost += CHUNK_COST;
        self.cost += CHUNK_COST;
        partial.silence = Silence::Until(now + timeout);
        self.counter += 1;
        self.by_latest_chunk.remove(&partial.latest_chunk);
        self.by_latest_chunk.insert(self.counter, id);
        partial.latest_chunk = self.counter;
        partial.is_complete()
    }

    pub fn end(&mut self, id: PartialId) -> Option<Ended> {
        let partial = self.partials.remove(id)?;
        self.by_name.remove(&partial.name);
        self.by_latest_chunk.remove(&partial.latest_chunk);
        let share = &mut self.shares[partial.partition];
        share.partials -= 1;
        share.overdue -= usize::from(partial.silence == Silence::Overdue);
        share.cost -= partial.cost();
        self.cost -= partial.cost();
        let defect = partial.defect(self.rules.max_size);
        let is_remembered = defect.is_none() && !self.rules.chunk_ids_repeat;
        if is_remembered {
            self.finished.remember(partial.name.clone(), partial.slots.values().map(|part| part.crc32).collect());
        }
        Some(Ended {
            partition: partial.partition,
            envelope: partial.envelope,
            read_at: partial.read_at,
            content: Parts { parts: partial.slots.into_values().collect(), chunked: true, defect },
            remembered_as: is_remembered.then_some(partial.name),
        })
    }

    /// The message will not be delivered, so a copy of its chunks is no repeat: it may be its dead letter, sent back.
    pub fn forget(&mut self, name: &Name) {
        self.finished.forget(name);
    }

    /// While partial messages cost more than their limit, the one to give up: that which has been silent for longest.
    ///
    /// The one that has just had a chunk is spared, so that a message of the most chunks allowed can always be completed.
    /// But if it is the rest of one that was given up before, it goes. It can never be whole, and would otherwise push
    /// out a good message, whose rest would push out the next.
    pub fn choose_to_evict(&mut self) -> Option<PartialId> {
        if self.cost <= self.rules.partials_size || self.partials.len() < 2 {
            return None;
        }
        let newest = *self.by_latest_chunk.values().next_back()?;
        let is_hopeless = self.evicted.has(&self.partials[newest].name)
            && !(self.rules.chunk_ids_repeat && self.partials[newest].slots.contains_key(&0));
        if is_hopeless {
            return Some(newest);
        }
        let oldest = *self.by_latest_chunk.values().next()?;
        self.evicted.remember(&self.partials[oldest].name);
        Some(oldest)
    }

    /// Whether partial messages cost more than their limit, and this partition has more than its even share of them.
    pub fn is_crowded(&self, partition: PartitionId) -> bool {
        let (share, limit) = (self.shares[partition], self.rules.partials_size);
        self.cost > limit && share.partials > 1 && share.cost > limit / self.shares.len() as u64
    }

    /// Whether reading on in this partition may complete a message.
    pub fn awaits_chunks(&self, partition: PartitionId) -> bool {
        let share = self.shares[partition];
        share.partials > share.overdue
    }

    /// The messages whose missing chunks are not in the log. `log_end` gives a partition's end as it was asked for at
    /// `asked_at`, if it is known, and `position` how far reading has got.
    pub fn expired(
        &mut self,
        asked_at: Time,
        log_end: impl Fn(PartitionId) -> Option<i64>,
        position: impl Fn(PartitionId) -> Option<i64>,
    ) -> Vec<PartialId> {
        let mut expired = Vec::new();
        for (id, partial) in &mut self.partials {
            if matches!(partial.silence, Silence::Until(time) if time <= asked_at)
                && let Some(end) = log_end(partial.partition)
            {
                partial.silence = Silence::UntilOffset(end);
            }
            if matches!(partial.silence, Silence::UntilOffset(end) if position(partial.partition) >= Some(end)) {
                expired.push(id);
            }
        }
        expired
    }

    /// Lets an expired message wait on, unless nothing is lost by ending it: an orphan, or one that a route drops.
    /// Gives its partition, its first offset and what is wrong with it.
    pub fn keep_overdue(&mut self, id: PartialId) -> Option<(PartitionId, i64, Defect)> {
        let partial = self.partials.get_mut(id).filter(|partial| partial.envelope.route.is_some())?;
        let defect = partial.defect(self.rules.max_size).filter(|defect| defect.reason != Reason::Orphan)?;
        partial.silence = Silence::Overdue;
        self.shares[partial.partition].overdue += 1;
        Some((partial.partition, partial.slots.values().map(|part| part.offset).min()?, defect))
    }

    pub fn of_partition(&self, partition: PartitionId) -> Vec<PartialId> {
        self.partials.iter().filter(|(_, partial)| partial.partition == partition).map(|(id, _)| id).collect()
    }

    pub fn count(&self) -> usize {
        self.partials.len()
    }

    pub fn describe(&self, id: PartialId, offset: i64, now: Time) -> Oldest {
        let partial = &self.partials[id];
        Oldest {
            offset,
            age: now - partial.read_at,
            state: if partial.silence == Silence::Overdue { "incomplete" } else { "awaiting_chunks" },
            attempts: 0,
            last_error: partial.defect(self.rules.max_size).map(|defect| Arc::from(defect.detail)),
        }
    }

    /// `holds` says whether this offset of this partition is pending for this message.
    pub fn check_invariants(&self, holds: impl Fn(PartitionId, i64, PartialId) -> bool) {
        let mut shares: SecondaryMap<_, _> =
            self.shares.iter().map(|(id, share)| (id, Share { reading: share.reading, ..Share::default() })).collect();
        for (id, partial) in &self.partials {
            assert!(
                partial.slots.values().all(|part| holds(partial.partition, part.offset, id)),
                "a chunk is not pending"
            );
            assert_eq!(self.by_name.get(&partial.name), Some(&id));
            assert_eq!(self.by_latest_chunk.get(&partial.latest_chunk), Some(&id));
            let share = &mut shares[partial.partition];
            share.partials += 1;
            share.overdue += usize::from(partial.silence == Silence::Overdue);
            share.cost += partial.cost();
        }
        assert!(shares.iter().eq(self.shares.iter()), "a partition's share is not its partial messages' sum");
        assert_eq!(self.cost, shares.values().map(|share| share.cost).sum::<u64>());
        assert_eq!((self.by_name.len(), self.by_latest_chunk.len()), (self.partials.len(), self.partials.len()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::payload::Record;

    struct Reader {
        chunks: Chunks,
        partition: PartitionId,
    }

    impl Reader {
        fn new(rules: Rules) -> Self {
            let (mut chunks, partition) = (Chunks::new(rules), SlotMap::with_key().insert(()));
            chunks.open(partition);
            Self { chunks, partition }
        }

        /// Reads one of a message's three chunks. `None` if it is a repeat; else the message, and whether it is complete.
        fn read(&mut self, id: &str, index: u32) -> Option<(PartialId, bool)> {
            let chunk = Chunk { id: id.into(), index, count: Some(3), ..Chunk::default() };
            let part = Part::new(0, Record::new(None, Some(&[index as u8]), std::iter::empty()), 0);
            let partial = match self.chunks.fit(self.partition, &chunk, &part) {
                Fit::First => self.chunks.begin(self.partition, &chunk, Envelope::default(), Time::ZERO),
                Fit::Joins(partial) => partial,
                _ => return None,
            };
            Some((partial, self.chunks.add(partial, &chunk, part, Envelope::default(), Time::ZERO)))
        }
    }

    #[test]
    fn chunks_come_in_any_order_and_repeat_until_their_message_is_forgotten() {
        let mut reader = Reader::new(Rules::default());
        let read = [2, 0, 2, 1].map(|index| reader.read("a", index));
        assert_eq!(
            read.map(|read| read.map(|(_, is_complete)| is_complete)),
            [Some(false), Some(false), None, Some(true)]
        );
        let name = read[0].and_then(|(id, _)| reader.chunks.end(id)?.remembered_as).expect("it is whole");
        assert_eq!(reader.read("a", 0), None);
        reader.chunks.forget(&name);
        assert!(reader.read("a", 0).is_some());
    }

    #[test]
    fn past_the_limit_the_longest_silent_message_goes_but_never_the_last() {
        let mut reader = Reader::new(Rules { partials_size: 1, ..Rules::default() });
        reader.read("a", 0);
        assert_eq!(reader.chunks.choose_to_evict(), None);
        let silent = reader.read("b", 0).map(|(id, _)| id);
        reader.read("a", 1);
        assert_eq!(reader.chunks.choose_to_evict(), silent);
    }

    #[test]
    fn a_message_expires_only_once_reading_has_passed_the_end_that_the_log_had_at_its_timeout() {
        let mut reader = Reader::new(Rules::default());
        reader.read("a", 0);
        let mut expired = |seconds, end, position| {
            reader.chunks.expired(Time::from_secs(seconds), |_| Some(end), |_| Some(position)).len()
        };
        assert_eq!(
            [expired(599, 10, 10), expired(600, 50, 10), expired(900, 90, 49), expired(901, 90, 50)],
            [0, 0, 0, 1]
        );
    }
}
