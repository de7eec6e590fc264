//! From the settings to what the engine and the payload code take.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{ChunkSetting, Format, Settings};
use crate::engine::{GiveUp, Rules};
use crate::kafka::{Client, Topic};
use crate::payload::{Assembler, ChunkFormat, Store};
use crate::replay::Replay;

/// However small the buffer, a few thousand messages may be waiting for chunks.
const MIN_PARTIALS_SIZE: u64 = 4 << 20;

/// What a pipeline is for.
#[derive(Clone, Copy)]
pub(super) enum Mode<'a> {
    Member,
    Replay(&'a Replay),
    /// As a replay, but its requests and dead letters are kept for its owner to look at.
    Inspection(&'a Replay),
}

impl<'a> Mode<'a> {
    pub fn replay(self) -> Option<&'a Replay> {
        match self {
            Self::Member => None,
            Self::Replay(replay) | Self::Inspection(replay) => Some(replay),
        }
    }
}

pub(super) fn assembler(settings: &Settings) -> Arc<Assembler> {
    let Settings { payload, buffer, .. } = settings;
    Arc::new(Assembler {
        format: chunk_format(settings),
        encoding: payload.encoding,
        max_size: payload.max_size.0,
        store: Store::new(buffer.size.0, settings.spill_dir(), buffer.spill_size.0, payload.max_size.0),
    })
}

pub(super) fn chunk_format(settings: &Settings) -> ChunkFormat {
    match &settings.payload.chunks.format {
        ChunkSetting::Preset(preset) => (*preset).into(),
        ChunkSetting::Mapping(mapping) => ChunkFormat::Headers(mapping.clone()),
    }
}

pub(super) fn rules(settings: &Settings, endpoints: usize, mode: Mode) -> Rules {
    let replay = mode.replay();
    let Settings { app, workers, retry, payload, .. } = settings;
    let batches = app.format == Format::Json;
    Rules {
        ordering: workers.ordering,
        endpoints,
        concurrency: workers.concurrency,
        min_concurrency: workers.min_concurrency,
        timeout: app.timeout.0,
        rate_limit: workers.rate_limit,
        group_rate_limit: workers.group_rate_limit,
        // A replay leaves out what is not yet due, rather than wait for it.
        delay: if replay.is_some() { Duration::ZERO } else { workers.delay.0 },
        max_in_flight_size: app.max_in_flight_size.0,
        batch_records: if batches { app.batch.max_records } else { 1 },
        batch_size: app.batch.max_size.0,
        linger: if batches { app.batch.linger.0 } else { Duration::ZERO },
        attempts: retry.attempts,
        backoff: retry.backoff.0,
        max_backoff: settings.max_backoff(),
        // A replay loses nothing by giving up, and all of its messages may well be bad.
        outage_after: if replay.is_some() { usize::MAX } else { retry.outage_after },
        give_up: match (mode, &settings.dead_letter.topic) {
            (Mode::Replay(_), _) => GiveUp::Report,
            (Mode::Inspection(_), _) | (Mode::Member, Some(_)) => GiveUp::DeadLetter,
            (Mode::Member, None) => GiveUp::Never,
        },
        buffer_size: settings.buffer.size.0,
        partials_size: settings.buffer.size.0.max(MIN_PARTIALS_SIZE),
        max_size: payload.max_size.0,
        chunk_timeout: payload.chunks.timeout.0,
        chunk_ids_repeat: chunk_format(settings).ids_repeat(),
        commits: replay.is_none(),
        exactly_once: settings.reply.exactly_once && replay.is_none(),
        commit_interval: settings.commit.interval.0,
        drain_timeout: settings.drain_timeout(),
    }
}

/// Blocks. The topic that a command names, or else those of `kafka.topics`.
pub(super) fn topics(settings: &Settings, client: &Client, named: Option<&str>) -> anyhow::Result<Vec<Topic>> {
    if let Some(name) = named {
        return Ok(vec![client.topic(name)?]);
    }
    let subscription = client.subscription(&settings.kafka.topics)?;
    subscription.warn_of_unreadable();
    anyhow::ensure!(!subscription.readable.is_empty(), "kafka.topics comes to no topic that can be read");
    Ok(subscription.readable)
}
