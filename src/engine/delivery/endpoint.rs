//! The send step for one URL: what is queued for it, what is open, and which request may go next.

use std::collections::BTreeSet;
use std::time::Duration;

use super::batch::{Batch, Limits};
use super::crashes::{Accused, Crashes, Finding};
use super::gate::Gate;
use super::limit::Limit;
use super::messages::Messages;
use super::probes::Probes;
use super::queues::Queues;
use super::retry_window::RetryWindow;
use crate::engine::events::{Class, Parcel, Request, Try};
use crate::engine::ids::{Ticket, Time};
use crate::engine::rules::Rules;
use crate::engine::timers::Timers;

/// Retries keep to their quarter of the workers for this long after an untried message was sent, which bridges a fetch.
const UNTRIED_LINGER: Duration = Duration::from_secs(1);

/// How long a message may be saved as a witness.
const LONGEST_SAVE: Duration = Duration::from_secs(2);
/// How long a probe that is due waits for a newer message, which would be a better one.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

/// What an endpoint must know of the rest of the delivery to choose a request.
#[derive(Clone, Copy)]
pub(super) struct Outlook<'a> {
    pub messages: &'a Messages,
    pub gate: &'a Gate,
    /// What the rate limit lets go now.
    pub allowed: usize,
    /// Untried messages that wait for this endpoint, here or to be decoded.
    pub untried: usize,
    pub more_is_coming: bool,
}

#[derive(Default)]
struct Open {
    first_tries: usize,
    /// Every other kind of try.
    retries: usize,
    has_suspect: bool,
    /// The sequences of those whose messages have had no answer of their own.
    possible_witnesses: BTreeSet<u64>,
    /// The bytes of their bodies, apart from the one oversize message.
    size: u64,
    has_oversize: bool,
}

pub(super) struct Endpoint {
    index: usize,
    rules: Rules,
    queues: Queues,
    open: Open,
    limit: Limit,
    retry_window: RetryWindow,
    probes: Probes,
    crashes: Crashes,
    next_sequence: u64,
    /// The kinds of try take turns, so that none starves another.
    went_last: Try,
    untried_sent_at: Option<Time>,
    witness_saved_at: Time,
    random: fastrand::Rng,
}

impl Endpoint {
    pub fn new(index: usize, rules: &Rules, seed: u64) -> Self {
        Self {
            index,
            rules: rules.clone(),
            queues: Queues::default(),
            open: Open::default(),
            limit: Limit::new(rules.min_concurrency, rules.concurrency, rules.timeout),
            retry_window: RetryWindow::new(rules.concurrency - rules.concurrency / 4),
            probes: Probes::starting_at(Time::ZERO),
            crashes: Crashes::default(),
            next_sequence: 0,
            went_last: Try::First,
            untried_sent_at: None,
            witness_saved_at: Time::ZERO,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn push(&mut self, kind: Try, ticket: Ticket) {
        self.queues.push(kind, ticket);
    }

    pub fn retain(&mut self, keep: impl Fn(Ticket) -> bool) {
        self.queues.retain(keep);
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn open(&self) -> usize {
        self.open.first_tries + self.open.retries
    }

    pub fn limit(&self) -> usize {
        self.limit.get()
    }

    /// Why what is queued does not go.
    pub fn limited_by(&self) -> &'static str {
        let has_untried = !self.queues.of(Try::First).is_empty();
        match () {
            () if self.open.has_suspect || !self.queues.of(Try::Suspect).is_empty() => "suspects_go_alone",
            () if self.open() >= self.limit.get() => "working_limit",
            () if !has_untried => "retries_share",
            () if self.open.has_oversize || self.open.size > self.rules.max_in_flight_size / 2 => {
                "app.max_in_flight_size"
            }
            () => "app.batch.linger",
        }
    }

    pub fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// Whether a request that was sent after this one is open, and may well succeed.
    pub fn has_open_witness_for(&self, sequence: u64) -> bool {
        self.open.possible_witnesses.last() > Some(&sequence)
    }

    pub fn has_open_before(&self, sequence: u64) -> bool {
        self.open.possible_witnesses.first().is_some_and(|&earliest| earliest < sequence)
    }

    pub fn begin_outage(&mut self, now: Time) {
        self.probes = Probes::starting_at(now);
    }

    /// It may be another app that came back, so its capacity is learnt afresh.
    pub fn end_outage(&mut self) {
        self.limit.restart(self.next_sequence);
    }

    // Choosing a request.

    /// Plans the next request in `batch`, if one may go now. Follow it with `start`.
    pub fn plan(&mut self, batch: &mut Batch, outlook: Outlook, timers: &mut Timers) -> Option<Try> {
        if self.open.has_suspect || timers.must_wait_until(self.crashes.quiet_until()) {
            return None;
        }
        self.save_a_witness(outlook, timers);
        let alone = Outlook { allowed: 1, ..outlook };
        if outlook.gate.is_in_outage() {
            let patience = if outlook.more_is_coming { PROBE_PATIENCE } else { Duration::ZERO };
            if timers.must_wait_until(self.probes.next_at()? + patience) {
                return None;
            }
            // With nothing behind it, it would only keep the other messages from their turn.
            let has_follower = |&dug: &Ticket| outlook.messages.get(dug).is_some_and(|entry| entry.next().is_some());
            let kind = self.queues.choose_probe(outlook.gate.digging_at().filter(has_follower), self.went_last)?;
            return self.plan_kind(batch, kind, alone, timers).then_some(kind);
        }
        if !self.queues.of(Try::Suspect).is_empty() {
            return self.plan_kind(batch, Try::Suspect, alone, timers).then_some(Try::Suspect);
        }
        let turns = match self.went_last {
            Try::First => [Try::Split, Try::Retry, Try::First],
            Try::Split => [Try::Retry, Try::First, Try::Split],
            Try::Retry | Try::Suspect => [Try::First, Try::Split, Try::Retry],
        };
        turns
            .into_iter()
            .find(|&kind| self.has_room(kind, outlook, timers) && self.plan_kind(batch, kind, outlook, timers))
    }

    /// Splitting a batch delivers its good messages first and finds its bad ones last, when no witness would be left for
    /// them. So one message is saved until the splitting is over: the newest untried one, which is the least likely to
    /// belong to the same run of bad records, or else one of the batch.
    fn save_a_witness(&mut self, outlook: Outlook, timers: &mut Timers) {
        let saved = self.queues.saved();
        let is_from_split = saved.is_some_and(|(kind, _)| kind == Try::Split);
        let others_splitting = outlook.messages.splitting(self.index) - usize::from(is_from_split);
        let is_overdue = |timers: &mut Timers| !timers.must_wait_until(self.witness_saved_at + LONGEST_SAVE);
        if others_splitting == 0 || outlook.gate.is_in_outage() || saved.is_some() && is_overdue(timers) {
            return self.queues.release_saved();
        }
        let number = |ticket: Ticket| outlook.messages[ticket].number();
        let kind = match (saved, self.queues.of(Try::First).back()) {
            (Some((Try::First, saved)), Some(&newest)) if number(saved) > number(newest) => return,
            (_, Some(_)) => Try::First,
            (None, None) if others_splitting > 1 => Try::Split,
            _ => return,
        };
        self.queues.save(kind);
        self.witness_saved_at = timers.now();
        timers.must_wait_until(self.witness_saved_at + LONGEST_SAVE);
    }

    /// First tries and retries each have the working limit to themselves, so that retries that hang stop no others.
    /// They share it only when the app would refuse any more.
    fn has_room(&mut self, kind: Try, outlook: Outlook, timers: &mut Timers) -> bool {
        if self.queues.of(kind).is_empty() {
            return false;
        }
        let open = match kind {
            _ if self.limit.is_apps_capacity() => self.open(),
            Try::First => self.open.first_tries,
            _ => self.open.retries,
        };
        if open >= self.limit.get() {
            self.limit.note_held_back();
            return false;
        }
        kind == Try::First || self.has_room_for_retry(outlook, timers)
    }

    /// Retries get a quarter of the workers, and more only while no untried message wants them.
    fn has_room_for_retry(&self, outlook: Outlook, timers: &mut Timers) -> bool {
        if self.open.retries >= self.retry_window.get() {
            return false;
        }
        let is_within_quarter = self.open.retries < (self.rules.concurrency / 4).max(1);
        is_within_quarter
            || outlook.untried == 0
                && self.untried_sent_at.is_none_or(|at| !timers.must_wait_until(at + UNTRIED_LINGER))
    }

    fn plan_kind(&mut self, batch: &mut Batch, kind: Try, outlook: Outlook, timers: &mut Timers) -> bool {
        if kind == Try::Suspect && self.open() > 0 {
            return false;
        }
        let Outlook { messages, .. } = outlook;
        let max_in_flight = self.rules.max_in_flight_size;
        if self.open.has_oversize {
            self.queues
                .step_aside(kind, |ticket| messages[ticket].sizes().is_some_and(|(body, _)| body > max_in_flight));
        }
        let limits = Limits {
            messages: outlook.allowed.min(self.rules.batch_records),
            batch_size: self.rules.batch_size,
            room_in_flight: max_in_flight - self.open.size,
            max_in_flight,
        };
        batch.plan(self.queues.of(kind), messages, limits);
        let Some(&first) = batch.tickets().first() else { return false };
        if batch.is_full() || kind != Try::First {
            return true;
        }
        let is_filling = outlook.more_is_coming && outlook.untried < self.rules.batch_records;
        !is_filling && !timers.must_wait_until(messages[first].queued_at() + self.rules.linger)
    }

    pub fn start(&mut self, batch: &Batch, kind: Try, parcels: Vec<Parcel>, is_probe: bool, now: Time) -> Request {
        let sequence = self.next_sequence;
        self.next_sequence += 1;
        self.queues.remove_first(kind, batch.taken_from_queue());
        self.went_last = kind;
        if kind == Try::First {
            self.open.first_tries += 1;
            self.untried_sent_at = Some(now);
        } else {
            self.open.retries += 1;
        }
        match kind {
            Try::First | Try::Split => drop(self.open.possible_witnesses.insert(sequence)),
            Try::Suspect => self.open.has_suspect = true,
            Try::Retry => {}
        }
        if batch.size() > self.rules.max_in_flight_size {
            self.open.has_oversize = true;
        } else {
            self.open.size += batch.size();
        }
        if is_probe {
            self.probes.sent(sequence);
        }
        Request { endpoint: self.index, parcels, sent_at: now, kind, sequence, size: batch.size() }
    }

    // The end of a request.

    /// `class` is `None` if any of its messages is done. `is_overtaken` says that a later request has succeeded.
    pub fn end(&mut self, request: &Request, class: Option<Class>, is_overtaken: bool, now: Time) {
        self.release(request);
        self.probes.ended(request, class, &mut self.random);
        if class != Some(Class::Broken) {
            self.crashes.survived(request.sequence);
        }
        match class {
            None => {
                self.limit.note_done(request.sequence, now - request.sent_at, self.next_sequence);
                self.retry_window.note_success();
            }
            // The app has taken later requests meanwhile, so it was this one that hung, and not the app that was full.
            Some(Class::TimedOut) if is_overtaken => {}
            Some(Class::TimedOut) if request.kind != Try::First => {
                self.retry_window.note_timeout(request.sequence, self.open.retries, self.next_sequence);
            }
            Some(Class::TimedOut) => self.limit.note_timed_out(request.sequence, self.next_sequence),
            Some(Class::Later(_)) if request.kind == Try::First => {
                self.limit.note_refused(request.sequence, self.open(), self.next_sequence);
            }
            Some(_) => {}
        }
    }

    fn release(&mut self, request: &Request) {
        if request.kind == Try::First {
            self.open.first_tries -= 1;
        } else {
            self.open.retries -= 1;
        }
        self.open.has_suspect &= request.kind != Try::Suspect;
        self.open.possible_witnesses.remove(&request.sequence);
        if request.size > self.rules.max_in_flight_size {
            self.open.has_oversize = false;
            self.queues.step_back_in();
        } else {
            self.open.size -= request.size;
        }
    }

    /// Follows `end`, for a request that has broken.
    pub fn note_break(&mut self, sequence: u64, accused: Option<Accused>, now: Time) {
        self.crashes.broke(sequence, accused, self.open(), self.next_sequence, now);
    }

    pub fn under_inquiry(&self) -> Option<Ticket> {
        self.crashes.under_inquiry()
    }

    pub fn poll_finding(&mut self) -> Option<(Accused, Finding)> {
        self.crashes.poll_finding()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::delivery::messages::Sample;
    use crate::engine::events::Failure;
    use crate::engine::rules::Ordering;

    struct Bench {
        endpoint: Endpoint,
        sample: Sample,
        gate: Gate,
    }

    impl Bench {
        fn new(rules: Rules, queued: &[(Try, usize)]) -> Self {
            let (mut endpoint, mut sample) = (Endpoint::new(0, &rules, 1), Sample::new(Ordering::None));
            for &(kind, count) in queued {
                (0..count).for_each(|_| endpoint.push(kind, sample.add("", 1)));
            }
            Self { endpoint, sample, gate: Gate::new(1) }
        }

        /// Starts every request that may go.
        fn send(&mut self, millis: u64) -> Vec<Request> {
            let (mut batch, mut timers) = (Batch::default(), Timers::at_millis(millis));
            let next = || {
                let untried = self.endpoint.queues().of(Try::First).len();
                let messages = &self.sample.messages;
                let outlook =
                    Outlook { messages, gate: &self.gate, allowed: usize::MAX, untried, more_is_coming: false };
                let kind = self.endpoint.plan(&mut batch, outlook, &mut timers)?;
                Some(self.endpoint.start(&batch, kind, Vec::new(), self.gate.is_in_outage(), timers.now()))
            };
            std::iter::from_fn(next).collect()
        }
    }

    fn count(requests: &[Request], kind: Try) -> usize {
        requests.iter().filter(|request| request.kind == kind).count()
    }

    #[test]
    fn retries_keep_to_a_quarter_of_the_workers_while_untried_messages_wait() {
        let mut bench = Bench::new(Rules { concurrency: 8, ..Rules::default() }, &[(Try::Retry, 20), (Try::First, 20)]);
        let sent = bench.send(0);
        assert_eq!([count(&sent, Try::Retry), count(&sent, Try::First)], [2, 8]);
    }

    #[test]
    fn a_suspect_goes_first_and_alone() {
        let mut bench = Bench::new(Rules::default(), &[(Try::First, 3), (Try::Suspect, 2)]);
        for _ in 0..2 {
            let sent = bench.send(0);
            assert_eq!((sent.len(), sent[0].kind), (1, Try::Suspect));
            bench.endpoint.end(&sent[0], None, false, Time::ZERO);
        }
        assert_eq!(bench.send(0).len(), 3);
    }

    #[test]
    fn an_outage_sends_one_probe_at_a_time() {
        let mut bench = Bench::new(Rules::default(), &[(Try::First, 3)]);
        bench.gate.begin_outage(Failure::new(Class::Unreachable, "refused"));
        let sent = bench.send(0);
        assert_eq!(sent.len(), 1);
        bench.endpoint.end(&sent[0], Some(Class::Unreachable), false, Time::ZERO);
        assert_eq!([bench.send(24).len(), bench.send(25).len()], [0, 1]);
    }

    #[test]
    fn a_batch_that_is_not_full_lingers() {
        let rules = Rules { batch_records: 10, linger: Duration::from_millis(50), ..Rules::default() };
        let mut bench = Bench::new(rules, &[(Try::First, 13)]);
        assert_eq!([bench.send(0).len(), bench.send(49).len(), bench.send(50).len()], [1, 0, 1]);
    }
}
