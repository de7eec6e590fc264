//! The working limit on open requests, between 1 and `workers.concurrency`.
//!
//! An app that handles 4 requests at a time gains nothing from 64: the other 60 queue inside it, and may time out there.
//! We cannot see that queue, but it shows as latency above the app's best. So after each *round*, which is as many
//! answers as the limit, the limit rises if there was no queue, and otherwise falls to what keeps the queue short.
//!
//! With a best latency of 1 s, a limit of 8 and a mean latency of 2 s, requests queue for 1 s. The target is 0.25 s, so
//! the limit becomes 8 × 1.25 / 2 = 5.

use std::time::Duration;

const START: usize = 8;
/// Seconds that requests may spend queued inside the app, where the timeout leaves that much room.
const QUEUE_TARGET: f64 = 0.25;

#[derive(Default)]
struct Round {
    /// Earlier requests were sent under another limit, and say nothing of this one.
    first_sequence: u64,
    done: usize,
    refused: usize,
    sum: f64,
    sum_of_squares: f64,
    /// A limit that held no request back is not raised.
    has_held_back: bool,
}

impl Round {
    /// The mean latency and twice its standard error, so that an app of uneven speed is not taken for a full one.
    fn latency(&self) -> (f64, f64) {
        let count = self.done as f64;
        let mean = self.sum / count;
        let variance = (self.sum_of_squares / count - mean * mean).max(0.0);
        (mean, 2.0 * (variance / count).sqrt())
    }
}

pub(super) struct Limit {
    ceiling: usize,
    timeout: f64,
    current: usize,
    round: Round,
    /// The app's latency with no queue.
    best: f64,
    /// The limit doubles until the app has shown where its capacity ends, and then grows by an eighth.
    has_met_capacity: bool,
    /// The limit and the latency when the present queue was first seen.
    queue_seen: Option<(usize, f64)>,
}

impl Limit {
    pub fn new(ceiling: usize, timeout: Duration) -> Self {
        Self {
            ceiling,
            timeout: timeout.as_secs_f64(),
            current: START.min(ceiling),
            round: Round::default(),
            best: f64::INFINITY,
            has_met_capacity: false,
            queue_seen: None,
        }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    pub fn note_held_back(&mut self) {
        self.round.has_held_back = true;
    }

    pub fn restart(&mut self, next_sequence: u64) {
        self.current = START.min(self.ceiling);
        self.queue_seen = None;
        self.round = Round { first_sequence: next_sequence, ..Round::default() };
    }

    pub fn note_done(&mut self, sequence: u64, latency: Duration, next_sequence: u64) {
        if sequence < self.round.first_sequence {
            return;
        }
        let seconds = latency.as_secs_f64();
        self.round.done += 1;
        self.round.sum += seconds;
        self.round.sum_of_squares += seconds * seconds;
        // The very first answers are those that met no queue.
        if self.round.done == START / 2 && self.best.is_infinite() {
            let (mean, error) = self.round.latency();
            self.best = mean + error;
        }
        self.end_round_if_full(next_sequence);
    }

    /// The app was too busy for a request.
    pub fn note_refused(&mut self, sequence: u64, next_sequence: u64) {
        if sequence >= self.round.first_sequence {
            self.round.refused += 1;
            self.end_round_if_full(next_sequence);
        }
    }

    fn end_round_if_full(&mut self, next_sequence: u64) {
        if self.round.done + self.round.refused >= self.current {
            self.current = self.next_limit().clamp(1, self.ceiling);
            self.round = Round { first_sequence: next_sequence, ..Round::default() };
        }
    }

    /// It never falls by more than half in one round.
    fn next_limit(&mut self) -> usize {
        let Round { done, refused, has_held_back, .. } = self.round;
        if refused > 0 {
            self.has_met_capacity = true;
            return (self.current * done / (done + refused)).max(self.current / 2);
        }
        let (mean, error) = self.round.latency();
        self.best = self.best.min(mean + error);
        let queue = mean - error - self.best;
        let target = QUEUE_TARGET.min((self.timeout - self.best).max(0.0) / 2.0);
        let on_target = (self.current as f64 * (self.best + target) / (mean - error).max(f64::EPSILON)) as usize;
        if queue > target {
            self.has_met_capacity = !self.has_slowed_by_itself(mean);
            if self.has_met_capacity {
                return on_target.max(self.current / 2);
            }
            self.best = mean + error;
            self.queue_seen = None;
            return self.current;
        }
        self.queue_seen = None;
        let step = if self.has_met_capacity { self.current.div_ceil(8) } else { self.current };
        if !has_held_back {
            self.current
        } else if queue < target / 4.0 {
            self.current + step
        } else {
            on_target.clamp(self.current, self.current + step)
        }
    }

    /// With half the load it is no faster, so what looked like a queue is its new speed.
    fn has_slowed_by_itself(&mut self, mean: f64) -> bool {
        let (limit_then, mean_then) = *self.queue_seen.get_or_insert((self.current, mean));
        self.current == 1 || self.current <= limit_then / 2 && mean > 0.75 * mean_then
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs rounds against an app whose latency in seconds follows from the requests open.
    fn run(limit: &mut Limit, rounds: usize, latency: impl Fn(usize) -> f64) {
        for _ in 0..rounds {
            let open = limit.get();
            limit.note_held_back();
            (0..open).for_each(|_| limit.note_done(0, Duration::from_secs_f64(latency(open)), 0));
        }
    }

    fn limit() -> Limit {
        Limit::new(64, Duration::from_secs(30))
    }

    #[test]
    fn it_rises_to_the_ceiling_for_an_app_with_no_queue_and_comes_back_when_that_app_slows_down() {
        let mut limit = limit();
        run(&mut limit, 3, |_| 0.1);
        assert_eq!(limit.get(), 64);
        run(&mut limit, 6, |_| 2.0);
        assert_eq!(limit.get(), 64);
    }

    #[test]
    fn it_settles_a_little_above_what_the_app_handles_at_once() {
        let mut limit = limit();
        run(&mut limit, 20, |open| (open as f64 / 16.0).max(1.0));
        assert_eq!(limit.get(), 20);
    }

    #[test]
    fn refusals_halve_it_at_most() {
        let mut limit = limit();
        (0..8).for_each(|sequence| limit.note_refused(sequence, 8));
        assert_eq!(limit.get(), 4);
    }
}
