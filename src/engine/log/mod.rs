//! Where we are in each partition's log: what has been read, what is pending, what may be committed, and whether to read
//! on. It hands out each message with a ticket, and hears no more of it until the ticket comes back with an outcome.

mod budget;
mod calendar;
mod chunks;
mod commits;
mod delay;
mod finished;
mod flow;
pub mod ledger;
pub mod offsets;
mod partition;
mod tallies;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use slotmap::SlotMap;

use crate::engine::events::{
    Action, Arrival, Bookmark, CommitResult, Envelope, Happened, Notice, Outcome, Settlement, Shape,
};
use crate::engine::handoff::{Demand, FromLog, Message, Tries};
use crate::engine::ids::{PartitionId, Ticket, Time};
use crate::engine::rules::{GiveUp, Rules};
use crate::engine::status::{CommitCounts, Oldest, PartitionStatus, Settled};
use crate::engine::timers::Timers;
use crate::payload::{Chunk, Content, Defect, Part, Parts, Reason, TopicPartition};
use budget::Budget;
use calendar::Calendar;
use chunks::{Chunks, Fit, PartialId};
use commits::Commits;
use delay::Delay;
use finished::Name;
use flow::{Flow, Stop};
use ledger::{Identity, Retry};
use partition::{Found, Holder, Partition};
use tallies::Tallies;

/// A stretch of this many offsets that an earlier owner settled is worth a seek.
const SEEK_OVER: i64 = 10_000;
/// How long after a drain's deadline its commit may still be answered.
const COMMIT_GRACE: Duration = Duration::from_secs(2);
/// A shorter wait is over before another owner could hear of it.
const SHORTEST_STORED_WAIT: Duration = Duration::from_secs(1);

/// What a ticket stands for.
struct Claim {
    partition: PartitionId,
    first_offset: i64,
    /// Those of a chunked message's other chunks.
    more_offsets: Box<[i64]>,
    charge: u64,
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

    // From records to messages.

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
                self.partitions[id].pass();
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
    fn end_partial(&mut self, partial: PartialId, defect: Option<Defect>) {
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
        let claim =
            Claim { partition: id, first_offset, more_offsets, charge, remembered_as, original_place, coordinates };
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
            partition.settle(offset);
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

    // What the brokers say of the logs.

    pub fn note_topic_id(&mut self, id: PartitionId, topic_id: u128) {
        if self.being_read(id).is_some_and(|partition| partition.note_topic_id(topic_id)) {
            self.rewind(id, None, "the topic was deleted and made again");
        }
    }

    pub fn note_bounds(&mut self, id: PartitionId, start: Option<i64>, end: i64, now: Time) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.note_bounds(start, end);
            self.delay.note_end(id, end, now);
        }
    }

    pub fn doubt_log(&mut self, id: PartitionId) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.doubt();
        }
    }

    pub fn finish_survey(&mut self, is_fresh: impl Fn(PartitionId) -> bool, asked_at: Time) {
        let partitions = &self.partitions;
        let log_end = |id| partitions[id].log_end().filter(|_| is_fresh(id));
        let position =
            |id: PartitionId| Some(partitions[id].next_needed().filter(|_| !partitions[id].is_draining())?.offset);
        for partial in self.chunks.expired(asked_at, log_end, position) {
            self.expire(partial);
        }
    }

    fn expire(&mut self, partial: PartialId) {
        let kept = if self.rules.give_up == GiveUp::Never { self.chunks.keep_overdue(partial) } else { None };
        let Some((id, offset, defect)) = kept else { return self.end_partial(partial, None) };
        self.notices.push_back(Notice::Message {
            happened: Happened::Held,
            topic_partition: self.partitions[id].name().clone(),
            offset,
            chunk_offsets: Vec::new(),
            attempts: 0,
            error: defect.to_string().into(),
        });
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
        if self.budget.is_over_share(id, demand.history_size()) {
            return Some(Stop::BufferFull);
        }
        // A full ledger must not stop reading when the chunks that would empty it lie ahead.
        let ledger_binds = self.rules.commits && !self.chunks.awaits_chunks(id);
        let is_stalled = demand.load(id).advancing == 0;
        (ledger_binds && self.partitions[id].ledger_is_full(is_stalled)).then_some(Stop::LedgerFull)
    }

    /// Call it after each record.
    pub fn stop_if_full(&mut self, id: PartitionId, demand: &impl Demand) {
        if self.being_read(id).is_some()
            && let Some(stop) = self.why_full(id, demand)
        {
            self.flow.set_stop(id, Some(stop));
            if stop == Stop::TooManyPartials {
                self.notices.push_back(Notice::TooManyPartials(self.partitions[id].name().clone()));
            }
        }
    }

    pub fn resume_if_room(&mut self, id: PartitionId, demand: &impl Demand) {
        if self.flow.stop_of(id).is_some_and(Stop::is_for_room) {
            let stop = self.why_full(id, demand);
            self.flow.set_stop(id, stop);
        }
    }

    /// The next pause, resume, seek or notice.
    pub fn poll_flow(&mut self, timers: &mut Timers) -> Option<Action> {
        self.flow.poll_action(timers).or_else(|| self.notices.pop_front().map(Action::Notify))
    }

    // Commits.

    pub fn poll_commit(&mut self, demand: &impl Demand, timers: &mut Timers) -> Option<Action> {
        let mut ids = self.review_drains(demand, timers);
        if !self.partitions.is_empty() && self.commits.tick(timers) {
            ids = self.partitions.keys().collect();
            // A partition's share grows when others drain, and nothing else tells it so.
            ids.iter().for_each(|&id| self.resume_if_room(id, demand));
        }
        if !ids.is_empty() && self.rules.commits && self.commits.may_begin(timers) {
            let date = self.calendar.second_of(timers.now());
            let take = |id| self.partitions[id].take_commit(id, date, |metadata| self.commits.fits(metadata));
            let commits: Vec<_> = ids.into_iter().filter_map(take).collect();
            if !commits.is_empty() {
                self.commits.begin(&commits);
                return Some(Action::Commit(commits));
            }
        }
        self.poll_flow(timers)
    }

    /// Lets go of the partitions whose drain is over, and gives those that only wait for their commit.
    fn review_drains(&mut self, demand: &impl Demand, timers: &mut Timers) -> Vec<PartitionId> {
        let (mut over, mut uncommitted) = (Vec::new(), Vec::new());
        for &id in &self.draining {
            let partition = &self.partitions[id];
            let (deadline, open) = (partition.drain_deadline().unwrap_or_default(), demand.load(id).open);
            if open > 0 && timers.must_wait_until(deadline) {
                continue;
            }
            let committed = !self.rules.commits || !partition.offsets().has_changed() && !self.commits.is_open();
            if !committed && timers.must_wait_until(deadline + COMMIT_GRACE) {
                uncommitted.push(id);
                continue;
            }
            if open > 0 || !committed {
                self.notices.push_back(Notice::DrainCutShort {
                    topic_partition: partition.name().clone(),
                    open,
                    committed,
                });
            }
            over.push(id);
        }
        if !over.is_empty() {
            self.lose(&over);
        }
        uncommitted
    }

    pub fn committed(&mut self, result_of: impl Fn(&TopicPartition) -> CommitResult, now: Time) {
        for (commit, result) in self.commits.finish(|commit| result_of(&commit.topic_partition), now) {
            if let Some(partition) = self.partitions.get_mut(commit.partition) {
                partition.note_commit(&commit, result);
            }
        }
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
