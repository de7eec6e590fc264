//! Which messages go next: assembly a little ahead, then requests within every limit.

use std::time::Duration;

use super::endpoint::Stage;
use super::message::State;
use super::{Action, Assembly, Delivery, Engine, MessageId, Request, Time};
use crate::payload::{Content, Whole};

/// Retries keep to their quarter for this long after an untried message was sent, which bridges a fetch.
const UNTRIED_LINGER: Duration = Duration::from_secs(1);
/// How long an untried message may be kept back as a probe.
const PROBE_HOLD: Duration = Duration::from_secs(2);
/// Messages in one `Action::Assemble`, beside those that follow them in a batch.
const ASSEMBLE_AT_ONCE: usize = 128;
/// Large messages that may be assembled and not yet sent.
const LARGE_STAGED: u64 = 4;

/// A request's messages, chosen but not yet taken from their queue.
#[derive(Default)]
pub(super) struct Plan {
    ids: Vec<MessageId>,
    from_queue: usize,
    size: u64,
    full: bool,
}

impl Engine {
    pub(super) fn poll_request(&mut self, now: Time) -> Option<Action> {
        if self.paused {
            return None;
        }
        for _ in 0..self.endpoints.len() {
            let index = self.next_endpoint;
            self.next_endpoint = if index + 1 == self.endpoints.len() { 0 } else { index + 1 };
            let action = self.poll_endpoint(index, now).map(Action::Send).or_else(|| self.poll_assembly(index));
            if action.is_some() {
                return action;
            }
        }
        None
    }

    /// Whether more records are about to be read, so that a fuller batch or a newer probe is worth a moment.
    fn more_is_coming(&self) -> bool {
        self.turns.idle_since.is_none() && self.wants_records()
    }

    fn poll_endpoint(&mut self, index: usize, now: Time) -> Option<Request> {
        if self.endpoints[index].sendable.iter().all(|queue| queue.is_empty()) || !self.has_worker_for(index) {
            return None;
        }
        let allowed = self.rate.available(now).map_err(|time| self.due(time, now)).ok()?;
        let endpoint = &mut self.endpoints[index];
        if endpoint.outage.is_on() {
            let next_probe = endpoint.outage.next_probe()?;
            if self.more_is_coming() || !self.due(next_probe, now) {
                return None;
            }
            let [untried, retries] = &mut self.endpoints[index].sendable;
            // The newest is the least likely to share whatever is wrong with the others.
            let (id, retry) = untried.pop_back().map(|id| (id, false)).or(retries.front().map(|&id| (id, true)))?;
            if !retry {
                untried.push_front(id);
            }
            return self.take_request(index, retry, 1, now);
        }
        let retry_first = !endpoint.retry_went_last;
        [retry_first, !retry_first].into_iter().find_map(|retry| {
            self.has_room(index, retry, now).then(|| self.take_request(index, retry, allowed, now)).flatten()
        })
    }

    /// Every other endpoint keeps a few workers, so that one that hangs cannot take them all.
    fn has_worker_for(&self, index: usize) -> bool {
        let (ceiling, count) = (self.rules.concurrency, self.endpoints.len());
        let kept = if count == 1 || ceiling < count { 0 } else { (ceiling / (2 * count)).max(1) };
        let others = self.endpoints.iter().enumerate().filter(|(other, _)| *other != index);
        self.endpoints[index].open() + others.map(|(_, other)| other.open().max(kept)).sum::<usize>() < ceiling
    }

    fn has_room(&mut self, index: usize, retry: bool, now: Time) -> bool {
        let endpoint = &mut self.endpoints[index];
        let open = endpoint.in_flight[usize::from(retry)];
        if endpoint.sendable[usize::from(retry)].is_empty() {
            return false;
        }
        if open >= endpoint.limit.get() {
            endpoint.limit.held_back();
            return false;
        }
        if !retry {
            return true;
        }
        let (window, untried, sent_at) = (endpoint.retry_window.get(), endpoint.untried(), endpoint.untried_sent_at);
        let within_quarter = open < (self.rules.concurrency / 4).max(1);
        open < window && (within_quarter || untried == 0 && sent_at.is_none_or(|at| self.due(at + UNTRIED_LINGER, now)))
    }

    fn take_request(&mut self, index: usize, retry: bool, allowed: usize, now: Time) -> Option<Request> {
        let mut plan = std::mem::take(&mut self.plan);
        let kept = if retry { 0 } else { self.kept_as_probes(index, now) };
        self.plan_request(&mut plan, index, retry, allowed, kept);
        let request = self.is_worth_sending(&plan, index, retry, now).then(|| self.start(&plan, index, retry, now));
        self.plan = plan;
        request
    }

    fn kept_as_probes(&mut self, index: usize, now: Time) -> usize {
        let endpoint = &self.endpoints[index];
        let wanted = if endpoint.outage.is_on() { 0 } else { endpoint.probes_wanted(&self.rules) };
        let held_since = endpoint.sendable[0].front().filter(|_| wanted > 0).map(|&id| self.messages[id].ready_at);
        if held_since.is_some_and(|since| !self.due(since + PROBE_HOLD, now)) { wanted } else { 0 }
    }

    /// Takes the queue's first messages, all but `kept`, and whatever follows them in their lanes, for as long as all fit.
    fn plan_request(&mut self, plan: &mut Plan, index: usize, retry: bool, allowed: usize, kept: usize) {
        plan.ids.clear();
        (plan.from_queue, plan.size, plan.full) = (0, 0, true);
        let max_in_flight = self.rules.max_in_flight_size;
        let endpoint = &mut self.endpoints[index];
        let queue = &mut endpoint.sendable[usize::from(retry)];
        let oversize = |id: &mut MessageId| self.messages[*id].sendable_size() > Some(max_in_flight);
        while endpoint.oversize_in_flight
            && let Some(id) = queue.pop_front_if(oversize)
        {
            endpoint.oversize.push_back(id);
        }
        let room = max_in_flight - endpoint.size_in_flight;
        let (mut most, mut batch_size) = (allowed.min(self.rules.batch_records), 0);
        for &first in queue.iter().take(queue.len().saturating_sub(kept)) {
            let mut next = Some(first);
            while let Some((id, message)) = next.map(|id| (id, &self.messages[id])) {
                let can_follow =
                    message.state == State::Behind && message.endpoint == index && message.verdict().is_none();
                let Some(size) = message.sendable_size().filter(|_| id == first || can_follow) else { break };
                most = most.min(message.batch_limit());
                batch_size += message.batch_size(size);
                let fits = match plan.ids.len() {
                    0 => size <= room || size > max_in_flight,
                    len => len < most && plan.size + size <= room && batch_size <= self.rules.batch_size,
                };
                if !fits {
                    return;
                }
                plan.ids.push(id);
                plan.from_queue += usize::from(id == first);
                plan.size += size;
                if plan.ids.len() == most {
                    return;
                }
                next = message.next;
            }
        }
        plan.full = false;
    }

    fn is_worth_sending(&mut self, plan: &Plan, index: usize, retry: bool, now: Time) -> bool {
        let Some(&first) = plan.ids.first() else { return false };
        let filling = self.more_is_coming() && self.endpoints[index].untried() < self.rules.batch_records;
        plan.full || retry || !filling && self.due(self.messages[first].ready_at + self.rules.linger, now)
    }

    fn start(&mut self, plan: &Plan, index: usize, retry: bool, now: Time) -> Request {
        let mut deliveries = self.spare_deliveries.pop().unwrap_or_default();
        for &id in &plan.ids {
            self.set_state(id, State::Sending);
            let assembled = self.unstage(id);
            let message = &self.messages[id];
            let whole = match (assembled, &message.content) {
                (Some(whole), _) => *whole,
                (None, Content::Plain(record)) => Whole::from(record.clone()),
                (None, Content::Parts(_)) => unreachable!("only sendable messages are planned"),
            };
            let (origin, attempt) = (message.origin.clone(), message.attempts().saturating_add(1));
            deliveries.push(Delivery { origin, message: whole, attempt, rule: message.rule, id, key: message.key });
        }
        self.rate.spend(deliveries.len());
        let endpoint = &mut self.endpoints[index];
        endpoint.sendable[usize::from(retry)].drain(..plan.from_queue);
        endpoint.in_flight[usize::from(retry)] += 1;
        if plan.size > self.rules.max_in_flight_size {
            endpoint.oversize_in_flight = true;
        } else {
            endpoint.size_in_flight += plan.size;
        }
        endpoint.retry_went_last = retry;
        if !retry {
            endpoint.untried_sent_at = Some(now);
        }
        let sequence = endpoint.sequence;
        endpoint.sequence += 1;
        endpoint.outage.sent(sequence, now);
        Request { endpoint: index, deliveries, sent_at: now, sequence, size: plan.size, retry }
    }

    /// The bytes that one stage may hold.
    pub(super) fn stage_size(&self) -> u64 {
        (self.rules.buffer_size / 8).max(LARGE_STAGED)
    }

    fn poll_assembly(&mut self, index: usize) -> Option<Action> {
        if self.endpoints[index].unassembled.iter().all(|queue| queue.is_empty()) {
            return None;
        }
        let (mut jobs, room) = (Vec::new(), self.stage_size());
        for stage in Stage::ALL {
            while jobs.len() < ASSEMBLE_AT_ONCE && self.endpoints[index].staged[stage as usize] < room {
                let endpoint = &mut self.endpoints[index];
                let (queue, newest) = (&mut endpoint.unassembled[stage as usize], endpoint.outage.is_on());
                let Some(id) = (if newest && stage != Stage::Retry { queue.pop_back() } else { queue.pop_front() })
                else {
                    break;
                };
                let guess = if stage == Stage::Small { endpoint.typical_size } else { u64::MAX };
                let followers = self.rules.batch_records.min((self.rules.batch_size / guess.max(1)) as usize + 1);
                self.stage(id, stage, guess);
                self.set_state(id, State::Assembling);
                let lane = std::iter::successors(Some(id), |&id| self.messages[id].next);
                for (position, (id, message)) in lane.map(|id| (id, &self.messages[id])).take(followers).enumerate() {
                    if position > 0 && (message.endpoint != index || Stage::of(message) == Stage::Large) {
                        break;
                    }
                    if let (Content::Parts(content), None) = (&message.content, &message.whole) {
                        let source = self.partitions[message.partition].origin.clone();
                        jobs.push(Assembly { id, source, content: content.clone(), ahead: position > 0 });
                    }
                }
            }
        }
        (!jobs.is_empty()).then_some(Action::Assemble(jobs))
    }

    /// Gives a message its share of a stage, in place of any that it had.
    pub(super) fn stage(&mut self, id: MessageId, stage: Stage, size: u64) {
        let most = self.stage_size() / if stage == Stage::Small { 4 * LARGE_STAGED } else { LARGE_STAGED };
        let cost = size.saturating_add(size_of::<Whole>() as u64).min(most).max(1);
        let message = &mut self.messages[id];
        let staged = &mut self.endpoints[message.endpoint].staged[stage as usize];
        *staged = *staged + cost - message.staged.replace((stage, cost)).map_or(0, |(_, cost)| cost);
    }
}
