//! What fetching does not tell: the logs' ends while paused, and the topics' ids.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::engine::{Bookmark, Engine, PartitionId, Time};
use crate::kafka::{At, Client, Error};
use crate::payload::TopicPartition;

/// How many partitions the group reads, by two counts. In a rollout, other members may subscribe to more topics.
#[derive(Default)]
pub(super) struct GroupSize {
    pub subscribed: usize,
    pub assigned: usize,
}

impl GroupSize {
    pub fn partitions(&self) -> usize {
        self.subscribed.max(self.assigned)
    }
}

pub(super) struct Survey {
    asked_at: Time,
    partitions: HashMap<TopicPartition, PartitionId>,
    /// Lag counts from the log's start until there is a commit.
    uncommitted: HashSet<TopicPartition>,
    /// Of the topics that exist and may be read.
    topic_ids: HashMap<Arc<str>, u128>,
    starts: HashMap<TopicPartition, Bookmark>,
    ends: HashMap<TopicPartition, Bookmark>,
    /// How many all the members hold, if that was asked and the group is at rest.
    pub group_partitions: Option<usize>,
}

impl Survey {
    pub fn of(engine: &Engine, now: Time) -> Self {
        let (mut partitions, mut uncommitted) = (HashMap::new(), HashSet::new());
        for status in engine.partitions(now) {
            partitions.insert(TopicPartition::clone(&status.topic_partition), status.id);
            if status.committed.is_none() {
                uncommitted.insert(TopicPartition::clone(&status.topic_partition));
            }
        }
        Self {
            asked_at: now,
            partitions,
            uncommitted,
            topic_ids: HashMap::new(),
            starts: HashMap::new(),
            ends: HashMap::new(),
            group_partitions: None,
        }
    }

    /// Blocks. It fails only if no broker answers; a partition whose leader does not is left out.
    pub fn make(mut self, client: &Client, group: Option<&str>) -> Result<Self, Error> {
        if self.partitions.is_empty() {
            return client.ping().map(|()| self);
        }
        let mut topics = client.topics_of(&self.partitions.keys().cloned().collect::<Vec<_>>())?;
        topics.retain(|topic| topic.may_read != Some(false));
        let mut reached =
            client.reach(&topics, |topic_partition| self.partitions.contains_key(topic_partition)).reached;
        self.topic_ids = topics.into_iter().map(|topic| (topic.name, topic.id)).collect();
        self.ends = client.known_offsets(&reached, At::End);
        reached.retain(|topic_partition| self.uncommitted.contains(topic_partition));
        self.starts = client.known_offsets(&reached, At::Start);
        let group = group.and_then(|name| client.group(name).ok()).filter(|group| group.state == "Stable");
        self.group_partitions = group.map(|group| group.members.iter().map(|(_, own)| own.len()).sum());
        Ok(self)
    }

    /// Whether a topic that is being read has been deleted or forbidden.
    pub fn misses_a_topic(&self) -> bool {
        self.partitions.keys().any(|topic_partition| !self.topic_ids.contains_key(&topic_partition.topic))
    }

    pub fn tell(&self, engine: &mut Engine, now: Time) {
        let mut fresh = HashSet::new();
        for (topic_partition, &id) in &self.partitions {
            engine.handle_topic_id(id, self.topic_ids.get(&topic_partition.topic).copied().unwrap_or(0), now);
            if let Some(end) = self.ends.get(topic_partition) {
                engine.handle_log_bounds(
                    id,
                    self.starts.get(topic_partition).map(|start| start.offset),
                    end.offset,
                    now,
                );
                fresh.insert(id);
            }
        }
        engine.handle_survey(|id| fresh.contains(&id), self.asked_at, now);
    }
}
