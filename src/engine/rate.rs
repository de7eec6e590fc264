//! `workers.rate_limit`, as a token bucket.

use std::time::Duration;

use super::Time;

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

    /// How many messages may go now, or when the next one may.
    pub fn available(&mut self, now: Time) -> Result<usize, Time> {
        let Some(rate) = self.per_second else { return Ok(usize::MAX) };
        self.tokens = (self.tokens + rate * (now - self.counted_at).as_secs_f64()).min(1.0 + rate * BURST);
        self.counted_at = now;
        if self.tokens >= 1.0 {
            return Ok(self.tokens as usize);
        }
        Err(now + Duration::from_secs_f64((1.0 - self.tokens) / rate) + Duration::from_micros(1))
    }

    pub fn spend(&mut self, messages: usize) {
        self.tokens -= messages as f64;
    }
}
