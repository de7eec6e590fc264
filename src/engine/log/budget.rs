//! How the buffer is shared among partitions.
//!
//! A quarter is divided evenly, so that each partition can always hold something. The rest is shared. A partition alone
//! may fill two thirds of the shared part, so that a stuck one always leaves room for others. With 12 MiB shared, a first
//! stuck partition stops at 8 MiB, a second at 2.7 MiB, and so on.

use slotmap::SecondaryMap;

use crate::engine::ids::PartitionId;
use crate::payload::{Content, Part};

/// What a message takes beside its bytes: its entries in both halves of the engine, its lane and its place in a queue.
const MESSAGE_OVERHEAD: u64 = 384;

pub(super) struct Budget {
    size: u64,
    held: SecondaryMap<PartitionId, u64>,
    /// The sum of `held`.
    total: u64,
}

impl Budget {
    pub fn new(size: u64) -> Self {
        Self { size, held: SecondaryMap::new(), total: 0 }
    }

    /// Gives a partition an empty share, in place of any that it had.
    pub fn open(&mut self, id: PartitionId) {
        self.total -= self.held.insert(id, 0).unwrap_or(0);
    }

    pub fn close(&mut self, id: PartitionId) {
        self.total -= self.held.remove(id).unwrap_or(0);
    }

    /// Charges a message to its partition, and gives the amount to `refund` later.
    pub fn charge(&mut self, id: PartitionId, content: &Content) -> u64 {
        let amount = MESSAGE_OVERHEAD + self.size_of(content);
        self.held[id] += amount;
        self.total += amount;
        amount
    }

    fn size_of(&self, content: &Content) -> u64 {
        let content = match content {
            Content::Plain(record) => return record.size() as u64,
            Content::Parts(content) => content,
        };
        // The store has its own budgets for chunks and for what is spilled. They count for a little here too, so that
        // reading stops after a few dozen large messages, and no single one fills a share.
        let stored = content.size().min(self.size / 32);
        let in_buffer = if content.chunked { 0 } else { content.parts.iter().map(|part| part.resident() as u64).sum() };
        (content.parts.len() * size_of::<Part>()) as u64 + stored.max(in_buffer)
    }

    pub fn refund(&mut self, id: PartitionId, amount: u64) {
        self.held[id] -= amount;
        self.total -= amount;
    }

    pub fn is_empty(&self, id: PartitionId) -> bool {
        self.held[id] == 0
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.total + bytes <= self.size
    }

    /// `elsewhere` is what else takes room in the shared part.
    pub fn is_over_share(&self, id: PartitionId, elsewhere: u64) -> bool {
        let held = self.held[id];
        let shared_and_free = (self.size - self.size / 4).saturating_sub(self.total + elsewhere);
        held / 2 >= shared_and_free && held > self.size / 4 / self.held.len() as u64
    }

    pub fn check_invariants(&self, charged: impl Fn(PartitionId) -> u64) {
        assert!(
            self.held.iter().all(|(id, &held)| held == charged(id)),
            "a partition's share is not its messages' sum"
        );
        assert_eq!(self.total, self.held.values().sum::<u64>());
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;
    use crate::payload::Record;

    /// Charges small messages until the partition is over its share, and gives what it holds then, in KiB.
    fn fill(budget: &mut Budget, id: PartitionId) -> u64 {
        while !budget.is_over_share(id, 0) {
            budget.charge(id, &Content::Plain(Record::default()));
        }
        budget.held[id] >> 10
    }

    #[test]
    fn each_stuck_partition_leaves_room_for_the_next_and_all_get_an_even_share() {
        let (mut budget, mut partitions) = (Budget::new(16 << 20), SlotMap::with_key());
        let ids: Vec<PartitionId> = (0..8).map(|_| partitions.insert(())).collect();
        ids.iter().for_each(|&id| budget.open(id));
        let held: Vec<_> = ids.iter().map(|&id| fill(&mut budget, id)).collect();
        assert_eq!(held, [8192, 2730, 910, 512, 512, 512, 512, 512]);
        budget.close(ids[0]);
        assert!(!budget.is_over_share(ids[1], 0));
    }
}
