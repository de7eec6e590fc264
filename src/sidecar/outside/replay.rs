//! Delivers a stretch of a topic, or dead letters, to the app.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::bounds::{self, Bounds};
use super::letters::{DeadLetters, Letter};
use super::run::Run;
use crate::config::Settings;
use crate::engine::{Settlement, Time};
use crate::kafka::{Connector, Consumer};
use crate::payload::mark::{State, Subject};
use crate::payload::{Encoding, SchemaLabel, Whole};
use crate::replay::{Filter, Mended, Replay};
use crate::sidecar::setup::{self, Mode};
use crate::sidecar::signal::stop_signal;

/// How often the letters that the app has taken are marked. A crash repeats those since.
const MARK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Summary {
    pub delivered: u64,
    pub failed: u64,
    /// How many were written, if there is a reply topic.
    pub replies: Option<u64>,
    /// Why it stopped before the end, if it did.
    pub cut_short: Option<&'static str>,
}

pub async fn replay_stretch(settings: &Settings, topic: &str, filter: Filter) -> anyhow::Result<Summary> {
    let connector = Connector::new(settings);
    let consumer = Consumer::plain_reader(&connector)?;
    let bounds = bounds::between(&consumer.client, topic, bounds::with_margin(&filter.times, settings))?;
    drop(consumer);
    deliver(settings, &connector, &Replay::stretch(filter), bounds, None).await
}

/// The topic must be locked. A `body` stands in for that of the only letter.
pub async fn replay_letters(
    topic: &DeadLetters<'_>,
    letters: &[Letter],
    body: Option<&[u8]>,
) -> anyhow::Result<Summary> {
    let (mut settings, mut mended) = (topic.settings.clone(), None);
    if let (Some(body), [letter]) = (body, letters) {
        let Whole { head, schema, .. } = topic.show(letter).await?.message;
        let unchecked = |own: Arc<SchemaLabel>| Arc::new(SchemaLabel { is_checked: false, ..SchemaLabel::clone(&own) });
        mended =
            Some(Mended { record: setup::assembler(&settings).with_value(&head, body), schema: schema.map(unchecked) });
        settings.payload.encoding = Encoding::None;
    }
    let (replay, bounds) = topic.replay_of(letters, mended);
    deliver(&settings, &topic.connector, &replay, bounds, Some(topic)).await
}

/// Goes on until all is done, or a signal comes.
async fn deliver(
    settings: &Settings,
    connector: &Arc<Connector>,
    replay: &Replay,
    bounds: Bounds,
    letters: Option<&DeadLetters<'_>>,
) -> anyhow::Result<Summary> {
    let mut stop = std::pin::pin!(stop_signal()?);
    let mut run = Run::start(settings, connector, Mode::Replay(replay), bounds)?;
    run.pipeline.app.check_ready().await?;
    let (mut marking, mut app_seen) = (JoinSet::new(), Time::ZERO);
    let mut replies_seen = Time::ZERO;
    let mut mark_timer = tokio::time::interval(MARK_INTERVAL);
    let ended = loop {
        match run.turn() {
            Ok(false) => {}
            done => break done.map(|_| None),
        }
        if run.pipeline.engine.endpoints().all(|endpoint| endpoint.available) {
            app_seen = run.pipeline.now();
        }
        if run.pipeline.now() > app_seen + settings.app.timeout.0 {
            break Ok(Some("the app cannot be reached"));
        }
        if run.pipeline.engine.can_write_replies() && run.pipeline.encoding_outage().is_none() {
            replies_seen = run.pipeline.now();
        }
        if run.pipeline.now() > replies_seen + settings.app.timeout.0 {
            break Ok(Some("replies cannot be written"));
        }
        if run.is_kafka_silent() || letters.is_some_and(|letters| !letters.is_locked()) {
            break Ok(Some("Kafka does not answer"));
        }
        tokio::select! {
            () = &mut stop => break Ok(Some("it was stopped")),
            _ = mark_timer.tick(), if marking.is_empty() => mark_replayed(&mut run, letters, &mut marking),
            Some(marked) = marking.join_next() => if let Err(error) = marked? { break Err(error) },
            () = run.pipeline.wait() => {}
        }
    };
    let drained = run.drain().await;
    mark_replayed(&mut run, letters, &mut marking);
    marking.join_all().await.into_iter().collect::<anyhow::Result<()>>().and(drained)?;
    let counts = run.pipeline.engine.counts().messages;
    let replies = run.pipeline.replies.is_some().then_some(counts.replies);
    Ok(Summary { delivered: counts.delivered, failed: counts.failed_in_replay, replies, cut_short: ended? })
}

fn mark_replayed(run: &mut Run, letters: Option<&DeadLetters>, marking: &mut JoinSet<anyhow::Result<()>>) {
    let subject = |Settlement { source, original_place, offset, timestamp, .. }| {
        Some((source, Subject { id: original_place?.at(offset), timestamp }))
    };
    if let Some(letters) = letters {
        let subjects = run.pipeline.replayed.drain(..).filter_map(subject).collect();
        marking.spawn(letters.marks.clone().write(State::Replayed, subjects));
    }
}
