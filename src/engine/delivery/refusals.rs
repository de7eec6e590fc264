//! Tells an app that is full from one that refuses a request now and then, whatever its load.
//!
//! A full app refuses requests that were sent close together. So each refusal of a first try adds almost 1 to a score,
//! each request between two refusals takes a little off, and the app is full when the score passes a mark. Three refusals
//! in a row pass it. One in twenty, at random, passes it about once in a thousand requests.

/// The share of requests that may be refused without that being taken for overload.
const TOLERANCE: f64 = 0.15;
const MARK: f64 = 2.5;

#[derive(Default)]
pub(super) struct Refusals {
    score: f64,
    latest_sequence: u64,
}

impl Refusals {
    /// True if the app is full.
    pub fn note(&mut self, sequence: u64) -> bool {
        let between = sequence.abs_diff(std::mem::replace(&mut self.latest_sequence, sequence)).saturating_sub(1);
        self.score = (self.score - TOLERANCE * between as f64).max(0.0) + 1.0 - TOLERANCE;
        let is_full = self.score >= MARK;
        if is_full {
            self.score = 0.0;
        }
        is_full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_refusals_in_a_row_are_overload_and_one_in_ten_never_is() {
        let mut refusals = Refusals::default();
        assert!(!(0..100).any(|tens| refusals.note(10 * tens)));
        assert_eq!([2000, 2001, 2002].map(|sequence| refusals.note(sequence)), [false, false, true]);
    }
}
