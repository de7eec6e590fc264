//! Tells an app that is full from one that refuses a request now and then, whatever its load.
//!
//! A full app refuses requests that were sent close together. So each refusal of a first try adds almost 1 to a score,
//! each request between two refusals takes a little off, and the app is full when the score passes a mark. Three refusals
//! in a row pass it. One in twenty, at random, passes it about once in a thousand requests.
//!
//! An app that refuses many more at random passes it again and again. So when many answers have been refusals, the limit is
//! held at half for a while. If the app goes on refusing there, that share is its *habit*, and the score allows for it.

/// The share of requests that may be refused without that being taken for overload, by an app with no habit.
const TOLERANCE: f64 = 0.15;
const MARK: f64 = 2.5;
/// How many answers under a low limit it takes to measure a habit, and how many before them do not count.
const SAMPLE: u32 = 24;
const SETTLING: u32 = 8;
/// About how many answers count as recent. One burst of refusals is a small share of them.
const RECENT: f64 = 80.0;
/// An app that refuses more than this at half the limit may well be full there too.
const WORST_HABIT: f64 = 0.6;

#[derive(Default)]
pub(super) struct Refusals {
    score: f64,
    latest_sequence: u64,
    /// The highest and the latest limit at which the app has seemed full.
    highest_full: usize,
    latest_full: usize,
    /// The first request since the limit fell to half of the one and below the other, while it stays so low.
    low_from: Option<u64>,
    /// To such requests, since the habit was last measured.
    answers: u32,
    refused: u32,
    habit: f64,
    /// The share of recent answers that were refusals, under any limit.
    recent: f64,
    is_testing_for_habit: bool,
}

impl Refusals {
    /// True if the app is full.
    pub fn note(&mut self, sequence: u64, limit: usize) -> bool {
        let between = sequence.abs_diff(std::mem::replace(&mut self.latest_sequence, sequence)).saturating_sub(1);
        let tolerance = self.tolerance();
        self.score = (self.score - tolerance * between as f64).max(0.0) + 1.0 - tolerance;
        let is_full = self.score >= MARK + 4.0 * self.habit;
        if is_full {
            self.score = 0.0;
            self.highest_full = self.highest_full.max(limit);
            self.latest_full = limit;
            self.is_testing_for_habit |= self.habit == 0.0 && self.recent > TOLERANCE;
        }
        is_full
    }

    /// The most that the limit may be for now.
    pub fn ceiling(&self) -> usize {
        if self.is_testing_for_habit { (self.highest_full / 2).min(self.latest_full - 1) } else { usize::MAX }
    }

    fn tolerance(&self) -> f64 {
        TOLERANCE.max(self.habit.sqrt())
    }

    pub fn note_limit(&mut self, limit: usize, next_sequence: u64) {
        let is_low = limit <= self.highest_full / 2 && limit < self.latest_full;
        // It may be at its floor.
        self.is_testing_for_habit &= is_low;
        self.low_from = is_low.then(|| self.low_from.unwrap_or(next_sequence));
    }

    /// Counts an answer toward the habit. True if the app has just been found to have one, so that cuts were for nothing.
    pub fn sample(&mut self, sequence: u64, is_refusal: bool) -> bool {
        self.recent += (f64::from(is_refusal) - self.recent) / RECENT;
        if self.low_from.is_none_or(|first| sequence < first) {
            return false;
        }
        self.answers += 1;
        // A full app refuses the first ones too, until the limit has come down to its capacity.
        self.refused += u32::from(is_refusal && self.answers > SETTLING);
        if self.answers < SETTLING + SAMPLE {
            return false;
        }
        let share = f64::from(std::mem::take(&mut self.refused)) / f64::from(SAMPLE);
        self.answers = 0;
        self.is_testing_for_habit = false;
        let had_habit = self.habit > 0.0;
        self.habit = if (TOLERANCE..=WORST_HABIT).contains(&share) { share.max(self.habit) } else { self.habit / 2.0 };
        if self.habit < TOLERANCE / 4.0 {
            self.habit = 0.0;
        }
        !had_habit && self.habit > 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_refusals_in_a_row_are_overload_and_one_in_ten_never_is() {
        let mut refusals = Refusals::default();
        assert!(!(0..100).any(|tens| refusals.note(10 * tens, 8)));
        assert_eq!([2000, 2001, 2002].map(|sequence| refusals.note(sequence, 8)), [false, false, true]);
    }

    #[test]
    fn refusals_that_go_on_at_half_the_limit_are_a_habit_and_then_it_takes_more_in_a_row() {
        let mut refusals = Refusals::default();
        assert!((0..3).any(|sequence| refusals.note(sequence, 8)));
        let has_habit = [5, 4].map(|limit| {
            refusals.note_limit(limit, 0);
            (0..100).any(|sequence| refusals.sample(sequence, sequence % 4 == 0))
        });
        assert_eq!(has_habit, [false, true]);
        assert_eq!((1000..).position(|sequence| refusals.note(sequence, 8)), Some(6));
    }
}
