//! Gets each message to the app, or else to the dead-letter topic. It knows nothing of offsets.
//!
//! This file moves a message from step to step. What to do at each turn is decided by the parts: `staging` and `endpoint`
//! choose what goes next, and `blame` says whose fault a failure is, from the evidence in `gates` and `history`.

mod answers;
mod batch;
mod blame;
mod crashes;
mod endpoint;
mod evidence;
mod gate;
mod gates;
mod history;
mod limit;
mod messages;
#[cfg(test)]
mod model_apps;
mod probes;
mod queues;
mod rate;
mod refusals;
mod reports;
mod retry_window;
mod staging;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::engine::events::{
    Action, Answer, Class, Codec, DeadLetter, Decoding, Failure, Happened, NotDecoded, Notice, OutageStatus, Outcome,
    Parcel, Request, Try,
};
use crate::engine::handoff::{Demand, FromDelivery, Load, Message, Tries};
use crate::engine::ids::{PartitionId, Ticket, Time};
use crate::engine::rules::{GiveUp, Rules};
use crate::engine::status::{EndpointStatus, MessageCounts, Oldest};
use crate::engine::timers::Timers;
use crate::payload::{Content, Defect, Reason, TopicPartition, Whole};
use answers::ParcelAnswer;
use batch::Batch;
use blame::{Standing, Verdict};
use crashes::{Accused, Finding};
use endpoint::{Endpoint, Outlook};
use evidence::Evidence;
use gate::Change;
use gates::{GateId, Gates};
use history::{Accuser, Complaint, History, Moment};
use messages::{Messages, State, Step};
use rate::Rate;
use staging::{Stage, Staging};

/// Untried messages kept at hand beyond one batch. The rest wait, cheaply, in Kafka's client.
const READ_AHEAD: usize = 32;
/// Messages in one `Action::Decode`, beside those that follow them in a batch.
const DECODE_AT_ONCE: usize = 128;
const MAX_OPEN_DEAD_LETTERS: usize = 256;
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
    /// How many partitions the whole group reads; 0 outside a group.
    group_partitions: usize,
    /// The produce step.
    dead_letters: VecDeque<Ticket>,
    open_dead_letters: usize,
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
            group_partitions: 0,
            dead_letters: VecDeque::new(),
            open_dead_letters: 0,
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
        self.share_rate();
    }

    pub fn set_group_partitions(&mut self, count: usize) {
        self.group_partitions = count;
        self.share_rate();
    }

    fn share_rate(&mut self) {
        self.rate.set_share(self.messages.partitions_being_sent(), self.group_partitions);
    }

    pub fn stop_sending(&mut self, ids: &[PartitionId]) {
        ids.iter().for_each(|&id| self.messages.begin_drain(id));
        self.share_rate();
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
        self.tidy_queues();
    }

    pub fn remove_partitions(&mut self, ids: &[PartitionId]) {
        self.discard(ids);
        for &id in ids {
            self.messages.remove_partition(id);
            self.gates.remove_partition(id);
        }
        self.share_rate();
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
            Step::Produce => {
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
        // The next one may be in the same batch.
        if let Some(next) = self.messages.remove(ticket).filter(|&next| self.messages.is_in(next, State::Behind)) {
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

    // The decode step.

    fn poll_decode(&mut self, endpoint: usize) -> Option<Action> {
        if self.staging[endpoint].is_empty() {
            return None;
        }
        let newest_first = self.gates[GateId::App(endpoint)].is_in_outage();
        let mut jobs = Vec::new();
        while jobs.len() < DECODE_AT_ONCE
            && let Some((first, likely_size)) = self.staging[endpoint].take(newest_first)
        {
            self.messages.set_state(first, State::Running(Step::Decode));
            // Those behind it are decoded too, if they could join it in a batch.
            let fitting = self.rules.batch_records.min((self.rules.batch_size / likely_size.max(1)) as usize + 1);
            let lane = self.messages.lane_from(first).take(fitting).take_while(|&(ticket, entry)| {
                ticket == first || entry.endpoint() == endpoint && Stage::of(entry) != Stage::Large
            });
            for (ticket, entry) in lane {
                if let (Step::Decode, Content::Parts(content)) = (entry.next_step(), &entry.message().content) {
                    let (source, Message { topic_partition, route, .. }) =
                        (self.messages.source(ticket), entry.message());
                    let (topic_partition, content) = (topic_partition.clone(), content.clone());
                    jobs.push(Decoding {
                        ticket,
                        source,
                        topic_partition,
                        content,
                        route: *route,
                        ahead: ticket != first,
                    });
                }
            }
        }
        (!jobs.is_empty()).then_some(Action::Decode(jobs))
    }

    pub fn decoded(&mut self, ticket: Ticket, result: Result<Whole, NotDecoded>, now: Time) {
        let Some(entry) = self.messages.get(ticket) else { return };
        let (state, endpoint) = (entry.state(), entry.endpoint());
        match (state, result) {
            (State::Behind | State::Running(Step::Decode), Ok(whole)) => {
                if whole.head.value().is_some() {
                    self.note_decodable(ticket, Codec::Compression, now);
                }
                if whole.schema.is_some() || whole.has_decoded_key {
                    self.note_decodable(ticket, Codec::Schema, now);
                }
                self.staging[endpoint].note_size(ticket, whole.body.size());
                self.messages.set_decoded(ticket, whole);
                self.return_to_lane(ticket, now);
            }
            (State::Running(Step::Decode), Err(why)) => self.not_decoded(ticket, why, now),
            // It was only decoded ahead, and its turn will come; or it has been skipped meanwhile.
            _ => {}
        }
    }

    fn not_decoded(&mut self, ticket: Ticket, why: NotDecoded, now: Time) {
        match why {
            NotDecoded::Defect(codec, defect) => match defect.reason {
                Reason::Undecodable | Reason::TooLarge => self.codec_failed(ticket, codec, defect, now),
                _ => self.give_up_incomplete(ticket, defect, now),
            },
            NotDecoded::Unavailable(our_fault) => {
                self.messages.update_history(ticket, |history| history.note_error(our_fault.to_string().into()));
                self.report(ticket, Happened::Retried);
                self.back_off(ticket, None, now);
            }
            NotDecoded::AwaitsLookup(lookup) => {
                self.set_waiting(ticket, State::AwaitingLookup);
                self.lookups.entry(lookup).or_default().push(ticket);
            }
            NotDecoded::Routed(route) => {
                self.staging[self.messages[ticket].endpoint()].release(ticket);
                let Some(route) = route else { return self.settle(ticket, Outcome::Dropped, now) };
                self.messages.set_route(ticket, route);
                self.queue(ticket, now);
            }
        }
    }

    pub fn lookup_ended(&mut self, lookup: u64, now: Time) {
        for ticket in self.lookups.remove(&lookup).unwrap_or_default() {
            self.queue(ticket, now);
        }
    }

    /// A codec's tries bear their messages' numbers, so a plain message 9 is a witness for message 7 even if 7 fails later.
    /// A codec never changes, so message 3 is one too if it decodes after that failure: it then counts as number 8.
    fn note_decodable(&mut self, ticket: Ticket, codec: Codec, now: Time) {
        let entry = &self.messages[ticket];
        let id = self.gates.codec_of(entry.message().partition, codec);
        let gate = &mut self.gates[id];
        let change = gate.succeeded(entry.number().max(gate.latest_failure() + 1));
        self.on_gate_change(id, change, now);
    }

    fn codec_failed(&mut self, ticket: Ticket, codec: Codec, defect: Defect, now: Time) {
        let entry = &self.messages[ticket];
        let (id, number) = (self.gates.codec_of(entry.message().partition, codec), entry.number());
        let failure = Failure::new(Class::Rejected, defect.to_string());
        let is_first = entry.history().is_first_failure(Accuser::Codec(codec), failure.class);
        self.counts.decode_failures += u64::from(is_first);
        // Each message has a fault of its own, so a new one is no news.
        let change = self.gates[id].failed(number, &failure, usize::from(is_first));
        self.on_gate_change(id, change.filter(|&change| change != Change::AnswerChanged), now);
        let moment = Moment { sent: number, strong_from: number + 1 };
        self.messages.update_history(ticket, |history| history.note_codec_failure(codec, &failure, defect, moment));
        self.accuse(ticket, id, !self.gates[id].is_in_outage(), now);
    }

    /// Missing chunks are nobody's misjudgement, so they need no witness.
    fn give_up_incomplete(&mut self, ticket: Ticket, defect: Defect, now: Time) {
        self.messages.update_history(ticket, |history| history.note_error(defect.to_string().into()));
        self.give_up_or_hold(ticket, defect, now);
    }

    // The send step.

    fn untried(&self, endpoint: usize) -> usize {
        // Large messages are left out: small ones behind them in Kafka should not wait for their turn.
        self.endpoints[endpoint].queues().of(Try::First).len() + self.staging[endpoint].small_queued()
    }

    /// Every other endpoint keeps a few workers, so that one that hangs cannot take them all.
    fn has_worker_for(&self, index: usize) -> bool {
        let (workers, count) = (self.rules.concurrency, self.endpoints.len());
        let kept = if count == 1 || workers < count { 0 } else { (workers / (2 * count)).max(1) };
        let others = self.endpoints.iter().enumerate().filter(|(other, _)| *other != index);
        self.endpoints[index].open() + others.map(|(_, other)| other.open().max(kept)).sum::<usize>() < workers
    }

    fn poll_send(&mut self, index: usize, timers: &mut Timers) -> Option<Request> {
        if self.endpoints[index].queues().is_empty() || !self.has_worker_for(index) {
            return None;
        }
        let allowed = self.rate.available(timers)?;
        let gate = &self.gates[GateId::App(index)];
        let (untried, more_is_coming) = (self.untried(index), self.more_is_coming);
        let outlook = Outlook { messages: &self.messages, gate, allowed, untried, more_is_coming };
        let kind = self.endpoints[index].plan(&mut self.batch, outlook, timers)?;
        let mut parcels = self.spare_parcels.pop().unwrap_or_default();
        for &ticket in self.batch.tickets() {
            self.staging[index].release(ticket);
            parcels.push(self.messages.start_sending(ticket));
        }
        self.rate.spend(parcels.len());
        Some(self.endpoints[index].start(&self.batch, kind, parcels, gate.is_in_outage(), timers.now()))
    }

    pub fn answered(&mut self, mut request: Request, answer: &Answer, now: Time) {
        let mut not_done = Vec::new();
        let mut is_success = false;
        for (parcel, its_answer) in request.parcels.iter().zip(answers::by_parcel(&request.parcels, answer)) {
            is_success |= matches!(its_answer, ParcelAnswer::Done);
            let entry = self.messages.get(parcel.ticket).filter(|entry| entry.state() == State::Running(Step::Send));
            match (entry.map(|entry| entry.is_first()), its_answer) {
                (None, _) => self.counts.late_answers += 1,
                (Some(true), ParcelAnswer::Done) => {
                    self.counts.delivered += 1;
                    self.settle(parcel.ticket, Outcome::Delivered, now);
                }
                // Whatever the app made of it, it must go again after the one before it in its lane.
                (Some(false), ParcelAnswer::Done | ParcelAnswer::Failed(_)) => {
                    not_done.push((parcel.ticket, ParcelAnswer::LeftAlone));
                }
                _ => not_done.push((parcel.ticket, its_answer)),
            }
        }
        let failure = answer.first_failure().filter(|_| !is_success);
        self.weigh_answer(&request, failure, &not_done, now);
        // The app has shown that it works by the very request in which these failed.
        let strong_from = if is_success { request.sequence } else { self.endpoints[request.endpoint].next_sequence() };
        let mut accused = None;
        for (ticket, its_answer) in not_done {
            accused = self.not_done(ticket, its_answer, &request, Moment { sent: request.sequence, strong_from }, now);
        }
        if failure.is_some_and(|failure| failure.class == Class::Broken) {
            self.endpoints[request.endpoint].note_break(request.sequence, accused, now);
        }
        while let Some((accused, finding)) = self.endpoints[request.endpoint].poll_finding() {
            self.on_finding(request.endpoint, accused, finding, now);
        }
        request.parcels.clear();
        self.spare_parcels.push(request.parcels);
    }

    /// What an answer says of the app. `failure` is `None` if any of the request's messages is done.
    fn weigh_answer(
        &mut self,
        request: &Request,
        failure: Option<&Failure>,
        not_done: &[(Ticket, ParcelAnswer)],
        now: Time,
    ) {
        let (id, sequence) = (GateId::App(request.endpoint), request.sequence);
        let is_overtaken = self.gates[id].is_overtaken(sequence);
        self.endpoints[request.endpoint].end(request, failure.map(|failure| failure.class), is_overtaken, now);
        let Some(failure) = failure else {
            if self.evidence().is_outage_in_all_but_name(id) {
                for ticket in self.gates.take_undecided(id) {
                    self.messages.update_history(ticket, History::void_attempts);
                    self.queue(ticket, now);
                }
            }
            let change = self.gates[id].succeeded(sequence);
            return self.on_gate_change(id, change, now);
        };
        if failure.class.has_status() {
            let change = self.gates[id].got_status(sequence);
            self.on_gate_change(id, change, now);
        }
        if failure.class != Class::NotSent {
            let first_failures = self.evidence().first_failures(request, failure, not_done);
            let change = self.gates[id].failed(sequence, failure, first_failures);
            self.on_gate_change(id, change, now);
        }
    }

    /// What an answer means for a message that is not done. Gives the message if it was the only one of a broken request.
    fn not_done(
        &mut self,
        ticket: Ticket,
        answer: ParcelAnswer,
        request: &Request,
        moment: Moment,
        now: Time,
    ) -> Option<Accused> {
        let is_skipped = self.messages[ticket].next_step() == Step::Produce;
        let (failure, is_own) = match answer {
            ParcelAnswer::Failed(failure) if !is_skipped => (failure, true),
            ParcelAnswer::BatchFailed(failure) if !is_skipped => (failure, false),
            _ => {
                self.return_to_lane(ticket, now);
                return None;
            }
        };
        match (failure.class, is_own) {
            // The gate holds it back for as long as the app is away.
            (Class::Unreachable, _) => self.return_to_lane(ticket, now),
            (Class::Later(_) | Class::NotSent, _) => self.retry_when_less_busy(ticket, failure, now),
            (Class::Broken, true) => {
                self.set_waiting(ticket, State::Undecided);
                return Some(Accused { ticket, moment, failure: failure.clone() });
            }
            (Class::Broken, false) => self.suspect(ticket, failure, now),
            (_, true) => self.app_failed(ticket, request.endpoint, failure, moment, now),
            (_, false) => {
                self.messages
                    .update_history(ticket, |history| history.note_batch_failure(failure, request.parcels.len()));
                self.return_to_lane(ticket, now);
            }
        }
        None
    }

    fn retry_when_less_busy(&mut self, ticket: Ticket, failure: &Failure, now: Time) {
        self.messages.update_history(ticket, |history| history.note_put_off(failure));
        if !self.messages[ticket].is_first() {
            return self.return_to_lane(ticket, now);
        }
        let asked = if let Class::Later(wait) = failure.class { wait } else { None };
        self.report(ticket, Happened::Retried);
        self.back_off(ticket, asked.filter(|wait| !wait.is_zero()).map(|wait| wait.min(MAX_RETRY_AFTER)), now);
    }

    fn suspect(&mut self, ticket: Ticket, failure: &Failure, now: Time) {
        self.messages.update_history(ticket, |history| history.note_suspect(failure));
        self.return_to_lane(ticket, now);
    }

    fn on_finding(
        &mut self,
        endpoint: usize,
        Accused { ticket, moment, failure }: Accused,
        finding: Finding,
        now: Time,
    ) {
        if !self.messages.is_in(ticket, State::Undecided) {
            return;
        }
        match finding {
            Finding::Shared => return self.suspect(ticket, &failure, now),
            Finding::Alone => self.messages.update_history(ticket, |history| history.note_suspect(&failure)),
            Finding::OthersSurvived => {}
        }
        self.app_failed(ticket, endpoint, &failure, moment, now);
    }

    fn app_failed(&mut self, ticket: Ticket, endpoint: usize, failure: &Failure, moment: Moment, now: Time) {
        let id = GateId::App(endpoint);
        self.messages.update_history(ticket, |history| history.note_app_failure(failure, moment));
        self.accuse(ticket, id, self.gates[id].trusts(moment.sent), now);
    }

    // Asking `blame::judge`, and carrying out its verdict.

    fn evidence(&self) -> Evidence<'_> {
        let Self { rules, messages, gates, endpoints, more_is_coming, .. } = self;
        Evidence { rules, messages, gates, endpoints, more_is_coming: *more_is_coming }
    }

    /// Judges a message that has just failed by itself.
    fn accuse(&mut self, ticket: Ticket, id: GateId, is_trusted: bool, now: Time) {
        self.set_waiting(ticket, State::Undecided);
        let standing = if is_trusted { Standing::Working } else { self.evidence().standing_in_doubt(ticket, id) };
        if standing == Standing::InDoubtAndBlocking {
            self.gates[id].dig_at(Some(ticket));
        }
        let complaint = self.evidence().complaint(ticket);
        let is_counted = complaint.accuser == Accuser::App && blame::spends_attempt(complaint.class, standing);
        if is_counted {
            self.messages.update_history(ticket, History::spend_attempt);
        }
        let verdict = blame::judge(self.evidence().case_at_failure(ticket, id, standing));
        if is_counted && verdict == Verdict::Retry {
            self.report(ticket, Happened::Retried);
        }
        self.carry_out(verdict, ticket, id, now);
    }

    fn review_undecided(&mut self, now: Time) {
        let mut reviewed = None;
        while let Some(id) = self.gates.next_with_undecided(reviewed) {
            match self.evidence().next_verdict(id) {
                Some((ticket, verdict)) if verdict != Verdict::AwaitWitness => {
                    let first_failure = self.evidence().complaint(ticket).first;
                    self.gates.stop_awaiting(id, ticket, first_failure);
                    self.carry_out(verdict, ticket, id, now);
                }
                _ => reviewed = Some(id),
            }
        }
    }

    fn carry_out(&mut self, verdict: Verdict, ticket: Ticket, id: GateId, now: Time) {
        let complaint = self.evidence().complaint(ticket);
        match verdict {
            Verdict::GiveUp => self.give_up_or_hold(ticket, complaint.defect.clone(), now),
            Verdict::GiveUpFromAllowance => {
                let (defect, gate) = (complaint.defect.clone(), &mut self.gates[id]);
                gate.spend_allowance();
                gate.dig_at(self.messages[ticket].next());
                self.give_up_or_hold(ticket, defect, now);
            }
            Verdict::AwaitWitness => {
                let first_failure = complaint.first;
                self.gates.await_witness(id, ticket, first_failure);
            }
            // Its rejection dates from an outage that is over, so there is nothing to wait for.
            Verdict::Retry if complaint.class == Class::Rejected && !self.gates[id].is_in_outage() => {
                self.queue(ticket, now)
            }
            Verdict::Retry => self.back_off(ticket, None, now),
            Verdict::BeginOutage => {
                let summary = self.messages[ticket].history().last_error().cloned().unwrap_or_default();
                let (latest, first_failure) = (Failure::new(complaint.class, summary), complaint.first);
                self.gates.await_witness(id, ticket, first_failure);
                let change = self.gates[id].begin_outage(latest);
                self.on_gate_change(id, Some(change), now);
            }
        }
    }

    // Outages.

    fn on_gate_change(&mut self, id: GateId, change: Option<Change>, now: Time) {
        let Some(change) = change else { return };
        let endpoint = if let GateId::App(index) = id { self.endpoints.get_mut(index) } else { None };
        match change {
            Change::OutageBegan => {
                self.counts.outages += 1;
                endpoint.into_iter().for_each(|endpoint| endpoint.begin_outage(now));
                for ticket in self.gates.take_undecided(id) {
                    self.messages.update_history(ticket, History::void_attempts);
                    self.back_off(ticket, None, now);
                }
            }
            Change::AnswerChanged => {}
            Change::OutageEnded => {
                endpoint.into_iter().for_each(Endpoint::end_outage);
                // One that was rejected, by the app or a codec, waited only because it could not be judged. Now it can.
                self.wake(id, |complaint| complaint.class == Class::Rejected, now);
            }
        }
        let notice = self.gates.outage(id).map_or_else(|| Notice::OutageEnded(self.gates.name(id)), Notice::Outage);
        self.notices.push_back(notice);
    }

    /// Ends the backoffs of some of the messages that this gate's app or codec has failed.
    fn wake(&mut self, id: GateId, is_meant: impl Fn(&Complaint) -> bool, now: Time) {
        let failed_here = |&ticket: &Ticket| self.gates.accuser_of(&self.messages[ticket]) == Some(id);
        let woken: Vec<_> = self
            .messages
            .waiting()
            .filter(failed_here)
            .filter(|&ticket| is_meant(self.evidence().complaint(ticket)))
            .collect();
        woken.into_iter().for_each(|ticket| self.queue(ticket, now));
    }

    // The produce step.

    /// Without a dead-letter topic it is held, and tried again now and then.
    fn give_up_or_hold(&mut self, ticket: Ticket, defect: Defect, now: Time) {
        self.news.push_back(FromDelivery::GivenUp(ticket));
        if self.rules.give_up == GiveUp::Never && !matches!(defect.reason, Reason::Orphan | Reason::Skipped) {
            self.report(ticket, Happened::Held);
            return self.back_off(ticket, Some(self.rules.max_backoff), now);
        }
        self.messages.update_history(ticket, |history| history.give_up(defect));
        self.queue(ticket, now);
    }

    fn poll_produce(&mut self, now: Time) -> Option<Action> {
        while self.open_dead_letters < MAX_OPEN_DEAD_LETTERS {
            let ticket = self.dead_letters.pop_front()?;
            let entry = &self.messages[ticket];
            let history = entry.history();
            let defect = history.given_up_for().expect("only a message that is given up is queued here").clone();
            let (happened, outcome) = match (self.rules.give_up, defect.reason) {
                (GiveUp::DeadLetter, _) if !history.is_discarded() => {
                    let (source, content) = (self.messages.source(ticket), entry.message().content.clone());
                    let dead_letter = DeadLetter { ticket, source, content, defect, attempts: history.attempts() };
                    self.open_dead_letters += 1;
                    self.messages.set_state(ticket, State::Running(Step::Produce));
                    return Some(Action::Produce(Box::new(dead_letter)));
                }
                (GiveUp::Report, _) => (Happened::FailedInReplay, Outcome::FailedInReplay),
                (_, Reason::Orphan) => (Happened::Discarded(Reason::Orphan), Outcome::Orphan),
                (_, reason) => (Happened::Discarded(reason), Outcome::Skipped),
            };
            self.counts.failed_in_replay += u64::from(outcome == Outcome::FailedInReplay);
            self.report(ticket, happened);
            self.settle(ticket, outcome, now);
        }
        None
    }

    pub fn produced(&mut self, ticket: Ticket, result: Result<(), String>, now: Time) {
        self.open_dead_letters -= 1;
        self.counts.dead_letter_failures += u64::from(result.is_err());
        let Some(history) = self.messages.get(ticket).map(|entry| entry.history()) else { return };
        let Some(reason) = history.given_up_for().map(|defect| defect.reason) else { return };
        match result {
            Ok(()) => {
                *self.counts.dead_letters.entry(reason).or_default() += 1;
                self.report(ticket, Happened::DeadLettered(reason));
                self.settle(
                    ticket,
                    if reason == Reason::Skipped { Outcome::Skipped } else { Outcome::DeadLettered },
                    now,
                );
            }
            Err(_) if history.is_discarded() => self.queue(ticket, now),
            Err(error) => {
                self.messages.update_history(ticket, |history| history.note_write_error(&error));
                self.report(ticket, Happened::DeadLetterFailed);
                self.back_off(ticket, None, now);
            }
        }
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
        self.counts.clone()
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
            () if endpoint.queues().is_empty() => reports::why_none_is_ready(self.messages.of_endpoint(index)),
            () if !self.has_worker_for(index) => "workers.concurrency",
            () if self.rate.is_spent() => "rate_limit",
            () => endpoint.limited_by(),
        }
    }

    pub fn outages(&self) -> Vec<OutageStatus> {
        self.gates.in_outage().filter_map(|id| self.gates.outage(id)).collect()
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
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
        assert!(is_queue_of(State::Queued(Step::Produce), &mut self.dead_letters.iter().copied()));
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

    fn history_size(&self) -> u64 {
        self.messages.history_size()
    }
}
