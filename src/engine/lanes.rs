//! Lanes: the messages of one partition that must go in order. Each message links to the one behind it.

use std::collections::HashMap;

use super::{KeyHash, MessageId, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lane(u64);

impl Lane {
    pub fn of(ordering: Ordering, key: Option<KeyHash>) -> Option<Self> {
        match ordering {
            Ordering::Key => key.map(|key| Self(key.0)),
            Ordering::Partition => Some(Self(0)),
            Ordering::None => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    last: HashMap<Lane, MessageId, foldhash::fast::FixedState>,
}

impl Lanes {
    /// Puts a message at the end of its lane, and gives the one before it.
    pub fn join(&mut self, lane: Lane, id: MessageId) -> Option<MessageId> {
        self.last.insert(lane, id)
    }

    /// Forgets a lane whose last message has settled.
    pub fn close(&mut self, lane: Lane) {
        self.last.remove(&lane);
    }

    /// Otherwise every partition would keep the room of its busiest moment.
    pub fn shrink(&mut self) {
        self.last.shrink_to(4 * self.last.len());
    }
}
