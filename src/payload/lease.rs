//! Room in memory or on disk that any thread may take, and that comes back by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug)]
pub(super) struct Budget {
    limit: u64,
    used: AtomicU64,
}

impl Budget {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicU64::new(0) })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// `None` if there is no room.
    pub fn lease(self: &Arc<Self>, bytes: u64) -> Option<Lease> {
        let fits = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        self.used.try_update(Relaxed, Relaxed, fits).ok().map(|_| Lease { budget: self.clone(), bytes })
    }
}

/// Room in a budget, given back when dropped.
#[derive(Debug)]
pub(super) struct Lease {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Lease {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// Bytes that give their room back when the last copy of them is dropped.
pub(super) struct Leased<T>(pub T, #[expect(dead_code, reason = "held for its drop")] pub Lease);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Leased<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_comes_back_when_its_lease_is_dropped() {
        let budget = Budget::new(10);
        let lease = budget.lease(6);
        assert!(lease.is_some() && budget.lease(5).is_none());
        drop(lease);
        assert!(budget.lease(10).is_some());
    }
}
