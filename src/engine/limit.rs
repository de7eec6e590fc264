//! The working limit on requests in flight. It moves once a round: as many answers as the limit, to requests sent
//! under that limit. By Little's law, latency above the app's best is time spent in its queue.

use std::time::Duration;

const START: usize = 8;
/// Seconds that requests may spend queued inside the app, where the timeout leaves that much room.
const QUEUE_TARGET: f64 = 0.25;

#[derive(Default)]
struct Round {
    first_sequence: u64,
    done: usize,
    refused: usize,
    sum: f64,
    sum_of_squares: f64,
    /// Whether the limit held a request back; one that does not is not raised.
    binding: bool,
}

impl Round {
    /// The mean latency and twice its standard error, so that an app of uneven speed is not taken for a full one.
    fn latency(&self) -> (f64, f64) {
        let count = self.done as f64;
        let mean = self.sum / count;
        (mean, 2.0 * ((self.sum_of_squares / count - mean * mean).max(0.0) / count).sqrt())
    }
}

pub(super) struct Limit {
    ceiling: usize,
    timeout: f64,
    current: usize,
    round: Round,
    /// The app's latency with no queue.
    best: f64,
    /// False until the app has shown where its capacity ends.
    cautious: bool,
    /// The limit and the latency when a queue was first seen.
    queue_seen: Option<(usize, f64)>,
}

impl Limit {
    pub fn new(ceiling: usize, timeout: Duration) -> Self {
        let (current, round) = (START.min(ceiling), Round::default());
        Self {
            ceiling,
            timeout: timeout.as_secs_f64(),
            current,
            round,
            best: f64::INFINITY,
            cautious: false,
            queue_seen: None,
        }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    pub fn held_back(&mut self) {
        self.round.binding = true;
    }

    /// Starts afresh after an outage, since it may be another app that came back.
    pub fn restart(&mut self, next_sequence: u64) {
        (self.current, self.queue_seen) = (START.min(self.ceiling), None);
        self.round = Round { first_sequence: next_sequence, ..Round::default() };
    }

    /// `latency` is `None` if the app was too busy for the request.
    pub fn answered(&mut self, sequence: u64, latency: Option<Duration>, next_sequence: u64) {
        let round = &mut self.round;
        if sequence < round.first_sequence {
            return;
        }
        match latency.as_ref().map(Duration::as_secs_f64) {
            None => round.refused += 1,
            Some(seconds) => {
                round.done += 1;
                round.sum += seconds;
                round.sum_of_squares += seconds * seconds;
            }
        }
        // The very first answers are those that met no queue.
        if round.done == START / 2 && self.best.is_infinite() {
            let (mean, error) = round.latency();
            self.best = mean + error;
        }
        if round.done + round.refused >= self.current {
            self.current = self.next().clamp(1, self.ceiling);
            self.round = Round { first_sequence: next_sequence, ..Round::default() };
        }
    }

    fn next(&mut self) -> usize {
        let Round { done, refused, binding, .. } = self.round;
        if refused > 0 {
            self.cautious = true;
            return (self.current * done / (done + refused)).max(self.current / 2);
        }
        let (mean, error) = self.round.latency();
        self.best = self.best.min(mean + error);
        let queue = mean - error - self.best;
        let target = QUEUE_TARGET.min((self.timeout - self.best).max(0.0) / 2.0);
        let fitting = (self.current as f64 * (self.best + target) / (mean - error).max(f64::EPSILON)) as usize;
        if queue > target {
            let (limit_then, mean_then) = *self.queue_seen.get_or_insert((self.current, mean));
            // Half the load and no faster: the app has slowed down by itself.
            if self.current == 1 || self.current <= limit_then / 2 && mean > 0.75 * mean_then {
                (self.best, self.cautious, self.queue_seen) = (mean + error, false, None);
                return self.current;
            }
            self.cautious = true;
            return fitting.max(self.current / 2);
        }
        self.queue_seen = None;
        let step = if self.cautious { self.current.div_ceil(8) } else { self.current };
        match (binding, queue < target / 4.0) {
            (false, _) => self.current,
            (true, true) => self.current + step,
            (true, false) => fitting.clamp(self.current, self.current + step),
        }
    }
}

/// How many retries may be open. Their timeouts must not lower the working limit, since some records always hang; but
/// an app that is only overloaded would never catch up under retries that ignore it.
pub(super) struct RetryWindow {
    ceiling: usize,
    current: usize,
    /// Timeouts of earlier requests have been answered for.
    first_sequence: u64,
    timeouts_alone: u32,
}

impl RetryWindow {
    /// Timeouts in a row with one retry open, after which no queue is left to blame.
    const PATIENCE: u32 = 8;

    pub fn new(ceiling: usize) -> Self {
        Self { ceiling, current: ceiling, first_sequence: 0, timeouts_alone: 0 }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    pub fn succeeded(&mut self) {
        (self.current, self.timeouts_alone) = ((self.current + 1).min(self.ceiling), 0);
    }

    /// `open` retries were in flight beside it.
    pub fn timed_out(&mut self, sequence: u64, open: usize, next_sequence: u64) {
        if sequence < self.first_sequence {
            return;
        }
        self.first_sequence = next_sequence;
        self.timeouts_alone = if self.current == 1 { (self.timeouts_alone + 1) % Self::PATIENCE } else { 0 };
        self.current = match (self.current, self.timeouts_alone) {
            (1, 0) => self.ceiling,
            _ => self.current.min(open + 1).div_ceil(2),
        };
    }
}
