//! What has become of each output of one write. Outputs are known by their place in it.

use std::collections::BTreeMap;

use crate::engine::Unwritten;

#[derive(Default)]
pub(super) struct Outcomes {
    failures: BTreeMap<usize, Unwritten>,
    /// Those that are not tried, with the reason. They do not stop the others.
    left_out: BTreeMap<usize, Unwritten>,
}

impl Outcomes {
    pub fn leave_out(&mut self, place: usize, why: &str) {
        self.left_out.insert(place, Unwritten::Failed(why.into()));
    }

    pub fn is_left_out(&self, place: usize) -> bool {
        self.left_out.contains_key(&place)
    }

    /// An output may have many records. The first failure that is its own counts.
    pub fn note(&mut self, place: usize, failure: Unwritten) {
        if self.failures.get(&place).is_none_or(|known| matches!(known, Unwritten::Interrupted)) {
            self.failures.insert(place, failure);
        }
    }

    /// Whether nothing has failed so far.
    pub fn is_sound(&self) -> bool {
        self.failures.is_empty()
    }

    /// Whether an output has failed through its own fault or its topic's.
    pub fn has_culprit(&self) -> bool {
        self.failures.values().any(|failure| !matches!(failure, Unwritten::Interrupted))
    }

    /// `is_stored` says whether its records are in Kafka, if none of them has failed.
    pub fn result(&self, place: usize, is_stored: bool) -> Result<(), Unwritten> {
        match self.left_out.get(&place).or_else(|| self.failures.get(&place)) {
            Some(failure) => Err(failure.clone()),
            None if is_stored => Ok(()),
            None => Err(Unwritten::Interrupted),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn an_outputs_first_own_failure_counts() {
        let mut outcomes = Outcomes::default();
        outcomes.note(0, Unwritten::Interrupted);
        assert_eq!((outcomes.is_sound(), outcomes.has_culprit()), (false, false));
        for later in [Unwritten::Refused("too large".into()), Unwritten::Failed("down".into()), Unwritten::Interrupted]
        {
            outcomes.note(0, later);
        }
        assert!(outcomes.has_culprit());
        assert_matches!(outcomes.result(0, true), Err(Unwritten::Refused(_)));
    }

    #[test]
    fn one_that_has_not_failed_is_written_only_if_it_is_stored() {
        let results = [true, false].map(|is_stored| Outcomes::default().result(0, is_stored));
        assert_matches!(results, [Ok(()), Err(Unwritten::Interrupted)]);
    }

    #[test]
    fn one_that_is_left_out_fails_alone() {
        let mut outcomes = Outcomes::default();
        outcomes.leave_out(1, "forbidden");
        assert_eq!((outcomes.is_sound(), outcomes.has_culprit()), (true, false));
        assert_matches!([0, 1].map(|place| outcomes.result(place, true)), [Ok(()), Err(Unwritten::Failed(_))]);
    }
}
