//! `workers.delay`: when a record is due.
//!
//! That is the delay after its timestamp. But a producer's clock may be far ahead, so it is also due the delay after
//! its offset was first known to exist.

use std::collections::VecDeque;
use std::time::Duration;

use slotmap::SecondaryMap;

use crate::engine::ids::{PartitionId, Time};

/// About how many sightings a partition keeps within one delay.
const SIGHTINGS: u32 = 256;

/// The log was seen to reach this far.
#[derive(Clone, Copy)]
struct Sighting {
    end: i64,
    at: Time,
}

pub(super) struct Delay {
    length: Duration,
    /// Their ends and their times both rise.
    sightings: SecondaryMap<PartitionId, VecDeque<Sighting>>,
}

impl Delay {
    pub fn new(length: Duration) -> Self {
        Self { length, sightings: SecondaryMap::new() }
    }

    pub fn forget(&mut self, id: PartitionId) {
        self.sightings.remove(id);
    }

    pub fn note_end(&mut self, id: PartitionId, end: i64, now: Time) {
        let Some(entry) = self.sightings.entry(id).filter(|_| !self.length.is_zero()) else { return };
        let sightings = entry.or_default();
        if sightings.back().is_some_and(|last| last.end >= end) {
            return;
        }
        // The last one gives way if it lies close to the one before, and so does one that a later, due one covers.
        if sightings.iter().nth_back(1).is_some_and(|before| now < before.at + self.length / SIGHTINGS) {
            sightings.pop_back();
        }
        while sightings.get(1).is_some_and(|second| second.at + self.length <= now) {
            sightings.pop_front();
        }
        sightings.push_back(Sighting { end, at: now });
    }

    /// `None` if it is due now. `age` is the time since its timestamp, unless that lies ahead or it has none.
    pub fn due(&mut self, id: PartitionId, offset: i64, age: Option<Duration>, now: Time) -> Option<Time> {
        let left = self.length.saturating_sub(age.unwrap_or_default());
        if left.is_zero() {
            return None;
        }
        self.note_end(id, offset.saturating_add(1), now);
        let sightings = self.sightings.get(id)?;
        let seen = sightings.get(sightings.partition_point(|sighting| sighting.end <= offset))?;
        Some((now + left).min(seen.at + self.length)).filter(|&due| due > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn hour() -> (Delay, PartitionId) {
        (Delay::new(HOUR), slotmap::SlotMap::with_key().insert(()))
    }

    #[test]
    fn a_record_is_due_the_delay_after_its_timestamp() {
        let (mut delay, id) = hour();
        assert_eq!(delay.due(id, 0, Some(HOUR / 4), HOUR), Some(HOUR * 7 / 4));
        assert_eq!(delay.due(id, 0, Some(HOUR), HOUR * 7 / 4), None);
    }

    #[test]
    fn a_backlog_from_the_future_waits_one_delay_in_all() {
        let (mut delay, id) = hour();
        delay.note_end(id, 1000, Time::ZERO);
        delay.note_end(id, 2000, HOUR / 2);
        assert_eq!(delay.due(id, 0, None, HOUR / 2), Some(HOUR));
        assert_eq!([999, 1000].map(|offset| delay.due(id, offset, None, HOUR)), [None, Some(HOUR * 3 / 2)]);
    }

    #[test]
    fn a_log_that_keeps_growing_takes_bounded_memory() {
        let (mut delay, id) = hour();
        (1..20_000).for_each(|second| delay.note_end(id, second, Time::from_secs(second as u64)));
        assert!(delay.sightings[id].len() <= 2 * SIGHTINGS as usize);
    }
}
