//! Partitions coming and going, and their commits. A stop is a revoke of everything.

use std::sync::Arc;
use std::time::Duration;

use super::lanes::Lanes;
use super::ledger::{self, Identity};
use super::message::State;
use super::offsets::Offsets;
use super::{Action, Bookmark, Commit, CommitResult, Engine, Holder, Notice, Partition, PartitionId, Time, Turn};
use crate::payload::Origin;

/// How long after the drain's deadline its commit may still be answered.
const COMMIT_GRACE: Duration = Duration::from_secs(2);
/// The pause before a refused commit is made again during a drain.
const COMMIT_RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Commits {
    open: Option<Vec<Commit>>,
    next_regular: Time,
    not_before: Time,
    /// The shortest metadata that the broker has refused.
    too_long: Option<usize>,
    /// Partitions that are being handed over.
    pub draining: Vec<PartitionId>,
}

impl Engine {
    /// Takes a partition with its committed offset and metadata. Gives where to read from: `None` is the log's start.
    pub fn assign(
        &mut self,
        origin: Origin,
        mut identity: Identity,
        committed: Option<(Bookmark, &[u8])>,
    ) -> (PartitionId, Option<i64>) {
        let origin = Arc::new(origin);
        let mut start = committed.map(|(bookmark, _)| bookmark.offset);
        let mut inherited = Vec::new();
        match committed.and_then(|(bookmark, metadata)| ledger::decode(identity, bookmark.offset, metadata)) {
            Some(ledger) if identity.differs_from(ledger.topic) => {
                start = None;
                self.notify(Notice::Rewound {
                    origin: origin.clone(),
                    why: "its commit is from a deleted topic of the same name",
                });
            }
            Some(ledger) => {
                identity.topic = identity.topic.max(ledger.topic);
                inherited = ledger.settled;
            }
            None => {}
        }
        let leader_epoch = committed.and_then(|(bookmark, _)| bookmark.leader_epoch).filter(|_| start.is_some());
        self.epochs += 1;
        let id = self.partitions.insert(Partition {
            tally: self.counts.tally(&origin.topic),
            origin,
            identity,
            epoch: self.epochs,
            offsets: Offsets::new(start, inherited),
            lanes: Lanes::default(),
            last_read: None,
            leader_epoch,
            is_unverified: leader_epoch.is_some(),
            held: 0,
            partials: 0,
            open: 0,
            advancing: 0,
            paused_at: None,
            turn: Turn::CaughtUp,
            drain_deadline: None,
            committed: start,
            log_start: None,
            log_end: None,
        });
        (id, start)
    }

    /// Stops sending these partitions' records. Each is `owned` until its open requests are done and it is committed.
    pub fn revoke(&mut self, ids: &[PartitionId], now: Time) {
        for &id in ids {
            if let Some(partition) = self.partitions.get_mut(id).filter(|partition| partition.drain_deadline.is_none())
            {
                partition.drain_deadline = Some(now + self.rules.drain_timeout);
                self.commits.draining.push(id);
            }
        }
        self.prune_queues();
    }

    /// Forgets partitions that another member may own already. Nothing is committed.
    pub fn lose(&mut self, ids: &[PartitionId]) {
        for &id in ids {
            if self.partitions.contains_key(id) {
                self.discard(id);
                self.partitions.remove(id);
            }
        }
        self.commits.draining.retain(|&id| self.partitions.contains_key(id));
        self.prune_queues();
    }

    pub fn owns(&self, id: PartitionId) -> bool {
        self.partitions.contains_key(id)
    }

    pub fn handle_topic_id(&mut self, id: PartitionId, topic_id: u128) {
        let Some(partition) = self.partitions.get_mut(id).filter(|partition| partition.drain_deadline.is_none()) else {
            return;
        };
        let topic = ledger::topic_checksum(topic_id);
        let made_again = partition.identity.differs_from(topic);
        if topic != 0 {
            partition.identity.topic = topic;
        }
        if made_again {
            self.rewind(id, None, "the topic was deleted and made again");
        }
    }

    /// Discards what is known of a partition and reads it again.
    pub(super) fn rewind(&mut self, id: PartitionId, from: Option<i64>, why: &'static str) {
        self.discard(id);
        self.prune_queues();
        self.epochs += 1;
        let partition = &mut self.partitions[id];
        partition.offsets = Offsets::new(from, Vec::new());
        partition.offsets.changed = from.is_some();
        partition.lanes = Lanes::default();
        (partition.epoch, partition.last_read, partition.committed) = (self.epochs, None, from);
        (partition.log_start, partition.log_end) = (None, None);
        (partition.leader_epoch, partition.is_unverified) = (None, false);
        let origin = partition.origin.clone();
        self.actions.retain(|action| !matches!(action, Action::Seek(sought, _) if *sought == id));
        self.actions.extend(partition.paused_at.take().map(|_| Action::Resume(id)));
        self.actions.push_back(Action::Seek(id, from.map(Bookmark::at)));
        self.notify(Notice::Rewound { origin, why });
    }

    fn discard(&mut self, id: PartitionId) {
        let holders: Vec<_> = self.partitions[id].offsets.pending().map(|(_, holder)| *holder).collect();
        for holder in holders {
            match holder {
                Holder::Message(message) if self.messages.contains_key(message) => {
                    self.set_state(message, State::Behind);
                    self.unstage(message);
                    self.messages.remove(message);
                }
                Holder::Partial(partial) => drop(self.chunks.take(partial)),
                Holder::Message(_) | Holder::SetAside => {}
            }
        }
        let partition = &mut self.partitions[id];
        self.budget.held -= partition.held;
        (partition.held, partition.partials) = (0, 0);
    }

    /// Takes out what has gone or is draining, and frees its room for the partitions that stay.
    fn prune_queues(&mut self) {
        let mut draining = Vec::new();
        for endpoint in &mut self.endpoints {
            endpoint.retain(|&id| {
                let stays =
                    self.messages.get(id).map(|message| self.partitions[message.partition].drain_deadline.is_none());
                draining.extend((stays == Some(false)).then_some(id));
                stays == Some(true)
            });
        }
        draining.into_iter().for_each(|id| self.shed_bodies(id));
    }

    pub(super) fn poll_commit(&mut self, now: Time) -> Option<Action> {
        let mut ids = if self.commits.draining.is_empty() { Vec::new() } else { self.review_drains(now) };
        if self.partitions.is_empty() {
            return None;
        }
        if self.due(self.commits.next_regular, now) {
            self.commits.next_regular = now + self.rules.commit_interval;
            self.due(self.commits.next_regular, now);
            ids = self.partitions.keys().collect();
            for &id in &ids {
                self.partitions[id].lanes.shrink();
                // A partition's share grows when others drain, and nothing else tells it so.
                self.review_paused(id);
            }
        }
        if ids.is_empty() || self.commits.open.is_some() || !self.due(self.commits.not_before, now) {
            return None;
        }
        let commits: Vec<_> = ids.into_iter().filter_map(|id| self.take_commit(id)).collect();
        (!commits.is_empty()).then(|| Action::Commit(self.commits.open.insert(commits).clone()))
    }

    /// Lets go of the partitions whose drain is over, and gives those that only wait for their commit.
    fn review_drains(&mut self, now: Time) -> Vec<PartitionId> {
        let (mut over, mut uncommitted) = (Vec::new(), Vec::new());
        for id in self.commits.draining.clone() {
            let partition = &self.partitions[id];
            let (deadline, open) = (partition.drain_deadline.unwrap_or(now), partition.open);
            let committed = !partition.offsets.changed && self.commits.open.is_none();
            if open > 0 && !self.due(deadline, now) {
                continue;
            }
            if !committed && !self.due(deadline + COMMIT_GRACE, now) {
                uncommitted.push(id);
                continue;
            }
            if open > 0 || !committed {
                self.notify(Notice::DrainCutShort { origin: self.partitions[id].origin.clone(), open, committed });
            }
            over.push(id);
        }
        if !over.is_empty() {
            self.lose(&over);
        }
        uncommitted
    }

    fn take_commit(&mut self, id: PartitionId) -> Option<Commit> {
        let Partition { offsets, identity, origin, leader_epoch, .. } = &mut self.partitions[id];
        let offset = std::mem::take(&mut offsets.changed).then(|| offsets.commit())??;
        let fits = |metadata: &String| self.commits.too_long.is_none_or(|too_long| metadata.len() < too_long);
        let metadata = Some(ledger::encode(*identity, offset, offsets.settled()))
            .filter(fits)
            .or_else(|| Some(ledger::encode(*identity, offset, std::iter::empty())).filter(fits))
            .unwrap_or_default();
        Some(Commit {
            origin: origin.clone(),
            bookmark: Bookmark { offset, leader_epoch: *leader_epoch },
            metadata,
            partition: id,
        })
    }

    /// The broker's answer to the open commit, partition by partition.
    pub fn handle_commit(&mut self, result: impl Fn(&Origin) -> CommitResult, now: Time) {
        let Some(commits) = self.commits.open.take() else { return };
        let mut accepted = true;
        for commit in commits {
            let Some(partition) = self.partitions.get_mut(commit.partition) else { continue };
            match result(&commit.origin) {
                CommitResult::Accepted => {
                    partition.committed = Some(commit.bookmark.offset);
                    continue;
                }
                CommitResult::MetadataTooLarge if !commit.metadata.is_empty() => {
                    self.commits.too_long =
                        Some(commit.metadata.len().min(self.commits.too_long.unwrap_or(usize::MAX)));
                    self.commits.next_regular = now;
                }
                CommitResult::Impossible if partition.drain_deadline.is_some() => {
                    accepted = false;
                    continue;
                }
                _ => self.commits.not_before = now + COMMIT_RETRY,
            }
            partition.offsets.changed = true;
            accepted = false;
        }
        self.counts.commits[usize::from(!accepted)] += 1;
    }
}
