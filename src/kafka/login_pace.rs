//! Spaces out a client's connections to a broker while that broker refuses its logins.
//!
//! librdkafka tries again many times a second, which floods a broker or a KDC and locks accounts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// librdkafka tells of a refusal that repeats only every 30 s, so one is remembered for longer than that.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Default, PartialEq)]
pub(super) struct LoginPace {
    /// By address: when each broker last refused a login.
    refused_at: HashMap<String, Instant>,
    /// For those of them that have taken none since.
    pauses: HashMap<String, Pauses>,
}

#[derive(Clone, PartialEq)]
struct Pauses {
    since: Instant,
    /// When the latest connection may begin, or began.
    turn: Instant,
}

impl LoginPace {
    pub fn note_refusal(&mut self, address: &str, now: Instant) {
        self.refused_at.insert(address.into(), now);
        self.pauses.entry(address.into()).or_insert(Pauses { since: now, turn: now });
    }

    /// A connection has ended in the middle of its login. After a refusal, that is one more, which librdkafka may not tell of.
    /// Otherwise it may be librdkafka that has lost interest.
    pub fn note_broken_login(&mut self, address: &str, now: Instant) {
        self.forget_old_refusals(now);
        if self.refused_at.contains_key(address) {
            self.note_refusal(address, now);
        }
    }

    pub fn note_login(&mut self, address: &str) {
        self.pauses.remove(address);
    }

    /// The next login is likely to work, wherever it goes.
    pub fn end_pauses(&mut self) {
        self.pauses.clear();
    }

    pub fn is_pausing(&self, address: &str) -> bool {
        self.pauses.contains_key(address)
    }

    /// When a connection to this address may begin. `None` if it follows no refusal, and may begin at once.
    ///
    /// The pause is as long as the refusals have lasted, so the tries come at about 0, 1, 2, 4, 8, 16 and 26 s.
    pub fn take_turn(&mut self, address: &str, now: Instant) -> Option<Instant> {
        self.forget_old_refusals(now);
        let Pauses { since, turn } = self.pauses.get_mut(address)?;
        // A broker's second connection, as the group's coordinator, shares the turn that the first waits for.
        if *turn <= now {
            let pause = turn.duration_since(*since).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            *turn = now.max(*turn + pause);
        }
        Some(*turn)
    }

    fn forget_old_refusals(&mut self, now: Instant) {
        self.refused_at.retain(|_, refused_at| now < *refused_at + REMEMBERED_FOR);
        self.pauses.retain(|address, _| self.refused_at.contains_key(address));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused_by(address: &str) -> (LoginPace, Instant) {
        let (mut pace, start) = (LoginPace::default(), Instant::now());
        assert_eq!(pace.take_turn(address, start), None);
        pace.note_refusal(address, start);
        (pace, start)
    }

    #[test]
    fn the_pause_grows_while_logins_are_refused() {
        let (mut pace, start) = refused_by("a:1");
        let (mut now, mut tries) = (start, Vec::new());
        for _ in 0..7 {
            now = pace.take_turn("a:1", now).expect("it follows a refusal");
            tries.push((now - start).as_secs());
            pace.note_refusal("a:1", now);
        }
        assert_eq!(tries, [1, 2, 4, 8, 16, 26, 36]);
    }

    #[test]
    fn other_brokers_do_not_wait() {
        let (mut pace, start) = refused_by("a:1");
        assert_eq!(pace.take_turn("b:1", start), None);
    }

    #[test]
    fn the_pauses_end_if_connections_fail_for_another_cause() {
        let (mut pace, start) = refused_by("a:1");
        let turns = std::iter::successors(Some(start), |&now| pace.take_turn("a:1", now));
        assert_eq!(turns.take(100).last(), Some(start + Duration::from_secs(66)));
    }

    #[test]
    fn a_broken_login_counts_only_after_a_refusal() {
        let (mut pace, start) = refused_by("a:1");
        pace.end_pauses();
        let is_pausing = ["a:1", "b:1"].map(|address| {
            pace.note_broken_login(address, start);
            pace.is_pausing(address)
        });
        assert_eq!(is_pausing, [true, false]);
    }

    #[test]
    fn a_login_ends_the_pauses_of_its_own_broker() {
        let (mut pace, start) = refused_by("a:1");
        pace.note_refusal("b:1", start);
        pace.note_login("a:1");
        assert_eq!(["a:1", "b:1"].map(|address| pace.take_turn(address, start)), [None, Some(start + FIRST_PAUSE)]);
    }

    #[test]
    fn a_new_password_ends_all_pauses() {
        let (mut pace, start) = refused_by("a:1");
        pace.end_pauses();
        assert!(!pace.is_pausing("a:1"));
        assert_eq!(pace.take_turn("a:1", start), None);
    }

    #[test]
    fn connections_that_wait_together_go_together() {
        let (mut pace, start) = refused_by("a:1");
        assert_eq!([(); 2].map(|()| pace.take_turn("a:1", start)), [Some(start + FIRST_PAUSE); 2]);
    }
}
