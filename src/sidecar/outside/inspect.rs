//! Messages as the app would get them, for an operator to look at.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Context;

use super::bounds::{self, Bounds};
use super::run::Run;
use super::scan::scan;
use crate::config::{self, Settings};
use crate::engine::{Action, Answer, DeadLetter, Ordering};
use crate::kafka::{Connector, Consumer};
use crate::payload::{Content, Defect, MessageId, TopicPartition, Whole};
use crate::replay::{Filter, Replay};
use crate::sidecar::pipeline::Pipeline;
use crate::sidecar::setup::{self, Mode};

pub struct Seen {
    /// Where it lies; for a dead letter, that is in the dead-letter topic only if it has a defect.
    pub topic_partition: Arc<TopicPartition>,
    pub message: Whole,
    /// Why the app could not get it. The message then has its bytes as they are stored.
    pub defect: Option<Defect>,
}

type Each<'a> = dyn FnMut(Seen) -> anyhow::Result<ControlFlow<()>> + 'a;

/// Shows `each` the topics' messages that pass the filter, each partition's in their order.
pub async fn peek(
    settings: &Settings,
    topic: Option<&str>,
    filter: Filter,
    each: impl FnMut(Seen) -> anyhow::Result<ControlFlow<()>>,
) -> anyhow::Result<()> {
    let consumer = Consumer::reader(&Connector::new(settings), &settings.kafka.group, || ())?;
    let mut bounds = Vec::new();
    for topic in setup::topics(settings, &consumer.client, topic)? {
        bounds.extend(bounds::between(&consumer.client, &topic.name, bounds::with_margin(&filter.times, settings))?);
    }
    inspect(settings, &Replay::stretch(filter), bounds, each).await
}

pub async fn peek_one(settings: &Settings, id: &MessageId) -> anyhow::Result<Seen> {
    let MessageId { topic_partition, offset } = id;
    let consumer = Consumer::reader(&Connector::new(settings), &settings.kafka.group, || ())?;
    let offsets_since = |time| {
        let all = bounds::between(&consumer.client, &topic_partition.topic, time..i64::MAX)?;
        let own = all.into_iter().find(|(name, _)| name == topic_partition);
        own.map(|(_, offsets)| offsets).with_context(|| format!("there is no partition {topic_partition}"))
    };
    let log = offsets_since(0)?;
    anyhow::ensure!(
        log.contains(offset),
        "there is no {id}: the partition's offsets are {} up to {}",
        log.start,
        log.end
    );
    let (mut from, format) = (*offset, setup::chunk_format(settings));
    scan(&consumer, vec![(topic_partition.clone(), from..offset + 1)], None, |_, record| {
        if matches!(format.parse(&record), Ok(Some(_))) {
            let time = record.timestamp.unwrap_or(0);
            from = from.min(offsets_since(bounds::with_margin(&(time..time), settings).start)?.start);
        }
        Ok(ControlFlow::Break(()))
    })?;
    let (replay, mut found) = (Replay::stretch(Filter { offset: Some(*offset), ..Filter::ANY }), None);
    inspect(settings, &replay, vec![(topic_partition.clone(), from..offset + 1)], |seen| {
        found = Some(seen);
        Ok(ControlFlow::Break(()))
    })
    .await?;
    found.with_context(|| {
        format!("there is no message {id}: it was compacted away or aborted, or is a marker or a repeated chunk")
    })
}

pub(super) async fn inspect(
    settings: &Settings,
    replay: &Replay,
    bounds: Bounds,
    mut each: impl FnMut(Seen) -> anyhow::Result<ControlFlow<()>>,
) -> anyhow::Result<()> {
    // No app is called, so no route, limit or batch applies.
    let app = config::App { url: "http://localhost/".parse().ok(), ..config::App::default() };
    let workers = config::Workers { ordering: Ordering::Partition, ..config::Workers::default() };
    let settings = Settings { app, workers, ..settings.clone() };
    let mut run = Run::start(&settings, Mode::Inspection(replay), bounds, "reading")?;
    while !run.turn()? {
        let actions = run.pipeline.kept.replace(Vec::new()).unwrap_or_default();
        if actions.is_empty() {
            anyhow::ensure!(!run.is_kafka_silent(), "Kafka does not answer");
            run.pipeline.wait().await;
        }
        for action in actions {
            if run.bar.suspend(|| show(&mut run.pipeline, action, &mut each))?.is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Shows a request's message or a dead letter's, and tells the engine that it is done.
fn show(pipeline: &mut Pipeline, action: Action, each: &mut Each) -> anyhow::Result<ControlFlow<()>> {
    let now = pipeline.now();
    match action {
        Action::Send(request) => {
            let parcel = request.parcels[0].clone();
            pipeline.engine.handle_answer(request, &Answer::Done, now);
            each(Seen { topic_partition: parcel.topic_partition, message: parcel.message, defect: None })
        }
        Action::Produce(letter) => {
            let (DeadLetter { ticket, source, content, defect, .. }, jobs) = (*letter, &pipeline.jobs);
            let message = match content {
                Content::Plain(record) => record.into(),
                Content::Parts(parts) => jobs.rereading(&source, |reread| jobs.assembler.as_stored(&parts, reread))?,
            };
            pipeline.engine.handle_produced(ticket, Ok(()), now);
            each(Seen { topic_partition: source, message, defect: Some(defect) })
        }
        _ => Ok(ControlFlow::Continue(())),
    }
}
