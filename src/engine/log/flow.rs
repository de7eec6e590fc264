//! Every reason not to read a partition, and the only source of `Pause`, `Resume` and `Seek`.

use std::collections::{BTreeSet, VecDeque};

use slotmap::SecondaryMap;

use crate::engine::events::Action;
use crate::engine::ids::{PartitionId, Time};
use crate::engine::timers::Timers;

/// A partition has one at a time, since it is offered no record while it has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    BufferFull,
    LedgerFull,
    TooManyPartials,
    /// Its next record is not due before this time.
    Delay(Time),
    Draining,
}

impl Stop {
    /// Whether it ends when some of the partition's messages settle.
    pub fn is_for_room(self) -> bool {
        matches!(self, Self::BufferFull | Self::LedgerFull | Self::TooManyPartials)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::BufferFull => "buffer_full",
            Self::LedgerFull => "ledger_full",
            Self::TooManyPartials => "too_many_partial_messages",
            Self::Delay(_) => "workers.delay",
            Self::Draining => "draining",
        }
    }
}

#[derive(Default)]
pub(super) struct Flow {
    stops: SecondaryMap<PartitionId, Stop>,
    delays: BTreeSet<(Time, PartitionId)>,
    /// Since when there has been no record to read.
    idle_since: Option<Time>,
    actions: VecDeque<Action>,
}

impl Flow {
    pub fn stop_of(&self, id: PartitionId) -> Option<Stop> {
        self.stops.get(id).copied()
    }

    /// Pauses a partition, changes the reason for its pause, or with `None` resumes it.
    pub fn set_stop(&mut self, id: PartitionId, stop: Option<Stop>) {
        match (self.take_stop(id), stop) {
            (None, Some(_)) => self.actions.push_back(Action::Pause(id)),
            (Some(_), None) => self.actions.push_back(Action::Resume(id)),
            _ => {}
        }
        if let Some(Stop::Delay(due)) = stop {
            self.delays.insert((due, id));
        }
        self.stops.extend(stop.map(|stop| (id, stop)));
    }

    /// Forgets a partition's reason, and resumes nothing.
    pub fn take_stop(&mut self, id: PartitionId) -> Option<Stop> {
        let stop = self.stops.remove(id);
        if let Some(Stop::Delay(due)) = stop {
            self.delays.remove(&(due, id));
        }
        stop
    }

    pub fn seek(&mut self, id: PartitionId) {
        self.actions.push_back(Action::Seek(id));
    }

    /// Whether a record may be taken. Until the actions are carried out, it might be from the wrong place or partition.
    pub fn is_open(&self) -> bool {
        self.actions.is_empty()
    }

    pub fn poll_action(&mut self, timers: &mut Timers) -> Option<Action> {
        while let Some(&(_, id)) = self.delays.first().filter(|(due, _)| !timers.must_wait_until(*due)) {
            self.set_stop(id, None);
        }
        self.actions.pop_front()
    }

    pub fn note_read(&mut self) {
        self.idle_since = None;
    }

    pub fn note_idle(&mut self, now: Time) {
        self.idle_since.get_or_insert(now);
    }

    pub fn idle_since(&self) -> Option<Time> {
        self.idle_since
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn actions(flow: &mut Flow, millis: u64) -> Vec<&'static str> {
        let name = |action| if matches!(action, Action::Pause(_)) { "pause" } else { "resume" };
        std::iter::from_fn(|| flow.poll_action(&mut Timers::at_millis(millis))).map(name).collect()
    }

    #[test]
    fn a_delay_ends_by_itself_unless_another_reason_has_taken_its_place() {
        let (mut flow, id) = (Flow::default(), slotmap::SlotMap::with_key().insert(()));
        flow.set_stop(id, Some(Stop::Delay(Time::from_millis(10))));
        assert!(!flow.is_open());
        assert_eq!([actions(&mut flow, 9), actions(&mut flow, 10)], [["pause"], ["resume"]]);
        flow.set_stop(id, Some(Stop::Delay(Time::from_millis(20))));
        flow.set_stop(id, Some(Stop::Draining));
        assert_eq!(actions(&mut flow, 30), ["pause"]);
    }
}
