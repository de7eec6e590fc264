//! Records between Kafka's client and the engine. Like the engine, it has no I/O or clock of its own.
//!
//! The client has one queue for all partitions, and fetches until that is full. If a partition is paused, the client
//! throws away what it has fetched of it. So we take all that the queue holds at once, which is a *refill*, and put each
//! record on its partition's *shelf*. Right after a refill a pause costs nothing, and that is when we pause.

mod fetch_size;
mod shelf;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use slotmap::SecondaryMap;

use crate::engine::{Bookmark, Engine, PartitionId, Time};
pub use fetch_size::QUEUE_RECORDS;
use fetch_size::{FetchSize, Refill};
pub use shelf::Item;
use shelf::Shelf;
use turns::Turns;

/// How long a partition that the engine has stopped may keep the others from a refill. One that moves on within this
/// time is not worth a pause: after it, it might wait a quarter of a second behind the others' idle fetch.
const PATIENCE: Duration = Duration::from_millis(20);
/// An engine that needs longer than this for what is on the shelves is slow. Refills then go on all the same, at this
/// interval, or one partition's backlog would keep the others' records in Kafka for minutes.
const SLOW_AFTER: Duration = Duration::from_secs(1);
const SLOW_INTERVAL: Duration = Duration::from_millis(200);
/// How long the next fetch of a backlog is taken to be on its way.
const EXPECTATION: Duration = Duration::from_millis(500);
/// However small the buffer, the shelves can take a few of Kafka's usual batches.
const LEAST_ROOM: u64 = 4 << 20;

/// For Kafka's client. No refill may follow until it is carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steer {
    Pause(PartitionId),
    /// A `Seek` follows.
    Resume(PartitionId),
    /// `None` is the log's start.
    Seek(PartitionId, Option<Bookmark>),
}

/// Sums over all shelves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Sums {
    bytes: u64,
    /// On the shelves of partitions that are not paused as full, and so may get more.
    growing_bytes: u64,
    stopped: u64,
}

impl Sums {
    fn of(shelf: &Shelf) -> Self {
        let growing_bytes = if shelf.is_full() { 0 } else { shelf.bytes() };
        Self { bytes: shelf.bytes(), growing_bytes, stopped: shelf.is_stopped.into() }
    }

    fn replace(&mut self, old: Self, new: Self) {
        self.bytes = self.bytes + new.bytes - old.bytes;
        self.growing_bytes = self.growing_bytes + new.growing_bytes - old.growing_bytes;
        self.stopped = self.stopped + new.stopped - old.stopped;
    }
}

pub struct Prefetch {
    /// The most that all shelves hold, but for one record.
    room: u64,
    shelves: SecondaryMap<PartitionId, Shelf>,
    sums: Sums,
    /// The partitions that have something for the engine, in the order in which they are offered.
    ready: VecDeque<PartitionId>,
    turns: Turns,
    fetch_size: FetchSize,
    /// When a refill last brought something, and was last tried.
    refilled_at: Time,
    tried_at: Time,
    /// Since when the engine has been taking records with no end to those that are ready.
    taking_since: Option<Time>,
    /// A partition of whose backlog the last refill brought only a part.
    backlogged: Option<PartitionId>,
    /// The partitions that `poll_steer` has to look at, because the last refill may have left them with too much.
    to_review: BTreeSet<PartitionId>,
    /// The last refill had to wait for stopped partitions.
    ran_out_of_patience: bool,
    /// The partitions for which the client may have to be steered.
    to_steer: BTreeSet<PartitionId>,
}

impl Prefetch {
    /// `fixed_fetch_size` is the user's own, if there is one.
    pub fn new(buffer_size: u64, fixed_fetch_size: Option<u64>) -> Self {
        Self::with_room((buffer_size + buffer_size / 2).max(LEAST_ROOM), fixed_fetch_size)
    }

    pub fn with_room(room: u64, fixed_fetch_size: Option<u64>) -> Self {
        Self {
            room,
            shelves: SecondaryMap::new(),
            sums: Sums::default(),
            ready: VecDeque::new(),
            turns: Turns::default(),
            fetch_size: FetchSize::new(room, fixed_fetch_size),
            refilled_at: Time::ZERO,
            tried_at: Time::ZERO,
            taking_since: None,
            backlogged: None,
            to_review: BTreeSet::new(),
            ran_out_of_patience: false,
            to_steer: BTreeSet::new(),
        }
    }

    /// Every change to a shelf goes through here, which keeps the sums and the pauses in step with it.
    fn change<T>(&mut self, id: PartitionId, change: impl FnOnce(&mut Shelf) -> T) -> Option<T> {
        let shelf = self.shelves.get_mut(id)?;
        let (old_sums, was_ready) = (Sums::of(shelf), shelf.is_ready());
        let result = change(shelf);
        shelf.resume_if_low();
        self.sums.replace(old_sums, Sums::of(shelf));
        match (was_ready, shelf.is_ready()) {
            (false, true) => self.ready.push_back(id),
            // It is nearly always the one that was offered last.
            (true, false) => drop(self.ready.iter().rposition(|&ready| ready == id).map(|at| self.ready.remove(at))),
            _ => {}
        }
        self.taking_since.take_if(|_| self.ready.is_empty());
        if shelf.needs_steering() {
            self.to_steer.insert(id);
        }
        Some(result)
    }

    // Partitions and clients coming and going.

    pub fn add(&mut self, id: PartitionId) {
        self.shelves.insert(id, Shelf::default());
    }

    /// True if the client has it paused.
    pub fn remove(&mut self, id: PartitionId) -> bool {
        let old = self.change(id, std::mem::take);
        self.shelves.remove(id);
        self.turns.forget(id);
        old.is_some_and(|shelf| shelf.is_paused_in_client)
    }

    /// The size of fetches that would suit best. A client's is fixed when it is made.
    pub fn wanted_fetch_size(&self) -> u64 {
        self.fetch_size.wanted()
    }

    /// Where a client must go on fetching; `None` is the log's start.
    pub fn next_to_fetch(&self, id: PartitionId, engine: &Engine) -> Option<Bookmark> {
        self.shelves.get(id)?.end().or_else(|| engine.next_needed(id))
    }

    /// A new client fetches every partition from `next_to_fetch`.
    pub fn start_again(&mut self, fetch_size: u64, now: Time) {
        for id in self.shelves.keys().collect::<Vec<_>>() {
            self.change(id, Shelf::start_again);
        }
        self.turns = Turns::default();
        self.fetch_size.start(fetch_size, now);
    }

    // What the engine asks for.

    pub fn set_stopped(&mut self, id: PartitionId, is_stopped: bool) {
        self.change(id, |shelf| shelf.is_stopped = is_stopped);
    }

    pub fn seek(&mut self, id: PartitionId) {
        self.change(id, |shelf| shelf.cut_to(0));
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next thing for an engine that wants records. Partitions take turns, record by record.
    pub fn take(&mut self, engine: &mut Engine, now: Time) -> Option<(PartitionId, Item)> {
        let id = self.ready.pop_front()?;
        self.ready.push_back(id);
        self.taking_since.get_or_insert(now);
        if let Some(record) = self.shelves[id].first_record()
            && !engine.is_due(id, record.offset, record.timestamp, now)
        {
            return None;
        }
        Some((id, self.change(id, Shelf::pop)??))
    }

    // Refills.

    /// When a refill may be made, for an engine that wants records. `None` if it could not take what that would bring.
    pub fn refill_at(&self) -> Option<Time> {
        if self.has_ready() {
            let may_help = self.shelves.len() > 1 && self.sums.bytes < self.room - self.room / 4;
            let since = self.taking_since.filter(|_| may_help)?;
            return Some((since + SLOW_AFTER).max(self.tried_at + SLOW_INTERVAL));
        }
        let could_take_more = self.sums.stopped < self.shelves.len() as u64;
        could_take_more.then(|| if self.has_plenty() { self.refilled_at + PATIENCE } else { Time::ZERO })
    }

    fn has_plenty(&self) -> bool {
        self.sums.growing_bytes >= self.fetch_size.present()
    }

    /// Whether records that the engine would take are on their way, so that it should not take the topic for quiet.
    pub fn expects_more(&self, now: Time) -> bool {
        let shelf = self.backlogged.and_then(|id| self.shelves.get(id));
        shelf.is_some_and(|shelf| !shelf.is_stopped) && now < self.refilled_at + EXPECTATION
    }

    /// When to refill even if the client has nothing.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let end_of_expectation = self.expects_more(now).then_some(self.refilled_at + EXPECTATION);
        self.turns.deadline().into_iter().chain(end_of_expectation).min()
    }

    /// Takes the client's queue, which may be empty. Each item comes with the broker that sent it. `log_end` is a
    /// partition's end, as the last fetch gave it.
    pub fn refill(
        &mut self,
        mut queue: impl Iterator<Item = (PartitionId, Item, i32)>,
        log_end: impl Fn(PartitionId) -> Option<i64>,
        now: Time,
    ) {
        if self.sums.bytes >= self.room {
            return self.cut_longest(now);
        }
        let is_slow = self.has_ready();
        self.tried_at = now;
        let (had_plenty, mut refill, mut served) = (self.has_plenty(), Refill::default(), BTreeSet::new());
        let mut previous = None;
        while self.sums.bytes < self.room
            && let Some((id, item, broker)) = queue.next()
        {
            refill.add(&item, broker);
            self.change(id, |shelf| shelf.push(item));
            if previous.replace(id) != Some(id) {
                served.insert(id);
            }
        }
        if self.sums.bytes >= self.room {
            self.fetch_size.note_overflow(now);
        }
        let is_behind = |id| self.shelves.get(id).is_some_and(|shelf| shelf.is_behind(log_end(id)));
        let was_saturated = refill.has_filled_queue(self.fetch_size.present());
        let backlogged = served.iter().copied().find(|&id| refill.is_ample(self.fetch_size.present()) && is_behind(id));
        if !is_slow {
            self.fetch_size.note_refill(&refill, backlogged.is_some(), self.sums.stopped, now);
        }
        let ahead: Vec<_> = served.iter().copied().filter(|&id| is_slow && was_saturated && is_behind(id)).collect();
        let wanting = self.shelves.iter().filter(|(_, shelf)| !shelf.is_stopped && !shelf.is_full()).map(|(id, _)| id);
        let moves = self.turns.review(&served, was_saturated, wanting, is_behind, now);
        for (id, is_aside) in moves {
            self.change(id, |shelf| shelf.is_aside = is_aside);
        }
        for id in ahead {
            self.change(id, Shelf::pause_as_full);
        }
        if !served.is_empty() {
            self.refilled_at = now;
            self.backlogged = backlogged;
            self.ran_out_of_patience = had_plenty;
            self.to_review = if had_plenty { self.shelves.keys().collect() } else { served };
        }
    }

    /// The shelves are full of what the engine will not take, so some are cut to let the others be read.
    ///
    /// A broker sends whole batches, so a cut has its batch fetched again however little of it goes. So as few are cut as
    /// will do: the longest, each to half of an even share.
    fn cut_longest(&mut self, now: Time) {
        let mut lengths: Vec<_> = self.shelves.iter().map(|(id, shelf)| (shelf.bytes(), id)).collect();
        lengths.sort_unstable();
        let kept = self.room / 2 / lengths.len() as u64;
        while self.sums.bytes > self.room - self.room / 8
            && let Some((_, id)) = lengths.pop()
        {
            self.change(id, |shelf| {
                shelf.cut_to(kept);
                shelf.pause_as_full();
            });
        }
        self.fetch_size.note_overflow(now);
    }

    // Steering the client.

    /// Call it when the engine has taken what it will of a refill.
    pub fn steer(&mut self, engine: &Engine, mut steer: impl FnMut(Steer)) {
        while let Some(id) = self.to_review.pop_first() {
            // Where many partitions are stopped, none may gather much.
            let most = if self.ran_out_of_patience { 0 } else { self.room / 4 / self.sums.stopped.max(1) };
            if self.shelves.get(id).is_some_and(|shelf| shelf.is_stopped && shelf.bytes() > most) {
                self.change(id, Shelf::pause_as_full);
            }
        }
        while let Some(id) = self.to_steer.pop_first() {
            let Some(shelf) = self.shelves.get_mut(id) else { continue };
            let is_paused = shelf.is_full() || shelf.is_aside;
            let was_paused = std::mem::replace(&mut shelf.is_paused_in_client, is_paused);
            match (was_paused, is_paused) {
                (false, true) => steer(Steer::Pause(id)),
                (true, false) => steer(Steer::Resume(id)),
                _ => {}
            }
            // A seek after a resume has the broker check the log, and wakes the client, which may sleep for a second.
            let needs_seek = std::mem::take(&mut shelf.needs_seek) || was_paused;
            if needs_seek && !shelf.is_paused_in_client {
                steer(Steer::Seek(id, self.next_to_fetch(id, engine)));
            }
        }
    }

    /// Whether the client has yet to hear of a pause or a seek, so that its queue may hold the wrong records.
    pub fn needs_steering(&self) -> bool {
        !self.to_steer.is_empty()
    }

    /// Panics if the sums or the order of offers are not what they would be if worked out afresh. It is for tests.
    pub fn check_invariants(&self) {
        let mut sums = Sums::default();
        self.shelves.values().for_each(|shelf| sums.replace(Sums::default(), Sums::of(shelf)));
        assert_eq!(sums, self.sums);
        let ready = self.shelves.iter().filter(|(_, shelf)| shelf.is_ready()).map(|(id, _)| id);
        assert_eq!(ready.collect::<BTreeSet<_>>(), self.ready.iter().copied().collect());
    }
}
