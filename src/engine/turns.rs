//! Turns at the fetch. Whenever its prefetch has been full, Kafka's client asks for partitions in one order, so those
//! at the front would take every fetch for as long as they have a backlog. When others have waited through a whole
//! turn, the ones that were read are paused until the rest have had theirs.

use std::time::Duration;

use super::{Action, Engine, Partition, Time};

/// A turn is at least this long, since its end throws away the prefetch.
const TURN_BYTES: u64 = 4 << 20;
/// With nothing to read for this long, those who were waiting have caught up, or cannot be read.
const IDLE: Duration = Duration::from_millis(200);
/// After a turn that brought nothing, as with an open transaction or no leader.
const RESPITE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    CaughtUp,
    Waiting,
    Read,
    Yielded,
}

#[derive(Default)]
pub(super) struct Turns {
    pub bytes: u64,
    /// Since when Kafka's client has had no record.
    pub idle_since: Option<Time>,
    any_yielded: bool,
    not_before: Time,
}

impl Partition {
    fn has_unread(&self) -> bool {
        let position = self.offsets.next_needed().or(self.log_start);
        self.paused_at.is_none() && self.drain_deadline.is_none() && position.is_some() && self.log_end > position
    }
}

impl Engine {
    pub(super) fn take_turns(&mut self, now: Time) {
        let starved =
            self.partitions.values().any(|partition| partition.turn == Turn::Waiting && partition.has_unread());
        if (starved || self.turns.any_yielded) && self.turns.bytes < TURN_BYTES {
            return;
        }
        let yields = starved && now >= self.turns.not_before;
        if !yields {
            self.end_round();
        }
        for (id, partition) in self.partitions.iter_mut().filter(|(_, partition)| partition.turn != Turn::Yielded) {
            partition.turn = match partition.turn {
                _ if !partition.has_unread() => Turn::CaughtUp,
                Turn::Read if yields => {
                    self.actions.push_back(Action::Pause(id));
                    self.turns.any_yielded = true;
                    Turn::Yielded
                }
                _ => Turn::Waiting,
            };
        }
        self.turns.bytes = 0;
    }

    pub(super) fn review_turns(&mut self, now: Time) {
        if self.turns.any_yielded && self.turns.idle_since.is_some_and(|since| self.due(since + IDLE, now)) {
            if self.turns.bytes == 0 {
                self.turns.not_before = now + RESPITE;
            }
            self.end_round();
        }
    }

    fn end_round(&mut self) {
        self.turns.any_yielded = false;
        for (id, partition) in self.partitions.iter_mut().filter(|(_, partition)| partition.turn == Turn::Yielded) {
            partition.turn = Turn::CaughtUp;
            if partition.drain_deadline.is_none() {
                self.actions.extend(partition.resumption(id));
            }
        }
    }
}
