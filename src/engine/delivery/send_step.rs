//! The send step: what is sent next, and what each answer means for the app and for its messages.

use super::answers::{self, ParcelAnswer};
use super::crashes::{Accused, Finding};
use super::endpoint::Outlook;
use super::gates::GateId;
use super::history::{History, Moment};
use super::messages::{State, Step};
use crate::engine::events::{Answer, Class, Failure, Happened, Request, Try};
use crate::engine::ids::{Ticket, Time};
use crate::engine::timers::Timers;

use super::{Delivery, MAX_RETRY_AFTER};

impl Delivery {
    pub(super) fn untried(&self, endpoint: usize) -> usize {
        // Large messages are left out: small ones behind them in Kafka should not wait for their turn.
        self.endpoints[endpoint].queues().of(Try::First).len() + self.staging[endpoint].small_queued()
    }

    /// Every other endpoint keeps a few workers, so that one that hangs cannot take them all.
    pub(super) fn has_worker_for(&self, index: usize) -> bool {
        let (workers, count) = (self.rules.concurrency, self.endpoints.len());
        let kept = if count == 1 || workers < count { 0 } else { (workers / (2 * count)).max(1) };
        let others = self.endpoints.iter().enumerate().filter(|(other, _)| *other != index);
        self.endpoints[index].open() + others.map(|(_, other)| other.open().max(kept)).sum::<usize>() < workers
    }

    pub(super) fn poll_send(&mut self, index: usize, timers: &mut Timers) -> Option<Request> {
        if self.endpoints[index].queues().is_empty() || !self.has_worker_for(index) || self.has_enough_replies() {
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
                (Some(true), ParcelAnswer::Done) => self.taken_by_app(parcel.ticket, parcel.replies.clone(), now),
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
            if self.evidence().has_enough_unwitnessed_for_outage(id) {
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
}
