//! One partition's pending offsets. The commit is the first of them, or the reading position when there is none.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::ledger::{CAPACITY_BITS, run_bits};

/// The ledger's bits that one pending offset may come to need, beside those of the settled run before it.
const PENDING_BITS: u64 = 2;
/// Left free for the next record and whatever gap precedes it.
const HEADROOM_BITS: u64 = 256;

pub struct Offsets<T> {
    pending: BTreeMap<i64, T>,
    /// The offset after the last one read; unknown until reading from the log's start has begun.
    position: Option<i64>,
    /// What an earlier owner settled past `position`.
    inherited: VecDeque<Range<i64>>,
    /// An upper bound on the ledger's length that no settling can raise. Reading stops before it passes the capacity,
    /// since afterwards it would be too late: which offsets settle is not ours to choose.
    bits: u64,
    /// Where the settled run that `bits` does not count yet begins.
    uncounted_from: i64,
    settled_since_count: usize,
    /// Whether the commit or the ledger has changed since `take_changed`.
    changed: bool,
}

impl<T> Offsets<T> {
    pub fn new(position: Option<i64>, inherited: Vec<Range<i64>>) -> Self {
        let mut offsets = Self {
            pending: BTreeMap::new(),
            position,
            inherited: inherited.into(),
            bits: 0,
            uncounted_from: position.unwrap_or(0),
            settled_since_count: 0,
            changed: false,
        };
        offsets.count_bits();
        offsets
    }

    pub fn position(&self) -> Option<i64> {
        self.position
    }

    /// The next offset that has to be read.
    pub fn next_needed(&self) -> Option<i64> {
        let position = self.position?;
        Some(self.inherited.front().filter(|range| range.start <= position).map_or(position, |range| range.end))
    }

    /// The end of what this owner or an earlier one has read.
    pub fn read_to(&self) -> Option<i64> {
        self.inherited.back().map(|range| range.end).or(self.position)
    }

    /// Whether an earlier owner has settled offsets that have not been read here.
    pub fn has_inherited(&self) -> bool {
        !self.inherited.is_empty()
    }

    /// Takes back what an earlier owner settled from `offset` on: those offsets hold other records now.
    pub fn disinherit(&mut self, offset: i64) {
        while self.inherited.pop_back_if(|range| range.start >= offset).is_some() {}
        if let Some(last) = self.inherited.back_mut() {
            last.end = last.end.min(offset);
        }
        self.changed = true;
        self.count_bits();
    }

    /// Notes that the log holds nothing more before `offset`.
    pub fn advance(&mut self, offset: i64) {
        if self.position.is_none_or(|position| position < offset) {
            self.changed = true;
            self.move_to(offset);
        }
    }

    fn move_to(&mut self, offset: i64) {
        self.position = Some(offset);
        while self.inherited.pop_front_if(|range| range.end <= offset).is_some() {}
    }

    /// Notes a record at or past the position. False if an earlier owner settled it; else `hold` or `mark_changed` follows.
    pub fn read(&mut self, offset: i64) -> bool {
        self.advance(offset);
        let needed = self.next_needed() == Some(offset);
        self.move_to(offset.saturating_add(1));
        needed
    }

    /// There is something to commit: the record just read was settled at once, or the last commit was refused.
    pub fn mark_changed(&mut self) {
        self.changed = true;
    }

    pub fn has_changed(&self) -> bool {
        self.changed
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// Makes an offset that has been read pending, or gives it to another holder.
    pub fn hold(&mut self, offset: i64, holder: T) {
        self.pending.insert(offset, holder);
        if offset >= self.uncounted_from {
            self.bits += PENDING_BITS + run_bits(offset - self.uncounted_from);
            self.uncounted_from = offset.saturating_add(1);
        }
    }

    pub fn settle(&mut self, offset: i64) {
        self.settle_committed(offset);
        self.changed = true;
    }

    /// For an offset that the last commit has already told of as settled.
    pub fn settle_committed(&mut self, offset: i64) {
        self.pending.remove(&offset);
        self.settled_since_count += 1;
    }

    pub fn holder(&self, offset: i64) -> Option<&T> {
        self.pending.get(&offset)
    }

    pub fn pending(&self) -> impl ExactSizeIterator<Item = (i64, &T)> {
        self.pending.iter().map(|(offset, holder)| (*offset, holder))
    }

    pub fn commit(&self) -> Option<i64> {
        self.commit_without(|_| false)
    }

    /// The settled stretches past the commit, for the ledger.
    pub fn settled(&self) -> impl Iterator<Item = Range<i64>> {
        self.settled_with(|_| false)
    }

    /// The commit as it will be when the offsets of these holders have settled.
    pub fn commit_without(&self, is_settling: impl Fn(&T) -> bool) -> Option<i64> {
        self.pending().find(|(_, holder)| !is_settling(holder)).map(|(offset, _)| offset).or(self.next_needed())
    }

    /// The settled stretches as they will be then.
    pub fn settled_with(&self, is_settling: impl Fn(&T) -> bool + Copy) -> impl Iterator<Item = Range<i64>> {
        let (commit, read_to) = (self.commit_without(is_settling).unwrap_or(0), self.next_needed().unwrap_or(0));
        let staying = move || self.pending().filter(move |(_, holder)| !is_settling(holder)).map(|(offset, _)| offset);
        let ends = staying().skip(1).chain([read_to]);
        let read = staying().zip(ends).map(|(offset, end)| offset.saturating_add(1)..end);
        let unread = self.inherited.iter().filter(move |range| range.start > read_to).cloned();
        read.chain(unread).filter(move |range| !range.is_empty() && range.start > commit)
    }

    /// Whether one more record might make the ledger too long. `exactly` spares no work to find out.
    pub fn ledger_is_full(&mut self, exactly: bool) -> bool {
        let full = |offsets: &Self| offsets.bits + HEADROOM_BITS > CAPACITY_BITS;
        // Counting walks the map, so it waits until a fair part of the map has settled.
        if full(self) && self.settled_since_count > if exactly { 0 } else { self.pending.len() / 16 } {
            self.count_bits();
        }
        // Inherited offsets cannot settle until they are read.
        full(self) && self.inherited.is_empty()
    }

    fn count_bits(&mut self) {
        let mut position = self.commit().unwrap_or(0);
        let mut bits = 0;
        for range in self.settled() {
            let pending = (range.start - position).min(u32::MAX.into()) as u64;
            bits += PENDING_BITS * pending + run_bits(range.end - range.start);
            position = range.end;
        }
        let trailing = self.pending.range(position..).count() as u64;
        self.bits = bits + PENDING_BITS * trailing;
        self.uncounted_from = position + trailing as i64;
        self.settled_since_count = 0;
    }
}
