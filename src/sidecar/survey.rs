//! What fetching does not tell: the logs' ends while paused, the topics' ids, and settings that spell trouble.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::group::topic_ids;
use crate::config::Settings;
use crate::engine::{Engine, PartitionId, Time};
use crate::kafka::{At, Client, Error};
use crate::payload::Origin;

pub(super) struct Survey {
    asked_at: Time,
    partitions: Vec<(PartitionId, Origin)>,
    /// Lag counts from the log's start until there is a commit.
    uncommitted: Vec<Origin>,
    topic_ids: HashMap<Arc<str>, u128>,
    starts: HashMap<Origin, i64>,
    ends: HashMap<Origin, i64>,
}

impl Survey {
    pub fn of(engine: &Engine, now: Time) -> Self {
        let (mut partitions, mut uncommitted) = (Vec::new(), Vec::new());
        for status in engine.partitions(now) {
            partitions.push((status.id, Origin::clone(&status.origin)));
            uncommitted.extend(status.committed.is_none().then(|| Origin::clone(&status.origin)));
        }
        Self {
            asked_at: now,
            partitions,
            uncommitted,
            topic_ids: HashMap::new(),
            starts: HashMap::new(),
            ends: HashMap::new(),
        }
    }

    /// Blocks. It fails only if no broker answers; a partition with no leader is left out.
    pub fn make(mut self, client: &Client) -> Result<Self, Error> {
        if self.partitions.is_empty() {
            return client.ping().map(|()| self);
        }
        let origins: Vec<_> = self.partitions.iter().map(|(_, origin)| origin.clone()).collect();
        self.topic_ids = topic_ids(client, &origins)?;
        let offsets = |mut origins: Vec<Origin>, at| {
            origins.retain(|origin| self.topic_ids.contains_key(&origin.topic));
            client.known_offsets(&origins, at).unwrap_or_default()
        };
        (self.starts, self.ends) =
            (offsets(std::mem::take(&mut self.uncommitted), At::Start), offsets(origins, At::End));
        Ok(self)
    }

    pub fn tell(&self, engine: &mut Engine, now: Time) {
        let mut fresh = HashSet::new();
        for (id, origin) in &self.partitions {
            engine.handle_topic_id(*id, self.topic_ids.get(&origin.topic).copied().unwrap_or(0));
            if let Some(&end) = self.ends.get(origin) {
                engine.handle_log_bounds(*id, self.starts.get(origin).copied(), end);
                fresh.insert(*id);
            }
        }
        engine.handle_survey(|id| fresh.contains(&id), self.asked_at, now);
    }
}

/// Says at the start what would otherwise show only when it hurts.
pub(super) fn warn_of_topics(settings: &Settings, client: &Client) -> Result<(), Error> {
    let names = client.topic_names(&settings.kafka.topics)?;
    if let Some(topic) = &settings.dead_letter.topic {
        match client.topics(&[topic.as_str().into()])?.remove(0) {
            Ok(found) if found.may_write => warn_if_compacted(
                client,
                topic,
                "dead_letter.topic is compacted: dead letters of one key replace each other",
            ),
            Ok(_) => tracing::error!(
                topic,
                "no right to write to dead_letter.topic; a message that is given up will hold the commit"
            ),
            Err(error) => {
                tracing::error!(topic, %error, "dead_letter.topic is missing or hidden from this user; a message that is given up will hold the commit")
            }
        }
    }
    for name in names {
        warn_if_compacted(
            client,
            &name,
            "the topic is compacted: a chunked message in it would keep only its last chunk",
        );
    }
    Ok(())
}

fn warn_if_compacted(client: &Client, topic: &str, warning: &str) {
    if client.topic_limits(topic).is_ok_and(|limits| limits.compacted) {
        tracing::warn!(topic, "{warning}");
    }
}
