//! Counts of settled records by topic. They outlive a partition, since a rebalance should not reset a counter.

use std::sync::Arc;

use slotmap::{DefaultKey, SecondaryMap, SlotMap};

use crate::engine::events::Outcome;
use crate::engine::ids::PartitionId;
use crate::engine::status::Settled;

#[derive(Default)]
pub(super) struct Tallies {
    topics: SlotMap<DefaultKey, (Arc<str>, Settled)>,
    topic_of: SecondaryMap<PartitionId, DefaultKey>,
}

impl Tallies {
    pub fn open(&mut self, partition: PartitionId, topic: &Arc<str>) {
        let known = self.topics.iter().find(|(_, (name, _))| name == topic).map(|(key, _)| key);
        let key = known.unwrap_or_else(|| self.topics.insert((topic.clone(), Settled::default())));
        self.topic_of.insert(partition, key);
    }

    pub fn close(&mut self, partition: PartitionId) {
        self.topic_of.remove(partition);
    }

    pub fn add(&mut self, partition: PartitionId, outcome: Outcome) {
        let (_, settled) = &mut self.topics[self.topic_of[partition]];
        settled.add(outcome);
    }

    /// Forgets the topics that are neither subscribed to nor being read.
    pub fn forget(&mut self, is_subscribed: impl Fn(&str) -> bool) {
        self.topics.retain(|key, (name, _)| is_subscribed(name) || self.topic_of.values().any(|&own| own == key));
    }

    pub fn by_topic(&self) -> Vec<(Arc<str>, Settled)> {
        self.topics.values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_counted_for_as_long_as_it_is_subscribed_to_or_read() {
        let (mut tallies, partition) = (Tallies::default(), SlotMap::with_key().insert(()));
        tallies.open(partition, &"orders".into());
        tallies.add(partition, Outcome::Delivered);
        tallies.forget(|_| false);
        tallies.close(partition);
        tallies.forget(|topic| topic == "orders");
        assert_eq!(tallies.by_topic()[0].1.by_name()[0], ("delivered", 1));
        tallies.forget(|_| false);
        assert!(tallies.by_topic().is_empty());
    }
}
