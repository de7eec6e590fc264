//! Every decision, with no I/O, clock, lock or thread: `handle_*` takes an event and the time, `poll_*` gives what to do.

mod answers;
mod budget;
mod chunks;
mod dispatch;
mod endpoint;
mod events;
mod handover;
mod intake;
mod lanes;
pub mod ledger;
mod limit;
mod message;
pub mod offsets;
mod outage;
mod rate;
mod settle;
mod status;
mod turns;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotmap::SlotMap;

pub use events::*;
pub use status::{Counts, EndpointStatus, Oldest, Outcome, PartitionStatus};

use crate::payload::Origin;
use budget::Budget;
use chunks::{Chunks, PartialId};
use endpoint::Endpoint;
use handover::Commits;
use lanes::Lanes;
use message::{Message, State};
use offsets::Offsets;
use rate::Rate;
use turns::{Turn, Turns};

/// Time since the engine was made.
pub type Time = Duration;

slotmap::new_key_type! {
    /// One assignment of a partition. An id is never used again, so it fences whatever outlives the assignment.
    pub struct PartitionId;
    /// Never used again either: a late answer finds no message to settle.
    pub struct MessageId;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ordering {
    #[default]
    Key,
    Partition,
    None,
}

/// What becomes of a message that the app will not take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GiveUp {
    /// It holds its lane and is tried again.
    Never,
    DeadLetter,
    /// It stays pending and frees its lane; a later replay meets it again.
    SetAside,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub ordering: Ordering,
    pub endpoints: usize,
    pub concurrency: usize,
    pub timeout: Duration,
    pub rate_limit: Option<f64>,
    pub max_in_flight_size: u64,
    pub batch_records: usize,
    pub batch_size: u64,
    pub linger: Duration,
    pub attempts: u32,
    pub backoff: Duration,
    pub max_backoff: Duration,
    pub outage_after: usize,
    pub give_up: GiveUp,
    pub buffer_size: u64,
    pub max_size: u64,
    pub chunk_timeout: Duration,
    pub chunk_ids_repeat: bool,
    pub commit_interval: Duration,
    pub drain_timeout: Duration,
}

/// What keeps an offset pending.
#[derive(Clone, Copy, Debug)]
enum Holder {
    Message(MessageId),
    Partial(PartialId),
    SetAside,
}

struct Partition {
    origin: Arc<Origin>,
    identity: ledger::Identity,
    /// Changes whenever the partition's state is discarded.
    epoch: u64,
    offsets: Offsets<Holder>,
    lanes: Lanes,
    /// The offset and timestamp of the record read last.
    last_read: Option<(i64, Option<i64>)>,
    /// The newest of those of the records that this owner or an earlier one has read.
    leader_epoch: Option<i32>,
    /// Its commit has a leader epoch, and nothing has shown yet that the log is still the one that was read.
    is_unverified: bool,
    /// Bytes of the buffer that its messages take.
    held: u64,
    /// Its partial messages whose timeout has not passed.
    partials: usize,
    /// Its messages that a drain waits for.
    open: usize,
    /// Its untried messages that wait for nothing but a worker or an answer.
    advancing: usize,
    /// What it held when it was paused for being full.
    paused_at: Option<u64>,
    turn: Turn,
    drain_deadline: Option<Time>,
    committed: Option<i64>,
    log_start: Option<i64>,
    log_end: Option<i64>,
    tally: status::TallyId,
}

impl Partition {
    fn bookmark(&self, offset: i64) -> Bookmark {
        Bookmark { offset, leader_epoch: self.leader_epoch }
    }

    fn seek_next(&self, id: PartitionId) -> Action {
        Action::Seek(id, self.offsets.next_needed().map(|offset| self.bookmark(offset)))
    }

    /// The seek makes the client fetch at once.
    fn resumption(&self, id: PartitionId) -> [Action; 2] {
        [Action::Resume(id), self.seek_next(id)]
    }
}

pub struct Engine {
    rules: Rules,
    partitions: SlotMap<PartitionId, Partition>,
    messages: SlotMap<MessageId, Message>,
    chunks: Chunks,
    endpoints: Vec<Endpoint>,
    budget: Budget,
    rate: Rate,
    commits: Commits,
    backoffs: BTreeSet<(Time, MessageId)>,
    dead_letters: VecDeque<MessageId>,
    dead_letters_open: usize,
    /// Decided already; requests are made only when polled for.
    actions: VecDeque<Action>,
    /// When something that `poll_action` had to put off becomes possible.
    wake: Option<Time>,
    next_endpoint: usize,
    turns: Turns,
    paused: bool,
    epochs: u64,
    /// Kept for their room, so that a request allocates nothing here.
    spare_deliveries: Vec<Vec<Delivery>>,
    plan: dispatch::Plan,
    random: fastrand::Rng,
    counts: Counts,
}

impl Engine {
    pub fn new(rules: Rules, seed: u64) -> Self {
        Self {
            partitions: SlotMap::with_key(),
            messages: SlotMap::with_key(),
            chunks: Chunks::new(&rules),
            endpoints: (0..rules.endpoints).map(|_| Endpoint::new(&rules)).collect(),
            budget: Budget::new(rules.buffer_size),
            rate: Rate::new(rules.rate_limit),
            commits: Commits::default(),
            backoffs: BTreeSet::new(),
            dead_letters: VecDeque::new(),
            dead_letters_open: 0,
            actions: VecDeque::new(),
            wake: None,
            next_endpoint: 0,
            turns: Turns::default(),
            paused: false,
            epochs: 0,
            spare_deliveries: Vec::new(),
            plan: dispatch::Plan::default(),
            random: fastrand::Rng::with_seed(seed),
            counts: Counts::default(),
            rules,
        }
    }

    /// The next thing to do. Call it until it gives `None`, after any event and at `poll_timeout`.
    pub fn poll_action(&mut self, now: Time) -> Option<Action> {
        self.wake = None;
        while let Some(&(until, id)) = self.backoffs.first().filter(|backoff| backoff.0 <= now) {
            self.backoffs.pop_first();
            if self.messages.get(id).is_some_and(|message| message.state == State::Backoff(until)) {
                self.make_ready(id, now);
            }
        }
        self.review_blocked(now);
        self.review_turns(now);
        if let Some(action) = self.actions.pop_front() {
            return Some(action);
        }
        self.poll_request(now)
            .or_else(|| self.poll_dead_letter(now))
            .or_else(|| self.poll_commit(now))
            .or_else(|| self.actions.pop_front())
    }

    /// When `poll_action` will have more to do without any event.
    pub fn poll_timeout(&self) -> Option<Time> {
        self.wake.into_iter().chain(self.backoffs.first().map(|backoff| backoff.0)).min()
    }

    /// Stops sending; open requests finish and commits go on.
    pub fn pause(&mut self) {
        self.paused = true;
    }

    /// Ends a pause and any outage.
    pub fn resume(&mut self) {
        self.paused = false;
        for index in 0..self.endpoints.len() {
            self.end_outage(index, self.endpoints[index].sequence);
        }
    }

    /// Whether `time` has come; if not, `poll_timeout` is no later than it.
    fn due(&mut self, time: Time, now: Time) -> bool {
        if time > now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= now
    }

    fn notify(&mut self, notice: Notice) {
        self.actions.push_back(Action::Notify(notice));
    }
}
