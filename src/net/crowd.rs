//! The connections of one listener, and the cap on them. Without a cap, idle clients would take the file descriptors
//! that the app's requests and Kafka need.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use slotmap::{DefaultKey, SlotMap};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::lock;

/// How often a wait looks again.
const POLL: Duration = Duration::from_millis(2);

pub struct Crowd {
    cap: usize,
    /// How long a connection must have been idle before it gives way to a new one.
    grace: Duration,
    guests: Mutex<SlotMap<DefaultKey, Guest>>,
}

struct Guest {
    /// `None` while one of its requests is being answered.
    idle_since: Option<Instant>,
    task: Option<AbortHandle>,
}

/// A connection's place in the crowd, given up when dropped.
pub(super) struct Seat {
    crowd: Arc<Crowd>,
    key: DefaultKey,
}

impl Crowd {
    /// At most `most` connections, and at most one in `share` of the files that the process may open.
    pub fn new(most: usize, share: u64, grace: Duration) -> Arc<Self> {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let cap = (files / share).clamp(1, most as u64) as usize;
        Arc::new(Self { cap, grace, guests: Mutex::default() })
    }

    pub(super) fn size(&self) -> usize {
        lock(&self.guests).len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.size() >= self.cap
    }

    /// Runs a connection as a task, once there is room for it.
    pub(super) async fn admit<F: Future<Output: Send> + Send + 'static>(
        self: &Arc<Self>,
        connection: impl FnOnce(Seat) -> F,
    ) {
        while self.is_full() && !self.close_idlest() {
            sleep(POLL).await;
        }
        let key = lock(&self.guests).insert(Guest { idle_since: Some(Instant::now()), task: None });
        let task = tokio::spawn(connection(Seat { crowd: self.clone(), key }));
        if let Some(guest) = lock(&self.guests).get_mut(key) {
            guest.task = Some(task.abort_handle());
        }
        // Lets the connection read its request, and one that was closed give up its file descriptor.
        tokio::task::yield_now().await;
    }

    /// False if none has been idle for long enough.
    fn close_idlest(&self) -> bool {
        let mut guests = lock(&self.guests);
        let idlest = guests.iter().filter_map(|(key, guest)| Some((guest.idle_since?, key))).min();
        let closed = idlest.filter(|(since, _)| since.elapsed() >= self.grace).and_then(|(_, key)| guests.remove(key));
        drop(guests);
        closed.and_then(|guest| guest.task).inspect(AbortHandle::abort).is_some()
    }

    /// Waits until every request has been answered. False if the deadline comes first.
    pub async fn finish(&self, deadline: Instant) -> bool {
        while lock(&self.guests).values().any(|guest| guest.idle_since.is_none()) {
            if Instant::now() >= deadline {
                return false;
            }
            sleep(POLL).await;
        }
        // The last answer has been made, and may not have been written yet.
        sleep(POLL).await;
        true
    }
}

impl Seat {
    pub fn crowd(&self) -> &Arc<Crowd> {
        &self.crowd
    }

    pub fn set_busy(&self, is_busy: bool) {
        if let Some(guest) = lock(&self.crowd.guests).get_mut(self.key) {
            guest.idle_since = (!is_busy).then(Instant::now);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.crowd.guests).remove(self.key);
    }
}
