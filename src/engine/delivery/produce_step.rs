//! The produce step for dead letters: what becomes of a message that is given up.

use super::messages::{State, Step};
use crate::engine::events::{Action, DeadLetter, Happened, Outcome};
use crate::engine::handoff::FromDelivery;
use crate::engine::ids::{Ticket, Time};
use crate::engine::rules::GiveUp;
use crate::payload::{Defect, Reason};

use super::Delivery;

const MAX_OPEN_DEAD_LETTERS: usize = 256;

impl Delivery {
    /// Without a dead-letter topic it is held, and tried again now and then.
    pub(super) fn give_up_or_hold(&mut self, ticket: Ticket, defect: Defect, now: Time) {
        self.news.push_back(FromDelivery::GivenUp(ticket));
        if self.rules.give_up == GiveUp::Never && !matches!(defect.reason, Reason::Orphan | Reason::Skipped) {
            self.report(ticket, Happened::Held);
            return self.back_off(ticket, Some(self.rules.max_backoff), now);
        }
        self.messages.update_history(ticket, |history| history.give_up(defect));
        self.queue(ticket, now);
    }

    pub(super) fn poll_produce(&mut self, now: Time) -> Option<Action> {
        while self.open_dead_letters < MAX_OPEN_DEAD_LETTERS {
            let ticket = self.dead_letters.pop_front()?;
            let history = self.messages[ticket].history();
            let reason = history.given_up_for().expect("only a message that is given up is queued here").reason;
            let (happened, outcome) = match (self.rules.give_up, reason) {
                (GiveUp::DeadLetter, _) if !history.is_discarded() && self.rules.exactly_once => {
                    self.queue_for_write(ticket);
                    continue;
                }
                (GiveUp::DeadLetter, _) if !history.is_discarded() => {
                    self.open_dead_letters += 1;
                    self.messages.set_state(ticket, State::Running(Step::Produce));
                    return Some(Action::Produce(self.dead_letter(ticket)));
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

    pub(super) fn dead_letter(&self, ticket: Ticket) -> Box<DeadLetter> {
        let entry = &self.messages[ticket];
        let (history, content) = (entry.history(), entry.message().content.clone());
        let defect = history.given_up_for().expect("only a message that is given up has a dead letter").clone();
        Box::new(DeadLetter {
            ticket,
            source: self.messages.source(ticket),
            content,
            defect,
            attempts: history.attempts(),
        })
    }

    pub fn produced(&mut self, ticket: Ticket, result: Result<(), String>, now: Time) {
        self.open_dead_letters -= 1;
        self.dead_letter_ended(ticket, result, now);
    }

    pub(super) fn dead_letter_ended(&mut self, ticket: Ticket, result: Result<(), String>, now: Time) {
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
                let error = format!("cannot write its dead letter: {error}");
                self.messages.update_history(ticket, |history| history.note_write_error(&error));
                self.report(ticket, Happened::DeadLetterFailed);
                self.back_off(ticket, None, now);
            }
        }
    }
}
