//! Gets each message to the app and its replies to their topics, or else the message to the dead-letter topic. It knows nothing of offsets.
//!
//! This file moves a message from state to state, and each `*_step` file does so for the results of one step. What to do at each
//! turn is decided by the parts: `staging` and `endpoint` choose what goes next, and `blame` says whose fault a failure is, from
//! the evidence in `gates` and `history`.

mod answers;
mod batch;
mod blame;
mod crashes;
mod decode_step;
mod endpoint;
mod evidence;
mod gate;
mod gates;
mod history;
mod limit;
mod messages;
#[cfg(test)]
mod model_apps;
mod outbox;
mod probes;
mod produce_step;
mod queues;
mod rate;
mod refusals;
mod reply_step;
mod reports;
mod retry_window;
mod send_step;
mod staging;
#[cfg(test)]
mod tests;
mod verdicts;
mod writes;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::engine::events::{Action, Codec, Happened, Notice, OutageStatus, Outcome, Parcel};
use crate::engine::handoff::{Demand, FromDelivery, Load, Message, Tries};
use crate::engine::ids::{PartitionId, Ticket, Time};
use crate::engine::rules::Rules;
use crate::engine::status::{EndpointStatus, MessageCounts, Oldest};
use crate::engine::timers::Timers;
use crate::payload::{Content, TopicPartition};
use batch::Batch;
use endpoint::Endpoint;
use gates::{GateId, Gates};
use messages::{Messages, State, Step};
use outbox::Outbox;
use rate::Rate;
use staging::{Stage, Staging};
use writes::Writes;

/// Untried messages kept at hand beyond one batch. The rest wait, cheaply, in Kafka's client.
const READ_AHEAD: usize = 32;
/// Replies are tried again together, which costs little, and the app stands idle while they wait.
const MAX_REPLY_BACKOFF: Duration = Duration::from_secs(2);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

pub(super) struct Delivery {
    rules: Rules,
    messages: Messages,
    /// The decode step, by endpoint.
    staging: Vec<Staging>,
    /// The messages that wait for each lookup of a schema.
    lookups: BTreeMap<u64, Vec<Ticket>>,
    /// The send step.
    endpoints: Vec<Endpoint>,
    /// The endpoint whose turn it is.
    next_endpoint: usize,
    rate: Rate,
    /// The produce step.
    dead_letters: VecDeque<Ticket>,
    open_dead_letters: usize,
    outbox: Outbox,
    writes: Writes,
    gates: Gates,
    is_paused: bool,
    /// As of the latest poll: more records are about to be read.
    more_is_coming: bool,
    random: fastrand::Rng,
    counts: MessageCounts,
    news: VecDeque<FromDelivery>,
    notices: VecDeque<Notice>,
    /// Kept so that a request allocates nothing.
    batch: Batch,
    spare_parcels: Vec<Vec<Parcel>>,
}

impl Delivery {
    pub fn new(rules: Rules, seed: u64) -> Self {
        Self {
            messages: Messages::new(rules.ordering, rules.endpoints),
            staging: (0..rules.endpoints).map(|_| Staging::new(rules.buffer_size)).collect(),
            endpoints: (0..rules.endpoints).map(|index| Endpoint::new(index, &rules, seed)).collect(),
            lookups: BTreeMap::new(),
            next_endpoint: 0,
            rate: Rate::new(rules.rate_limit, rules.group_rate_limit),
            dead_letters: VecDeque::new(),
            open_dead_letters: 0,
            outbox: Outbox::new(&rules),
            writes: Writes::new(rules.outage_after),
            gates: Gates::new(rules.endpoints, rules.outage_after),
            is_paused: false,
            more_is_coming: false,
            random: fastrand::Rng::with_seed(seed),
            counts: MessageCounts::default(),
            news: VecDeque::new(),
            notices: VecDeque::new(),
            batch: Batch::default(),
            spare_parcels: Vec::new(),
            rules,
        }
    }

    pub fn poll_action(&mut self, more_is_coming: bool, timers: &mut Timers) -> Option<Action> {
        self.more_is_coming = more_is_coming;
        self.review_undecided(timers.now());
        self.end_backoffs(timers);
        self.review_writes();
        let action = self.notices.pop_front().map(Action::Notify);
        let action = action.or_else(|| self.poll_endpoints(timers)).or_else(|| self.poll_produce(timers.now()));
        action.or_else(|| self.notices.pop_front().map(Action::Notify))
    }

    pub fn poll_news(&mut self) -> Option<FromDelivery> {
        self.news.pop_front()
    }

    // Partitions coming and going.

    pub fn add_partition(&mut self, id: PartitionId, name: Arc<TopicPartition>) {
        self.gates.add_partition(id, &name.topic);
        self.messages.add_partition(id, name);
    }

    pub fn set_group_partitions(&mut self, count: usize) {
        self.rate.set_group_partitions(count);
    }

    /// From now on its share of the group's rate is that of the partitions that it has now.
    pub fn share_rate(&mut self) {
        self.rate.set_own_partitions(self.messages.partitions());
    }

    pub fn stop_sending(&mut self, ids: &[PartitionId]) {
        ids.iter().for_each(|&id| self.messages.begin_drain(id));
        for ticket in self.messages.of_partitions(ids) {
            // The witnesses that an undecided message waits for will not be sent, so its verdict is left to the next owner.
            if matches!(self.messages[ticket].state(), State::Queued(Step::Decode | Step::Send) | State::Undecided) {
                self.park(ticket);
            }
        }
        self.tidy_queues();
    }

    pub fn discard(&mut self, ids: &[PartitionId]) {
        for ticket in self.messages.of_partitions(ids) {
            self.staging[self.messages[ticket].endpoint()].release(ticket);
            self.messages.remove(ticket);
        }
        self.outbox.forget_lanes(ids);
        self.tidy_queues();
    }

    pub fn remove_partitions(&mut self, ids: &[PartitionId]) {
        self.discard(ids);
        for &id in ids {
            self.messages.remove_partition(id);
            self.gates.remove_partition(id);
        }
        // Nothing is left whose write would show that the trouble is over.
        if self.messages.is_empty() {
            self.writes.set_write_error(None);
            self.writes.set_ledger_refused(false);
        }
    }

    /// Takes out of every queue the messages that have left its state by another way than its front.
    fn tidy_queues(&mut self) {
        let is_in = |state| {
            let messages = &self.messages;
            move |ticket| messages.is_in(ticket, state)
        };
        self.staging.iter_mut().for_each(|staging| staging.retain(is_in(State::Queued(Step::Decode))));
        self.endpoints.iter_mut().for_each(|endpoint| endpoint.retain(is_in(State::Queued(Step::Send))));
        self.dead_letters.retain(|&ticket| is_in(State::Queued(Step::Produce))(ticket));
        self.outbox.retain(is_in(State::Queued(Step::Produce)), is_in(State::BehindReply));
        self.gates.retain(is_in(State::Undecided));
        for waiting in self.lookups.values_mut() {
            waiting.retain(|&ticket| is_in(State::AwaitingLookup)(ticket));
        }
    }

    pub fn forget_topics(&mut self, is_subscribed: impl Fn(&str) -> bool) {
        self.gates.forget_topics(is_subscribed);
    }

    pub fn free_spare_memory(&mut self) {
        self.messages.free_spare_memory();
    }

    // From state to state.

    pub fn admit(&mut self, ticket: Ticket, message: Message, tries: Option<Tries>, now: Time) {
        let entry = self.messages.insert(ticket, message);
        let (is_first, is_whole) = (entry.is_first(), entry.message().is_whole);
        match &entry.message().content {
            // It needs no decoding, which shows that its topic's settings are not wrong for every record.
            Content::Plain(record) if record.value().is_some() => self.note_decodable(ticket, Codec::Compression, now),
            Content::Parts(parts) if !is_whole && let Some(defect) = parts.defect.clone() => {
                return self.give_up_incomplete(ticket, defect, now);
            }
            _ => {}
        }
        if let Some(tries) = tries {
            self.messages.update_history(ticket, |history| history.inherit(tries));
        }
        // The earlier owner's clock or settings may have been others than ours.
        let latest = now + self.rules.max_backoff.max(MAX_RETRY_AFTER);
        match tries.map(|tries| tries.next_at.min(latest)) {
            _ if !is_first => {}
            Some(until) if until > now => self.set_waiting(ticket, State::Waiting { until }),
            _ => self.queue(ticket, now),
        }
    }

    /// Queues the first message of a lane for the step that it needs next.
    fn queue(&mut self, ticket: Ticket, now: Time) {
        let entry = &self.messages[ticket];
        let step = entry.next_step();
        match step {
            Step::Decode | Step::Send if self.messages.is_draining(ticket) => return self.park(ticket),
            Step::Decode => self.staging[entry.endpoint()].push(Stage::of(entry), ticket),
            Step::Send => self.endpoints[entry.endpoint()].push(entry.history().kind(), ticket),
            Step::Produce if entry.history().given_up_for().is_none() => self.queue_for_write(ticket),
            Step::Produce => {
                self.messages.drop_replies(ticket);
                self.drop_bodies(ticket);
                self.dead_letters.push_back(ticket);
            }
        }
        self.messages.queue(ticket, step, now);
    }

    /// For a message whose step has ended with nothing to wait for. It is queued if it is the first of its lane.
    fn return_to_lane(&mut self, ticket: Ticket, now: Time) {
        if self.messages[ticket].is_first() {
            self.queue(ticket, now);
        } else {
            self.messages.set_state(ticket, State::Behind);
        }
    }

    fn park(&mut self, ticket: Ticket) {
        self.drop_bodies(ticket);
        self.messages.set_state(ticket, State::Parked);
        self.tell_tries(ticket, Time::ZERO);
    }

    fn tell_tries(&mut self, ticket: Ticket, next_at: Time) {
        self.news.push_back(FromDelivery::Tried(ticket, self.messages[ticket].history().tries(next_at)));
    }

    /// Without a `wait` from the app, it doubles each time, with jitter.
    fn back_off(&mut self, ticket: Ticket, wait: Option<Duration>, now: Time) {
        let Rules { backoff, max_backoff, .. } = self.rules;
        let max_backoff =
            if self.messages[ticket].replies().is_some() { max_backoff.min(MAX_REPLY_BACKOFF) } else { max_backoff };
        let doubled = self.messages.update_history(ticket, |history| history.next_wait(backoff, max_backoff));
        let until = now + wait.unwrap_or_else(|| doubled.mul_f64(0.5 + self.random.f64() / 2.0));
        self.set_waiting(ticket, State::Waiting { until });
        self.tell_tries(ticket, until);
    }

    /// For the states that may last.
    fn set_waiting(&mut self, ticket: Ticket, state: State) {
        self.drop_bodies(ticket);
        self.messages.set_state(ticket, state);
        let partition = self.messages[ticket].message().partition;
        if self.messages.load(partition).advancing == 0 {
            self.news.push_back(FromDelivery::Stalled(partition));
        }
    }

    /// A lane that has to wait keeps no decoded bodies.
    fn drop_bodies(&mut self, first: Ticket) {
        self.staging[self.messages[first].endpoint()].release(first);
        self.messages.drop_decoded(first, self.rules.batch_records);
    }

    fn end_backoffs(&mut self, timers: &mut Timers) {
        while let Some(ticket) = self.messages.first_waiting(|until| !timers.must_wait_until(until)) {
            self.queue(ticket, timers.now());
        }
    }

    /// Ends the first message of a lane, and lets the next one go.
    fn settle(&mut self, ticket: Ticket, outcome: Outcome, now: Time) {
        self.news.push_back(FromDelivery::Settled(ticket, outcome));
        for released in self.released_by(ticket) {
            self.offer(self.item(released), now);
        }
        let next = self.messages.remove(ticket);
        self.let_go(next, now);
    }

    /// For the new first of a lane, which may be in the same batch as the one before it.
    fn let_go(&mut self, next: Option<Ticket>, now: Time) {
        if let Some(next) = next.filter(|&next| self.messages.is_in(next, State::Behind)) {
            self.queue(next, now);
        }
    }

    fn poll_endpoints(&mut self, timers: &mut Timers) -> Option<Action> {
        if self.is_paused {
            return None;
        }
        (0..self.endpoints.len()).find_map(|_| {
            let index = self.next_endpoint;
            self.next_endpoint = if index + 1 == self.endpoints.len() { 0 } else { index + 1 };
            self.poll_send(index, timers).map(Action::Send).or_else(|| self.poll_decode(index))
        })
    }

    // An operator's orders.

    pub fn pause(&mut self) {
        self.is_paused = true;
    }

    /// Ends a pause. Without one, the operator vouches for all that is in an outage, as a witness would. It never does
    /// both, since one who ends a pause may not know of the outage.
    pub fn resume(&mut self, now: Time) {
        if std::mem::take(&mut self.is_paused) {
            return;
        }
        if !self.can_write_replies() {
            self.writes.note_success();
        }
        for id in self.gates.in_outage().collect::<Vec<_>>() {
            let next_number = match id {
                GateId::App(endpoint) => self.endpoints[endpoint].next_sequence(),
                GateId::Codec(..) => self.gates[id].latest_failure() + 1,
            };
            let change = self.gates[id].succeeded(next_number);
            self.on_gate_change(id, change, now);
            self.wake(id, |_| true, now);
        }
    }

    pub fn skip(&mut self, ticket: Ticket, discard: bool, now: Time) {
        self.news.push_back(FromDelivery::GivenUp(ticket));
        self.messages.update_history(ticket, |history| history.skip(discard));
        let entry = &self.messages[ticket];
        if entry.is_first() && !matches!(entry.state(), State::Queued(Step::Produce) | State::Running(Step::Produce)) {
            self.queue(ticket, now);
            self.tidy_queues();
        }
    }

    // What it shows.

    fn report(&mut self, ticket: Ticket, happened: Happened) {
        self.notices.push_back(reports::notice(&self.messages[ticket], happened));
    }

    pub fn describe(&self, ticket: Ticket, offset: i64, now: Time) -> Option<Oldest> {
        let entry = self.messages.get(ticket)?;
        Some(reports::oldest(entry, offset, self.gates[GateId::App(entry.endpoint())].outage_failure(), now))
    }

    pub fn counts(&self) -> MessageCounts {
        MessageCounts { reply_bytes: self.messages.reply_size(), ..self.counts.clone() }
    }

    pub fn endpoints(&self) -> impl Iterator<Item = EndpointStatus> {
        self.endpoints.iter().enumerate().map(|(index, endpoint)| EndpointStatus {
            available: !self.gates[GateId::App(index)].is_in_outage(),
            limit: endpoint.limit(),
            in_flight: endpoint.open(),
            limited_by: self.limited_by(index),
        })
    }

    /// The first of the reasons that keep another request from this endpoint.
    fn limited_by(&self, index: usize) -> &'static str {
        let endpoint = &self.endpoints[index];
        match () {
            () if self.is_paused => "pause",
            () if self.gates[GateId::App(index)].is_in_outage() => "outage",
            () if self.has_enough_replies() => "replies",
            () if endpoint.queues().is_empty() => reports::why_none_is_ready(self.messages.of_endpoint(index)),
            () if !self.has_worker_for(index) => "workers.concurrency",
            () if self.rate.is_spent() => "rate_limit",
            () => endpoint.limited_by(),
        }
    }

    pub fn outages(&self) -> Vec<OutageStatus> {
        self.gates.in_outage().filter_map(|id| self.gates.outage(id)).chain(self.writes.outage()).collect()
    }

    pub fn can_write_replies(&self) -> bool {
        self.writes.outage().is_none()
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.messages.is_in(ticket, State::Running(Step::Send)) && !self.messages.is_draining(ticket)
    }

    pub fn holds(&self, ticket: Ticket) -> bool {
        self.messages.get(ticket).is_some()
    }

    pub fn check_invariants(&self, is_pending: impl Fn(Ticket) -> bool) {
        self.messages.check_invariants(is_pending);
        let is_queue_of = |state, tickets: &mut dyn Iterator<Item = Ticket>| self.messages.are_all_in(state, tickets);
        assert!(is_queue_of(State::Queued(Step::Decode), &mut self.staging.iter().flat_map(Staging::tickets)));
        assert!(is_queue_of(
            State::Queued(Step::Send),
            &mut self.endpoints.iter().flat_map(|each| each.queues().tickets())
        ));
        let to_produce = &mut self.dead_letters.iter().copied().chain(self.outbox.queued());
        assert!(is_queue_of(State::Queued(Step::Produce), to_produce));
        assert!(is_queue_of(State::BehindReply, &mut self.outbox.held()));
        assert!(is_queue_of(State::AwaitingLookup, &mut self.lookups.values().flatten().copied()));
        let under_inquiry = self.endpoints.iter().filter_map(Endpoint::under_inquiry);
        let under_inquiry = under_inquiry.filter(|&ticket| self.messages.is_in(ticket, State::Undecided));
        assert!(is_queue_of(State::Undecided, &mut self.gates.tickets().chain(under_inquiry)));
        assert!(self.gates.in_outage().all(|id| self.gates.undecided(id).next().is_none()));
        let is_staged = |ticket| {
            [State::Running(Step::Decode), State::Queued(Step::Send)]
                .iter()
                .any(|&state| self.messages.is_in(ticket, state))
        };
        self.staging.iter().for_each(|staging| staging.check_invariants(is_staged));
    }
}

impl Demand for Delivery {
    /// An outage reads on, so that its probes get past a run of bad records.
    fn is_hungry(&self) -> bool {
        let enough = READ_AHEAD + self.rules.batch_records;
        let is_hungry = |endpoint| self.untried(endpoint) < enough || self.gates[GateId::App(endpoint)].is_in_outage();
        !self.is_paused && (0..self.endpoints.len()).any(is_hungry)
    }

    fn load(&self, partition: PartitionId) -> Load {
        self.messages.load(partition)
    }

    fn size_beside_records(&self) -> u64 {
        self.messages.history_size() + self.messages.reply_size()
    }
}
