//! Between the engine's time and dates, which are what records and other sidecars know.

use std::time::Duration;

use crate::engine::ids::Time;

#[derive(Clone, Copy, Default)]
pub(super) struct Calendar {
    /// The date of `Time::ZERO`, since the epoch.
    start: Duration,
}

impl Calendar {
    pub fn set(&mut self, date: Duration, now: Time) {
        self.start = date.saturating_sub(now);
    }

    /// `None` if this timestamp, in milliseconds, lies ahead.
    pub fn age(self, timestamp: i64, now: Time) -> Option<Duration> {
        (self.start + now).checked_sub(Duration::from_millis(timestamp.try_into().ok()?))
    }

    /// The first whole second since the epoch that is not before this time.
    pub fn second_of(self, time: Time) -> u64 {
        (self.start + time).as_millis().div_ceil(1000) as u64
    }

    pub fn time_of(self, second: u64) -> Time {
        Duration::from_secs(second).saturating_sub(self.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_is_stored_as_a_second_comes_no_earlier() {
        let mut calendar = Calendar::default();
        calendar.set(Duration::from_millis(10_300), Time::from_secs(1));
        assert_eq!(calendar.time_of(calendar.second_of(Time::from_secs(2))), Time::from_millis(2700));
        assert_eq!(
            [10_000, 11_000].map(|at| calendar.age(at, Time::from_secs(1))),
            [Some(Time::from_millis(300)), None]
        );
    }
}
