//! When commits are made. One is open at a time, so that none overtakes another.

use std::time::Duration;

use crate::engine::events::{Commit, CommitResult};
use crate::engine::ids::Time;
use crate::engine::status::CommitCounts;
use crate::engine::timers::Timers;

/// The pause after a refusal. Only a drain commits more often than this.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Commits {
    interval: Duration,
    open: Option<Vec<Commit>>,
    next_regular: Time,
    /// A tick has come, perhaps while a commit was open.
    owes_regular: bool,
    not_before: Time,
    /// The shortest metadata that the broker has refused.
    too_long: usize,
    counts: CommitCounts,
}

impl Commits {
    pub fn new(interval: Duration) -> Self {
        let (next_regular, not_before) = (Time::ZERO, Time::ZERO);
        Self {
            interval,
            open: None,
            next_regular,
            owes_regular: false,
            not_before,
            too_long: usize::MAX,
            counts: CommitCounts::default(),
        }
    }

    /// True once in each interval.
    pub fn tick(&mut self, timers: &mut Timers) -> bool {
        if timers.must_wait_until(self.next_regular) {
            return false;
        }
        self.next_regular = timers.now() + self.interval;
        timers.must_wait_until(self.next_regular);
        self.owes_regular = true;
        true
    }

    /// True once after each tick, as soon as a commit may begin.
    pub fn take_regular(&mut self, timers: &mut Timers) -> bool {
        self.owes_regular && self.may_begin(timers) && std::mem::take(&mut self.owes_regular)
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn may_begin(&self, timers: &mut Timers) -> bool {
        !self.is_open() && !timers.must_wait_until(self.not_before)
    }

    pub fn too_long(&self) -> usize {
        self.too_long
    }

    pub fn begin(&mut self, commits: &[Commit]) {
        self.open = Some(commits.to_vec());
    }

    /// Ends the open commit, and gives each partition's part of it with its result.
    pub fn finish(
        &mut self,
        mut result_of: impl FnMut(&Commit) -> CommitResult,
        now: Time,
    ) -> Vec<(Commit, CommitResult)> {
        let Some(commits) = self.open.take() else { return Vec::new() };
        let mut results = Vec::new();
        for commit in commits {
            let result = result_of(&commit);
            match result {
                CommitResult::Accepted => {}
                CommitResult::MetadataTooLarge if !commit.metadata.is_empty() => {
                    self.too_long = commit.metadata.len().min(self.too_long);
                    self.next_regular = now;
                }
                _ => self.not_before = now + RETRY_PAUSE,
            }
            results.push((commit, result));
        }
        if results.iter().all(|(_, result)| *result == CommitResult::Accepted) {
            self.counts.accepted += 1;
        } else {
            self.counts.refused += 1;
        }
        results
    }

    pub fn counts(&self) -> CommitCounts {
        self.counts
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::events::Bookmark;
    use crate::payload::TopicPartition;

    fn begun() -> Commits {
        let mut commits = Commits::new(Duration::from_secs(1));
        assert!(commits.tick(&mut Timers::at_millis(0)));
        let topic_partition = Arc::new(TopicPartition { topic: "topic".into(), partition: 0 });
        let metadata = "12345".into();
        commits.begin(&[Commit {
            partition: Default::default(),
            topic_partition,
            bookmark: Bookmark::at(1),
            metadata,
        }]);
        commits
    }

    #[test]
    fn one_is_open_at_a_time_and_a_refusal_brings_a_pause() {
        let mut commits = begun();
        assert!(!commits.may_begin(&mut Timers::at_millis(500)));
        commits.finish(|_| CommitResult::Refused, Time::from_millis(500));
        assert!(!commits.may_begin(&mut Timers::at_millis(599)));
        assert!(commits.may_begin(&mut Timers::at_millis(600)));
    }

    #[test]
    fn a_tick_that_comes_while_one_is_open_is_made_up_for() {
        let (mut commits, timers) = (begun(), &mut Timers::at_millis(1000));
        assert!(commits.tick(timers) && !commits.take_regular(timers));
        commits.finish(|_| CommitResult::Accepted, timers.now());
        assert_eq!([commits.take_regular(timers), commits.take_regular(timers)], [true, false]);
    }

    #[test]
    fn metadata_that_was_too_long_is_shortened_at_once() {
        let mut commits = begun();
        commits.finish(|_| CommitResult::MetadataTooLarge, Time::from_millis(5));
        assert_eq!(commits.too_long(), 5);
        assert!(commits.tick(&mut Timers::at_millis(5)));
    }
}
