//! Finds an engine that has stopped getting anywhere, and asks whether it had the right to.
//!
//! An engine may wait when it cannot tell bad records from a bad app. It must then show an outage, have tried every
//! message that it could, and have spent its allowance on any lane that holds more. Only then does the operator step in.

use std::collections::HashMap;
use std::time::Duration;

use outrigger::engine::{Dependency, GiveUp, PartitionStatus, Request};

use crate::plan::{Nature, number_of};
use crate::world::{World, topic_partition};

/// More than one try can take: the longest backoff or gap between probes, and the timeout.
const ONE_TRY: Duration = Duration::from_secs(11);

#[derive(Default)]
pub struct Progress {
    latest: Duration,
    attempts: HashMap<usize, u32>,
    partial_messages: usize,
}

impl Progress {
    pub fn note(&mut self, now: Duration) {
        self.latest = now;
    }

    /// A message's first try is progress, and so is each of its `attempts` that it spends. The same try over again is none.
    pub fn sent(&mut self, request: &Request, attempts: u32, now: Duration) {
        for parcel in &request.parcels {
            let attempt = parcel.attempt.min(attempts);
            if self.attempts.insert(number_of(&parcel.message.head), attempt) < Some(attempt) {
                self.note(now);
            }
        }
    }
}

impl World {
    /// Call it only once everything has healed.
    pub fn watch_for_stall(&mut self, index: usize) {
        let (node, rules) = (&mut self.nodes[index], &self.plan.rules);
        if std::mem::replace(&mut node.progress.partial_messages, node.engine.partial_messages())
            != node.engine.partial_messages()
        {
            node.progress.note(self.now);
        }
        let failed: usize = node.assigned.values().map(|assigned| assigned.tenure.unsettled.len()).sum();
        let for_chunks = if node.engine.partial_messages() > 0 { rules.chunk_timeout } else { Duration::ZERO };
        let patience = ONE_TRY * (rules.attempts + 2 * failed as u32 + 2) + for_chunks;
        if node.engine.is_idle() || self.now < node.progress.latest + patience {
            return;
        }
        self.check_stall_is_excused(index);
        self.resume(index);
        if self.plan.rules.give_up == GiveUp::Never || self.random.u8(..4) == 0 {
            let tried = self.nodes[index].assigned.values().flat_map(|assigned| &assigned.tenure.unsettled);
            let tried =
                tried.chain(self.nodes[index].assigned.values().flat_map(|assigned| &assigned.tenure.unwritten));
            let mut bad: Vec<_> =
                tried.copied().filter(|&number| self.plan.messages[number].nature != Nature::Good).collect();
            bad.sort_unstable();
            bad.into_iter().for_each(|number| self.skip(index, number));
        }
        self.nodes[index].progress.note(self.now);
    }

    fn check_stall_is_excused(&self, index: usize) {
        let (node, plan) = (&self.nodes[index], &self.plan);
        let outages: Vec<_> = node.engine.outages().into_iter().map(|outage| outage.of).collect();
        let has_topic = plan.rules.give_up == GiveUp::DeadLetter;
        let state = || format!("{outages:?} {:?}", node.engine.partitions(self.now).collect::<Vec<_>>());
        assert!(!has_topic || !outages.is_empty(), "a stall with no outage to explain it: {}", state());
        // Replies that wait may keep any message from being read or sent.
        if outages.contains(&Dependency::Replies) {
            return;
        }
        for tenure in node.assigned.values().map(|assigned| &assigned.tenure) {
            for &number in tenure.held.keys() {
                let message = &plan.messages[number];
                let Some(before) = message.after.filter(|before| !tenure.settled.contains(before)) else {
                    // A message that lacks nothing but its checksum takes a place in its lane, which `after` leaves out.
                    let may_be_behind = outages.iter().any(|of| matches!(of, Dependency::Codec(_))) || !has_topic;
                    assert!(
                        message.nature != Nature::Good || may_be_behind,
                        "a stall of good message {number}: {}",
                        state()
                    );
                    continue;
                };
                let blocker = &plan.messages[before];
                let is_first = blocker.after.is_none_or(|earlier| tenure.settled.contains(&earlier));
                if has_topic && is_first && tenure.unsettled.contains(&before) {
                    let is_spent = node.blame.allowance_may_be_spent(plan, blocker.route.unwrap());
                    assert!(is_spent, "a stall behind message {before}, with allowance left: {}", state());
                }
            }
        }
    }

    /// Without a dead-letter topic, the operator skips each bad message that the log or the status names.
    pub fn skip_held(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let incomplete = |status: PartitionStatus| {
            let oldest = status.oldest.filter(|oldest| oldest.state == "incomplete")?;
            Some((status.topic_partition.partition as usize, oldest.offset))
        };
        let incomplete: Vec<_> = node.engine.partitions(self.now).filter_map(incomplete).collect();
        for (partition, offset) in std::mem::take(&mut node.held).into_iter().chain(incomplete) {
            let number = self.plan.entry(partition, offset).message;
            let message = &self.plan.messages[number];
            let is_known =
                message.nature != Nature::Good || message.route.is_none() || self.checks.settled.contains(&number);
            if self.skip_at(index, partition, offset) {
                assert!(is_known, "message {number} is held, though all of it is in the log");
            }
        }
    }

    fn skip(&mut self, index: usize, number: usize) {
        let partition = self.plan.messages[number].partition;
        let first = self.plan.logs[partition].entries.iter().find(|entry| entry.message == number).unwrap();
        self.skip_at(index, partition, first.record.offset);
    }

    fn skip_at(&mut self, index: usize, partition: usize, offset: i64) -> bool {
        let is_pending = self.nodes[index].engine.skip(&topic_partition(partition), offset, false, self.now).is_ok();
        if is_pending {
            let number = self.plan.entry(partition, offset).message;
            self.checks.settled.insert(number);
            self.checks.excused.insert(number);
            // If it is in an open batch, what the app takes behind it will count, and will not be sent again.
            let tenure = &mut self.nodes[index].assigned.get_mut(&partition).unwrap().tenure;
            let taken: Vec<_> = tenure.unsettled.intersection(&self.checks.settled).copied().collect();
            taken.into_iter().filter(|&other| other != number).for_each(|other| tenure.let_go(other));
        }
        is_pending
    }
}
