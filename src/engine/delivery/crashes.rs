//! Tells a message that broke its own connection from one that was merely open when the app died.
//!
//! When an app dies, all its requests break, one after another. So the first break proves nothing until the requests
//! that were open beside it have ended: if any of them breaks too, nobody can be blamed yet.

use std::collections::VecDeque;
use std::time::Duration;

use super::history::Moment;
use crate::engine::events::Failure;
use crate::engine::ids::{Ticket, Time};

/// A dying app's listener and idle connections close a moment after its requests. A message that was sent in that moment
/// would seem to have killed it alone.
const TIME_TO_DIE: Duration = Duration::from_millis(100);

/// The only message of a request that broke.
pub(super) struct Accused {
    pub ticket: Ticket,
    pub moment: Moment,
    pub failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// Other requests broke with it.
    Shared,
    /// No other request was open.
    Alone,
    /// Those that were open beside it came to no harm.
    OthersSurvived,
}

#[derive(Default)]
pub(super) struct Crashes {
    /// Requests below this sequence were sent before the latest break.
    sent_before_break: u64,
    /// A break that waits for this many of them to end.
    inquiry: Option<(Accused, usize)>,
    findings: VecDeque<(Accused, Finding)>,
    quiet_until: Time,
}

impl Crashes {
    /// Nothing is sent before this time.
    pub fn quiet_until(&self) -> Time {
        self.quiet_until
    }

    /// A request has broken. `accused` is `None` for a batch, which can be blamed on no one message.
    pub fn broke(
        &mut self,
        sequence: u64,
        accused: Option<Accused>,
        others_open: usize,
        next_sequence: u64,
        now: Time,
    ) {
        let is_shared = sequence < self.sent_before_break || self.inquiry.is_some();
        self.sent_before_break = next_sequence;
        if others_open == 0 {
            self.quiet_until = now + TIME_TO_DIE;
        }
        if let Some((earlier, _)) = self.inquiry.take() {
            self.findings.push_back((earlier, Finding::Shared));
        }
        match accused {
            None => {}
            Some(accused) if is_shared => self.findings.push_back((accused, Finding::Shared)),
            Some(accused) if others_open == 0 => self.findings.push_back((accused, Finding::Alone)),
            Some(accused) => self.inquiry = Some((accused, others_open)),
        }
    }

    /// A request has ended in any other way.
    pub fn survived(&mut self, sequence: u64) {
        let Some((_, awaited)) = self.inquiry.as_mut().filter(|_| sequence < self.sent_before_break) else { return };
        *awaited -= 1;
        if let Some((accused, _)) = self.inquiry.take_if(|(_, awaited)| *awaited == 0) {
            self.findings.push_back((accused, Finding::OthersSurvived));
        }
    }

    pub fn under_inquiry(&self) -> Option<Ticket> {
        self.inquiry.as_ref().map(|(accused, _)| accused.ticket)
    }

    pub fn poll_finding(&mut self) -> Option<(Accused, Finding)> {
        self.findings.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::events::Class;

    fn break_one(crashes: &mut Crashes, sequence: u64, others_open: usize, next_sequence: u64) {
        let moment = Moment { sent: sequence, strong_from: next_sequence };
        let accused = Accused { ticket: Ticket::default(), moment, failure: Failure::new(Class::Broken, "closed") };
        crashes.broke(sequence, Some(accused), others_open, next_sequence, Time::ZERO);
    }

    fn findings(crashes: &mut Crashes) -> Vec<(u64, Finding)> {
        std::iter::from_fn(|| crashes.poll_finding()).map(|(accused, finding)| (accused.moment.sent, finding)).collect()
    }

    #[test]
    fn requests_that_break_together_share_the_break_even_the_last_of_them() {
        let mut crashes = Crashes::default();
        break_one(&mut crashes, 1, 1, 2);
        assert_eq!(findings(&mut crashes), []);
        break_one(&mut crashes, 0, 0, 2);
        assert_eq!(findings(&mut crashes), [(1, Finding::Shared), (0, Finding::Shared)]);
        assert_eq!(crashes.quiet_until(), TIME_TO_DIE);
        break_one(&mut crashes, 2, 0, 3);
        assert_eq!(findings(&mut crashes), [(2, Finding::Alone)]);
    }

    #[test]
    fn a_break_is_its_messages_own_once_all_that_were_open_beside_it_have_ended() {
        let mut crashes = Crashes::default();
        break_one(&mut crashes, 1, 2, 3);
        crashes.survived(0);
        crashes.survived(3);
        assert_eq!(findings(&mut crashes), []);
        crashes.survived(2);
        assert_eq!(findings(&mut crashes), [(1, Finding::OthersSurvived)]);
    }
}
