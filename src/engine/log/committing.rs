//! Which partitions are committed, and the end of their drains.

use std::collections::BTreeSet;
use std::time::Duration;

use super::partition::Terms;
use crate::engine::events::{Commit, CommitResult, Notice};
use crate::engine::handoff::Demand;
use crate::engine::ids::{PartitionId, Ticket, Time};
use crate::engine::timers::Timers;

use super::Log;

/// How long after a drain's deadline its commit may still be answered.
const COMMIT_GRACE: Duration = Duration::from_secs(2);

impl Log {
    /// The partitions that are to be committed now, if `may_commit`.
    pub fn due_for_commit(&mut self, demand: &impl Demand, timers: &mut Timers) -> Vec<PartitionId> {
        let draining = self.review_drains(demand, timers);
        if !self.partitions.is_empty() && self.commits.tick(timers) {
            // A partition's share grows when others drain, and nothing else tells it so.
            for id in self.partitions.keys().collect::<Vec<_>>() {
                self.resume_if_room(id, demand);
            }
        }
        if self.commits.take_regular(timers) { self.partitions.keys().collect() } else { draining }
    }

    pub fn may_commit(&self, timers: &mut Timers) -> bool {
        self.rules.commits && self.commits.may_begin(timers)
    }

    /// Commits those of these partitions that have changed, and those of the `settling` messages as they will be when these
    /// have settled. If it gives any, `committed` must follow.
    pub fn begin_commit(&mut self, due: &[PartitionId], settling: &[Ticket], now: Time) -> Vec<Commit> {
        let mut ids: BTreeSet<_> = due.iter().copied().collect();
        for &ticket in settling {
            let claim = &mut self.claims[ticket];
            claim.is_settling = true;
            self.in_transaction.push(ticket);
            self.partitions[claim.partition].mark_changed();
            ids.insert(claim.partition);
        }
        let terms = Terms {
            date: self.calendar.second_of(now),
            too_long: self.commits.too_long(),
            needs_whole_ledger: self.rules.exactly_once,
        };
        let take = |id| self.partitions[id].take_commit(id, terms, |ticket| self.claims[ticket].is_settling);
        let commits: Vec<_> = ids.into_iter().filter_map(take).collect();
        if commits.is_empty() {
            self.end_transaction();
        } else {
            self.commits.begin(&commits);
        }
        commits
    }

    fn end_transaction(&mut self) {
        for ticket in self.in_transaction.drain(..) {
            if let Some(claim) = self.claims.get_mut(ticket) {
                claim.is_settling = false;
            }
        }
    }

    /// Lets go of the partitions whose drain is over, and gives those that only wait for their commit.
    fn review_drains(&mut self, demand: &impl Demand, timers: &mut Timers) -> Vec<PartitionId> {
        let (mut over, mut uncommitted) = (Vec::new(), Vec::new());
        for &id in &self.draining {
            let partition = &self.partitions[id];
            let (deadline, open) = (partition.drain_deadline().unwrap_or_default(), demand.load(id).open);
            if open > 0 && timers.must_wait_until(deadline) {
                continue;
            }
            let committed = !self.rules.commits || !partition.offsets().has_changed() && !self.commits.is_open();
            if !committed && timers.must_wait_until(deadline + COMMIT_GRACE) {
                uncommitted.push(id);
                continue;
            }
            if open > 0 || !committed {
                self.notices.push_back(Notice::DrainCutShort {
                    topic_partition: partition.name().clone(),
                    open,
                    committed,
                });
            }
            over.push(id);
        }
        if !over.is_empty() {
            self.lose(&over);
        }
        uncommitted
    }

    /// `result_of` is asked of each partition's commit, in their order.
    pub fn committed(&mut self, result_of: impl FnMut(&Commit) -> CommitResult, now: Time) {
        self.end_transaction();
        for (commit, result) in self.commits.finish(result_of, now) {
            if let Some(partition) = self.partitions.get_mut(commit.partition) {
                partition.note_commit(&commit, result);
            }
        }
    }
}
