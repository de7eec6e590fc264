//! What has been looked up, within a bound. That which was used longest ago goes first.

use std::hash::Hash;
use std::time::Instant;

use foldhash::HashMap;

/// What an entry counts for beside its schema's text.
const OVERHEAD: usize = 1024;

struct Entry<V> {
    value: V,
    size: usize,
    stale_at: Option<Instant>,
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
        Some((&entry.value, entry.stale_at.is_none_or(|time| Instant::now() < time)))
    }

    pub fn insert(&mut self, key: K, value: V, size: usize, stale_at: Option<Instant>) {
        let size = size + OVERHEAD;
        self.remove(&key);
        while self.size + size > self.room {
            // What goes stale by itself goes first, so that a flood of unknown ids drives out no schema.
            let oldest = self.entries.iter().min_by_key(|(_, entry)| (entry.stale_at.is_none(), entry.used));
            let Some(oldest) = oldest.map(|(key, _)| key.clone()) else { break };
            self.remove(&oldest);
        }
        (self.size, self.uses) = (self.size + size, self.uses + 1);
        self.entries.insert(key, Entry { value, size, stale_at, used: self.uses });
    }

    fn remove(&mut self, key: &K) {
        self.size -= self.entries.remove(key).map_or(0, |entry| entry.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_goes_stale_goes_first_and_then_the_least_used() {
        let mut cache = Cache::new(3 * OVERHEAD);
        cache.insert('a', (), 0, None);
        cache.insert('b', (), 0, None);
        cache.insert('c', (), 0, Some(Instant::now()));
        assert_eq!([cache.get(&'a').map(|it| it.1), cache.get(&'c').map(|it| it.1)], [Some(true), Some(false)]);
        cache.insert('d', (), 0, None);
        cache.insert('e', (), 0, None);
        assert_eq!("abcde".chars().filter(|key| cache.get(key).is_some()).collect::<String>(), "ade");
    }
}
