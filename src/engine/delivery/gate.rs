//! The evidence about one thing that all messages must get past: the app at one URL, or the codec of one topic.
//!
//! Tries are known by their numbers, because answers overtake each other: a slow success from before a bad deploy says
//! nothing about the failures that were sent after it.

use super::blame::Witness;
use super::history::Moment;
use crate::engine::events::{Class, Failure};
use crate::engine::ids::Ticket;

struct Outage {
    /// The app was away rather than refusing, so any answer shows that it is back.
    began_with_no_connection: bool,
    /// The last try that failed; only a later one can end the outage.
    last_failed: u64,
    latest: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    OutageBegan,
    /// The outage goes on, with a failure unlike the one before.
    AnswerChanged,
    OutageEnded,
}

pub(super) struct Gate {
    outage_after: usize,
    latest_success: Option<u64>,
    latest_failure: u64,
    /// How many more messages may be given up with no witness.
    allowance: usize,
    /// Spread over many lanes the allowance would reach the end of no run of bad records, so it digs through one. This
    /// is the message that it has got to.
    digging_at: Option<Ticket>,
    /// First failures that no later try's success has answered for.
    streak: Vec<u64>,
    /// Tries before this one began before the last outage was known to be over.
    trusted_from: u64,
    outage: Option<Outage>,
}

impl Gate {
    pub fn new(outage_after: usize) -> Self {
        Self {
            outage_after,
            latest_success: None,
            latest_failure: 0,
            allowance: outage_after - 1,
            digging_at: None,
            streak: Vec::new(),
            trusted_from: 0,
            outage: None,
        }
    }

    pub fn is_in_outage(&self) -> bool {
        self.outage.is_some()
    }

    /// The latest failure of the outage, if there is one.
    pub fn outage_failure(&self) -> Option<&Failure> {
        self.outage.as_ref().map(|outage| &outage.latest)
    }

    /// Whether this try's failure may be held against its messages.
    pub fn trusts(&self, number: u64) -> bool {
        !self.is_in_outage() && number >= self.trusted_from
    }

    /// Whether a try that began after this one has succeeded.
    pub fn is_overtaken(&self, number: u64) -> bool {
        self.latest_success > Some(number)
    }

    pub fn latest_failure(&self) -> u64 {
        self.latest_failure
    }

    pub fn witness(&self, failure: Moment) -> Witness {
        if self.latest_success >= Some(failure.strong_from) {
            Witness::Strong
        } else if self.is_overtaken(failure.sent) {
            Witness::Weak
        } else {
            Witness::None
        }
    }

    pub fn allowance(&self) -> usize {
        self.allowance
    }

    pub fn spend_allowance(&mut self) {
        self.allowance = self.allowance.saturating_sub(1);
    }

    pub fn digging_at(&self) -> Option<Ticket> {
        self.digging_at.filter(|_| self.allowance > 0)
    }

    pub fn dig_at(&mut self, ticket: Option<Ticket>) {
        self.digging_at = ticket;
    }

    pub fn succeeded(&mut self, number: u64) -> Option<Change> {
        self.latest_success = self.latest_success.max(Some(number));
        // A straggler from before the outage must not let the digging go on.
        if self.outage.as_ref().is_some_and(|outage| number <= outage.last_failed) {
            return None;
        }
        self.allowance = self.outage_after - 1;
        self.digging_at = None;
        self.streak.retain(|&failure| failure > number);
        self.end_outage(number)
    }

    /// The app has answered this try, though not with a success.
    pub fn got_status(&mut self, number: u64) -> Option<Change> {
        self.outage.as_ref().filter(|outage| outage.began_with_no_connection && number > outage.last_failed)?;
        self.end_outage(number)
    }

    /// `first_failures` is how many messages have failed for the first time by this try.
    pub fn failed(&mut self, number: u64, failure: &Failure, first_failures: usize) -> Option<Change> {
        self.latest_failure = self.latest_failure.max(number);
        if let Some(outage) = &mut self.outage {
            if number < outage.last_failed {
                return None;
            }
            outage.last_failed = number;
            let before = std::mem::replace(&mut outage.latest, failure.clone());
            return (before.summary != failure.summary).then_some(Change::AnswerChanged);
        }
        if !self.trusts(number) {
            return None;
        }
        if !self.is_overtaken(number) {
            self.streak.extend(std::iter::repeat_n(number, first_failures));
        }
        let is_outage = failure.class == Class::Unreachable || self.streak.len() >= self.outage_after;
        is_outage.then(|| self.begin_outage(failure.clone()))
    }

    pub fn begin_outage(&mut self, latest: Failure) -> Change {
        self.streak.clear();
        let began_with_no_connection = matches!(latest.class, Class::Unreachable | Class::Broken);
        self.outage = Some(Outage { began_with_no_connection, last_failed: self.latest_failure, latest });
        Change::OutageBegan
    }

    /// Tries from `trusted_from` on are judged as usual.
    fn end_outage(&mut self, trusted_from: u64) -> Option<Change> {
        self.outage.take()?;
        self.trusted_from = trusted_from;
        Some(Change::OutageEnded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fail(gate: &mut Gate, number: u64, class: Class) -> Option<Change> {
        gate.failed(number, &Failure::new(class, format!("{class:?}")), 1)
    }

    #[test]
    fn first_failures_with_no_later_success_begin_an_outage() {
        let mut gate = Gate::new(2);
        fail(&mut gate, 1, Class::Failed);
        gate.succeeded(3);
        assert_eq!(fail(&mut gate, 2, Class::Failed), None);
        assert_eq!(fail(&mut gate, 4, Class::Failed), None);
        gate.succeeded(0);
        assert_eq!(fail(&mut gate, 5, Class::Failed), Some(Change::OutageBegan));
    }

    #[test]
    fn only_a_success_that_follows_every_failure_ends_an_outage_of_refusals() {
        let mut gate = Gate::new(1);
        fail(&mut gate, 5, Class::Rejected);
        assert_eq!([gate.succeeded(4), gate.got_status(6)], [None, None]);
        assert_eq!(fail(&mut gate, 6, Class::Failed), Some(Change::AnswerChanged));
        assert_eq!(gate.succeeded(8), Some(Change::OutageEnded));
        assert!(!gate.trusts(7) && gate.trusts(8));
    }

    #[test]
    fn any_answer_ends_an_outage_that_began_with_no_connection_but_refills_nothing() {
        let mut gate = Gate::new(10);
        gate.spend_allowance();
        assert_eq!(fail(&mut gate, 1, Class::Unreachable), Some(Change::OutageBegan));
        assert_eq!(gate.got_status(2), Some(Change::OutageEnded));
        assert_eq!(gate.allowance(), 8);
        gate.succeeded(3);
        assert_eq!(gate.allowance(), 9);
    }

    #[test]
    fn a_success_from_before_an_outage_refills_nothing() {
        let mut gate = Gate::new(10);
        fail(&mut gate, 6, Class::Unreachable);
        gate.spend_allowance();
        gate.succeeded(5);
        assert_eq!(gate.allowance(), 8);
    }

    #[test]
    fn a_witness_is_as_good_as_it_is_late() {
        let mut gate = Gate::new(10);
        let witnesses = [2, 4, 6].map(|number| {
            gate.succeeded(number);
            gate.witness(Moment { sent: 3, strong_from: 6 })
        });
        assert_eq!(witnesses, [Witness::None, Witness::Weak, Witness::Strong]);
    }
}
