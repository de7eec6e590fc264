//! How the buffer is shared, and when reading stops for a partition that has had its share.
//!
//! All partitions come through one queue. A full one first blocks that queue, which costs nothing if it drains
//! quickly. Otherwise it is paused, which frees the others and costs it its prefetch.

use std::time::Duration;

use super::{Action, Engine, GiveUp, PartitionId, Time};

/// How long a full partition may keep the others' records from idle workers.
const PATIENCE: Duration = Duration::from_millis(20);
/// What it must drain in that time.
const QUICK_DRAIN: u64 = 128 << 10;
/// Untried messages kept at hand beyond one batch. The rest wait, cheaply, in Kafka's client.
const READ_AHEAD: usize = 32;

pub(super) struct Budget {
    size: u64,
    pub held: u64,
    blocked: Option<Blocked>,
}

#[derive(Clone, Copy)]
struct Blocked {
    partition: PartitionId,
    since: Time,
    held: u64,
}

impl Budget {
    pub fn new(size: u64) -> Self {
        Self { size, held: 0, blocked: None }
    }

    /// A quarter of the buffer is divided evenly. Of the rest, a partition may hold twice what it leaves free.
    fn is_over_share(&self, held: u64, partitions: usize) -> bool {
        let (even, pooled) = (self.size / 4 / partitions as u64, self.size - self.size / 4);
        held > even && held / 2 >= pooled.saturating_sub(self.held)
    }

    /// What an assembled message counts for, whose bytes the store holds: large ones should not fill a share alone.
    pub fn stored_charge(&self, size: u64) -> u64 {
        size.min(self.size / 32)
    }
}

impl Engine {
    /// Whether to take another record from Kafka's client now.
    pub fn wants_records(&self) -> bool {
        self.budget.blocked.is_none() && self.actions.is_empty() && self.is_hungry()
    }

    /// Whether the next record's bytes must wait outside the buffer: every partition may hold one, however large.
    pub fn buffer_is_full(&self, record_size: usize) -> bool {
        self.budget.held + record_size as u64 > self.budget.size
    }

    /// An outage reads on, so that its probes get past a run of bad records.
    fn is_hungry(&self) -> bool {
        let enough = READ_AHEAD + self.rules.batch_records;
        !self.paused
            && self.commits.draining.len() < self.partitions.len()
            && self.endpoints.iter().any(|endpoint| {
                endpoint.untried() < enough + endpoint.probes_wanted(&self.rules) || endpoint.outage.is_on()
            })
    }

    fn is_full(&mut self, id: PartitionId) -> bool {
        let count = self.partitions.len();
        let partition = &mut self.partitions[id];
        // The chunks that would empty the ledger lie ahead, and what is set aside never leaves it.
        let ledger_binds = partition.partials == 0 && self.rules.give_up != GiveUp::SetAside;
        self.budget.is_over_share(partition.held, count)
            || ledger_binds && partition.offsets.ledger_is_full(partition.advancing == 0)
    }

    pub(super) fn block_if_full(&mut self, id: PartitionId, now: Time) {
        if self.is_full(id) {
            self.budget.blocked = Some(Blocked { partition: id, since: now, held: self.partitions[id].held });
        }
    }

    pub(super) fn review_blocked(&mut self, now: Time) {
        let Some(Blocked { partition: id, since, held }) = self.budget.blocked else { return };
        let Some(partition) = self.partitions.get(id) else {
            self.budget.blocked = None;
            return;
        };
        let (stalled, drained) = (partition.advancing == 0, partition.held + QUICK_DRAIN <= held);
        if (stalled || drained) && !self.is_full(id) {
            self.budget.blocked = None;
        } else if self.is_hungry() && (stalled || self.due(since + PATIENCE, now)) {
            self.budget.blocked = None;
            let partition = &mut self.partitions[id];
            partition.paused_at = Some(partition.held);
            self.actions.push_back(Action::Pause(id));
        }
    }

    /// Resumes a paused partition once it has room worth a fetch, or nothing else to do.
    pub(super) fn review_paused(&mut self, id: PartitionId) {
        let partition = &self.partitions[id];
        let Some(held) = partition.paused_at else { return };
        let worthwhile = partition.held <= held / 2 || partition.advancing == 0;
        if worthwhile && partition.drain_deadline.is_none() && !self.is_full(id) {
            let partition = &mut self.partitions[id];
            partition.paused_at = None;
            self.actions.extend(partition.resumption(id));
        }
    }
}
