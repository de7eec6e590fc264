//! The names that both halves of the engine use for the same things.

use std::hash::BuildHasher;
use std::time::Duration;

/// Time since the engine was made.
pub type Time = Duration;

slotmap::new_key_type! {
    /// One assignment of a partition. An id is never used again, so it fences whatever outlives the assignment.
    pub struct PartitionId;
    /// One pending message. The log hands it out with the message, and takes it back when the message is settled.
    /// It is never used again either, so an answer that comes too late finds nothing to settle.
    pub struct Ticket;
}

/// Keys that collide share a lane, which only orders more than was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KeyHash(u64);

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(key))
    }
}
