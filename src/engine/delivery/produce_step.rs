//! The produce step: what becomes of a message that is given up.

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
}
