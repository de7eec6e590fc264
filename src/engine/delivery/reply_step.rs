//! The produce step for replies: from the app's answer through the `outbox`, and what each write's end means for its messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::messages::{Lane, State, Step};
use super::outbox::Item;
use crate::engine::events::{Happened, Notice, Outcome, Output, Product, Unwritten};
use crate::engine::ids::{PartitionId, Ticket, Time};
use crate::engine::timers::Timers;
use crate::payload::{Defect, Reason, Reply};

use super::Delivery;

impl Delivery {
    /// The app has taken the first message of a lane.
    pub(super) fn taken_by_app(&mut self, ticket: Ticket, replies: Option<Arc<[Reply]>>, now: Time) {
        // One with no replies must not settle before an earlier one of its lane, which a crash would then repeat alone.
        if replies.is_none() && (self.outbox.is_empty() || self.messages.lane(ticket).is_none()) {
            self.counts.delivered += 1;
            return self.settle(ticket, Outcome::Delivered, now);
        }
        let next = self.messages.leave_lane(ticket, replies.unwrap_or_default());
        self.offer(self.item(ticket), now);
        self.let_go(next, now);
    }

    /// Whether so many replies wait that the app must not be asked for more.
    pub(super) fn has_enough_replies(&self) -> bool {
        self.messages.reply_size() >= self.rules.buffer_size / 4
    }

    /// For a dead letter, and for replies that have failed and hold their lane.
    pub(super) fn queue_for_write(&mut self, ticket: Ticket) {
        match self.messages[ticket].history().write_error() {
            Some(_) => self.outbox.push_retry(self.item(ticket)),
            None => self.outbox.push(self.item(ticket)),
        }
    }

    pub(super) fn item(&self, ticket: Ticket) -> Item {
        let entry = &self.messages[ticket];
        let has_replies = entry.replies().is_some();
        Item {
            ticket,
            partition: entry.message().partition,
            lane: self.messages.lane(ticket).filter(|_| has_replies),
            number: entry.number(),
            size: entry.message().content.size() + entry.reply_size(),
            goes_alone: has_replies && entry.history().refused_at().is_some(),
        }
    }

    /// Queues it for the next write, unless its lane is held.
    pub(super) fn offer(&mut self, item: Item, now: Time) {
        if self.outbox.keep_if_held(&item) {
            return self.messages.set_state(item.ticket, State::BehindReply);
        }
        self.outbox.push(item);
        self.messages.queue(item.ticket, Step::Produce, now);
    }

    /// Call it as a message settles, while it is still there. Gives those whose replies waited for it.
    pub(super) fn released_by(&mut self, ticket: Ticket) -> Vec<Ticket> {
        let lane = self.outbox.holds_any_lane().then(|| self.messages.lane(ticket)).flatten();
        lane.map_or(Vec::new(), |lane| self.outbox.release(lane, self.messages[ticket].number()))
    }

    // Writes.

    /// The messages of the next write, if it is time for one. If there are any, `begin_write` follows.
    pub fn plan_write(&mut self, is_urgent: bool, timers: &mut Timers) -> Vec<Ticket> {
        self.outbox.plan(is_urgent, timers).iter().map(|item| item.ticket).collect()
    }

    /// Those of the planned messages whose partitions `may_go`. The others' ledgers have been refused, and they wait.
    pub fn begin_write(&mut self, may_go: impl Fn(PartitionId) -> bool, timers: &mut Timers) -> Vec<Output> {
        self.writes.set_ledger_refused(self.outbox.put_back(|item| !may_go(item.partition), timers));
        (0..self.outbox.open().len()).map(|place| self.start_writing(self.outbox.open()[place])).collect()
    }

    fn start_writing(&mut self, Item { ticket, partition, .. }: Item) -> Output {
        self.messages.set_state(ticket, State::Running(Step::Produce));
        let product = match self.messages[ticket].replies() {
            Some(replies) => Product::Replies(replies.clone()),
            None => Product::DeadLetter(self.dead_letter(ticket)),
        };
        Output { partition, product }
    }

    pub fn written(&mut self, results: Vec<Result<(), Unwritten>>, error: Option<Arc<str>>, now: Time) {
        let mut items = self.outbox.finish(now);
        let (was_alone, is_whole) = (items.len() == 1, results.iter().all(Result::is_ok));
        if is_whole && !self.outbox.holds_any_lane() {
            // They all settle, in any order. In this one their places are given out again one after the other, which is kind to
            // the CPU's cache.
            items.sort_unstable_by_key(|item| std::cmp::Reverse(item.ticket));
        }
        // What is left over goes before all that has gathered meanwhile.
        let later = if is_whole { Default::default() } else { self.outbox.take_ready() };
        // The last message of each lane that is to be written again.
        let mut left_over: BTreeMap<Lane, u64> = BTreeMap::new();
        let mut has_culprit = false;
        for (item, result) in items.into_iter().zip(results) {
            if !self.messages.is_in(item.ticket, State::Running(Step::Produce)) {
                continue;
            }
            if self.outbox.keep_if_held(&item) {
                self.messages.set_state(item.ticket, State::BehindReply);
                continue;
            }
            let before = item.lane.and_then(|lane| left_over.get(&lane).copied());
            let entry = &self.messages[item.ticket];
            let is_skipped = entry.replies().is_some() && entry.history().given_up_for().is_some();
            let result =
                result.map_err(|failure| if is_skipped { Unwritten::Failed("it was skipped".into()) } else { failure });
            match result {
                Ok(()) if before.is_none() => self.settle_written(item.ticket, now),
                Ok(()) | Err(Unwritten::Interrupted) => {
                    left_over.extend(item.lane.map(|lane| (lane, item.number)));
                    self.offer(item, now);
                }
                Err(Unwritten::Refused(ref why) | Unwritten::Failed(ref why)) => {
                    has_culprit = true;
                    if let Some(lane) = item.lane {
                        self.outbox.hold_after(lane, before.unwrap_or(item.number));
                    }
                    match before {
                        // It is tried again once it is the first of its lane.
                        Some(_) => self.offer(item, now),
                        None => self.not_written(
                            item.ticket,
                            why,
                            matches!(result, Err(Unwritten::Refused(_))),
                            was_alone,
                            now,
                        ),
                    }
                }
            }
        }
        later.into_iter().for_each(|item| self.offer(item, now));
        if has_culprit {
            self.outbox.hurry(now);
        } else if !is_whole {
            self.outbox.pause(now);
        }
        if is_whole || error.is_some() {
            self.writes.set_write_error(error);
        }
    }

    pub(super) fn review_writes(&mut self) {
        let notice = self.writes.review(self.messages.has_failed_replies());
        self.counts.outages += u64::from(matches!(notice, Some(Notice::Outage(_))));
        self.notices.extend(notice);
    }

    fn settle_written(&mut self, ticket: Ticket, now: Time) {
        let Some(replies) = self.messages[ticket].replies() else { return self.dead_letter_ended(ticket, Ok(()), now) };
        if !replies.is_empty() {
            self.writes.note_success();
        }
        self.counts.replies += replies.len() as u64;
        self.counts.delivered += 1;
        self.settle(ticket, Outcome::Delivered, now);
    }

    fn not_written(&mut self, ticket: Ticket, why: &str, is_refused: bool, was_alone: bool, now: Time) {
        if self.messages[ticket].replies().is_none() {
            return self.dead_letter_ended(ticket, Err(why.into()), now);
        }
        self.counts.reply_failures += 1;
        let (why, successes) = (format!("cannot write its reply: {why}"), self.writes.successes());
        let refused_at =
            is_refused.then(|| self.messages.update_history(ticket, |history| history.note_refused_reply(successes)));
        if is_refused && !was_alone || self.messages[ticket].history().given_up_for().is_some() {
            return self.queue(ticket, now);
        }
        self.writes.note_reply_error(why.as_str().into());
        self.messages.update_history(ticket, |history| history.note_write_error(&why));
        if refused_at.is_some_and(|refused_at| self.writes.may_blame(refused_at)) {
            self.messages.update_history(ticket, |history| history.note_error(why.as_str().into()));
            return self.give_up_or_hold(ticket, Defect::new(Reason::Rejected, why), now);
        }
        self.report(ticket, Happened::ReplyFailed);
        self.back_off(ticket, None, now);
    }
}
