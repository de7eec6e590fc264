//! Where we are in one partition's log, and whether it is still the log that we think it is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::chunks::PartialId;
use super::ledger::{self, Identity, Retry};
use super::offsets::Offsets;
use crate::engine::events::{Bookmark, Commit, CommitResult};
use crate::engine::ids::{PartitionId, Ticket, Time};
use crate::engine::status::{Oldest, PartitionStatus};
use crate::payload::TopicPartition;

/// What keeps an offset pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    Message(Ticket),
    Partial(PartialId),
}

/// What a record, or the log's end, turns out to be. A `gap` holds the offsets that reading jumped over.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Found {
    /// A record that has to be dealt with.
    New { gap: Range<i64> },
    /// A record that is known or settled already, or the end.
    Nothing { gap: Range<i64> },
    /// The log may have been cut back since the commit. A seek has the broker check.
    Doubt,
    /// The log has been cut back, and must be read again from here.
    Cut { from: Option<i64> },
}

/// What a commit must keep to.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// Now, in seconds since the epoch.
    pub date: u64,
    /// The brokers refuse metadata of this length.
    pub too_long: usize,
    /// No settled offset may be left out, since its replies would be repeated.
    pub needs_whole_ledger: bool,
}

pub(super) struct Partition {
    name: Arc<TopicPartition>,
    identity: Identity,
    offsets: Offsets<Holder>,
    /// Of messages that are pending here, or were for an earlier owner, by their first offsets.
    retries: BTreeMap<i64, Retry>,
    /// The newest among the records that this owner or an earlier one has read.
    leader_epoch: Option<i32>,
    /// Its commit has a leader epoch, and nothing has shown yet that the log is still the one that was read.
    is_unverified: bool,
    /// Set while it is being handed over.
    drain_deadline: Option<Time>,
    /// It could not be committed when that was last tried, because its whole ledger did not fit.
    is_overflowing: bool,
    committed: Option<i64>,
    log_start: Option<i64>,
    log_end: Option<i64>,
}

impl Partition {
    /// One that is read from this offset, or from the log's start, with nothing known of it.
    fn fresh(name: Arc<TopicPartition>, identity: Identity, from: Option<i64>) -> Self {
        Self {
            name,
            identity,
            offsets: Offsets::new(from, Vec::new()),
            retries: BTreeMap::new(),
            leader_epoch: None,
            is_unverified: false,
            drain_deadline: None,
            is_overflowing: false,
            committed: from,
            log_start: None,
            log_end: None,
        }
    }

    /// Goes on from a commit. It has no `position` if there is none, or if it is from a deleted topic of the same name.
    pub fn new(name: Arc<TopicPartition>, identity: Identity, committed: Option<(Bookmark, &[u8])>) -> Self {
        let Some((bookmark, metadata)) = committed else { return Self::fresh(name, identity, None) };
        let ledger = ledger::decode(identity, bookmark.offset, metadata);
        if ledger.as_ref().is_some_and(|ledger| identity.differs_from(ledger.topic)) {
            return Self::fresh(name, identity, None);
        }
        let mut partition = Self::fresh(name, identity, Some(bookmark.offset));
        partition.leader_epoch = bookmark.leader_epoch;
        partition.is_unverified = bookmark.leader_epoch.is_some();
        if let Some(ledger) = ledger {
            partition.identity.adopt(ledger.topic);
            partition.offsets = Offsets::new(Some(bookmark.offset), ledger.settled);
            partition.retries = ledger.retries;
        }
        partition
    }

    pub fn start_again(&mut self, from: Option<i64>) {
        *self = Self::fresh(self.name.clone(), self.identity, from);
        if from.is_some() {
            self.offsets.mark_changed();
        }
    }

    pub fn name(&self) -> &Arc<TopicPartition> {
        &self.name
    }

    pub fn offsets(&self) -> &Offsets<Holder> {
        &self.offsets
    }

    /// Where a seek must go to read on.
    pub fn next_needed(&self) -> Option<Bookmark> {
        self.offsets.next_needed().map(|offset| Bookmark { offset, leader_epoch: self.leader_epoch })
    }

    /// It is about to be fetched with no seek, which is what has the broker check its log.
    pub fn doubt(&mut self) {
        self.is_unverified = self.leader_epoch.is_some();
    }

    /// After `Found::New`, `hold` or `pass` follows.
    pub fn read(&mut self, offset: i64, leader_epoch: Option<i32>) -> Found {
        let is_behind = Some(offset) < self.offsets.position();
        // A record of an epoch that was known at the commit shows that the log was not cut back before it.
        if std::mem::take(&mut self.is_unverified) && (is_behind || leader_epoch > self.leader_epoch) {
            return Found::Doubt;
        }
        if is_behind {
            return self.cut_at(offset);
        }
        let gap = self.gap_before(offset);
        self.learn_epoch(offset, leader_epoch);
        if self.offsets.read(offset) { Found::New { gap } } else { Found::Nothing { gap } }
    }

    pub fn reach_end(&mut self, end: i64) -> Found {
        if std::mem::take(&mut self.is_unverified) {
            return Found::Doubt;
        }
        if Some(end) < self.offsets.read_to() {
            return self.cut_at(end);
        }
        let gap = self.gap_before(end);
        self.offsets.advance(end);
        Found::Nothing { gap }
    }

    fn cut_at(&self, offset: i64) -> Found {
        Found::Cut { from: self.offsets.commit().map(|commit| commit.min(offset)) }
    }

    fn gap_before(&self, offset: i64) -> Range<i64> {
        self.offsets.next_needed().unwrap_or(offset)..offset
    }

    fn learn_epoch(&mut self, offset: i64, leader_epoch: Option<i32>) {
        match self.leader_epoch {
            // The ledger's writer never saw this epoch, so it settled other records than those that lie here now.
            Some(known) if leader_epoch > Some(known) => {
                self.offsets.disinherit(offset);
                self.retries.split_off(&offset);
                self.leader_epoch = leader_epoch;
            }
            // A ledger that came with no epoch may reach into a later one than this record's.
            None if !self.offsets.has_inherited() => self.leader_epoch = leader_epoch,
            _ => {}
        }
    }

    pub fn hold(&mut self, offset: i64, holder: Holder) {
        self.offsets.hold(offset, holder);
    }

    /// There is something to commit, such as a record that was settled as it was read.
    pub fn mark_changed(&mut self) {
        self.offsets.mark_changed();
    }

    pub fn settle(&mut self, offset: i64, is_committed: bool) {
        if is_committed {
            self.offsets.settle_committed(offset);
        } else {
            self.offsets.settle(offset);
        }
        self.retries.remove(&offset);
    }

    pub fn first_holder(&self) -> Option<Holder> {
        self.offsets.pending().next().map(|(_, holder)| *holder)
    }

    pub fn retry_of(&self, offset: i64) -> Option<Retry> {
        self.retries.get(&offset).copied()
    }

    pub fn note_retry(&mut self, offset: i64, retry: Option<Retry>) {
        let before = match retry {
            Some(retry) => self.retries.insert(offset, retry),
            None => self.retries.remove(&offset),
        };
        if before != retry {
            self.offsets.mark_changed();
        }
    }

    pub fn ledger_is_full(&mut self, exactly: bool) -> bool {
        self.offsets.ledger_is_full(exactly)
    }

    pub fn is_overflowing(&self) -> bool {
        self.is_overflowing
    }

    /// True if the topic was deleted and made again.
    pub fn note_topic_id(&mut self, topic_id: u128) -> bool {
        let topic = ledger::topic_checksum(topic_id);
        let is_another = self.identity.differs_from(topic);
        self.identity.adopt(topic);
        is_another
    }

    pub fn note_bounds(&mut self, start: Option<i64>, end: i64) {
        self.log_start = start.or(self.log_start);
        self.log_end = Some(end);
    }

    pub fn log_end(&self) -> Option<i64> {
        self.log_end
    }

    /// Whether the log is known to hold records that will be read.
    pub fn has_unread(&self) -> bool {
        let position = self.offsets.next_needed().or(self.log_start);
        !self.is_draining() && position.is_some() && self.log_end > position
    }

    pub fn begin_drain(&mut self, deadline: Time) {
        self.drain_deadline = Some(deadline);
    }

    pub fn drain_deadline(&self) -> Option<Time> {
        self.drain_deadline
    }

    pub fn is_draining(&self) -> bool {
        self.drain_deadline.is_some()
    }

    /// What to commit, if anything has changed. The messages that are `settling` in the same transaction count as settled.
    /// Metadata that does not fit goes without its retries, then without its runs, or is left out.
    pub fn take_commit(&mut self, id: PartitionId, terms: Terms, settling: impl Fn(Ticket) -> bool) -> Option<Commit> {
        if !self.offsets.take_changed() {
            return None;
        }
        let is_settling = |holder: &Holder| matches!(*holder, Holder::Message(ticket) if settling(ticket));
        let (offsets, Terms { date, too_long, needs_whole_ledger }) = (&self.offsets, terms);
        let offset = offsets.commit_without(is_settling)?;
        let settled: Vec<_> = offsets.settled_with(is_settling).collect();
        let runs = || settled.iter().cloned();
        // An earlier owner's message may have been compacted away.
        let may_be_pending = |offset| offsets.holder(offset).is_some() || Some(offset) >= offsets.next_needed();
        self.retries.retain(|&offset, retry| may_be_pending(offset) && (retry.attempts > 0 || retry.due > date));
        let retries = self.retries.iter().map(|(&offset, &retry)| (offset, retry));
        let retries = retries.filter(|&(offset, _)| !offsets.holder(offset).is_some_and(is_settling));
        let mut metadata = ledger::encode_with_retries(self.identity, offset, runs(), date, retries);
        if metadata.len() >= too_long {
            metadata = ledger::encode(self.identity, offset, runs());
        }
        let is_whole = settled.is_empty() || metadata.len() < too_long && ledger::has_room_for(offset, runs());
        self.is_overflowing = needs_whole_ledger && !is_whole;
        if self.is_overflowing {
            self.offsets.mark_changed();
            return None;
        }
        if metadata.len() >= too_long {
            metadata = ledger::encode(self.identity, offset, std::iter::empty());
        }
        if metadata.len() >= too_long {
            metadata.clear();
        }
        let bookmark = Bookmark { offset, leader_epoch: self.leader_epoch };
        Some(Commit { partition: id, topic_partition: self.name.clone(), bookmark, metadata })
    }

    pub fn note_commit(&mut self, commit: &Commit, result: CommitResult) {
        match result {
            CommitResult::Accepted => self.committed = Some(commit.bookmark.offset),
            CommitResult::Impossible if self.is_draining() => {}
            _ => self.offsets.mark_changed(),
        }
    }

    pub fn status(&self, id: PartitionId, describe: impl FnOnce(i64, Holder) -> Option<Oldest>) -> PartitionStatus {
        let log_end = self.log_end.max(self.offsets.position());
        let lag = log_end.zip(self.committed.or(self.log_start)).map(|(end, from)| (end - from).max(0));
        PartitionStatus {
            id,
            topic_partition: self.name.clone(),
            committed: self.committed,
            log_end,
            lag,
            pending: self.offsets.pending().len(),
            not_read: None,
            is_delayed: false,
            oldest: self.offsets.pending().next().and_then(|(offset, holder)| describe(offset, *holder)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: Terms = Terms { date: 1000, too_long: usize::MAX, needs_whole_ledger: false };

    /// One that inherits offset 10 as pending and 11 to 99 as settled, all read in this epoch or before.
    fn heir(leader_epoch: Option<i32>) -> Partition {
        let name = Arc::new(TopicPartition { topic: "topic".into(), partition: 0 });
        let identity = Identity::new("cluster", &name, 7);
        let metadata = ledger::encode(identity, 10, std::iter::once(11..100));
        Partition::new(name, identity, Some((Bookmark { offset: 10, leader_epoch }, metadata.as_bytes())))
    }

    fn is_new(partition: &mut Partition, offset: i64, epoch: i32) -> bool {
        matches!(partition.read(offset, Some(epoch)), Found::New { .. })
    }

    #[test]
    fn the_ledger_is_void_from_the_first_record_of_an_epoch_that_its_writer_never_saw() {
        let mut partition = heir(Some(5));
        let found = [(10, 4), (11, 5), (50, 6), (51, 6)].map(|(offset, epoch)| is_new(&mut partition, offset, epoch));
        assert_eq!(found, [true, false, true, true]);
    }

    #[test]
    fn a_ledger_with_no_epoch_is_trusted() {
        let mut partition = heir(None);
        let found = [(10, 4), (50, 6), (100, 6)].map(|(offset, epoch)| is_new(&mut partition, offset, epoch));
        assert_eq!(found, [true, false, true]);
    }

    #[test]
    fn a_first_record_of_a_newer_epoch_is_checked_with_the_broker_once() {
        let mut partition = heir(Some(5));
        assert_eq!(partition.read(10, Some(6)), Found::Doubt);
        assert_eq!(partition.next_needed(), Some(Bookmark { offset: 10, leader_epoch: Some(5) }));
        assert_eq!(partition.read(4, Some(6)), Found::Cut { from: Some(4) });
    }

    #[test]
    fn a_log_that_ends_inside_the_ledger_is_read_again_from_the_lowest_pending_offset() {
        let mut partition = heir(None);
        assert!(is_new(&mut partition, 10, 0));
        partition.hold(10, Holder::Message(Ticket::default()));
        assert_eq!(partition.reach_end(60), Found::Cut { from: Some(10) });
    }

    #[test]
    fn a_record_that_has_been_read_before_shows_a_cut() {
        let mut partition = heir(None);
        assert!(is_new(&mut partition, 100, 0) && is_new(&mut partition, 101, 0));
        assert_eq!(partition.read(100, Some(0)), Found::Cut { from: Some(100) });
    }

    #[test]
    fn a_retry_goes_from_owner_to_owner_until_its_message_settles() {
        let (mut partition, retry) = (heir(None), Retry { attempts: 2, waits: 2, due: 5000 });
        let next_owner = |partition: &mut Partition| {
            let Commit { bookmark, metadata, .. } =
                partition.take_commit(PartitionId::default(), TERMS, |_| false).unwrap();
            let heir =
                Partition::new(partition.name.clone(), partition.identity, Some((bookmark, metadata.as_bytes())));
            (heir, metadata[..3].to_owned())
        };
        assert!(is_new(&mut partition, 10, 0));
        partition.hold(10, Holder::Message(Ticket::default()));
        partition.note_retry(10, Some(retry));
        let (mut second, version) = next_owner(&mut partition);
        assert_eq!((second.retry_of(10), &*version), (Some(retry), "or2"));
        second.mark_changed();
        assert_eq!(next_owner(&mut second).0.retry_of(10), Some(retry));
        partition.settle(10, false);
        assert_eq!(next_owner(&mut partition).1, "or1");
    }

    #[test]
    fn a_transaction_commits_past_its_own_messages_and_never_with_a_shortened_ledger() {
        let (mut partition, terms) = (heir(None), Terms { too_long: 1, needs_whole_ledger: true, ..TERMS });
        assert!(is_new(&mut partition, 10, 0));
        partition.hold(10, Holder::Message(Ticket::default()));
        partition.mark_changed();
        assert!(partition.take_commit(PartitionId::default(), terms, |_| false).is_none());
        assert!(partition.is_overflowing());
        assert_eq!(partition.take_commit(PartitionId::default(), terms, |_| true).unwrap().bookmark.offset, 100);
    }
}
