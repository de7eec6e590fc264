//! Spaces out a client's connections while its logins are refused.
//!
//! librdkafka tries again many times a second, which floods a broker or a KDC and locks accounts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// librdkafka tells of a refusal that repeats only every 30 s, so one is taken to last for longer than that.
const REFUSAL_LASTS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct LoginPace {
    /// The first and the latest of a run of refusals.
    refusals: Option<(Instant, Instant)>,
    /// When the latest connection to each address may begin, or began.
    turns: HashMap<String, Instant>,
    /// Whether the last question to the brokers was answered.
    has_answers: bool,
}

impl LoginPace {
    pub fn note_refusal(&mut self, now: Instant) {
        let first = self.refusing_since(now).unwrap_or(now);
        self.refusals = Some((first, now));
    }

    /// The next login is likely to work.
    pub fn end_pauses(&mut self) {
        self.refusals = None;
        self.turns.clear();
    }

    /// An answer may come over an old connection while new ones are refused, so only the first after a silence counts.
    pub fn note_question(&mut self, was_answered: bool) {
        if was_answered && !self.has_answers {
            self.end_pauses();
        }
        self.has_answers = was_answered;
    }

    pub fn is_pausing(&self) -> bool {
        self.refusals.is_some()
    }

    fn refusing_since(&self, now: Instant) -> Option<Instant> {
        self.refusals.filter(|(_, latest)| now < *latest + REFUSAL_LASTS).map(|(first, _)| first)
    }

    /// When a connection to this address may begin. `None` if it follows no refusal, and may begin at once.
    ///
    /// The pause is as long as the refusals have lasted, so the tries come at about 0, 1, 2, 4, 8, 16 and 26 s.
    pub fn take_turn(&mut self, address: &str, now: Instant) -> Option<Instant> {
        let previous = self.turns.get(address).copied().filter(|&previous| now < previous + LONGEST_PAUSE);
        let turn = self.refusing_since(now).zip(previous).map(|(since, previous)| {
            // A broker's second connection, as the group's coordinator, shares the turn that the first waits for.
            if previous > now {
                return previous;
            }
            let pause = previous.saturating_duration_since(since).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            now.max(previous + pause)
        });
        self.turns.insert(address.into(), turn.unwrap_or(now));
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_while_logins_are_refused() {
        let (mut pace, start) = (LoginPace::default(), Instant::now());
        assert_eq!(pace.take_turn("a:1", start), None);
        let (mut now, mut tries) = (start, Vec::new());
        for _ in 0..7 {
            pace.note_refusal(now);
            now = pace.take_turn("a:1", now).expect("it follows a refusal");
            tries.push((now - start).as_secs());
        }
        assert_eq!(tries, [1, 2, 4, 8, 16, 26, 36]);
    }

    #[test]
    fn other_brokers_and_later_connections_do_not_wait() {
        let (mut pace, start) = (LoginPace::default(), Instant::now());
        pace.take_turn("a:1", start);
        assert_eq!(pace.take_turn("a:1", start), None);
        pace.note_refusal(start);
        assert_eq!(pace.take_turn("b:1", start), None);
        assert_eq!(pace.take_turn("a:1", start + LONGEST_PAUSE), None);
    }

    #[test]
    fn only_an_answer_after_a_silence_ends_the_pauses() {
        let (mut pace, start) = (LoginPace::default(), Instant::now());
        pace.note_question(true);
        pace.take_turn("a:1", start);
        pace.note_refusal(start);
        let pauses = [true, false, true].map(|was_answered| {
            pace.note_question(was_answered);
            pace.take_turn("a:1", start).is_some()
        });
        assert_eq!(pauses, [true, true, false]);
    }

    #[test]
    fn connections_that_wait_together_go_together() {
        let (mut pace, start) = (LoginPace::default(), Instant::now());
        pace.take_turn("a:1", start);
        pace.note_refusal(start);
        assert_eq!([(); 2].map(|()| pace.take_turn("a:1", start)), [Some(start + FIRST_PAUSE); 2]);
    }
}
