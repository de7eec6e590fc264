//! What is remembered of chunked messages that have ended, so that a late chunk of one is known for what it is.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

/// The oldest are forgotten past this. A repeat that comes even later becomes an orphan.
const CAPACITY: usize = 1 << 20;
const ENTRY_OVERHEAD: usize = 160;
/// About 2 MiB of names.
const EVICTED_NAMES: usize = 1 << 16;

/// One reading of one partition, and a message's id.
pub(super) type Name = (u64, Arc<[u8]>);

/// The chunks of messages that were completed lately, which a producer may repeat.
#[derive(Default)]
pub(super) struct Finished {
    /// Of each message's chunks, by index.
    checksums: HashMap<Name, Box<[u32]>>,
    /// The oldest first, each with what it takes.
    order: VecDeque<(Name, usize)>,
    size: usize,
}

impl Finished {
    pub fn remember(&mut self, name: Name, checksums: Box<[u32]>) {
        let size = ENTRY_OVERHEAD + name.1.len() + size_of_val(&*checksums);
        while self.size + size > CAPACITY
            && let Some((oldest, freed)) = self.order.pop_front()
        {
            self.checksums.remove(&oldest);
            self.size -= freed;
        }
        self.checksums.insert(name.clone(), checksums);
        self.order.push_back((name, size));
        self.size += size;
    }

    pub fn forget(&mut self, name: &Name) {
        self.checksums.remove(name);
    }

    pub fn has(&self, name: &Name, index: u32, crc32: u32) -> bool {
        self.checksums.get(name).and_then(|checksums| checksums.get(index as usize)) == Some(&crc32)
    }
}

/// The messages that were given up lately for want of room, by the hashes of their names.
#[derive(Default)]
pub(super) struct Evicted {
    hashes: HashSet<u64>,
    order: VecDeque<u64>,
}

fn hash(name: &Name) -> u64 {
    foldhash::quality::FixedState::default().hash_one(name)
}

impl Evicted {
    pub fn remember(&mut self, name: &Name) {
        if self.order.len() == EVICTED_NAMES
            && let Some(oldest) = self.order.pop_front()
        {
            self.hashes.remove(&oldest);
        }
        self.hashes.insert(hash(name));
        self.order.push_back(hash(name));
    }

    pub fn has(&self, name: &Name) -> bool {
        self.hashes.contains(&hash(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_bytes_of_a_recent_message_are_known() {
        let (mut finished, name) = (Finished::default(), |number: u64| (number, Arc::from(&b"id"[..])));
        (0..10_000).for_each(|number| finished.remember(name(number), [7].into()));
        assert!(finished.has(&name(9999), 0, 7));
        assert!(!finished.has(&name(9999), 0, 8) && !finished.has(&name(0), 0, 7));
    }
}
