//! Partial messages: one slot an index, so that repeats and any order work. None is ever evicted.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use slotmap::SlotMap;

use super::intake::Envelope;
use super::{PartitionId, Rules, Time};
use crate::payload::{Chunk, Defect, Part, Parts, Reason};

/// Memory for knowing late repeats of finished messages.
const FINISHED_BYTES: usize = 1 << 20;
/// A message known to be too large waits only for the chunks that are already on their way.
const TOO_LARGE_TIMEOUT: Duration = Duration::from_secs(1);

slotmap::new_key_type! { pub(super) struct PartialId; }

/// A partition's epoch and a message's id.
pub(super) type Name = (u64, Arc<[u8]>);

pub(super) struct Partial {
    pub partition: PartitionId,
    pub envelope: Envelope,
    pub slots: BTreeMap<u32, Part>,
    pub count: Option<u32>,
    /// When its silence has lasted too long.
    pub deadline: Time,
    /// The log's end after the deadline: if reading gets there with no further chunk, none is coming.
    pub expires_at: Option<i64>,
    pub reported: bool,
    name: Name,
    size: u64,
    total_size: Option<u64>,
    crc32: Option<u32>,
    too_large: bool,
}

pub(super) enum Fit {
    /// The same bytes have been read before.
    Repeat,
    Free(Option<PartialId>),
    /// It begins another message of the same id, so this one will never be whole.
    Supersedes(PartialId),
    Conflict,
}

pub(super) struct Chunks {
    pub partials: SlotMap<PartialId, Partial>,
    by_name: HashMap<Name, PartialId>,
    /// The checksums of finished messages' chunks.
    finished: HashMap<Name, Box<[u32]>>,
    finished_order: VecDeque<(Name, usize)>,
    finished_bytes: usize,
    ids_repeat: bool,
    timeout: Duration,
    max_size: u64,
}

impl Chunks {
    pub fn new(rules: &Rules) -> Self {
        Self {
            partials: SlotMap::with_key(),
            by_name: HashMap::new(),
            finished: HashMap::new(),
            finished_order: VecDeque::new(),
            finished_bytes: 0,
            ids_repeat: rules.chunk_ids_repeat,
            timeout: rules.chunk_timeout,
            max_size: rules.max_size,
        }
    }

    pub fn fit(&self, epoch: u64, chunk: &Chunk, part: &Part) -> Fit {
        let name = (epoch, chunk.id.as_slice().into());
        let Some(&id) = self.by_name.get(&name) else {
            let known = self.finished.get(&name).and_then(|checksums| checksums.get(chunk.index as usize));
            return if known == Some(&part.crc32) { Fit::Repeat } else { Fit::Free(None) };
        };
        let partial = &self.partials[id];
        let count = partial.count.or(chunk.count);
        let highest = partial.slots.keys().next_back().map_or(chunk.index, |&last| last.max(chunk.index));
        let agrees = chunk.count.is_none_or(|own| Some(own) == count) && count.is_none_or(|count| highest < count);
        let restarts = self.ids_repeat && chunk.index == 0 && highest > 0;
        match partial.slots.get(&chunk.index) {
            None if agrees && !restarts => Fit::Free(Some(id)),
            Some(known) if agrees && !restarts && (known.crc32, known.len) == (part.crc32, part.len) => Fit::Repeat,
            _ if self.ids_repeat => Fit::Supersedes(id),
            _ => Fit::Conflict,
        }
    }

    pub fn begin(&mut self, partition: PartitionId, epoch: u64, chunk: &Chunk, envelope: Envelope) -> PartialId {
        let name: Name = (epoch, chunk.id.as_slice().into());
        let id = self.partials.insert(Partial {
            partition,
            envelope,
            slots: BTreeMap::new(),
            count: None,
            deadline: Time::ZERO,
            expires_at: None,
            reported: false,
            name: name.clone(),
            size: 0,
            total_size: None,
            crc32: None,
            too_large: false,
        });
        self.by_name.insert(name, id);
        id
    }

    /// Fills a free slot. True if that completes the message.
    pub fn add(&mut self, id: PartialId, chunk: &Chunk, mut part: Part, envelope: &Envelope, now: Time) -> bool {
        let partial = &mut self.partials[id];
        partial.envelope.wanted = envelope.wanted;
        if chunk.index == 0 {
            (partial.envelope.route, partial.envelope.key) = (envelope.route, envelope.key);
        }
        partial.count = partial.count.or(chunk.count);
        partial.total_size = partial.total_size.or(chunk.total_size);
        partial.crc32 = partial.crc32.or(chunk.crc32);
        partial.size += part.len;
        if !partial.too_large && partial.size.max(partial.total_size.unwrap_or(0)) > self.max_size {
            partial.too_large = true;
            partial.slots.values_mut().for_each(Part::forget);
        }
        if partial.too_large {
            part.forget();
        }
        partial.slots.insert(chunk.index, part);
        partial.deadline = now + if partial.too_large { TOO_LARGE_TIMEOUT.min(self.timeout) } else { self.timeout };
        partial.expires_at = None;
        partial.is_complete()
    }

    /// Why a partial message cannot be delivered as it stands, if it cannot.
    pub fn defect(&self, partial: &Partial) -> Option<Defect> {
        let have = || {
            let count = partial.count.map_or("an unknown number of".into(), |count| count.to_string());
            format!("{} of {count} chunks arrived", partial.slots.len())
        };
        let crc32 = || {
            let mut whole = crc32fast::Hasher::new();
            for part in partial.slots.values() {
                whole.combine(&crc32fast::Hasher::new_with_initial_len(part.crc32, part.len));
            }
            whole.finalize()
        };
        Some(match () {
            () if !partial.slots.contains_key(&0) => Defect::new(Reason::Orphan, have()),
            () if partial.too_large => Defect::too_large(self.max_size),
            () if !partial.is_complete() => Defect::new(Reason::Incomplete, have()),
            () if partial.total_size.is_some_and(|size| size != partial.size) => {
                Defect::undecodable("the joined chunks do not have the declared size")
            }
            () if partial.crc32.is_some_and(|declared| declared != crc32()) => {
                Defect::undecodable("the joined chunks do not have the declared checksum")
            }
            () => return None,
        })
    }

    /// Ends a partial message, whole or not.
    pub fn take(&mut self, id: PartialId) -> Option<(Envelope, Parts)> {
        let partial = self.partials.remove(id)?;
        self.by_name.remove(&partial.name);
        let defect = self.defect(&partial);
        let mut envelope = partial.envelope;
        if defect.is_none() && !self.ids_repeat {
            self.remember(partial.name.clone(), partial.slots.values().map(|part| part.crc32).collect());
            envelope.chunked_as = Some(partial.name);
        }
        Some((envelope, Parts { parts: partial.slots.into_values().collect(), chunked: true, defect }))
    }

    /// The message will not be delivered, so a copy of its chunks is no repeat: it may be its dead letter, sent back.
    pub fn forget(&mut self, name: &Name) {
        self.finished.remove(name);
    }

    fn remember(&mut self, name: Name, checksums: Box<[u32]>) {
        let bytes = 160 + name.1.len() + size_of_val(&*checksums);
        while self.finished_bytes + bytes > FINISHED_BYTES
            && let Some((oldest, freed)) = self.finished_order.pop_front()
        {
            self.finished.remove(&oldest);
            self.finished_bytes -= freed;
        }
        self.finished.insert(name.clone(), checksums);
        self.finished_order.push_back((name, bytes));
        self.finished_bytes += bytes;
    }
}

impl Partial {
    fn is_complete(&self) -> bool {
        self.count == Some(self.slots.len() as u32)
    }
}
