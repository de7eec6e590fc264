//! Gives every partition with a backlog its share of the fetches.
//!
//! Whenever its prefetch has been full, Kafka's client asks for partitions in one fixed order, so those at the front
//! would take every fetch for as long as they have a backlog. So when a partition with unread records has got none for a
//! whole round, those that were read step aside until the others have been read too.

use std::time::Duration;

use slotmap::SecondaryMap;

use crate::engine::ids::{PartitionId, Time};
use crate::engine::timers::Timers;

/// A round is at least this long, since its end throws away the prefetch.
const ROUND_BYTES: u64 = 4 << 20;
/// With nothing to read for this long, those who were waiting have caught up, or cannot be read.
const IDLE: Duration = Duration::from_millis(200);
/// Nobody steps aside for this long after a round that brought nothing, as with an open transaction or no leader.
const RESPITE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    CaughtUp,
    Waiting,
    Read,
    Aside,
}

#[derive(Default)]
pub(super) struct Rotation {
    standings: SecondaryMap<PartitionId, Standing>,
    /// Read in this round.
    bytes: u64,
    any_aside: bool,
    not_before: Time,
}

/// The partitions that step aside, and those that come back.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Moves {
    pub aside: Vec<PartitionId>,
    pub back: Vec<PartitionId>,
}

impl Rotation {
    pub fn add(&mut self, id: PartitionId) {
        self.standings.insert(id, Standing::CaughtUp);
    }

    pub fn remove(&mut self, id: PartitionId) {
        self.standings.remove(id);
    }

    pub fn note_read(&mut self, id: PartitionId, bytes: u64) {
        self.bytes += bytes;
        let standing = &mut self.standings[id];
        if *standing != Standing::Aside {
            *standing = Standing::Read;
        }
    }

    /// Ends a round if it has been long enough. Call it whenever the logs' ends have been looked up.
    pub fn review(&mut self, has_unread: impl Fn(PartitionId) -> bool, now: Time) -> Moves {
        let any_starved = self.standings.iter().any(|(id, standing)| *standing == Standing::Waiting && has_unread(id));
        if (any_starved || self.any_aside) && self.bytes < ROUND_BYTES {
            return Moves::default();
        }
        let makes_way = any_starved && now >= self.not_before;
        let mut moves = Moves { aside: Vec::new(), back: if makes_way { Vec::new() } else { self.bring_back() } };
        for (id, standing) in &mut self.standings {
            *standing = match *standing {
                Standing::Aside => Standing::Aside,
                _ if !has_unread(id) => Standing::CaughtUp,
                Standing::Read if makes_way => {
                    moves.aside.push(id);
                    self.any_aside = true;
                    Standing::Aside
                }
                _ => Standing::Waiting,
            };
        }
        self.bytes = 0;
        moves
    }

    /// Gives the partitions that come back because the others have nothing to read.
    pub fn review_idle(&mut self, idle_since: Option<Time>, timers: &mut Timers) -> Vec<PartitionId> {
        let Some(since) = idle_since.filter(|_| self.any_aside) else { return Vec::new() };
        if timers.must_wait_until(since + IDLE) {
            return Vec::new();
        }
        if self.bytes == 0 {
            self.not_before = timers.now() + RESPITE;
        }
        self.bring_back()
    }

    fn bring_back(&mut self) -> Vec<PartitionId> {
        self.any_aside = false;
        let mut back = Vec::new();
        for (id, standing) in self.standings.iter_mut().filter(|(_, standing)| **standing == Standing::Aside) {
            *standing = Standing::CaughtUp;
            back.push(id);
        }
        back
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_that_takes_a_whole_round_steps_aside_until_the_other_has_had_one() {
        let (mut rotation, mut ids) = (Rotation::default(), slotmap::SlotMap::with_key());
        let (greedy, starved) = (ids.insert(()), ids.insert(()));
        rotation.add(greedy);
        rotation.add(starved);
        assert_eq!(rotation.review(|_| true, Time::ZERO), Moves::default());
        rotation.note_read(greedy, ROUND_BYTES);
        assert_eq!(rotation.review(|_| true, Time::ZERO), Moves { aside: vec![greedy], back: Vec::new() });
        rotation.note_read(starved, ROUND_BYTES);
        assert_eq!(rotation.review(|_| true, Time::ZERO), Moves { aside: Vec::new(), back: vec![greedy] });
    }
}
