//! The present time, and when the engine must be asked again.

use super::ids::Time;

#[derive(Default)]
pub(super) struct Timers {
    now: Time,
    wake: Option<Time>,
}

impl Timers {
    /// Forgets all that was waited for: each part asks again as it is polled.
    pub fn start_poll(&mut self, now: Time) {
        *self = Self { now, wake: None };
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// True if `time` still lies ahead. The engine is then woken at that time.
    pub fn must_wait_until(&mut self, time: Time) -> bool {
        let is_ahead = time > self.now;
        if is_ahead {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        is_ahead
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.wake
    }
}

#[cfg(test)]
impl Timers {
    pub fn at_millis(millis: u64) -> Self {
        Self { now: Time::from_millis(millis), wake: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_time_that_lies_ahead_is_the_next_wake() {
        let mut timers = Timers::at_millis(10);
        let waits = [10, 30, 20].map(|millis| timers.must_wait_until(Time::from_millis(millis)));
        assert_eq!(waits, [false, true, true]);
        assert_eq!(timers.next_wake(), Some(Time::from_millis(20)));
    }
}
