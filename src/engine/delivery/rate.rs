//! `workers.rate_limit` and this member's share of `workers.group_rate_limit`, as one token bucket.

use std::time::Duration;

use crate::engine::ids::Time;
use crate::engine::timers::Timers;

/// Seconds of the rate that may go at once, which covers the coarseness of timers.
const BURST: f64 = 0.02;

pub(super) struct Rate {
    own_limit: Option<f64>,
    group_limit: Option<f64>,
    /// How many partitions this member's share is for, and how many the whole group reads; 0 outside a group.
    own_partitions: usize,
    group_partitions: usize,
    /// The lower of the two limits.
    per_second: Option<f64>,
    tokens: f64,
    counted_at: Time,
}

impl Rate {
    pub fn new(own_limit: Option<f64>, group_limit: Option<f64>) -> Self {
        let mut rate = Self {
            own_limit,
            group_limit,
            own_partitions: 0,
            group_partitions: 0,
            per_second: None,
            tokens: 1.0,
            counted_at: Time::ZERO,
        };
        rate.share_out();
        rate
    }

    pub fn set_own_partitions(&mut self, count: usize) {
        self.own_partitions = count;
        self.share_out();
    }

    pub fn set_group_partitions(&mut self, count: usize) {
        self.group_partitions = count;
        self.share_out();
    }

    fn share_out(&mut self) {
        let own = self.own_partitions.max(1);
        let share = own as f64 / self.group_partitions.max(own) as f64;
        self.per_second =
            self.own_limit.into_iter().chain(self.group_limit.map(|limit| limit * share)).reduce(f64::min);
    }

    /// Whether it held a message back when it was last asked.
    pub fn is_spent(&self) -> bool {
        self.per_second.is_some() && self.tokens < 1.0
    }

    /// How many messages may go now. If none may, the engine is woken when one can.
    pub fn available(&mut self, timers: &mut Timers) -> Option<usize> {
        let Some(rate) = self.per_second else { return Some(usize::MAX) };
        let now = timers.now();
        self.tokens = (self.tokens + rate * (now - self.counted_at).as_secs_f64()).min(1.0 + rate * BURST);
        self.counted_at = now;
        if self.tokens >= 1.0 {
            return Some(self.tokens as usize);
        }
        timers.must_wait_until(now + Duration::from_secs_f64((1.0 - self.tokens) / rate) + Duration::from_micros(1));
        None
    }

    pub fn spend(&mut self, messages: usize) {
        self.tokens -= messages as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lower_of_its_own_limit_and_its_share_of_the_groups_holds() {
        let mut rate = Rate::new(Some(100.0), Some(600.0));
        rate.set_group_partitions(12);
        let limits = [1, 6].map(|held| {
            rate.set_own_partitions(held);
            rate.per_second
        });
        assert_eq!(limits, [Some(50.0), Some(100.0)]);
    }

    #[test]
    fn messages_go_at_the_rate_and_a_quiet_spell_saves_up_little() {
        let (mut rate, mut timers) = (Rate::new(Some(100.0), None), Timers::at_millis(0));
        assert_eq!(rate.available(&mut timers), Some(1));
        rate.spend(1);
        assert_eq!((rate.available(&mut timers), timers.next_wake()), (None, Some(Time::from_micros(10_001))));
        assert_eq!(rate.available(&mut Timers::at_millis(60_000)), Some(3));
    }
}
