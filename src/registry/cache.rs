//! What has been looked up, within a bound. That which was used longest ago goes first.

use std::hash::Hash;
use std::time::{Duration, Instant};

use foldhash::HashMap;

/// What an entry counts for beside its schema's text.
const OVERHEAD: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Life {
    Endless,
    Until(Instant),
    /// Counted from its first use, so that a message that waited for it gets it, however late it comes back. Such entries
    /// make room first, so that a flood of unknown ids drives out no schema.
    Brief(Duration),
}

struct Entry<V> {
    value: V,
    size: usize,
    life: Life,
    is_brief: bool,
    used: u64,
}

pub(super) struct Cache<K, V> {
    entries: HashMap<K, Entry<V>>,
    size: usize,
    room: usize,
    uses: u64,
}

impl<K: Hash + Eq + Clone, V> Cache<K, V> {
    pub fn new(room: usize) -> Self {
        Self { entries: HashMap::default(), size: 0, room, uses: 0 }
    }

    /// With whether it is still fresh.
    pub fn get(&mut self, key: &K) -> Option<(&V, bool)> {
        let entry = self.entries.get_mut(key)?;
        self.uses += 1;
        entry.used = self.uses;
        let is_stale = matches!(entry.life, Life::Until(end) if end <= Instant::now());
        if let Life::Brief(span) = entry.life {
            entry.life = Life::Until(Instant::now() + span);
        }
        Some((&entry.value, !is_stale))
    }

    pub fn insert(&mut self, key: K, value: V, size: usize, life: Life) {
        let size = size + OVERHEAD;
        self.remove(&key);
        while self.size + size > self.room {
            let oldest = self.entries.iter().min_by_key(|(_, entry)| (!entry.is_brief, entry.used));
            let Some(oldest) = oldest.map(|(key, _)| key.clone()) else { break };
            self.remove(&oldest);
        }
        self.size += size;
        self.uses += 1;
        self.entries
            .insert(key, Entry { value, size, life, is_brief: matches!(life, Life::Brief(_)), used: self.uses });
    }

    fn remove(&mut self, key: &K) {
        self.size -= self.entries.remove(key).map_or(0, |entry| entry.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brief_entry_is_fresh_for_its_first_use_and_makes_room_before_the_least_used() {
        let mut cache = Cache::new(3 * OVERHEAD);
        cache.insert('a', (), 0, Life::Until(Instant::now()));
        cache.insert('b', (), 0, Life::Endless);
        cache.insert('c', (), 0, Life::Brief(Duration::ZERO));
        assert_eq!(['a', 'c', 'c'].map(|key| cache.get(&key).unwrap().1), [false, true, false]);
        cache.insert('d', (), 0, Life::Endless);
        cache.insert('e', (), 0, Life::Endless);
        assert_eq!("abcde".chars().filter(|key| cache.get(key).is_some()).collect::<String>(), "ade");
    }
}
