//! `workers.rate_limit`, as a token bucket.

use std::time::Duration;

use crate::engine::ids::Time;
use crate::engine::timers::Timers;

/// Seconds of the rate that may go at once, which covers the coarseness of timers.
const BURST: f64 = 0.02;

pub(super) struct Rate {
    per_second: Option<f64>,
    tokens: f64,
    counted_at: Time,
}

impl Rate {
    pub fn new(per_second: Option<f64>) -> Self {
        Self { per_second, tokens: 1.0, counted_at: Time::ZERO }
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
    fn messages_go_at_the_rate_and_a_quiet_spell_saves_up_little() {
        let (mut rate, mut timers) = (Rate::new(Some(100.0)), Timers::at_millis(0));
        assert_eq!(rate.available(&mut timers), Some(1));
        rate.spend(1);
        assert_eq!((rate.available(&mut timers), timers.next_wake()), (None, Some(Time::from_micros(10_001))));
        assert_eq!(rate.available(&mut Timers::at_millis(60_000)), Some(3));
    }
}
