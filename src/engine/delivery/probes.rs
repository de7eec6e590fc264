//! The pace of requests in an outage: one at a time, at growing gaps.

use std::time::Duration;

use crate::engine::events::{Class, Request, Try};
use crate::engine::ids::Time;

const FIRST_GAP: Duration = Duration::from_millis(25);
const LONGEST_GAP: Duration = Duration::from_secs(5);

pub(super) struct Probes {
    next_at: Time,
    gap: Duration,
    /// The sequence of the probe that is open.
    open: Option<u64>,
}

/// How many probes it takes for the gap to double. An app that is away or busy is soon left in peace. One that refuses
/// a message that it has never seen may be meeting a run of bad records, and only more probes can get past those.
fn probes_to_double(kind: Try, class: Class) -> f64 {
    match (kind, class) {
        (_, Class::SurelyRejected) => f64::INFINITY,
        (Try::First | Try::Split, Class::Rejected) => 32.0,
        (Try::First | Try::Split, Class::Failed) => 16.0,
        _ => 1.0,
    }
}

impl Probes {
    pub fn starting_at(now: Time) -> Self {
        Self { next_at: now, gap: FIRST_GAP, open: None }
    }

    /// `None` while one is open.
    pub fn next_at(&self) -> Option<Time> {
        self.open.is_none().then_some(self.next_at)
    }

    pub fn sent(&mut self, sequence: u64) {
        self.open = Some(sequence);
    }

    /// Any request has ended; `class` is `None` for a success.
    pub fn ended(&mut self, request: &Request, class: Option<Class>, random: &mut fastrand::Rng) {
        let (Some(_), Some(class)) = (self.open.take_if(|open| *open == request.sequence), class) else { return };
        let asked = if let Class::Later(Some(wait)) = class { wait.min(LONGEST_GAP) } else { Duration::ZERO };
        // Sidecars that share an app would otherwise probe in step for ever, each meeting the harm that another has done.
        let jitter = if self.gap == LONGEST_GAP { 0.8 + random.f64() / 5.0 } else { 1.0 };
        self.next_at = request.sent_at + self.gap.mul_f64(jitter).max(asked);
        self.gap = self.gap.mul_f64(probes_to_double(request.kind, class).recip().exp2()).min(LONGEST_GAP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gap_after(count: u64, kind: Try, class: Class) -> u128 {
        let mut probes = Probes::starting_at(Time::ZERO);
        for sequence in 0..=count {
            probes.sent(sequence);
            assert_eq!(probes.next_at(), None);
            let request = Request { endpoint: 0, parcels: Vec::new(), sent_at: Time::ZERO, kind, sequence, size: 0 };
            probes.ended(&request, Some(class), &mut fastrand::Rng::with_seed(1));
        }
        probes.next_at().unwrap().as_millis()
    }

    #[test]
    fn the_gap_grows_quickly_for_an_app_that_is_away_and_slowly_through_bad_records() {
        assert_eq!(gap_after(3, Try::First, Class::Unreachable), 200);
        assert!((4000..5000).contains(&gap_after(30, Try::Retry, Class::Rejected)));
        assert_eq!(gap_after(33, Try::First, Class::Rejected), 51);
        assert_eq!(gap_after(100, Try::First, Class::SurelyRejected), 25);
    }

    #[test]
    fn a_probe_waits_as_long_as_the_app_asks() {
        assert_eq!(gap_after(0, Try::First, Class::Later(Some(Duration::from_secs(2)))), 2000);
    }
}
