//! What an answer means for its endpoint and for each of its messages.

use std::time::Duration;

use super::endpoint::Stage;
use super::message::State;
use super::{
    Answer, Class, Delivery, Engine, Failure, Fate, GiveUp, KeyHash, MessageId, Notice, Outcome, Request, Time,
};
use crate::payload::{AssemblyError, Defect, Reason, Whole};

const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

impl Engine {
    pub fn handle_answer(&mut self, mut request: Request, answer: &Answer, now: Time) {
        self.release(&request);
        let named: &[_] = if let Answer::Partly(failures) = answer { failures } else { &[] };
        let mut named = named.iter().peekable();
        let mut failed: Vec<(MessageId, Option<&Failure>)> = Vec::new();
        let mut failed_keys: Vec<KeyHash> = Vec::new();
        let mut any_done = false;
        for (position, Delivery { id, key, .. }) in request.deliveries.iter().enumerate() {
            let own = named.next_if(|(index, _)| *index == position).map(|(_, failure)| failure);
            let failure = if let Answer::Failed(failure) = answer { Some(failure) } else { own };
            // The app leaves alone what follows a failed record of the same key, under any ordering.
            let left_alone = key.is_some_and(|key| failed_keys.contains(&key));
            failed_keys.extend(key.filter(|_| own.is_some() && !left_alone));
            any_done |= failure.is_none() && !left_alone;
            match self.messages.get(*id).filter(|message| message.state == State::Sending) {
                None => self.counts.late_answers += 1,
                Some(message) if failure.is_none() && !left_alone && message.first_in_lane => {
                    self.finish(*id, Some(Outcome::Delivered), now);
                }
                Some(message) => {
                    let its_own = matches!(answer, Answer::Failed(_)) || message.first_in_lane && !left_alone;
                    failed.push((*id, failure.filter(|_| its_own)));
                }
            }
        }
        let shared = matches!(answer, Answer::Failed(_)) && request.deliveries.len() > 1;
        self.judge_endpoint(&request, answer, any_done, self.first_tries(&request, &failed, shared), now);
        let trusted = self.endpoints[request.endpoint].outage.trusts(request.sequence);
        for (id, failure) in failed {
            match failure {
                None => self.requeue(id, now),
                Some(failure) => self.fail(id, failure, shared.then_some(request.deliveries.len()), trusted, now),
            }
        }
        request.deliveries.clear();
        self.spare_deliveries.push(request.deliveries);
    }

    fn release(&mut self, request: &Request) {
        let endpoint = &mut self.endpoints[request.endpoint];
        endpoint.in_flight[usize::from(request.retry)] -= 1;
        if request.size <= self.rules.max_in_flight_size {
            endpoint.size_in_flight -= request.size;
            return;
        }
        endpoint.oversize_in_flight = false;
        while let Some(id) = endpoint.oversize.pop_back() {
            endpoint.sendable[usize::from(self.messages[id].tried())].push_front(id);
        }
    }

    /// A batch is one try. So is each record's first failure by itself, or one bad batch would be a hundred dead letters.
    fn first_tries(&self, request: &Request, failed: &[(MessageId, Option<&Failure>)], shared: bool) -> usize {
        let judged = |id: MessageId| self.messages[id].history.as_ref().is_some_and(|history| history.judged);
        match shared {
            true => usize::from(!request.retry),
            false => failed.iter().filter(|(id, failure)| failure.is_some() && !judged(*id)).count(),
        }
    }

    fn judge_endpoint(&mut self, request: &Request, answer: &Answer, any_done: bool, first_tries: usize, now: Time) {
        let (index, sequence) = (request.endpoint, request.sequence);
        let endpoint = &mut self.endpoints[index];
        let failure = match answer {
            Answer::Done => None,
            Answer::Failed(failure) => Some(failure),
            Answer::Partly(failures) => failures.first().map(|(_, failure)| failure).filter(|_| !any_done),
        };
        let asked_wait = failure.and_then(|failure| if let Class::Later(wait) = failure.class { wait } else { None });
        endpoint.outage.answered(sequence, request.sent_at, asked_wait);
        let Some(failure) = failure else {
            endpoint.limit.answered(sequence, Some(now - request.sent_at), endpoint.sequence);
            endpoint.retry_window.succeeded();
            if endpoint.outage.succeeded(sequence) {
                self.end_outage(index, sequence);
            }
            return;
        };
        let began = match failure.class {
            Class::NotSent => false,
            // The app has taken later requests meanwhile, so the fault is this one's. A rejection counts all the same: it
            // makes a dead letter at once, and the app may have seen the two in the other order.
            Class::TimedOut if endpoint.outage.overtaken(sequence) => false,
            Class::Failed if endpoint.outage.overtaken(sequence) && self.rules.attempts > 1 => false,
            Class::Unreachable => endpoint.outage.begin(sequence, now),
            class => {
                match class {
                    Class::TimedOut if request.retry => {
                        endpoint.retry_window.timed_out(sequence, endpoint.in_flight[1], endpoint.sequence)
                    }
                    Class::TimedOut | Class::Later(_) => endpoint.limit.answered(sequence, None, endpoint.sequence),
                    _ => {}
                }
                endpoint.outage.failed(sequence, first_tries, now)
            }
        };
        if began {
            self.counts.outages += 1;
            self.notify(Notice::OutageBegan { endpoint: index, error: failure.summary.clone() });
        }
    }

    pub(super) fn end_outage(&mut self, index: usize, trusted_from: u64) {
        let endpoint = &mut self.endpoints[index];
        if endpoint.outage.end(trusted_from) {
            endpoint.limit.restart(endpoint.sequence);
            self.notify(Notice::OutageEnded { endpoint: index });
        }
    }

    /// Puts back a message that is not to blame.
    fn requeue(&mut self, id: MessageId, now: Time) {
        match self.messages[id].first_in_lane {
            true => self.make_ready(id, now),
            false => self.set_state(id, State::Behind),
        }
    }

    /// `batch` is the length of a batch that failed as a whole.
    fn fail(&mut self, id: MessageId, failure: &Failure, batch: Option<usize>, trusted: bool, now: Time) {
        let message = &mut self.messages[id];
        let first_in_lane = message.first_in_lane;
        let history = message.history();
        history.last_error = Some(failure.summary.clone());
        let reached_app = !matches!(failure.class, Class::Unreachable | Class::NotSent);
        history.tried |= reached_app;
        history.judged |= reached_app && batch.is_none();
        let at_fault = matches!(failure.class, Class::Rejected | Class::Failed | Class::TimedOut);
        if let Some(len) = batch.filter(|_| at_fault) {
            history.batch_limit = Some(len.div_ceil(2));
        }
        match failure.class {
            _ if !first_in_lane || history.verdict.is_some() => self.requeue(id, now),
            Class::Later(Some(wait)) if !wait.is_zero() => self.retry_later(id, Some(wait.min(MAX_RETRY_AFTER)), now),
            Class::NotSent => self.retry_later(id, None, now),
            _ if !trusted => self.requeue(id, now),
            Class::Later(_) | Class::Unreachable => self.retry_later(id, None, now),
            _ if batch.is_some() => self.requeue(id, now),
            class => {
                history.attempts = history.attempts.saturating_add(1);
                let reason = match class {
                    Class::Rejected => Reason::Rejected,
                    _ if history.attempts >= self.rules.attempts => Reason::AttemptsExhausted,
                    _ => return self.retry_later(id, None, now),
                };
                let Failure { summary, excerpt, .. } = failure;
                let detail = if excerpt.is_empty() { summary.to_string() } else { format!("{summary}: {excerpt}") };
                self.condemn(id, Defect::new(reason, detail), now);
            }
        }
    }

    pub fn handle_assembled(&mut self, id: MessageId, result: Result<Whole, AssemblyError>, now: Time) {
        let Some(message) = self.messages.get_mut(id) else { return };
        let endpoint = &mut self.endpoints[message.endpoint];
        match (message.state, result) {
            // Assembled ahead, to follow its lane's first message into a batch.
            (State::Behind, Ok(whole)) => message.whole = Some(Box::new(whole)),
            (State::Assembling, Ok(whole)) => {
                let (stage, size) = (message.staged.map_or(Stage::Small, |(stage, _)| stage), whole.body.size());
                message.whole = Some(Box::new(whole));
                if stage == Stage::Small {
                    endpoint.typical_size = size.max(endpoint.typical_size / 2);
                }
                self.stage(id, stage, if stage == Stage::Large { u64::MAX } else { size });
                self.make_ready(id, now);
            }
            (State::Assembling, Err(error)) => {
                let is_new = message.history().last_error.replace(error.to_string().into()).is_none();
                let of_decoding = matches!(
                    &error,
                    AssemblyError::Defect(Defect { reason: Reason::Undecodable | Reason::TooLarge, .. })
                );
                self.counts.decode_failures += u64::from(is_new && of_decoding);
                match error {
                    AssemblyError::Defect(defect) if !endpoint.is_probing() => self.condemn(id, defect, now),
                    _ => self.retry_later(id, None, now),
                }
            }
            _ => {}
        }
    }

    fn retry_later(&mut self, id: MessageId, wait: Option<Duration>, now: Time) {
        self.report(id, Fate::Retried);
        self.back_off(id, wait, now);
    }

    /// Gives a message up, if there is anywhere to give it up to.
    fn condemn(&mut self, id: MessageId, defect: Defect, now: Time) {
        self.forget_chunks(id);
        if self.rules.give_up == GiveUp::Never && defect.reason != Reason::Orphan {
            self.report(id, Fate::Held);
            return self.back_off(id, Some(self.rules.max_backoff), now);
        }
        self.messages[id].history().verdict = Some(defect);
        self.give_up(id);
    }

    /// Without a `wait`, it doubles each time, with jitter.
    pub(super) fn back_off(&mut self, id: MessageId, wait: Option<Duration>, now: Time) {
        self.shed_bodies(id);
        let history = self.messages[id].history();
        let doubled = self.rules.backoff.saturating_mul(1 << history.waits.min(30)).min(self.rules.max_backoff);
        history.waits = history.waits.saturating_add(1);
        let until = now + wait.unwrap_or_else(|| doubled.mul_f64(0.5 + self.random.f64() / 2.0));
        self.set_state(id, State::Backoff(until));
        self.backoffs.insert((until, id));
        self.review_paused(self.messages[id].partition);
    }

    /// A lane that has to wait keeps no assembled bodies.
    pub(super) fn shed_bodies(&mut self, first: MessageId) {
        let mut next = Some(first);
        for _ in 0..self.rules.batch_records {
            let Some(id) = next else { break };
            self.unstage(id);
            next = self.messages[id].next;
        }
    }
}
