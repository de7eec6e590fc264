//! Where we are in each partition's log: what has been read, what is pending, what may be committed, and whether to read
//! on. It hands out each message with a ticket, and hears no more of it until the ticket comes back with an outcome.

mod admission;
mod budget;
mod calendar;
mod chunks;
mod commits;
mod committing;
mod delay;
mod finished;
mod flow;
pub mod ledger;
pub mod offsets;
mod partition;
mod surveys;
mod tallies;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use slotmap::SlotMap;

use crate::engine::events::{Action, Bookmark, Notice, Outcome, Settlement};
use crate::engine::handoff::{Demand, FromLog, Tries};
use crate::engine::ids::{PartitionId, Ticket, Time};
use crate::engine::rules::{GiveUp, Rules};
use crate::engine::status::{CommitCounts, Oldest, PartitionStatus, Settled};
use crate::engine::timers::Timers;
use crate::payload::{Defect, Reason, TopicPartition};
use budget::Budget;
use calendar::Calendar;
use chunks::Chunks;
use commits::Commits;
use delay::Delay;
use finished::Name;
use flow::{Flow, Stop};
use ledger::{Identity, Retry};
use partition::{Holder, Partition};
use tallies::Tallies;

/// A shorter wait is over before another owner could hear of it.
const SHORTEST_STORED_WAIT: Duration = Duration::from_secs(1);

/// What a ticket stands for.
struct Claim {
    partition: PartitionId,
    first_offset: i64,
    /// Those of a chunked message's other chunks.
    more_offsets: Box<[i64]>,
    charge: u64,
    /// The open transaction has its output, and commits it as settled.
    is_settling: bool,
    /// The name by which repeats of its chunks are known.
    remembered_as: Option<Box<Name>>,
    /// For its `Settlement`.
    original_place: Option<Arc<TopicPartition>>,
    coordinates: (i64, Option<i64>),
}

impl Claim {
    fn offsets(&self) -> impl Iterator<Item = i64> {
        std::iter::once(self.first_offset).chain(self.more_offsets.iter().copied())
    }
}

pub(super) struct Log {
    rules: Rules,
    partitions: SlotMap<PartitionId, Partition>,
    /// Those of `partitions` that are being handed over.
    draining: Vec<PartitionId>,
    claims: SlotMap<Ticket, Claim>,
    chunks: Chunks,
    delay: Delay,
    calendar: Calendar,
    budget: Budget,
    flow: Flow,
    commits: Commits,
    /// The claims that are settling.
    in_transaction: Vec<Ticket>,
    tallies: Tallies,
    settlements: Vec<Settlement>,
    news: VecDeque<FromLog>,
    notices: VecDeque<Notice>,
}

impl Log {
    pub fn new(rules: Rules) -> Self {
        Self {
            partitions: SlotMap::with_key(),
            draining: Vec::new(),
            claims: SlotMap::with_key(),
            chunks: Chunks::new(rules.clone()),
            delay: Delay::new(rules.delay),
            calendar: Calendar::default(),
            budget: Budget::new(rules.buffer_size),
            flow: Flow::default(),
            commits: Commits::new(rules.commit_interval),
            in_transaction: Vec::new(),
            tallies: Tallies::default(),
            settlements: Vec::new(),
            news: VecDeque::new(),
            notices: VecDeque::new(),
            rules,
        }
    }

    pub fn poll_news(&mut self) -> Option<FromLog> {
        self.news.pop_front()
    }

    pub fn set_date(&mut self, date: Duration, now: Time) {
        self.calendar.set(date, now);
    }

    // Partitions coming and going. A stop is a revoke of them all.

    pub fn assign(
        &mut self,
        name: Arc<TopicPartition>,
        identity: Identity,
        committed: Option<(Bookmark, &[u8])>,
    ) -> PartitionId {
        let partition = Partition::new(name.clone(), identity, committed);
        let start = partition.offsets().position();
        let id = self.partitions.insert(partition);
        self.budget.open(id);
        self.chunks.open(id);
        self.tallies.open(id, &name.topic);
        if committed.is_some() && start.is_none() {
            let why = "its commit is from a deleted topic of the same name";
            self.notices.push_back(Notice::Rewound { topic_partition: name, why });
        }
        id
    }

    pub fn revoke(&mut self, ids: &[PartitionId], now: Time) {
        for &id in ids {
            if let Some(partition) = self.partitions.get_mut(id).filter(|partition| !partition.is_draining()) {
                partition.begin_drain(now + self.rules.drain_timeout);
                self.draining.push(id);
                self.flow.set_stop(id, Some(Stop::Draining));
            }
        }
    }

    pub fn lose(&mut self, ids: &[PartitionId]) {
        for &id in ids {
            if self.owns(id) {
                self.void_pending(id);
                self.partitions.remove(id);
                self.budget.close(id);
                self.chunks.close(id);
                self.flow.take_stop(id);
                self.delay.forget(id);
                self.tallies.close(id);
            }
        }
        self.draining.retain(|&id| self.partitions.contains_key(id));
        self.news.push_back(FromLog::Lost(ids.to_vec()));
    }

    /// Discards what is known of a partition, and reads it again.
    fn rewind(&mut self, id: PartitionId, from: Option<i64>, why: &'static str) {
        self.void_pending(id);
        self.partitions[id].start_again(from);
        self.budget.open(id);
        self.chunks.open(id);
        self.delay.forget(id);
        self.flow.seek(id);
        self.flow.set_stop(id, None);
        self.news.push_back(FromLog::Rewound(vec![id]));
        self.notices.push_back(Notice::Rewound { topic_partition: self.partitions[id].name().clone(), why });
    }

    fn void_pending(&mut self, id: PartitionId) {
        for (_, holder) in self.partitions[id].offsets().pending() {
            match *holder {
                Holder::Message(ticket) => drop(self.claims.remove(ticket)),
                Holder::Partial(partial) => drop(self.chunks.end(partial)),
            }
        }
    }

    /// A partition that is owned, and is not being handed over.
    fn being_read(&mut self, id: PartitionId) -> Option<&mut Partition> {
        self.partitions.get_mut(id).filter(|partition| !partition.is_draining())
    }

    // Messages that are out.

    /// Keeps a message's tries for the next owner.
    pub fn note_tries(&mut self, ticket: Ticket, Tries { attempts, waits, next_at }: Tries, now: Time) {
        let Some(claim) = self.claims.get(ticket) else {
            return;
        };
        let is_worth_storing = attempts > 0 || next_at > now + SHORTEST_STORED_WAIT;
        let retry = is_worth_storing.then(|| Retry { attempts, waits, due: self.calendar.second_of(next_at) });
        self.partitions[claim.partition].note_retry(claim.first_offset, retry);
    }

    /// Takes a ticket back.
    pub fn settle(&mut self, ticket: Ticket, outcome: Outcome, demand: &impl Demand) {
        if let Some(id) = self.redeem(ticket, outcome) {
            self.resume_if_room(id, demand);
        }
    }

    fn redeem(&mut self, ticket: Ticket, outcome: Outcome) -> Option<PartitionId> {
        if outcome != Outcome::Delivered {
            self.forget_chunks(ticket);
        }
        let claim = self.claims.remove(ticket)?;
        let partition = &mut self.partitions[claim.partition];
        for offset in claim.offsets() {
            partition.settle(offset, claim.is_settling);
            self.tallies.add(claim.partition, outcome);
        }
        self.budget.refund(claim.partition, claim.charge);
        let (source, (offset, timestamp)) = (partition.name().partition, claim.coordinates);
        self.settlements.push(Settlement { outcome, source, original_place: claim.original_place, offset, timestamp });
        Some(claim.partition)
    }

    pub fn drain_settlements(&mut self) -> impl Iterator<Item = Settlement> {
        self.settlements.drain(..)
    }

    /// From now on, chunks that are the same as this message's are a new message.
    pub fn forget_chunks(&mut self, ticket: Ticket) {
        if let Some(name) = self.claims.get_mut(ticket).and_then(|claim| claim.remembered_as.take()) {
            self.chunks.forget(&name);
        }
    }

    /// The ticket of the message that holds this offset. A partial one is ended first; `None` if its route then drops it.
    pub fn ticket_to_skip(&mut self, name: &TopicPartition, offset: i64) -> Result<Option<Ticket>, &'static str> {
        let own = self.partitions.iter().find(|(_, partition)| **partition.name() == *name);
        let (id, partition) = own.ok_or("this sidecar does not own that partition")?;
        match partition.offsets().holder(offset) {
            Some(&Holder::Message(ticket)) => Ok(Some(ticket)),
            Some(&Holder::Partial(partial)) => {
                self.end_partial(partial, Some(Defect::skipped()));
                let holder = self.partitions[id].offsets().holder(offset);
                Ok(if let Some(&Holder::Message(ticket)) = holder { Some(ticket) } else { None })
            }
            None => Err("no record is pending at that offset"),
        }
    }

    pub fn end_partials(&mut self, id: PartitionId) {
        for partial in self.chunks.of_partition(id) {
            self.end_partial(partial, None);
        }
    }

    // Whether to read on.

    pub fn wants_records(&self, demand: &impl Demand) -> bool {
        self.flow.is_open() && self.draining.len() < self.partitions.len() && demand.is_hungry()
    }

    /// Whether more records are about to be read, so that a fuller batch or a witness is worth a moment.
    pub fn more_is_coming(&self, demand: &impl Demand) -> bool {
        self.flow.idle_since().is_none() && self.wants_records(demand)
    }

    pub fn has_room_for(&self, record_size: usize) -> bool {
        self.budget.has_room_for(record_size as u64)
    }

    pub fn note_idle(&mut self, now: Time) {
        self.flow.note_idle(now);
    }

    fn why_full(&mut self, id: PartitionId, demand: &impl Demand) -> Option<Stop> {
        if self.rules.give_up == GiveUp::Never && self.chunks.is_crowded(id) {
            return Some(Stop::TooManyPartials);
        }
        if self.budget.is_over_share(id, demand.size_beside_records()) {
            return Some(Stop::BufferFull);
        }
        // A full ledger must not stop reading when the chunks that would empty it lie ahead, unless it has to stay whole.
        let may_stop = self.rules.commits && !self.chunks.awaits_chunks(id);
        let (partition, is_stalled) = (&mut self.partitions[id], demand.load(id).advancing == 0);
        let is_full = (may_stop || self.rules.exactly_once) && partition.ledger_is_full(is_stalled);
        (is_full || may_stop && partition.is_overflowing()).then_some(Stop::LedgerFull)
    }

    /// Call it after each record.
    pub fn stop_if_full(&mut self, id: PartitionId, demand: &impl Demand) {
        if self.being_read(id).is_some()
            && let Some(stop) = self.why_full(id, demand)
        {
            self.stop_for_room(id, Some(stop));
            if stop == Stop::TooManyPartials {
                self.notices.push_back(Notice::TooManyPartials(self.partitions[id].name().clone()));
            }
        }
    }

    pub fn resume_if_room(&mut self, id: PartitionId, demand: &impl Demand) {
        if self.flow.stop_of(id).is_some_and(Stop::is_for_room) {
            let stop = self.why_full(id, demand);
            self.stop_for_room(id, stop);
        }
    }

    fn stop_for_room(&mut self, id: PartitionId, stop: Option<Stop>) {
        self.flow.set_stop(id, stop);
        // If only chunks fill the ledger, nothing would ever settle to make room for the rest of them.
        if self.rules.exactly_once
            && stop == Some(Stop::LedgerFull)
            && self.budget.is_empty(id)
            && let Some(Holder::Partial(oldest)) = self.partitions[id].first_holder()
        {
            let detail = "more chunks waited than the ledger has room for, which reply.exactly_once must keep whole";
            self.end_partial(oldest, Some(Defect::new(Reason::Incomplete, detail)));
        }
    }

    /// The next pause, resume, seek or notice.
    pub fn poll_flow(&mut self, timers: &mut Timers) -> Option<Action> {
        self.flow.poll_action(timers).or_else(|| self.notices.pop_front().map(Action::Notify))
    }

    // What it shows.

    pub fn owns(&self, id: PartitionId) -> bool {
        self.partitions.contains_key(id)
    }

    pub fn is_pending(&self, ticket: Ticket) -> bool {
        self.claims.contains_key(ticket)
    }

    pub fn next_needed(&self, id: PartitionId) -> Option<Bookmark> {
        self.partitions.get(id)?.next_needed()
    }

    pub fn idle_since(&self) -> Option<Time> {
        self.flow.idle_since()
    }

    pub fn buffered_bytes(&self) -> u64 {
        self.budget.total()
    }

    pub fn partial_messages(&self) -> usize {
        self.chunks.count()
    }

    pub fn settled(&self) -> Vec<(Arc<str>, Settled)> {
        self.tallies.by_topic()
    }

    pub fn commit_counts(&self) -> CommitCounts {
        self.commits.counts()
    }

    pub fn forget_topics(&mut self, is_subscribed: impl Fn(&str) -> bool) {
        self.tallies.forget(is_subscribed);
    }

    /// `describe` tells of the message that holds an offset.
    pub fn partitions(
        &self,
        demand: &impl Demand,
        now: Time,
        describe: impl Fn(Ticket, i64) -> Option<Oldest>,
    ) -> impl Iterator<Item = PartitionStatus> {
        self.partitions.iter().map(move |(id, partition)| {
            let status = partition.status(id, |offset, holder| match holder {
                Holder::Message(ticket) => describe(ticket, offset),
                Holder::Partial(partial) => Some(self.chunks.describe(partial, offset, now)),
            });
            let stop = self.flow.stop_of(id);
            let has_enough = partition.has_unread() && !self.wants_records(demand);
            PartitionStatus {
                not_read: stop.map(Stop::name).or(has_enough.then_some("enough_at_hand")),
                is_delayed: matches!(stop, Some(Stop::Delay(_))) && status.pending == 0,
                ..status
            }
        })
    }

    pub fn check_invariants(&self, is_being_delivered: impl Fn(Ticket) -> bool) {
        let holds = |id, offset, holder| self.partitions[id].offsets().holder(offset) == Some(&holder);
        for (ticket, claim) in &self.claims {
            assert!(is_being_delivered(ticket), "a ticket is out for no message");
            assert!(claim.offsets().all(|offset| holds(claim.partition, offset, Holder::Message(ticket))));
        }
        for (id, partition) in &self.partitions {
            assert_eq!(partition.is_draining(), self.draining.contains(&id));
            for (_, holder) in partition.offsets().pending() {
                assert!(
                    !matches!(*holder, Holder::Message(ticket) if !self.is_pending(ticket)),
                    "an offset is held for ever"
                );
            }
        }
        self.chunks.check_invariants(|id, offset, partial| holds(id, offset, Holder::Partial(partial)));
        let charged = |id| self.claims.values().filter(|claim| claim.partition == id).map(|claim| claim.charge).sum();
        self.budget.check_invariants(charged);
    }
}
