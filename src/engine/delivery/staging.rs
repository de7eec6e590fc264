//! The decode step's queue for one endpoint. Messages are decoded only a little ahead of their requests, because a
//! decoded body may be far larger than the record that the buffer was charged for.

use std::collections::VecDeque;

use slotmap::SecondaryMap;

use super::messages::Entry;
use crate::engine::events::Try;
use crate::engine::ids::Ticket;
use crate::payload::{BLOCK, Content, Whole};

/// Large messages that may be decoded and not yet sent.
const LARGE_AT_ONCE: u64 = 4;
/// The same for small ones, however large they turn out.
const SMALL_AT_LEAST: u64 = 16;

/// Each kind of message has room of its own, so that none starves another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Small,
    Large,
    Retry,
}

impl Stage {
    pub fn of(entry: &Entry) -> Self {
        match &entry.message().content {
            _ if entry.history().kind() != Try::First => Self::Retry,
            Content::Parts(content) if content.size() > BLOCK as u64 => Self::Large,
            _ => Self::Small,
        }
    }
}

#[derive(Default)]
struct Room {
    queue: VecDeque<Ticket>,
    /// The sum of its messages' shares.
    used: u64,
}

pub(super) struct Staging {
    /// The bytes that each stage may hold.
    size: u64,
    small: Room,
    large: Room,
    retry: Room,
    /// What each message holds of its stage, from the start of its decoding until it is sent.
    shares: SecondaryMap<Ticket, (Stage, u64)>,
    /// What recent small messages came to once decoded: the guess for the next.
    typical_size: u64,
}

impl Staging {
    pub fn new(buffer_size: u64) -> Self {
        Self {
            size: (buffer_size / 8).max(LARGE_AT_ONCE),
            small: Room::default(),
            large: Room::default(),
            retry: Room::default(),
            shares: SecondaryMap::new(),
            typical_size: BLOCK as u64,
        }
    }

    fn room(&mut self, stage: Stage) -> &mut Room {
        match stage {
            Stage::Small => &mut self.small,
            Stage::Large => &mut self.large,
            Stage::Retry => &mut self.retry,
        }
    }

    pub fn push(&mut self, stage: Stage, ticket: Ticket) {
        self.room(stage).queue.push_back(ticket);
    }

    pub fn is_empty(&self) -> bool {
        self.small.queue.is_empty() && self.large.queue.is_empty() && self.retry.queue.is_empty()
    }

    pub fn small_queued(&self) -> usize {
        self.small.queue.len()
    }

    /// The next message that there is room to decode, with a guess at its size. Probes want the newest first.
    pub fn take(&mut self, newest_first: bool) -> Option<(Ticket, u64)> {
        let size = self.size;
        let (stage, ticket) = [Stage::Small, Stage::Large, Stage::Retry].into_iter().find_map(|stage| {
            let room = Some(self.room(stage)).filter(|room| room.used < size)?;
            let ticket =
                if newest_first && stage != Stage::Retry { room.queue.pop_back() } else { room.queue.pop_front() };
            Some((stage, ticket?))
        })?;
        let guess = if stage == Stage::Small { self.typical_size } else { u64::MAX };
        self.set_share(ticket, stage, guess);
        Some((ticket, guess))
    }

    /// A message has been decoded, so its size is known. One that was decoded to follow another has no share.
    pub fn note_size(&mut self, ticket: Ticket, size: u64) {
        let Some(&(stage, _)) = self.shares.get(ticket) else { return };
        if stage == Stage::Small {
            self.typical_size = size.max(self.typical_size / 2);
        }
        if stage != Stage::Large {
            self.set_share(ticket, stage, size);
        }
    }

    /// A share is capped, because a large body lies on disk and not in memory.
    fn set_share(&mut self, ticket: Ticket, stage: Stage, size: u64) {
        self.release(ticket);
        let largest = self.size / if stage == Stage::Small { SMALL_AT_LEAST } else { LARGE_AT_ONCE };
        let share = size.saturating_add(size_of::<Whole>() as u64).min(largest).max(1);
        self.room(stage).used += share;
        self.shares.insert(ticket, (stage, share));
    }

    pub fn release(&mut self, ticket: Ticket) {
        if let Some((stage, share)) = self.shares.remove(ticket) {
            self.room(stage).used -= share;
        }
    }

    pub fn retain(&mut self, keep: impl Fn(Ticket) -> bool) {
        for room in [&mut self.small, &mut self.large, &mut self.retry] {
            room.queue.retain(|&ticket| keep(ticket));
        }
    }

    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        [&self.small, &self.large, &self.retry].into_iter().flat_map(|room| &room.queue).copied()
    }

    pub fn check_invariants(&self, may_hold_share: impl Fn(Ticket) -> bool) {
        assert!(self.shares.keys().all(may_hold_share), "a share of a stage was never given back");
        let shares: u64 = self.shares.values().map(|(_, share)| share).sum();
        assert_eq!(shares, self.small.used + self.large.used + self.retry.used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn staging_with(stages: &[(Stage, usize)]) -> Staging {
        let (mut staging, mut tickets) = (Staging::new(16 << 20), slotmap::SlotMap::with_key());
        for &(stage, count) in stages {
            (0..count).for_each(|_| staging.push(stage, tickets.insert(())));
        }
        staging
    }

    fn take_all(staging: &mut Staging) -> Vec<Ticket> {
        std::iter::from_fn(|| staging.take(false)).map(|(ticket, _)| ticket).collect()
    }

    #[test]
    fn a_few_large_messages_are_decoded_ahead_and_keep_no_small_one_waiting() {
        let mut staging = staging_with(&[(Stage::Large, 10), (Stage::Small, 1)]);
        let taken = take_all(&mut staging);
        assert_eq!((taken.len(), staging.small_queued()), (5, 0));
        staging.release(taken[4]);
        assert_eq!(take_all(&mut staging).len(), 1);
    }

    #[test]
    fn more_are_decoded_ahead_once_they_prove_small() {
        let mut staging = staging_with(&[(Stage::Small, 1000)]);
        let taken = take_all(&mut staging);
        assert!(taken.len() <= 32);
        taken.iter().for_each(|&ticket| staging.note_size(ticket, 100));
        assert_eq!(taken.len() + take_all(&mut staging).len(), 1000);
    }
}
