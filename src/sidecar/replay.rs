//! Reading a topic outside the group, up to the end that it had at the start.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::pipeline::Pipeline;
use super::reading::Start;
use super::selection::{Filter, Selection};
use super::{group, setup};
use crate::config::Settings;
use crate::engine::ledger::Identity;
use crate::engine::{Bookmark, Time};
use crate::kafka::{At, Client, Connector, Consumer, Event};
use crate::payload::Origin;
use crate::payload::dead_letter::Label;

const SILENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Summary {
    pub delivered: u64,
    pub failed: u64,
    /// Why it stopped before the end, if it did.
    pub cut_short: Option<&'static str>,
}

/// Where each partition's records between two times lie, up to its present end.
fn bounds(client: &Client, topic: &str, since: i64, until: i64) -> anyhow::Result<Vec<(Origin, i64, i64)>> {
    let origins = client.reach(&[client.topic(topic)?], |_| true).all()?;
    let ends = client.all_offsets(&origins, At::StableEnd)?;
    let froms = client.all_offsets(&origins, if since > 0 { At::Time(since) } else { At::Start })?;
    let tos = if until < i64::MAX { client.all_offsets(&origins, At::Time(until))? } else { HashMap::new() };
    let bound = |(origin, end): (Origin, Bookmark)| {
        let or_end = |offsets: &HashMap<Origin, Bookmark>| {
            offsets.get(&origin).filter(|found| found.offset >= 0).unwrap_or(&end).offset
        };
        let (from, to) = (or_end(&froms), or_end(&tos));
        (origin, from, to)
    };
    Ok(ends.into_iter().map(bound).collect())
}

fn starts(client: &Client, selection: &Selection, margin: i64) -> anyhow::Result<Vec<Start>> {
    match selection {
        Selection::All => anyhow::bail!("a replay needs a stretch or dead letters"),
        // A message's first chunks may lie before the stretch, and timestamps need not rise with offsets.
        Selection::Stretch { topic, times } => {
            let bounds = bounds(client, topic, times.start.saturating_sub(margin), times.end.saturating_add(margin))?;
            let start = |(origin, from, to)| Start {
                identity: Identity::new("", &origin, 0),
                origin,
                committed: Some((Bookmark::at(from), Vec::new())),
                end: Some(to),
            };
            Ok(bounds.into_iter().map(start).collect())
        }
        Selection::DeadLetters { topic, .. } => {
            let origins = client.reach(&[client.topic(topic)?], |_| true).all()?;
            let ends = client.all_offsets(&origins, At::StableEnd)?;
            let starts = group::look_up(client, &origins).context("cannot read the replay's progress")?;
            Ok(starts
                .into_iter()
                .map(|start| Start { end: ends.get(&start.origin).map(|end| end.offset), ..start })
                .collect())
        }
    }
}

/// Delivers what is selected, until that is done or `stop` ends.
pub async fn replay(
    settings: &Settings,
    selection: Selection,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<Summary> {
    let connector = Connector::new(settings);
    let mut pipeline = Pipeline::new(settings, &connector, selection.clone())?;
    pipeline.app.check_ready().await?;
    let suffix = if matches!(selection, Selection::DeadLetters { .. }) { ".replay" } else { "" };
    let consumer =
        Arc::new(Consumer::reader(&connector, &format!("{}{suffix}", settings.kafka.group), pipeline.waker())?);
    let starts = starts(&consumer.client, &selection, settings.payload.chunks.timeout.0.as_millis() as i64)?;
    pipeline.set_consumer(Some(consumer));
    pipeline.assign(starts);
    let ids: Vec<_> = pipeline.engine.partitions(Time::ZERO).map(|partition| partition.id).collect();
    let (mut stop, mut app_seen) = (std::pin::pin!(stop), Time::ZERO);
    let cut_short = loop {
        pipeline.turn()?;
        if let Some(error) = pipeline.steering_failure.take() {
            return Err(error);
        }
        if pipeline.engine.endpoints().all(|endpoint| endpoint.available) {
            app_seen = pipeline.now;
        }
        if pipeline.assignment.is_empty() && pipeline.engine.is_idle() {
            break None;
        }
        if pipeline.now > app_seen + settings.app.timeout.0 {
            break Some("the app cannot be reached");
        }
        if pipeline.engine.is_idle() && pipeline.engine.idle_since().is_some_and(|since| pipeline.now > since + SILENCE)
        {
            break Some("Kafka does not answer");
        }
        tokio::select! {
            () = &mut stop => break Some("it was stopped"),
            () = pipeline.wait() => {}
        }
    };
    pipeline.engine.revoke(&ids, pipeline.now);
    pipeline.turn()?;
    while ids.iter().any(|&id| pipeline.engine.owns(id)) {
        pipeline.wait().await;
        pipeline.turn()?;
    }
    let counts = pipeline.engine.counts();
    Ok(Summary { delivered: counts.delivered, failed: counts.set_aside, cut_short })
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
    consumer.assign(&bounds.iter().map(|(origin, from, _)| (origin.clone(), Some(*from))).collect::<Vec<_>>())?;
    let mut ends: HashMap<i32, i64> = bounds.into_iter().map(|(origin, _, to)| (origin.partition, to)).collect();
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
                    && (format.parse(&original) == Ok(None) || chunked.insert((label.origin.clone(), label.offset)))
                {
                    each(&label, letter.timestamp.unwrap_or(0))?;
                }
                (fetched.partition(), letter.offset + 1)
            }
            Event::End(end) => (end.origin.partition, end.offset),
            Event::Fatal(error) | Event::Trouble(error) => return Err(error.into()),
            Event::Rebalance(_) | Event::Committed(_) => continue,
        };
        if ends.get(&partition).is_some_and(|&end| position >= end) {
            ends.remove(&partition);
        }
    }
    Ok(())
}
