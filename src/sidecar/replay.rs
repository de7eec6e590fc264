//! Reading a topic outside the group, up to the end that it had at the start.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::assignment::Start;
use super::pipeline::Pipeline;
use super::{group, setup};
use crate::config::Settings;
use crate::engine::ledger::Identity;
use crate::engine::{Bookmark, Time};
use crate::kafka::{At, Client, Connector, Consumer, Event};
use crate::payload::TopicPartition;
use crate::payload::dead_letter::Label;
use crate::replay::{Filter, Replay};

const SILENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Summary {
    pub delivered: u64,
    pub failed: u64,
    /// Why it stopped before the end, if it did.
    pub cut_short: Option<&'static str>,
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
fn bounds(client: &Client, topic: &str, since: i64, until: i64) -> anyhow::Result<Vec<(TopicPartition, i64, i64)>> {
    let topic_partitions = client.reach(&[client.topic(topic)?], |_| true).all()?;
    let ends = stable_ends(client, &topic_partitions)?;
    let froms = client.all_offsets(&topic_partitions, if since > 0 { At::Time(since) } else { At::Start })?;
    let tos = if until < i64::MAX { client.all_offsets(&topic_partitions, At::Time(until))? } else { HashMap::new() };
    let bound = |(topic_partition, end): (TopicPartition, Bookmark)| {
        let or_end = |offsets: &HashMap<TopicPartition, Bookmark>| {
            offsets.get(&topic_partition).filter(|found| found.offset >= 0).unwrap_or(&end).offset
        };
        let (from, to) = (or_end(&froms), or_end(&tos));
        (topic_partition, from, to)
    };
    Ok(ends.into_iter().map(bound).collect())
}

fn starts(client: &Client, replay: &Replay, margin: i64) -> anyhow::Result<Vec<Start>> {
    match replay {
        // A message's first chunks may lie before the stretch, and timestamps need not rise with offsets.
        Replay::Stretch { topic, times, .. } => {
            let bounds = bounds(client, topic, times.start.saturating_sub(margin), times.end.saturating_add(margin))?;
            let start = |(topic_partition, from, to)| Start {
                identity: Identity::new("", &topic_partition, 0),
                topic_partition,
                committed: Some((Bookmark::at(from), Vec::new())),
                end: Some(to),
            };
            Ok(bounds.into_iter().map(start).collect())
        }
        Replay::DeadLetters { topic, .. } => {
            let topic_partitions = client.reach(&[client.topic(topic)?], |_| true).all()?;
            let ends = stable_ends(client, &topic_partitions)?;
            let starts = group::look_up(client, &topic_partitions).context("cannot read the replay's progress")?;
            Ok(starts
                .into_iter()
                .map(|start| Start { end: ends.get(&start.topic_partition).map(|end| end.offset), ..start })
                .collect())
        }
    }
}

/// Delivers what is selected, until that is done or `stop` ends.
pub async fn replay(settings: &Settings, replay: Replay, stop: impl Future<Output = ()>) -> anyhow::Result<Summary> {
    let connector = Connector::new(settings);
    let mut pipeline = Pipeline::new(settings, &connector, Some(&replay))?;
    pipeline.app.check_ready().await?;
    let group = replay.progress_group().unwrap_or_else(|| settings.kafka.group.clone());
    let consumer = Arc::new(Consumer::reader(&connector, &group, pipeline.waker())?);
    // Without the right to the group, reading its commits would only time out.
    if replay.progress_group().is_some()
        && let Err(error) = consumer.client.group(&group)
        && error.is_denied()
    {
        anyhow::bail!("the replay keeps its progress in the group {group}: {error}");
    }
    let starts = starts(&consumer.client, &replay, settings.payload.chunks.timeout.0.as_millis() as i64)?;
    pipeline.set_consumer(Some(consumer));
    pipeline.reader.assign(starts, &mut pipeline.engine);
    let ids: Vec<_> = pipeline.engine.partitions(Time::ZERO).map(|partition| partition.id).collect();
    let (mut stop, mut app_seen) = (std::pin::pin!(stop), Time::ZERO);
    let cut_short = loop {
        pipeline.turn()?;
        if let Some(error) = pipeline.take_failure() {
            return Err(error);
        }
        if pipeline.engine.endpoints().all(|endpoint| endpoint.available) {
            app_seen = pipeline.now();
        }
        if pipeline.reader.assignment().is_empty() && pipeline.engine.is_idle() {
            break None;
        }
        if pipeline.now() > app_seen + settings.app.timeout.0 {
            break Some("the app cannot be reached");
        }
        if pipeline.engine.is_idle()
            && pipeline.engine.idle_since().is_some_and(|since| pipeline.now() > since + SILENCE)
        {
            break Some("Kafka does not answer");
        }
        tokio::select! {
            () = &mut stop => break Some("it was stopped"),
            () = pipeline.wait() => {}
        }
    };
    pipeline.engine.revoke(&ids, pipeline.now());
    pipeline.turn()?;
    while ids.iter().any(|&id| pipeline.engine.owns(id)) {
        pipeline.wait().await;
        pipeline.turn()?;
    }
    let counts = pipeline.engine.counts().messages;
    Ok(Summary { delivered: counts.delivered, failed: counts.failed_in_replay, cut_short })
}

/// Shows `each` the label of every message of this group in the dead-letter topic, with the time it went there. Blocks.
pub fn list_dead_letters(
    settings: &Settings,
    topic: &str,
    filter: &Filter,
    mut each: impl FnMut(&Label, i64) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let consumer = Consumer::reader(&Connector::new(settings), &settings.kafka.group, || ())?;
    let mut bounds = bounds(&consumer.client, topic, filter.times.start, i64::MAX)?;
    bounds.retain(|(_, from, to)| from < to);
    consumer.assign(
        &bounds.iter().map(|(topic_partition, from, _)| (topic_partition.clone(), Some(*from))).collect::<Vec<_>>(),
    )?;
    let mut ends: HashMap<i32, i64> =
        bounds.into_iter().map(|(topic_partition, _, to)| (topic_partition.partition, to)).collect();
    let (format, mut chunked) = (setup::chunk_format(settings), HashSet::new());
    while !ends.is_empty() {
        let (partition, position) = match consumer.poll_records(SILENCE).context("Kafka does not answer")? {
            Event::Record(fetched) => {
                let (letter, _) = fetched.copy();
                let in_bounds = ends.get(&fetched.partition()).is_some_and(|&end| letter.offset < end);
                let own = |(label, _): &(Label, _)| {
                    in_bounds && label.group == settings.kafka.group && filter.admits(&letter, label)
                };
                if let Some((label, original)) = Label::detach(&letter).filter(own)
                    && (format.parse(&original) == Ok(None)
                        || chunked.insert((label.topic_partition.clone(), label.offset)))
                {
                    each(&label, letter.timestamp.unwrap_or(0))?;
                }
                (fetched.partition(), letter.offset + 1)
            }
            Event::End(end) => (end.topic_partition.partition, end.offset),
            Event::Fatal(error) | Event::Trouble(error) => return Err(error.into()),
            Event::Rebalance(_) | Event::Committed(_) => continue,
        };
        if ends.get(&partition).is_some_and(|&end| position >= end) {
            ends.remove(&partition);
        }
    }
    Ok(())
}
