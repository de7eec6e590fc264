//! Reads records as they lie, with no engine.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Context;

use super::bounds::{Bounds, length};
use crate::kafka::{Consumer, Event};
use crate::payload::{Record, TopicPartition};
use crate::telemetry::progress_bar;

/// With nothing from Kafka for this long, a command gives up.
pub(super) const SILENCE: Duration = Duration::from_secs(30);

/// Blocks. Shows `each` the records within the bounds, each partition's in their order. A break ends only that partition.
/// With `what`, a progress bar shows.
pub(super) fn scan(
    consumer: &Consumer,
    mut bounds: Bounds,
    what: Option<&'static str>,
    mut each: impl FnMut(&TopicPartition, Record) -> anyhow::Result<ControlFlow<()>>,
) -> anyhow::Result<()> {
    bounds.retain(|(_, offsets)| !offsets.is_empty());
    let bar = what.map(|what| progress_bar(what, length(&bounds)));
    let starts: Vec<_> = bounds.iter().map(|(name, offsets)| (name.clone(), Some(offsets.start))).collect();
    consumer.assign(&starts)?;
    let mut ends: HashMap<_, _> = bounds.into_iter().map(|(name, offsets)| (name, offsets.end)).collect();
    while !ends.is_empty() {
        let (name, is_done) = match consumer.poll_records(SILENCE).context("Kafka does not answer")? {
            Event::Record(fetched) => {
                let name = TopicPartition {
                    topic: String::from_utf8_lossy(fetched.topic()).into(),
                    partition: fetched.partition(),
                };
                let Some(&end) = ends.get(&name) else { continue };
                bar.iter().for_each(|bar| bar.inc(1));
                let is_done = fetched.offset() >= end || each(&name, fetched.copy().0)?.is_break();
                (name, is_done || fetched.offset() == end - 1)
            }
            Event::End(position) => {
                let is_done = ends.get(&position.topic_partition).is_some_and(|&end| position.offset >= end);
                (position.topic_partition, is_done)
            }
            Event::Fatal(error) | Event::Trouble(error) => return Err(error.into()),
            Event::Rebalance(_) | Event::Committed(_) => continue,
        };
        if is_done {
            ends.remove(&name);
            consumer.unassign(&[name])?;
        }
    }
    Ok(())
}
