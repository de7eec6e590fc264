//! Gives every partition with a backlog its share of the fetches.
//!
//! Whenever its queue has been full, Kafka's client asks for partitions in one fixed order, so those at the front would
//! take every fetch for as long as they have a backlog. So after a turn they step aside, until the others have had theirs.

use std::collections::BTreeSet;
use std::time::Duration;

use slotmap::SecondaryMap;

use crate::engine::{PartitionId, Time};

/// The shortest turn. Each change of turns costs a few requests to the broker.
const TURN: Duration = Duration::from_millis(200);
/// A partition that gets nothing for this long after others made way cannot be read: it has an open transaction, say.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// Nobody makes way for such a partition for this long.
const RESPITE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Turns {
    /// Those that have been fetched in this round.
    served: BTreeSet<PartitionId>,
    aside: BTreeSet<PartitionId>,
    /// Those that they have stepped aside for, and that have got nothing yet.
    waiting: BTreeSet<PartitionId>,
    excused_until: SecondaryMap<PartitionId, Time>,
    turn_began: Time,
    /// When one last stepped aside, or one that waited was fetched.
    moved_at: Time,
}

impl Turns {
    pub fn forget(&mut self, id: PartitionId) {
        self.served.remove(&id);
        self.aside.remove(&id);
        self.waiting.remove(&id);
    }

    /// When those that stand aside come back if nothing is fetched.
    pub fn deadline(&self) -> Option<Time> {
        let wait = if self.waiting.is_empty() { Duration::ZERO } else { LONGEST_WAIT };
        (!self.aside.is_empty()).then_some(self.moved_at + wait)
    }

    /// Follows each refill, which brought something of `served`. Gives who steps aside (true) and who comes back.
    ///
    /// `was_saturated` says that the client's queue was full. Only then is the order fixed, and no fetch on its way that
    /// a pause would waste. `wanting` are the partitions whose records the engine would take.
    pub fn review(
        &mut self,
        served: &BTreeSet<PartitionId>,
        was_saturated: bool,
        wanting: impl Iterator<Item = PartitionId>,
        is_behind: impl Fn(PartitionId) -> bool,
        now: Time,
    ) -> Vec<(PartitionId, bool)> {
        for &id in served {
            self.served.insert(id);
            self.excused_until.remove(id);
            if self.waiting.remove(&id) {
                self.moved_at = now;
            }
        }
        if was_saturated && now < self.turn_began + TURN {
            return Vec::new();
        }
        if was_saturated {
            self.turn_began = now;
            let is_excused = |id| self.excused_until.get(id).is_some_and(|&until| now < until);
            self.waiting =
                wanting.filter(|&id| !self.served.contains(&id) && !is_excused(id) && is_behind(id)).collect();
            if self.waiting.is_empty() {
                return self.end_round(now);
            }
            let greedy: Vec<_> = served.iter().copied().filter(|&id| is_behind(id)).collect();
            if !greedy.is_empty() {
                self.moved_at = now;
                self.aside.extend(&greedy);
                return greedy.into_iter().map(|id| (id, true)).collect();
            }
        } else if !self.waiting.is_empty() {
            self.waiting = wanting.filter(|id| self.waiting.contains(id)).collect();
        }
        if self.deadline().is_some_and(|deadline| now >= deadline) { self.end_round(now) } else { Vec::new() }
    }

    fn end_round(&mut self, now: Time) -> Vec<(PartitionId, bool)> {
        self.excused_until.extend(std::mem::take(&mut self.waiting).into_iter().map(|id| (id, now + RESPITE)));
        self.served.clear();
        std::mem::take(&mut self.aside).into_iter().map(|id| (id, false)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three partitions with a backlog.
    struct Three(Turns, [PartitionId; 3]);

    impl Three {
        fn new() -> Self {
            let mut ids = slotmap::SlotMap::with_key();
            Self(Turns::default(), [(); 3].map(|()| ids.insert(())))
        }

        /// A refill of this partition that finds the queue full, or one that finds it empty.
        fn refill(&mut self, served: Option<usize>, millis: u64) -> Vec<(usize, bool)> {
            let Self(turns, ids) = self;
            let served: BTreeSet<_> = served.map(|place| ids[place]).into_iter().collect();
            let moves =
                turns.review(&served, !served.is_empty(), ids.iter().copied(), |_| true, Time::from_millis(millis));
            moves.into_iter().map(|(id, is_aside)| (ids.iter().position(|&own| own == id).unwrap(), is_aside)).collect()
        }
    }

    #[test]
    fn each_steps_aside_after_its_turn_and_all_come_back_after_the_last() {
        let mut three = Three::new();
        assert_eq!([three.refill(Some(0), 199), three.refill(Some(0), 200)], [vec![], vec![(0, true)]]);
        assert_eq!(three.refill(Some(1), 400), [(1, true)]);
        assert_eq!(three.refill(Some(2), 600), [(0, false), (1, false)]);
    }

    #[test]
    fn nobody_waits_long_or_often_for_partitions_that_cannot_be_read() {
        let mut three = Three::new();
        three.refill(Some(0), 200);
        assert_eq!([three.refill(None, 699), three.refill(None, 700)], [vec![], vec![(0, false)]]);
        assert_eq!([three.refill(Some(0), 30_000), three.refill(Some(0), 30_700)], [vec![], vec![(0, true)]]);
    }
}
