//! A pipeline that reads up to a fixed end.

use std::sync::Arc;
use std::time::Duration;

use indicatif::ProgressBar;

use super::bounds::{Bounds, length};
use super::scan::SILENCE;
use crate::config::Settings;
use crate::engine::ledger::Identity;
use crate::engine::{Bookmark, PartitionId, Time};
use crate::kafka::Connector;
use crate::registry::LookupError;
use crate::sidecar::assignment::Start;
use crate::sidecar::pipeline::Pipeline;
use crate::sidecar::setup::Mode;
use crate::telemetry::progress_bar;

/// Someone is waiting at a terminal.
const INSPECTION_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Run {
    pub pipeline: Pipeline,
    pub bar: ProgressBar,
    ids: Vec<PartitionId>,
    /// How long it waits for the schema registry.
    patience: Duration,
}

impl Run {
    pub fn start(settings: &Settings, connector: &Arc<Connector>, mode: Mode, bounds: Bounds) -> anyhow::Result<Self> {
        let (what, patience) = match mode {
            Mode::Inspection(_) => ("reading", INSPECTION_PATIENCE),
            _ => ("replaying", settings.app.timeout.0),
        };
        let mut pipeline = Pipeline::new(settings, connector, mode)?;
        let bar = progress_bar(what, length(&bounds));
        let starts = bounds.into_iter().map(|(topic_partition, offsets)| Start {
            identity: Identity::new("", &topic_partition, 0),
            topic_partition,
            committed: Some((Bookmark::at(offsets.start), Vec::new())),
            end: Some(offsets.end),
        });
        pipeline.reader.reset(true);
        pipeline.reader.assign(starts.collect(), &mut pipeline.engine);
        let ids = pipeline.engine.partitions(Time::ZERO).map(|partition| partition.id).collect();
        Ok(Self { pipeline, bar, ids, patience })
    }

    /// Does all that can be done now. True once everything has been read and has settled.
    pub fn turn(&mut self) -> anyhow::Result<bool> {
        let pipeline = &mut self.pipeline;
        pipeline.turn()?;
        pipeline.take_failure().map_or(Ok(()), Err)?;
        if let Some((error, _)) = pipeline.registry().and_then(|it| it.trouble()).filter(|it| it.1 > self.patience) {
            return Err(LookupError::Unavailable(error).into());
        }
        self.bar.set_position(pipeline.reader.records_read());
        Ok(pipeline.reader.assignment().is_empty() && pipeline.engine.is_idle())
    }

    pub fn is_kafka_silent(&self) -> bool {
        let engine = &self.pipeline.engine;
        engine.is_idle() && engine.idle_since().is_some_and(|since| self.pipeline.now() > since + SILENCE)
    }

    /// Sends no more, and waits for the requests that are open.
    pub async fn drain(&mut self) -> anyhow::Result<()> {
        self.pipeline.engine.revoke(&self.ids, self.pipeline.now());
        self.pipeline.turn()?;
        while self.ids.iter().any(|&id| self.pipeline.engine.owns(id)) {
            self.pipeline.wait().await;
            self.pipeline.turn()?;
        }
        Ok(())
    }
}
