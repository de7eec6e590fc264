//! Every decision, with no I/O, clock, lock or thread: `handle_*` takes an event and the time, `poll_*` gives what to do.
//!
//! The engine has two halves. The `log` knows where we are in each partition, and nothing of what a message is going
//! through. The `delivery` gets messages to the app, and knows nothing of offsets. This file only wires them together.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod delivery;
mod events;
mod handoff;
mod ids;
mod log;
mod rules;
mod status;
mod timers;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

pub use events::{
    Action, Answer, Arrival, Bookmark, Class, Codec, Commit, CommitResult, DeadLetter, Decoding, Dependency, Envelope,
    Failure, Happened, NotDecoded, Notice, OutageStatus, Outcome, Output, Parcel, Product, Request, Route, Settlement,
    Shape, Try, Unwritten, Write, Written,
};
pub use ids::{KeyHash, PartitionId, Ticket, Time};
pub use log::{ledger, offsets};
pub use rules::{GiveUp, Ordering, Rules};
pub use status::{Counts, EndpointStatus, Oldest, PartitionStatus};

use crate::payload::{TopicPartition, Whole};
use delivery::Delivery;
use handoff::{FromDelivery, FromLog};
use log::Log;
use timers::Timers;

pub struct Engine {
    log: Log,
    delivery: Delivery,
    timers: Timers,
    exactly_once: bool,
}

impl Engine {
    /// The seed is for the jitter of backoffs and probes.
    pub fn new(rules: Rules, seed: u64) -> Self {
        Self {
            exactly_once: rules.exactly_once,
            log: Log::new(rules.clone()),
            delivery: Delivery::new(rules, seed),
            timers: Timers::default(),
        }
    }

    /// The next thing to do. Call it until it gives `None`, after any event and at `poll_timeout`.
    pub fn poll_action(&mut self, now: Time) -> Option<Action> {
        self.timers.start_poll(now);
        if let Some(action) = self.log.poll_flow(&mut self.timers) {
            return Some(action);
        }
        let more_is_coming = self.log.more_is_coming(&self.delivery);
        let action = self.delivery.poll_action(more_is_coming, &mut self.timers);
        let settled_any = self.hand_over(now);
        if action.is_some() {
            return action;
        }
        let due = self.log.due_for_commit(&self.delivery, &mut self.timers);
        let drained_any = self.hand_over(now);
        let action = if self.exactly_once { self.poll_transaction(&due) } else { self.poll_commit_or_write(&due) };
        let action = action.or_else(|| self.log.poll_flow(&mut self.timers));
        // What one half has just been told may give it more to do.
        if (drained_any || settled_any) && action.is_none() {
            return self.poll_action(now);
        }
        action
    }

    fn poll_commit_or_write(&mut self, due: &[PartitionId]) -> Option<Action> {
        if !due.is_empty() && self.log.may_commit(&mut self.timers) {
            let commits = self.log.begin_commit(due, &[], self.timers.now());
            if !commits.is_empty() {
                return Some(Action::Commit(commits));
            }
        }
        self.delivery.plan_write(false, &mut self.timers).first()?;
        let outputs = self.delivery.begin_write(|_| true, &mut self.timers);
        Some(Action::Write(Write { outputs, commits: Vec::new() }))
    }

    /// The outputs that wait, with the commits that tell of them as settled. It is all in hand, so it never waits for the app.
    fn poll_transaction(&mut self, due: &[PartitionId]) -> Option<Action> {
        if !self.log.may_commit(&mut self.timers) {
            return None;
        }
        let settling = self.delivery.plan_write(!due.is_empty(), &mut self.timers);
        if settling.is_empty() && due.is_empty() {
            return None;
        }
        let commits = self.log.begin_commit(due, &settling, self.timers.now());
        let committed: BTreeSet<_> = commits.iter().map(|commit| commit.partition).collect();
        let outputs = match settling.is_empty() {
            true => Vec::new(),
            false => self.delivery.begin_write(|partition| committed.contains(&partition), &mut self.timers),
        };
        (!commits.is_empty()).then_some(Action::Write(Write { outputs, commits }))
    }

    /// When `poll_action` will have more to do without any event.
    pub fn poll_timeout(&self) -> Option<Time> {
        self.timers.next_wake()
    }

    /// Passes on what each half has to tell the other. False if there was nothing.
    fn hand_over(&mut self, now: Time) -> bool {
        let mut passed_any = false;
        loop {
            if let Some(news) = self.log.poll_news() {
                match news {
                    FromLog::Admit(ticket, message, tries) => self.delivery.admit(ticket, message, tries, now),
                    FromLog::Rewound(partitions) => self.delivery.discard(&partitions),
                    FromLog::Lost(partitions) => self.delivery.remove_partitions(&partitions),
                }
            } else if let Some(news) = self.delivery.poll_news() {
                match news {
                    FromDelivery::Settled(ticket, outcome) => self.log.settle(ticket, outcome, &self.delivery),
                    FromDelivery::Tried(ticket, tries) => self.log.note_tries(ticket, tries, now),
                    FromDelivery::GivenUp(ticket) => self.log.forget_chunks(ticket),
                    FromDelivery::Stalled(partition) => self.log.resume_if_room(partition, &self.delivery),
                }
            } else {
                return passed_any;
            }
            passed_any = true;
        }
    }

    /// Tells it the time since the epoch, by which it reads timestamps and stores backoffs.
    pub fn set_date(&mut self, date: Duration, now: Time) {
        self.log.set_date(date, now);
    }

    // Partitions coming and going.

    /// Takes a partition with its commit and that commit's metadata. Read it from `next_needed`.
    pub fn assign(
        &mut self,
        topic_partition: TopicPartition,
        identity: ledger::Identity,
        committed: Option<(Bookmark, &[u8])>,
    ) -> PartitionId {
        let topic_partition = std::sync::Arc::new(topic_partition);
        let id = self.log.assign(topic_partition.clone(), identity, committed);
        self.delivery.add_partition(id, topic_partition);
        id
    }

    /// Stops sending these partitions' messages. Each is still owned until its open requests are done and it is committed.
    pub fn revoke(&mut self, ids: &[PartitionId], now: Time) {
        self.log.revoke(ids, now);
        self.delivery.stop_sending(ids);
    }

    /// Forgets partitions that another member may own already. Nothing is committed.
    pub fn lose(&mut self, ids: &[PartitionId], now: Time) {
        self.log.lose(ids);
        self.hand_over(now);
        self.delivery.share_rate();
    }

    /// Follows the `assign`s that end a rebalance, even if there are none. Until then the partitions that it has given up
    /// have no other owner, so it keeps their share of `workers.group_rate_limit`.
    pub fn finish_rebalance(&mut self) {
        self.delivery.share_rate();
    }

    pub fn owns(&self, id: PartitionId) -> bool {
        self.log.owns(id)
    }

    /// How many partitions the whole group reads, by which `workers.group_rate_limit` is shared out.
    pub fn set_group_partitions(&mut self, count: usize) {
        self.delivery.set_group_partitions(count);
    }

    /// Forgets the counts and the evidence of topics that are neither subscribed to nor being read.
    pub fn forget_topics(&mut self, is_subscribed: impl Fn(&str) -> bool) {
        self.log.forget_topics(&is_subscribed);
        self.delivery.forget_topics(&is_subscribed);
    }

    // Reading.

    /// Whether to offer it another record now.
    pub fn wants_records(&self) -> bool {
        self.log.wants_records(&self.delivery)
    }

    /// Ask it of each record before `handle_record`. If it is not due, keep it: `Pause` and, in time, `Resume` follow.
    pub fn is_due(&mut self, id: PartitionId, offset: i64, timestamp: Option<i64>, now: Time) -> bool {
        self.log.is_due(id, offset, timestamp, now)
    }

    /// Whether the next record's bytes fit in the buffer. If not, they must wait outside it.
    pub fn has_room_for(&self, record_size: usize) -> bool {
        self.log.has_room_for(record_size)
    }

    /// Takes a record. Gives the offsets that reading jumped over, if any.
    pub fn handle_record(&mut self, id: PartitionId, arrival: Arrival, now: Time) -> Option<Range<i64>> {
        let gap = self.log.read(id, arrival, now);
        self.hand_over(now);
        self.log.stop_if_full(id, &self.delivery);
        gap
    }

    /// Reading has reached the log's end, which lies past any transaction marker. Gives a gap as `handle_record` does.
    pub fn handle_end(&mut self, id: PartitionId, offset: i64, now: Time) -> Option<Range<i64>> {
        let gap = self.log.reach_end(id, offset);
        self.hand_over(now);
        gap
    }

    /// A replay reads no further, so no partial message of this partition will be completed.
    pub fn handle_last(&mut self, id: PartitionId, now: Time) {
        self.log.end_partials(id);
        self.hand_over(now);
    }

    /// The partition's next records were fetched with no seek, so no broker has checked that its log is the same.
    pub fn handle_new_client(&mut self, id: PartitionId) {
        self.log.doubt_log(id);
    }

    /// There is nothing to read for now, so a batch need not wait to fill.
    pub fn handle_idle(&mut self, now: Time) {
        self.log.note_idle(now);
    }

    /// The id that the partition's topic has now, or 0 if that is unknown.
    pub fn handle_topic_id(&mut self, id: PartitionId, topic_id: u128, now: Time) {
        self.log.note_topic_id(id, topic_id);
        self.hand_over(now);
    }

    /// Follow a round of these with `handle_survey`.
    pub fn handle_log_bounds(&mut self, id: PartitionId, start: Option<i64>, end: i64, now: Time) {
        self.log.note_bounds(id, start, end, now);
    }

    /// Ends a round of `handle_log_bounds`. `is_fresh` tells which partitions' bounds were asked for at `asked_at`.
    pub fn handle_survey(&mut self, is_fresh: impl Fn(PartitionId) -> bool, asked_at: Time, now: Time) {
        self.log.finish_survey(is_fresh, asked_at);
        self.delivery.free_spare_memory();
        self.hand_over(now);
    }

    // The results of actions.

    pub fn handle_decoded(&mut self, ticket: Ticket, result: Result<Whole, NotDecoded>, now: Time) {
        self.delivery.decoded(ticket, result, now);
        self.hand_over(now);
    }

    /// Well or not: the messages that waited for it are decoded again, and so find out.
    pub fn handle_lookup_end(&mut self, lookup: u64, now: Time) {
        self.delivery.lookup_ended(lookup, now);
        self.hand_over(now);
    }

    pub fn handle_answer(&mut self, request: Request, answer: &Answer, now: Time) {
        self.delivery.answered(request, answer, now);
        self.hand_over(now);
    }

    /// Whether the broker has acknowledged all of a message's dead letters.
    pub fn handle_produced(&mut self, ticket: Ticket, result: Result<(), String>, now: Time) {
        self.delivery.produced(ticket, result, now);
        self.hand_over(now);
    }

    /// The broker's answer to the open commit, partition by partition.
    pub fn handle_commit(&mut self, result: impl Fn(&TopicPartition) -> CommitResult, now: Time) {
        self.log.committed(|commit| result(&commit.topic_partition), now);
    }

    /// In a transaction, an output is written only if its partition's commit is accepted.
    pub fn handle_written(&mut self, Written { outputs, commits, error }: Written, now: Time) {
        self.delivery.written(outputs, error, now);
        self.hand_over(now);
        if self.exactly_once {
            let mut results = commits.into_iter();
            self.log.committed(|_| results.next().unwrap_or(CommitResult::Refused), now);
        }
    }

    // An operator's orders.

    /// Stops sending; open requests finish and commits go on.
    pub fn pause(&mut self) {
        self.delivery.pause();
    }

    /// Ends a pause, or else any outage.
    pub fn resume(&mut self, now: Time) {
        self.delivery.resume(now);
    }

    /// Gives up the message that holds this offset: now, or when it is the first of its lane.
    pub fn skip(&mut self, place: &TopicPartition, offset: i64, discard: bool, now: Time) -> Result<(), &'static str> {
        let ticket = self.log.ticket_to_skip(place, offset)?;
        self.hand_over(now);
        if let Some(ticket) = ticket {
            self.delivery.skip(ticket, discard, now);
        }
        self.hand_over(now);
        Ok(())
    }

    // What it shows.

    /// The messages that have settled since the last call. Call it now and then, or they pile up.
    pub fn drain_settlements(&mut self) -> impl Iterator<Item = Settlement> {
        self.log.drain_settlements()
    }

    pub fn counts(&self) -> Counts {
        Counts { settled: self.log.settled(), commits: self.log.commit_counts(), messages: self.delivery.counts() }
    }

    pub fn partitions(&self, now: Time) -> impl Iterator<Item = PartitionStatus> {
        self.log.partitions(&self.delivery, now, move |ticket, offset| self.delivery.describe(ticket, offset, now))
    }

    pub fn endpoints(&self) -> impl Iterator<Item = EndpointStatus> {
        self.delivery.endpoints()
    }

    pub fn outages(&self) -> Vec<OutageStatus> {
        self.delivery.outages()
    }

    /// Whether any of an open request's messages is neither skipped nor being handed over.
    pub fn awaits(&self, request: &Request) -> bool {
        request.parcels.iter().any(|parcel| self.delivery.awaits(parcel.ticket))
    }

    pub fn can_write_replies(&self) -> bool {
        self.delivery.can_write_replies()
    }

    /// Where a partition is read on from; `None` is the log's start.
    pub fn next_needed(&self, id: PartitionId) -> Option<Bookmark> {
        self.log.next_needed(id)
    }

    pub fn is_paused(&self) -> bool {
        self.delivery.is_paused()
    }

    /// Whether no message is pending.
    pub fn is_idle(&self) -> bool {
        self.delivery.is_empty()
    }

    /// Since when there has been nothing to read, if there is nothing.
    pub fn idle_since(&self) -> Option<Time> {
        self.log.idle_since()
    }

    pub fn buffered_bytes(&self) -> u64 {
        self.log.buffered_bytes()
    }

    pub fn partial_messages(&self) -> usize {
        self.log.partial_messages()
    }

    /// Panics if a count or a link is not what it would be if worked out afresh. It walks everything, so it is for tests.
    pub fn check_invariants(&self) {
        self.log.check_invariants(|ticket| self.delivery.holds(ticket));
        self.delivery.check_invariants(|ticket| self.log.is_pending(ticket));
    }
}
