//! Where to read from and to. All of it blocks.

use std::collections::HashMap;
use std::ops::Range;

use crate::config::Settings;
use crate::engine::Bookmark;
use crate::kafka::{At, Client};
use crate::payload::TopicPartition;

/// Offsets of some partitions.
pub(super) type Bounds = Vec<(TopicPartition, Range<i64>)>;

pub(super) fn length(bounds: &Bounds) -> u64 {
    bounds.iter().map(|(_, offsets)| (offsets.end - offsets.start).max(0) as u64).sum()
}

/// What follows the start of an open transaction cannot be read yet, even if it is no part of it.
fn stable_ends(
    client: &Client,
    topic_partitions: &[TopicPartition],
) -> anyhow::Result<HashMap<TopicPartition, Bookmark>> {
    let ends = client.known_offsets(topic_partitions, At::End);
    let stable_ends = client.all_offsets(topic_partitions, At::StableEnd)?;
    for (topic_partition, stable) in &stable_ends {
        if ends.get(topic_partition).is_some_and(|end| end.offset > stable.offset) {
            tracing::warn!(%topic_partition, offset = stable.offset, "a transaction is open; the records from this offset on are left out");
        }
    }
    Ok(stable_ends)
}

/// Where each partition's records between two times lie, up to its present end.
pub(super) fn between(client: &Client, topic: &str, times: Range<i64>) -> anyhow::Result<Bounds> {
    let topic_partitions = client.reach(&[client.topic(topic)?], |_| true).all()?;
    let ends = stable_ends(client, &topic_partitions)?;
    let froms =
        client.all_offsets(&topic_partitions, if times.start > 0 { At::Time(times.start) } else { At::Start })?;
    let tos = match times.end {
        i64::MAX => HashMap::new(),
        until => client.all_offsets(&topic_partitions, At::Time(until))?,
    };
    let bound = |(topic_partition, end): (TopicPartition, Bookmark)| {
        let or_end = |offsets: &HashMap<TopicPartition, Bookmark>| {
            offsets.get(&topic_partition).filter(|found| found.offset >= 0).unwrap_or(&end).offset
        };
        let offsets = or_end(&froms)..or_end(&tos);
        (topic_partition, offsets)
    };
    let mut bounds: Vec<_> = ends.into_iter().map(bound).collect();
    bounds.sort_by_key(|(topic_partition, _)| topic_partition.partition);
    Ok(bounds)
}

/// A message's first chunks may lie before a stretch of time, and timestamps need not rise with offsets.
pub(super) fn with_margin(times: &Range<i64>, settings: &Settings) -> Range<i64> {
    let margin = settings.payload.chunks.timeout.0.as_millis() as i64;
    times.start.saturating_sub(margin)..times.end.saturating_add(margin)
}
