//! Every reason not to read a partition, and the only source of `Pause`, `Resume` and `Seek`. A partition is paused while
//! it has any reason, so that the end of one never resumes it against another.
//!
//! All partitions' records come through one queue. A partition that is full first only blocks that queue, which costs
//! nothing if it drains quickly. Otherwise it is paused, which frees the others and costs it its prefetch.

use std::collections::VecDeque;
use std::time::Duration;

use slotmap::SecondaryMap;

use super::rotation::{Moves, Rotation};
use crate::engine::events::{Action, Bookmark};
use crate::engine::ids::{PartitionId, Time};
use crate::engine::timers::Timers;

/// How long a full partition may keep the others' records from idle workers.
const PATIENCE: Duration = Duration::from_millis(20);
/// What it must drain in that time.
const QUICK_DRAIN: u64 = 128 << 10;

#[derive(Clone, Copy, Default)]
struct Reasons {
    /// It is full; with what it held when it was paused.
    full_with: Option<u64>,
    /// It has stepped aside, so that others are fetched.
    is_aside: bool,
}

impl Reasons {
    fn any(self) -> bool {
        self.full_with.is_some() || self.is_aside
    }
}

/// The full partition at the head of the queue.
#[derive(Clone, Copy)]
struct Blocker {
    id: PartitionId,
    since: Time,
    held: u64,
}

/// How a partition stands with the buffer.
#[derive(Clone, Copy)]
pub(super) struct Fill {
    pub held: u64,
    /// None of its messages is about to settle.
    pub is_stalled: bool,
}

#[derive(Default)]
pub(super) struct Flow {
    reasons: SecondaryMap<PartitionId, Reasons>,
    blocker: Option<Blocker>,
    rotation: Rotation,
    /// Since when Kafka's client has had no record.
    idle_since: Option<Time>,
    actions: VecDeque<Action>,
}

/// Where a partition is read on from.
#[derive(Clone, Copy)]
pub(super) enum NextPlace {
    /// `None` is the log's start.
    From(Option<Bookmark>),
    /// It is being handed over, or is not about to be resumed.
    Nowhere,
}

impl Flow {
    pub fn add(&mut self, id: PartitionId) {
        self.reasons.insert(id, Reasons::default());
        self.rotation.add(id);
    }

    pub fn remove(&mut self, id: PartitionId) {
        self.reasons.remove(id);
        self.rotation.remove(id);
        self.blocker.take_if(|blocker| blocker.id == id);
    }

    /// Whether a record may be taken. One that is taken before a seek has been made might be from the wrong place.
    pub fn is_open(&self) -> bool {
        self.blocker.is_none() && self.actions.is_empty()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn note_read(&mut self, id: PartitionId, bytes: u64) {
        self.idle_since = None;
        self.rotation.note_read(id, bytes);
    }

    pub fn note_idle(&mut self, now: Time) {
        self.idle_since.get_or_insert(now);
    }

    pub fn idle_since(&self) -> Option<Time> {
        self.idle_since
    }

    pub fn seek(&mut self, id: PartitionId, place: Option<Bookmark>) {
        self.actions.retain(|action| !matches!(action, Action::Seek(sought, _) if *sought == id));
        self.actions.push_back(Action::Seek(id, place));
    }

    /// The partition has been emptied, and is read again from here.
    pub fn start_again(&mut self, id: PartitionId, from: Option<Bookmark>) {
        self.blocker.take_if(|blocker| blocker.id == id);
        self.change(id, NextPlace::From(from), |reasons| reasons.full_with = None);
        self.seek(id, from);
    }

    fn change(&mut self, id: PartitionId, next: NextPlace, change: impl FnOnce(&mut Reasons)) {
        let reasons = &mut self.reasons[id];
        let was_paused = reasons.any();
        change(reasons);
        match (was_paused, reasons.any(), next) {
            (false, true, _) => self.actions.push_back(Action::Pause(id)),
            (true, false, NextPlace::From(place)) => {
                self.actions.push_back(Action::Resume(id));
                // Without a seek, the client would take some tenths of a second to fetch again.
                self.seek(id, place);
            }
            _ => {}
        }
    }

    // A partition that is full.

    pub fn block(&mut self, id: PartitionId, held: u64, now: Time) {
        self.blocker = Some(Blocker { id, since: now, held });
    }

    pub fn blocker(&self) -> Option<PartitionId> {
        self.blocker.map(|blocker| blocker.id)
    }

    /// Whether the blocker has drained enough to be read on, or all that it will.
    pub fn blocker_has_drained(&self, fill: Fill) -> bool {
        self.blocker.is_some_and(|blocker| fill.is_stalled || fill.held + QUICK_DRAIN <= blocker.held)
    }

    pub fn unblock(&mut self) {
        self.blocker = None;
    }

    /// Pauses the blocker if it is too slow to wait for, since workers are idle. True if it did.
    pub fn pause_slow_blocker(&mut self, fill: Fill, timers: &mut Timers) -> bool {
        let is_slow = |blocker: &mut Blocker| fill.is_stalled || !timers.must_wait_until(blocker.since + PATIENCE);
        let Some(blocker) = self.blocker.take_if(is_slow) else { return false };
        self.change(blocker.id, NextPlace::Nowhere, |reasons| reasons.full_with = Some(fill.held));
        true
    }

    pub fn is_paused_as_full(&self, id: PartitionId) -> bool {
        self.reasons.get(id).is_some_and(|reasons| reasons.full_with.is_some())
    }

    /// Whether a partition that is paused as full has made room that is worth a fetch, or all that it will.
    pub fn is_worth_resuming(&self, id: PartitionId, fill: Fill) -> bool {
        self.reasons[id].full_with.is_some_and(|held| fill.held <= held / 2 || fill.is_stalled)
    }

    pub fn note_room(&mut self, id: PartitionId, next: NextPlace) {
        self.change(id, next, |reasons| reasons.full_with = None);
    }

    // Sharing the fetches.

    pub fn is_aside(&self, id: PartitionId) -> bool {
        self.reasons[id].is_aside
    }

    pub fn rotate(
        &mut self,
        has_unread: impl Fn(PartitionId) -> bool,
        next: impl Fn(PartitionId) -> NextPlace,
        now: Time,
    ) {
        let wants_fetches = |id| self.reasons[id].full_with.is_none() && has_unread(id);
        let moves = self.rotation.review(wants_fetches, now);
        self.make_moves(moves, next);
    }

    pub fn rotate_if_idle(&mut self, next: impl Fn(PartitionId) -> NextPlace, timers: &mut Timers) {
        let back = self.rotation.review_idle(self.idle_since, timers);
        self.make_moves(Moves { aside: Vec::new(), back }, next);
    }

    fn make_moves(&mut self, moves: Moves, next: impl Fn(PartitionId) -> NextPlace) {
        for id in moves.back {
            self.change(id, next(id), |reasons| reasons.is_aside = false);
        }
        for id in moves.aside {
            self.change(id, NextPlace::Nowhere, |reasons| reasons.is_aside = true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: NextPlace = NextPlace::From(Some(Bookmark { offset: 7, leader_epoch: None }));
    const DRAINING: Fill = Fill { held: 1 << 20, is_stalled: false };

    fn blocked() -> (Flow, PartitionId) {
        let (mut flow, id) = (Flow::default(), slotmap::SlotMap::with_key().insert(()));
        flow.add(id);
        flow.block(id, DRAINING.held, Time::ZERO);
        (flow, id)
    }

    fn actions(flow: &mut Flow) -> Vec<&'static str> {
        let name = |action| match action {
            Action::Pause(_) => "pause",
            Action::Resume(_) => "resume",
            _ => "seek",
        };
        std::iter::from_fn(|| flow.poll_action()).map(name).collect()
    }

    #[test]
    fn a_full_partition_blocks_for_a_moment_and_is_then_paused() {
        let (mut flow, _) = blocked();
        assert!(!flow.pause_slow_blocker(DRAINING, &mut Timers::at_millis(19)) && !flow.is_open());
        assert!(flow.pause_slow_blocker(DRAINING, &mut Timers::at_millis(20)));
        assert_eq!(actions(&mut flow), ["pause"]);
        assert!(flow.is_open());
    }

    #[test]
    fn a_partition_is_resumed_only_when_its_last_reason_ends() {
        let (mut flow, id) = blocked();
        flow.pause_slow_blocker(Fill { is_stalled: true, ..DRAINING }, &mut Timers::at_millis(0));
        flow.make_moves(Moves { aside: vec![id], back: Vec::new() }, |_| HERE);
        flow.note_room(id, HERE);
        assert_eq!(actions(&mut flow), ["pause"]);
        flow.make_moves(Moves { aside: Vec::new(), back: vec![id] }, |_| HERE);
        assert_eq!(actions(&mut flow), ["resume", "seek"]);
    }
}
