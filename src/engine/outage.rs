//! Tells an app that is down from records that are bad.
//!
//! Requests are known by their sequence, because answers overtake each other: a slow success from before a bad
//! deploy says nothing about the failures that were sent after it.

use std::time::Duration;

use super::Time;

const FIRST_PROBE_GAP: Duration = Duration::from_millis(50);
const MAX_PROBE_GAP: Duration = Duration::from_secs(5);

pub(super) struct Outage {
    after: usize,
    /// First tries that failed and that no later success has answered for.
    failures: Vec<u64>,
    latest_success: Option<u64>,
    /// Requests before this one went out before the last outage was known to be over.
    trusted_from: u64,
    current: Option<Probing>,
}

struct Probing {
    /// The last request that failed; only a later one's success ends the outage.
    since: u64,
    next_probe: Time,
    gap: Duration,
    open_probe: Option<u64>,
}

impl Outage {
    pub fn new(after: usize) -> Self {
        Self { after, failures: Vec::new(), latest_success: None, trusted_from: 0, current: None }
    }

    pub fn is_on(&self) -> bool {
        self.current.is_some()
    }

    /// Whether this request's failure may be held against its records.
    pub fn trusts(&self, sequence: u64) -> bool {
        !self.is_on() && sequence >= self.trusted_from
    }

    /// Whether a request sent after this one has succeeded.
    pub fn overtaken(&self, sequence: u64) -> bool {
        self.latest_success > Some(sequence)
    }

    /// True if the outage is over.
    pub fn succeeded(&mut self, sequence: u64) -> bool {
        self.latest_success = self.latest_success.max(Some(sequence));
        self.failures.retain(|&failure| Some(failure) > self.latest_success);

        self.current.as_ref().is_some_and(|probing| sequence > probing.since)
    }

    /// True if these first tries begin an outage.
    pub fn failed(&mut self, sequence: u64, first_tries: usize, now: Time) -> bool {
        if let Some(probing) = &mut self.current {
            probing.since = probing.since.max(sequence);
        } else if self.trusts(sequence) {
            self.failures.extend(std::iter::repeat_n(sequence, first_tries));
        }
        self.failures.len() >= self.after && self.begin(sequence, now)
    }

    /// False if there is one already, or this request is from before the last one ended.
    pub fn begin(&mut self, sequence: u64, now: Time) -> bool {
        let begins = self.trusts(sequence);
        if begins {
            let since = self.failures.drain(..).fold(sequence, u64::max);
            self.current = Some(Probing { since, next_probe: now, gap: FIRST_PROBE_GAP, open_probe: None });
        }
        begins
    }

    /// False if there was none. Requests from `trusted_from` on are judged as usual.
    pub fn end(&mut self, trusted_from: u64) -> bool {
        let ended = self.current.take().is_some();
        if ended {
            self.trusted_from = trusted_from;
        }
        ended
    }

    /// `None` while a probe is open.
    pub fn next_probe(&self) -> Option<Time> {
        self.current.as_ref().filter(|probing| probing.open_probe.is_none()).map(|probing| probing.next_probe)
    }

    pub fn sent(&mut self, sequence: u64, now: Time) {
        if let Some(probing) = &mut self.current {
            probing.open_probe = Some(sequence);
            probing.next_probe = now + probing.gap;
            probing.gap = (probing.gap * 2).min(MAX_PROBE_GAP);
        }
    }

    pub fn answered(&mut self, sequence: u64, sent_at: Time, retry_after: Option<Duration>) {
        if let Some(probing) = self.current.as_mut().filter(|probing| probing.open_probe == Some(sequence)) {
            probing.open_probe = None;
            probing.next_probe = probing.next_probe.max(sent_at + retry_after.unwrap_or_default().min(MAX_PROBE_GAP));
        }
    }
}
