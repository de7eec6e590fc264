//! Every pending message, its state and its lane. Every change of state goes through `change`, which keeps all the counts.
//!
//! A *lane* is the messages of one partition that must go in order. Each links to the one behind it, and only the
//! first is ever queued. One that the app has answered with replies leaves its lane, and stays here until they are written.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use slotmap::SecondaryMap;

use super::history::History;
use crate::engine::events::{Parcel, Route, Try};
use crate::engine::handoff::{Load, Message};
use crate::engine::ids::{KeyHash, PartitionId, Ticket, Time};
use crate::engine::rules::Ordering;
use crate::payload::{Content, Reply, TopicPartition, Whole};

/// Something that is done to a message outside the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Join its chunks, decompress it, and apply its schema.
    Decode,
    Send,
    /// Write its replies, or its dead letter.
    Produce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// An earlier message of its lane is pending.
    Behind,
    /// It has its replies, and those of an earlier message of its lane have failed.
    BehindReply,
    Queued(Step),
    Running(Step),
    /// It is backing off, and is then queued for whichever step it needs.
    Waiting {
        until: Time,
    },
    /// It has failed, and whose fault that was is not yet known. It waits in `gates` for a witness or, if its connection
    /// broke, in `crashes` for the requests that were open beside it.
    Undecided,
    /// Its schema is being looked up. It holds nothing meanwhile, so messages of known schemas go past.
    AwaitingLookup,
    /// Its partition is being handed over, so it is left to the next owner.
    Parked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub partition: PartitionId,
    /// Under `ordering: partition` the only lane has no key.
    pub key: Option<KeyHash>,
}

pub(super) struct Entry {
    message: Message,
    /// Its place among all messages, in the order of their admission.
    number: u64,
    state: State,
    queued_at: Time,
    is_first: bool,
    next: Option<Ticket>,
    has_left_lane: bool,
    replies: Option<Arc<[Reply]>>,
    /// Decoded and not yet sent. A retry decodes again, so that a message that waits holds no large body.
    decoded: Option<Box<Whole>>,
    history: Option<Box<History>>,
}

impl Entry {
    pub fn message(&self) -> &Message {
        &self.message
    }

    pub fn endpoint(&self) -> usize {
        self.message.route.endpoint
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn queued_at(&self) -> Time {
        self.queued_at
    }

    /// Whether it is the first of its lane, or has none.
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    /// The message behind it in its lane.
    pub fn next(&self) -> Option<Ticket> {
        self.next
    }

    pub fn replies(&self) -> Option<&Arc<[Reply]>> {
        self.replies.as_ref()
    }

    pub fn reply_size(&self) -> u64 {
        self.replies.as_ref().map_or(0, |replies| replies.iter().map(Reply::size).sum())
    }

    pub fn history(&self) -> &History {
        static NONE: History = History::NONE;
        self.history.as_deref().unwrap_or(&NONE)
    }

    /// The bytes of its body and of its key and headers; `None` until it can be sent.
    pub fn sizes(&self) -> Option<(u64, usize)> {
        match (&self.decoded, &self.message.content) {
            (Some(whole), _) => Some((whole.body.size(), whole.head.size() - whole.head.value_len())),
            (None, Content::Plain(record)) => Some((record.value_len() as u64, record.size() - record.value_len())),
            (None, Content::Parts(_)) => None,
        }
    }

    pub fn next_step(&self) -> Step {
        if self.replies.is_some() || self.history().given_up_for().is_some() {
            Step::Produce
        } else if self.sizes().is_some() {
            Step::Send
        } else {
            Step::Decode
        }
    }

    /// What it adds to each count.
    fn tally(&self) -> Tally {
        use {State::*, Step::*};
        let kind = self.history().kind();
        let is_decoding = matches!(self.state, Queued(Decode) | Running(Decode));
        let is_unsent = is_decoding || self.state == Queued(Send);
        let is_producing = matches!(self.state, Queued(Produce) | Running(Produce));
        // Once its dead letter is written, the message behind it is tried.
        let is_making_way = is_producing && !self.has_left_lane;
        Tally {
            open: is_producing || self.state == Running(Send),
            advancing: (is_unsent || self.state == Running(Send)) && kind == Try::First
                || is_producing && self.has_left_lane,
            untried_for_codec: is_making_way || is_decoding && self.history.is_none(),
            untried_for_app: is_making_way || is_unsent && matches!(kind, Try::First | Try::Split),
            splitting: (is_unsent || self.state == Running(Send)) && kind == Try::Split,
            has_failed_replies: self.replies.is_some() && self.history().write_error().is_some(),
            history_size: self.history.as_ref().map_or(0, |history| history.size()),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    open: bool,
    advancing: bool,
    untried_for_codec: bool,
    untried_for_app: bool,
    splitting: bool,
    has_failed_replies: bool,
    history_size: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Counts {
    loads: SecondaryMap<PartitionId, Load>,
    /// Messages that are about to be decoded for the first time, or to make way for one that may be.
    untried_for_codec: SecondaryMap<PartitionId, usize>,
    /// The same by endpoint, for those that are about to be sent and have had no answer of their own.
    untried_for_app: Vec<usize>,
    /// By endpoint, messages of failed batches that are on their way to another try.
    splitting: Vec<usize>,
    with_failed_replies: usize,
    history_size: u64,
}

impl Counts {
    fn replace(&mut self, entry: &Entry, old: Tally, new: Tally) {
        let change = |count: &mut usize, old: bool, new: bool| *count = *count + usize::from(new) - usize::from(old);
        let load = &mut self.loads[entry.message.partition];
        change(&mut load.open, old.open, new.open);
        change(&mut load.advancing, old.advancing, new.advancing);
        if old.untried_for_codec != new.untried_for_codec {
            change(&mut self.untried_for_codec[entry.message.partition], old.untried_for_codec, new.untried_for_codec);
        }
        change(&mut self.untried_for_app[entry.endpoint()], old.untried_for_app, new.untried_for_app);
        change(&mut self.splitting[entry.endpoint()], old.splitting, new.splitting);
        change(&mut self.with_failed_replies, old.has_failed_replies, new.has_failed_replies);
        self.history_size = self.history_size + new.history_size - old.history_size;
    }
}

struct Partition {
    name: Arc<TopicPartition>,
    is_draining: bool,
    /// The last message of each lane, by its key.
    lane_ends: HashMap<Option<KeyHash>, Ticket, foldhash::fast::FixedState>,
}

pub(super) struct Messages {
    ordering: Ordering,
    entries: SecondaryMap<Ticket, Entry>,
    partitions: SecondaryMap<PartitionId, Partition>,
    backoffs: BTreeSet<(Time, Ticket)>,
    counts: Counts,
    admitted: u64,
    /// The sum of all entries'.
    reply_size: u64,
}

impl std::ops::Index<Ticket> for Messages {
    type Output = Entry;

    fn index(&self, ticket: Ticket) -> &Entry {
        &self.entries[ticket]
    }
}

impl Messages {
    pub fn new(ordering: Ordering, endpoints: usize) -> Self {
        Self {
            ordering,
            entries: SecondaryMap::new(),
            partitions: SecondaryMap::new(),
            backoffs: BTreeSet::new(),
            counts: Counts { untried_for_app: vec![0; endpoints], splitting: vec![0; endpoints], ..Counts::default() },
            admitted: 0,
            reply_size: 0,
        }
    }

    // Partitions.

    pub fn add_partition(&mut self, id: PartitionId, name: Arc<TopicPartition>) {
        self.partitions.insert(id, Partition { name, is_draining: false, lane_ends: HashMap::default() });
        self.counts.loads.insert(id, Load::default());
        self.counts.untried_for_codec.insert(id, 0);
    }

    /// Its messages must have been removed.
    pub fn remove_partition(&mut self, id: PartitionId) {
        self.partitions.remove(id);
        self.counts.loads.remove(id);
        self.counts.untried_for_codec.remove(id);
    }

    pub fn begin_drain(&mut self, id: PartitionId) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.is_draining = true;
        }
    }

    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    pub fn is_draining(&self, ticket: Ticket) -> bool {
        self.partitions[self[ticket].message.partition].is_draining
    }

    /// The partition that its records are read from.
    pub fn source(&self, ticket: Ticket) -> Arc<TopicPartition> {
        self.partitions[self[ticket].message.partition].name.clone()
    }

    /// Otherwise every partition would keep the room of its busiest moment.
    pub fn free_spare_memory(&mut self) {
        for partition in self.partitions.values_mut() {
            partition.lane_ends.shrink_to(4 * partition.lane_ends.len());
        }
    }

    // Coming and going.

    fn lane_of(&self, message: &Message) -> Option<Option<KeyHash>> {
        match self.ordering {
            _ if !message.is_whole => None,
            Ordering::Key => message.key.map(Some),
            Ordering::Partition => Some(None),
            Ordering::None => None,
        }
    }

    /// Puts a message at the end of its lane. If it is the first there, the caller must queue it.
    pub fn insert(&mut self, ticket: Ticket, message: Message) -> &Entry {
        let lane = self.lane_of(&message);
        let before = lane.and_then(|lane| self.partitions[message.partition].lane_ends.insert(lane, ticket));
        if let Some(before) = before {
            self.entries[before].next = Some(ticket);
        }
        self.admitted += 1;
        let entry = Entry {
            number: self.admitted,
            state: State::Behind,
            queued_at: message.read_at,
            is_first: before.is_none(),
            next: None,
            has_left_lane: false,
            replies: None,
            decoded: None,
            history: None,
            message,
        };
        self.entries.insert(ticket, entry);
        &self.entries[ticket]
    }

    /// Removes the first message of a lane, or any message of a lane that is removed whole. Gives the new first.
    pub fn remove(&mut self, ticket: Ticket) -> Option<Ticket> {
        let entry = self.entries.remove(ticket)?;
        self.counts.replace(&entry, entry.tally(), Tally::default());
        if let State::Waiting { until } = entry.state {
            self.backoffs.remove(&(until, ticket));
        }
        self.reply_size -= entry.reply_size();
        if entry.has_left_lane {
            return None;
        }
        self.move_up(entry.message.partition, self.lane_of(&entry.message), entry.next)
    }

    /// Takes the first message out of its lane, and keeps it with its replies. Gives the new first.
    pub fn leave_lane(&mut self, ticket: Ticket, replies: Arc<[Reply]>) -> Option<Ticket> {
        let next = self.change(ticket, |entry| {
            entry.has_left_lane = true;
            entry.replies = Some(replies);
            entry.next.take()
        });
        let entry = &self.entries[ticket];
        self.reply_size += entry.reply_size();
        self.move_up(entry.message.partition, self.lane_of(&entry.message), next)
    }

    fn move_up(
        &mut self,
        partition: PartitionId,
        lane: Option<Option<KeyHash>>,
        next: Option<Ticket>,
    ) -> Option<Ticket> {
        if let (None, Some(lane)) = (next, lane) {
            self.partitions[partition].lane_ends.remove(&lane);
        }
        self.entries.get_mut(next?)?.is_first = true;
        next
    }

    pub fn drop_replies(&mut self, ticket: Ticket) {
        self.reply_size -= self.entries[ticket].reply_size();
        self.change(ticket, |entry| entry.replies = None);
    }

    // Changes.

    fn change<T>(&mut self, ticket: Ticket, change: impl FnOnce(&mut Entry) -> T) -> T {
        let entry = &mut self.entries[ticket];
        let (old_tally, old_state) = (entry.tally(), entry.state);
        let result = change(entry);
        self.counts.replace(entry, old_tally, entry.tally());
        if let State::Waiting { until } = old_state {
            self.backoffs.remove(&(until, ticket));
        }
        if let State::Waiting { until } = entry.state {
            self.backoffs.insert((until, ticket));
        }
        result
    }

    pub fn set_state(&mut self, ticket: Ticket, state: State) {
        self.change(ticket, |entry| entry.state = state);
    }

    /// Its counts move with it to the new endpoint.
    pub fn set_route(&mut self, ticket: Ticket, route: Route) {
        let entry = &mut self.entries[ticket];
        self.counts.replace(entry, entry.tally(), Tally::default());
        entry.message.route = route;
        self.counts.replace(entry, Tally::default(), entry.tally());
    }

    pub fn queue(&mut self, ticket: Ticket, step: Step, now: Time) {
        self.change(ticket, |entry| {
            entry.state = State::Queued(step);
            entry.queued_at = now;
        });
    }

    pub fn start_sending(&mut self, ticket: Ticket) -> Parcel {
        self.change(ticket, |entry| {
            entry.state = State::Running(Step::Send);
            let message = match (entry.decoded.take(), &entry.message.content) {
                (Some(whole), _) => *whole,
                (None, Content::Plain(record)) => Whole::from(record.clone()),
                (None, Content::Parts(_)) => unreachable!("only a message with a size is put into a request"),
            };
            Parcel {
                ticket,
                topic_partition: entry.message.topic_partition.clone(),
                message,
                key: entry.message.key,
                attempt: entry.history().attempts().saturating_add(1),
                rule: entry.message.route.rule,
                replies: None,
            }
        })
    }

    pub fn set_decoded(&mut self, ticket: Ticket, whole: Whole) {
        self.entries[ticket].decoded = Some(Box::new(whole));
    }

    /// Drops the decoded bodies of this many messages of a lane.
    pub fn drop_decoded(&mut self, first: Ticket, count: usize) {
        let mut next = Some(first);
        for _ in 0..count {
            let Some(ticket) = next else { break };
            self.entries[ticket].decoded = None;
            next = self.entries[ticket].next;
        }
    }

    pub fn update_history<T>(&mut self, ticket: Ticket, write: impl FnOnce(&mut History) -> T) -> T {
        self.change(ticket, |entry| write(entry.history.get_or_insert_with(|| Box::new(History::NONE))))
    }

    // Questions.

    pub fn get(&self, ticket: Ticket) -> Option<&Entry> {
        self.entries.get(ticket)
    }

    /// The lane that it is in, or has left.
    pub fn lane(&self, ticket: Ticket) -> Option<Lane> {
        let message = &self[ticket].message;
        Some(Lane { partition: message.partition, key: self.lane_of(message)? })
    }

    pub fn reply_size(&self) -> u64 {
        self.reply_size
    }

    pub fn has_failed_replies(&self) -> bool {
        self.counts.with_failed_replies > 0
    }

    pub fn is_in(&self, ticket: Ticket, state: State) -> bool {
        self.get(ticket).is_some_and(|entry| entry.state == state)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn of_partitions(&self, ids: &[PartitionId]) -> Vec<Ticket> {
        let ids: BTreeSet<_> = ids.iter().collect();
        self.entries
            .iter()
            .filter(|(_, entry)| ids.contains(&entry.message.partition))
            .map(|(ticket, _)| ticket)
            .collect()
    }

    pub fn of_endpoint(&self, endpoint: usize) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(move |entry| entry.endpoint() == endpoint)
    }

    /// A message and all that are behind it.
    pub fn lane_from(&self, first: Ticket) -> impl Iterator<Item = (Ticket, &Entry)> {
        std::iter::successors(Some(first), |&ticket| self[ticket].next).map(|ticket| (ticket, &self[ticket]))
    }

    /// Those that are backing off.
    pub fn waiting(&self) -> impl Iterator<Item = Ticket> {
        self.backoffs.iter().map(|&(_, ticket)| ticket)
    }

    /// The one whose backoff ends first, if that time has come.
    pub fn first_waiting(&self, has_come: impl FnOnce(Time) -> bool) -> Option<Ticket> {
        let &(until, ticket) = self.backoffs.first()?;
        has_come(until).then_some(ticket)
    }

    pub fn load(&self, partition: PartitionId) -> Load {
        self.counts.loads.get(partition).copied().unwrap_or_default()
    }

    pub fn has_untried_for_app(&self, endpoint: usize) -> bool {
        self.counts.untried_for_app[endpoint] > 0
    }

    pub fn has_untried_for_codec(&self, is_of_topic: impl Fn(PartitionId) -> bool) -> bool {
        self.counts.untried_for_codec.iter().any(|(partition, &count)| count > 0 && is_of_topic(partition))
    }

    pub fn splitting(&self, endpoint: usize) -> usize {
        self.counts.splitting[endpoint]
    }

    pub fn history_size(&self) -> u64 {
        self.counts.history_size
    }

    /// Whether these are the messages in this state: all of them, and no others.
    pub fn are_all_in(&self, state: State, tickets: impl Iterator<Item = Ticket>) -> bool {
        let mut tickets: Vec<_> = tickets.collect();
        tickets.sort_unstable();
        let mut in_state: Vec<_> = self.entries.keys().filter(|&ticket| self.is_in(ticket, state)).collect();
        in_state.sort_unstable();
        tickets == in_state
    }

    pub fn check_invariants(&self, is_pending: impl Fn(Ticket) -> bool) {
        let mut counts = self.counts.clone();
        for (ticket, entry) in &self.entries {
            assert!(is_pending(ticket), "a message has outlived its offsets");
            counts.replace(entry, entry.tally(), Tally::default());
            let is_waiting =
                matches!(entry.state, State::Waiting { until } if self.backoffs.contains(&(until, ticket)));
            assert_eq!(is_waiting, matches!(entry.state, State::Waiting { .. }), "a backoff has no timer");
            let may_follow = matches!(entry.state, State::Behind | State::Running(Step::Send));
            assert!(if entry.is_first { entry.state != State::Behind } else { may_follow }, "a lane is out of order");
            match (entry.next, self.lane_of(&entry.message).filter(|_| !entry.has_left_lane)) {
                (Some(next), _) => assert!(!self[next].is_first && self[next].number > entry.number),
                (None, Some(lane)) => assert_eq!(self.partitions[entry.message.partition].lane_ends[&lane], ticket),
                (None, None) => {}
            }
        }
        assert_eq!(self.reply_size, self.entries.values().map(Entry::reply_size).sum::<u64>());
        assert!(self.backoffs.iter().all(|&(until, ticket)| self.is_in(ticket, State::Waiting { until })));
        assert_eq!(counts.with_failed_replies, 0);
        assert!(counts.loads.values().all(|load| *load == Load::default()) && counts.history_size == 0);
        assert!(
            counts
                .untried_for_app
                .iter()
                .chain(&counts.splitting)
                .chain(counts.untried_for_codec.values())
                .all(|&count| count == 0)
        );
    }
}

/// Messages of one partition, for the tests of every part.
#[cfg(test)]
pub(super) struct Sample {
    pub messages: Messages,
    pub partition: PartitionId,
    tickets: slotmap::SlotMap<Ticket, ()>,
}

#[cfg(test)]
impl Sample {
    pub fn new(ordering: Ordering) -> Self {
        let (mut messages, partition) = (Messages::new(ordering, 1), slotmap::SlotMap::with_key().insert(()));
        messages.add_partition(partition, Message::sample(partition, "", 0).topic_partition);
        Self { messages, partition, tickets: slotmap::SlotMap::with_key() }
    }

    /// Adds a message with a value of this size, and queues it if it is the first of its lane.
    pub fn add(&mut self, key: &str, size: usize) -> Ticket {
        self.add_message(Message::sample(self.partition, key, size))
    }

    pub fn add_message(&mut self, message: Message) -> Ticket {
        let ticket = self.tickets.insert(());
        if self.messages.insert(ticket, message).is_first() {
            self.messages.queue(ticket, self.messages[ticket].next_step(), Time::ZERO);
        }
        ticket
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ordering_makes_its_lanes() {
        let firsts = |ordering| {
            let mut sample = Sample::new(ordering);
            ["a", "b", "a"].map(|key| sample.add(key, 1)).map(|ticket| sample.messages[ticket].is_first())
        };
        assert_eq!(firsts(Ordering::Key), [true, true, false]);
        assert_eq!(firsts(Ordering::Partition), [true, false, false]);
        assert_eq!(firsts(Ordering::None), [true, true, true]);
    }

    #[test]
    fn a_lane_moves_up_and_is_forgotten_when_it_is_empty() {
        let mut sample = Sample::new(Ordering::Key);
        let [first, second] = ["a", "a"].map(|key| sample.add(key, 1));
        assert_eq!(sample.messages.remove(first), Some(second));
        assert!(sample.messages[second].is_first());
        assert_eq!(sample.messages.remove(second), None);
        let third = sample.add("a", 1);
        assert!(sample.messages[third].is_first());
    }

    #[test]
    fn the_counts_and_timers_follow_the_state() {
        let mut sample = Sample::new(Ordering::Key);
        let ticket = sample.add("a", 1);
        let Sample { messages, partition, .. } = &mut sample;
        assert!(messages.has_untried_for_app(0));
        messages.start_sending(ticket);
        assert_eq!(messages.load(*partition), Load { open: 1, advancing: 1 });
        messages.update_history(ticket, History::spend_attempt);
        messages.set_state(ticket, State::Waiting { until: Time::from_secs(1) });
        assert_eq!((messages.load(*partition), messages.waiting().count()), (Load::default(), 1));
        messages.check_invariants(|_| true);
        messages.remove(ticket);
        assert_eq!((messages.history_size(), messages.waiting().count()), (0, 0));
    }
}
