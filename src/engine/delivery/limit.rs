//! The working limit on open requests, between `workers.min_concurrency` and `workers.concurrency`. It falls only when
//! that helps, which is when the app queues requests, or refuses them because it is full.
//!
//! An app that handles 4 requests at a time gains nothing from 64: the other 60 queue inside it, and may time out there.
//! We cannot see that queue, but it shows as latency above the app's best. So after each *round*, which is as many
//! successes as the limit, the limit rises if there was no queue, and otherwise falls to what keeps the queue short.
//! With a best latency of 1 s, a limit of 8 and a mean latency of 2 s, requests queue for 1 s. The target is 0.25 s, so
//! the limit becomes 8 × 1.25 / 2 = 5.
//!
//! An app that refuses what it has no room for shows its capacity directly. The limit falls to the requests that it had
//! taken, and tries one more only now and then.

use std::time::Duration;

use super::refusals::Refusals;

const START: usize = 8;
/// Seconds that requests may spend queued inside the app, where the timeout leaves that much room.
const QUEUE_TARGET: f64 = 0.25;
/// The most rounds between two tries of a limit at which the app was full.
const LONGEST_WAIT: u32 = 16;
/// For how many seconds of quicker answers it is remembered that the app can be slow with no queue.
const SLOW_MEMORY: f64 = 60.0;

#[derive(Default)]
struct Round {
    /// Earlier requests were sent under another limit, and say nothing of this one.
    first_sequence: u64,
    done: usize,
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

/// Where the app was last found to be full.
struct Edge {
    limit: usize,
    /// Rounds to stay below it. Once may be chance, so there are none at first; they double each time that it is met again.
    wait: u32,
    waited: u32,
    /// It refuses what is too much, rather than letting it time out.
    is_by_refusal: bool,
}

/// A latency that did not fall with the load, and so is that of the records or the app themselves.
#[derive(Default)]
struct OwnSlowness {
    latency: f64,
    seconds_unseen: f64,
}

pub(super) struct Limit {
    floor: usize,
    ceiling: usize,
    timeout: f64,
    current: usize,
    round: Round,
    /// The app's latency with no queue.
    best: f64,
    own_slowness: OwnSlowness,
    /// The limit doubles until the app has shown where its capacity ends, and then grows by an eighth.
    has_met_capacity: bool,
    /// The limit and the latency when the present queue was first seen.
    queue_seen: Option<(usize, f64)>,
    refusals: Refusals,
    edge: Option<Edge>,
    /// The least that the next cut takes off. It doubles until a round goes well.
    cut: usize,
    /// What the limit was before the cuts that no success has followed yet.
    before_cuts: Option<usize>,
}

impl Limit {
    pub fn new(floor: usize, ceiling: usize, timeout: Duration) -> Self {
        Self {
            floor,
            ceiling,
            timeout: timeout.as_secs_f64(),
            current: START.clamp(floor, ceiling),
            round: Round::default(),
            best: f64::INFINITY,
            own_slowness: OwnSlowness::default(),
            has_met_capacity: false,
            queue_seen: None,
            refusals: Refusals::default(),
            edge: None,
            cut: 1,
            before_cuts: None,
        }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    /// Whether the app refuses more requests than this, whatever kind of try they are.
    pub fn is_apps_capacity(&self) -> bool {
        self.edge.as_ref().is_some_and(|edge| edge.is_by_refusal)
    }

    pub fn note_held_back(&mut self) {
        self.round.has_held_back = true;
    }

    /// The best latency is kept, since the first answers after an outage may meet a queue.
    pub fn restart(&mut self, next_sequence: u64) {
        *self = Self { best: self.best, ..Self::new(self.floor, self.ceiling, Duration::from_secs_f64(self.timeout)) };
        self.set(self.current, next_sequence);
    }

    fn set(&mut self, limit: usize, next_sequence: u64) {
        self.current = limit.min(self.refusals.ceiling()).clamp(self.floor, self.ceiling);
        self.refusals.note_limit(self.current, next_sequence);
        self.round = Round { first_sequence: next_sequence, ..Round::default() };
    }

    pub fn note_done(&mut self, sequence: u64, latency: Duration, next_sequence: u64) {
        self.before_cuts = None;
        self.look_for_habit(sequence, false);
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
        if self.round.done >= self.current {
            self.cut = 1;
            let by_latency = self.limit_by_latency();
            let limit = self.mind_the_edge(by_latency);
            self.set(limit, next_sequence);
        }
    }

    // Refusals and timeouts. Only those of first tries are told: a retry's may belong to its record.

    pub fn note_refused(&mut self, sequence: u64, others_open: usize, next_sequence: u64) {
        self.look_for_habit(sequence, true);
        if self.is_overload(sequence) {
            self.back_away(others_open.min(self.current.saturating_sub(self.cut)), true, next_sequence);
        }
        // It has refused every single request, so fewer would have fared no better.
        if let Some(limit) = self.before_cuts.take_if(|_| others_open == 0) {
            self.forget_capacity();
            self.set(limit, next_sequence);
        }
    }

    fn look_for_habit(&mut self, sequence: u64, is_refusal: bool) {
        if self.refusals.sample(sequence, is_refusal) {
            self.forget_capacity();
        }
    }

    fn forget_capacity(&mut self) {
        self.edge = None;
        self.has_met_capacity = false;
        self.cut = 1;
    }

    pub fn note_timed_out(&mut self, sequence: u64, next_sequence: u64) {
        if self.is_overload(sequence) {
            self.back_away(self.current / 2, false, next_sequence);
        }
    }

    fn is_overload(&mut self, sequence: u64) -> bool {
        sequence >= self.round.first_sequence && self.refusals.note(sequence, self.current)
    }

    fn back_away(&mut self, to: usize, is_by_refusal: bool, next_sequence: u64) {
        let met_again = self.edge.as_ref().filter(|edge| self.current >= edge.limit);
        let wait = met_again.map_or(0, |edge| (2 * edge.wait).clamp(2, LONGEST_WAIT));
        self.edge = Some(Edge { limit: self.current, wait, waited: 0, is_by_refusal });
        self.has_met_capacity = true;
        self.cut = (2 * self.cut).min(self.ceiling);
        if is_by_refusal {
            self.before_cuts.get_or_insert(self.current);
        }
        self.set(to.max(self.current / 2), next_sequence);
    }

    /// Keeps a limit below the edge until it is time to try that again. A round that goes well there does away with it.
    fn mind_the_edge(&mut self, limit: usize) -> usize {
        self.edge.take_if(|edge| self.current >= edge.limit);
        let Some(edge) = self.edge.as_mut().filter(|edge| limit >= edge.limit) else { return limit };
        edge.waited += 1;
        if edge.waited > edge.wait { edge.limit } else { edge.limit - 1 }
    }

    // Latency.

    /// It never falls by more than half in one round.
    fn limit_by_latency(&mut self) -> usize {
        let (mean, error) = self.round.latency();
        let unqueued = self.latency_with_no_queue(mean, error);
        let queue = mean - error - unqueued;
        let target = QUEUE_TARGET.min((self.timeout - unqueued).max(0.0) / 2.0);
        let on_target = (self.current as f64 * (unqueued + target) / (mean - error).max(f64::EPSILON)) as usize;
        if queue > target {
            let (limit_then, mean_then) = *self.queue_seen.get_or_insert((self.current, mean));
            let is_no_faster_at_half = self.current <= limit_then / 2 && mean > 0.75 * mean_then;
            self.has_met_capacity = self.current > 1 && !is_no_faster_at_half;
            if self.has_met_capacity {
                return on_target.max(self.current / 2);
            }
            // What looked like a queue is the app's own speed, so the cuts were for nothing.
            self.best = mean + error;
            self.own_slowness = OwnSlowness { latency: self.best, seconds_unseen: 0.0 };
            self.queue_seen = None;
            return limit_then;
        }
        self.queue_seen = None;
        let step = if self.has_met_capacity { self.current.div_ceil(8) } else { self.current };
        if !self.round.has_held_back {
            self.current
        } else if queue < target / 4.0 {
            self.current + step
        } else {
            on_target.clamp(self.current, self.current + step)
        }
    }

    /// Where quick records and slow ones come in runs, each slow run would otherwise look like a new queue.
    fn latency_with_no_queue(&mut self, mean: f64, error: f64) -> f64 {
        self.best = self.best.min(mean + error);
        let slowness = &mut self.own_slowness;
        slowness.seconds_unseen = if mean < slowness.latency / 2.0 { slowness.seconds_unseen + mean } else { 0.0 };
        if slowness.seconds_unseen > SLOW_MEMORY {
            *slowness = OwnSlowness::default();
        }
        self.best.max(slowness.latency)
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
        Limit::new(1, 64, Duration::from_secs(30))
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
    fn a_full_app_takes_it_down_to_what_was_open_but_not_below_the_floor() {
        for (floor, expected) in [(1, 5), (7, 7)] {
            let mut limit = Limit::new(floor, 64, Duration::from_secs(30));
            (5..8).for_each(|sequence| limit.note_refused(sequence, 5, 8));
            assert_eq!(limit.get(), expected);
        }
    }

    #[test]
    fn an_app_that_refuses_everything_leaves_it_as_it_was() {
        let mut limit = limit();
        (0..8).for_each(|sequence| limit.note_refused(sequence, 7 - sequence as usize, 8));
        assert_eq!(limit.get(), 8);
    }
}
