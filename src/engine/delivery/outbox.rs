//! Which replies are written next, and when. In transactions, dead letters go the same way.
//!
//! A message leaves its lane when the app has answered, so that a key never waits for a broker. Its replies keep their order
//! here: one write is open at a time, and takes what has gathered meanwhile. When a message's replies fail, those of the
//! later messages of its lane are *held* until it has settled, and other lanes go past.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::messages::Lane;
use crate::engine::ids::{PartitionId, Ticket, Time};
use crate::engine::rules::Rules;
use crate::engine::timers::Timers;

/// A write costs CPU for each partition that it reaches, so the busier the sidecar, the longer the next one gathers: this long for
/// each message of the last, up to the most. At 200 messages a second nothing waits, and from 5,000 on it is 25 ms.
const GATHERING_FOR_EACH: Duration = Duration::from_micros(200);
const LONGEST_GATHERING: Duration = Duration::from_millis(25);
const TRANSACTION_INTERVAL: Duration = Duration::from_millis(100);
/// After a write that was interrupted, and between two writes of retries.
const PAUSE: Duration = Duration::from_millis(100);

/// A message whose replies or dead letter wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Item {
    pub ticket: Ticket,
    pub partition: PartitionId,
    pub lane: Option<Lane>,
    /// As its entry's, so it rises along a lane.
    pub number: u64,
    /// What it takes of the buffer.
    pub size: u64,
    /// It has been refused beside others, so only a write of its own shows whether that was its doing.
    pub goes_alone: bool,
}

struct Held {
    /// The number of the message that must settle first.
    after: u64,
    tickets: BTreeMap<u64, Ticket>,
}

pub(super) struct Outbox {
    in_transactions: bool,
    buffer_size: u64,
    ready: VecDeque<Item>,
    ready_size: u64,
    /// Those that have failed. They go apart from the others, whose transaction they might abort.
    retries: VecDeque<Item>,
    held: BTreeMap<Lane, Held>,
    /// Those of the write that is planned or open.
    open: Vec<Item>,
    next_regular: Time,
    next_retry: Time,
    paused_until: Time,
}

impl Outbox {
    pub fn new(rules: &Rules) -> Self {
        Self {
            in_transactions: rules.exactly_once,
            buffer_size: rules.buffer_size,
            ready: VecDeque::new(),
            ready_size: 0,
            retries: VecDeque::new(),
            held: BTreeMap::new(),
            open: Vec::new(),
            next_regular: Time::ZERO,
            next_retry: Time::ZERO,
            paused_until: Time::ZERO,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.retries.is_empty() && self.held.is_empty() && self.open.is_empty()
    }

    pub fn push(&mut self, item: Item) {
        if item.goes_alone {
            return self.push_retry(item);
        }
        self.ready_size += item.size;
        self.ready.push_back(item);
    }

    pub fn push_retry(&mut self, item: Item) {
        self.retries.push_back(item);
    }

    /// Takes out all that is ready, so that what a write has left over can be put before it.
    pub fn take_ready(&mut self) -> VecDeque<Item> {
        self.ready_size = 0;
        std::mem::take(&mut self.ready)
    }

    // Writes.

    /// What to write now, which may be nothing. It waits for its interval unless it `is_urgent`, or reading would soon
    /// have to stop.
    pub fn plan(&mut self, is_urgent: bool, timers: &mut Timers) -> &[Item] {
        let has_any = !self.ready.is_empty() || !self.retries.is_empty();
        if !has_any || !self.open.is_empty() || timers.must_wait_until(self.paused_until) {
            return &[];
        }
        let is_in_a_hurry = is_urgent || self.ready_size >= self.buffer_size / 4;
        if !self.retries.is_empty() && !timers.must_wait_until(self.next_retry) {
            self.next_retry = Time::MAX;
            self.open = take_front(&mut self.retries, self.buffer_size);
        } else if !self.ready.is_empty() && (is_in_a_hurry || !timers.must_wait_until(self.next_regular)) {
            self.open = take_front(&mut self.ready, self.buffer_size);
            self.ready_size -= self.open.iter().map(|item| item.size).sum::<u64>();
            let gathering = GATHERING_FOR_EACH.saturating_mul(self.open.len() as u32).min(LONGEST_GATHERING);
            self.next_regular = timers.now() + if self.in_transactions { TRANSACTION_INTERVAL } else { gathering };
        }
        &self.open
    }

    /// Takes these out of the plan, to be planned again after a pause. True if there were any.
    pub fn put_back(&mut self, is_meant: impl Fn(&Item) -> bool, timers: &mut Timers) -> bool {
        let items: Vec<_> = self.open.extract_if(.., |item| is_meant(item)).collect();
        if items.is_empty() {
            return false;
        }
        items.into_iter().chain(self.take_ready()).for_each(|item| self.push(item));
        self.pause(timers.now());
        self.next_retry = self.next_retry.min(self.paused_until);
        timers.must_wait_until(self.paused_until);
        true
    }

    pub fn open(&self) -> &[Item] {
        &self.open
    }

    pub fn finish(&mut self, now: Time) -> Vec<Item> {
        self.next_retry = self.next_retry.min(now + PAUSE);
        std::mem::take(&mut self.open)
    }

    pub fn pause(&mut self, now: Time) {
        self.paused_until = now + PAUSE;
    }

    /// The next write gathers nothing, since each new message might fail it too.
    pub fn hurry(&mut self, now: Time) {
        self.next_regular = now;
    }

    // Lanes that are held.

    /// From now on, the lane's messages past this number wait until that one has settled.
    pub fn hold_after(&mut self, lane: Lane, number: u64) {
        self.held.entry(lane).or_insert(Held { after: number, tickets: BTreeMap::new() }).after = number;
    }

    /// True if it has to wait, and is kept until `release`.
    pub fn keep_if_held(&mut self, item: &Item) -> bool {
        let held = item.lane.and_then(|lane| self.held.get_mut(&lane)).filter(|held| item.number > held.after);
        held.map(|held| held.tickets.insert(item.number, item.ticket)).is_some()
    }

    /// The message with this number has settled. Gives those that waited for it, in their order.
    pub fn release(&mut self, lane: Lane, number: u64) -> Vec<Ticket> {
        if self.held.get(&lane).is_none_or(|held| held.after != number) {
            return Vec::new();
        }
        self.held.remove(&lane).into_iter().flat_map(|held| held.tickets.into_values()).collect()
    }

    pub fn holds_any_lane(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn forget_lanes(&mut self, ids: &[PartitionId]) {
        self.held.retain(|lane, _| !ids.contains(&lane.partition));
    }

    pub fn retain(&mut self, is_queued: impl Fn(Ticket) -> bool, is_held: impl Fn(Ticket) -> bool) {
        self.ready.retain(|item| is_queued(item.ticket));
        self.ready_size = self.ready.iter().map(|item| item.size).sum();
        self.retries.retain(|item| is_queued(item.ticket));
        self.held.values_mut().for_each(|held| held.tickets.retain(|_, ticket| is_held(*ticket)));
    }

    pub fn queued(&self) -> impl Iterator<Item = Ticket> {
        self.ready.iter().chain(&self.retries).map(|item| item.ticket)
    }

    pub fn held(&self) -> impl Iterator<Item = Ticket> {
        self.held.values().flat_map(|held| held.tickets.values().copied())
    }
}

/// The first, and as many more as may go with it.
fn take_front(queue: &mut VecDeque<Item>, most_bytes: u64) -> Vec<Item> {
    let mut size = 0;
    let go_together = |item: &&Item| {
        size += item.size;
        !item.goes_alone && size <= most_bytes
    };
    let count = queue.iter().take_while(go_together).count();
    queue.drain(..count.max(1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item(number: u64, size: u64) -> Item {
        let (ticket, partition) = Default::default();
        Item { ticket, partition, lane: Some(Lane { partition, key: None }), number, size, goes_alone: false }
    }

    fn transactions() -> Outbox {
        Outbox::new(&Rules { exactly_once: true, buffer_size: 400, ..Rules::default() })
    }

    /// The numbers in a write that is made at this time, and ends at once.
    fn write(outbox: &mut Outbox, millis: u64) -> Vec<u64> {
        outbox.plan(false, &mut Timers::at_millis(millis));
        outbox.finish(Time::from_millis(millis)).iter().map(|item| item.number).collect()
    }

    #[test]
    fn the_first_goes_at_once_and_the_next_gather_for_an_interval_or_a_quarter_of_the_buffer() {
        let mut outbox = transactions();
        outbox.push(item(1, 1));
        assert_eq!(write(&mut outbox, 0), [1]);
        [2, 3].into_iter().for_each(|number| outbox.push(item(number, 1)));
        assert_eq!([write(&mut outbox, 99), write(&mut outbox, 100)], [vec![], vec![2, 3]]);
        outbox.push(item(4, 100));
        assert_eq!(write(&mut outbox, 101), [4]);
    }

    #[test]
    fn retries_go_apart_and_leave_the_others_their_turn() {
        let mut outbox = transactions();
        outbox.push(Item { goes_alone: true, ..item(1, 1) });
        [2, 3].into_iter().for_each(|number| outbox.push_retry(item(number, 1)));
        outbox.push(item(4, 1));
        assert_eq!([0, 1, 100].map(|millis| write(&mut outbox, millis)), [vec![1], vec![4], vec![2, 3]]);
    }

    #[test]
    fn a_lane_is_held_from_one_message_on_until_that_has_settled() {
        let (mut outbox, lane) = (transactions(), item(0, 0).lane.unwrap());
        outbox.hold_after(lane, 2);
        assert_eq!([1, 2, 3, 4].map(|number| outbox.keep_if_held(&item(number, 1))), [false, false, true, true]);
        assert_eq!([1, 2].map(|number| outbox.release(lane, number).len()), [0, 2]);
        assert!(outbox.is_empty());
    }
}
