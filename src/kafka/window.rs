//! Bounds the bytes that a producer has sent and the brokers have not yet acknowledged.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::lock;

/// One larger record may go alone.
const SIZE: usize = 8 << 20;
const RECORD_OVERHEAD: usize = 256;

#[derive(Default)]
struct Use {
    taken: usize,
    /// Waking nobody costs a system call too.
    is_awaited: bool,
}

#[derive(Default)]
pub(super) struct Window {
    used: Mutex<Use>,
    freed: Condvar,
}

/// Bytes of the window, given back when dropped.
pub(super) struct Room {
    window: Arc<Window>,
    size: usize,
}

impl Window {
    pub fn has_room(&self) -> bool {
        lock(&self.used).taken < SIZE
    }

    /// Unless it `may_wait`, it takes the room whether or not there is any.
    pub fn take(self: &Arc<Self>, record_size: usize, may_wait: bool) -> Room {
        let size = record_size + RECORD_OVERHEAD;
        let is_full = |used: &mut Use| {
            let is_full = may_wait && used.taken > 0 && used.taken + size > SIZE;
            used.is_awaited |= is_full;
            is_full
        };
        self.freed.wait_while(lock(&self.used), is_full).unwrap_or_else(PoisonError::into_inner).taken += size;
        Room { window: self.clone(), size }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut used = lock(&self.window.used);
        used.taken -= self.size;
        if std::mem::take(&mut used.is_awaited) {
            self.window.freed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_waits_until_there_is_room_for_it() {
        let window = Arc::new(Window::default());
        let large = window.take(2 * SIZE, true);
        assert!(!window.has_room());
        std::thread::scope(|scope| {
            let next = scope.spawn(|| window.take(1, true));
            drop(large);
            assert_eq!(next.join().unwrap().size, 1 + RECORD_OVERHEAD);
        });
        assert!(window.has_room());
    }
}
