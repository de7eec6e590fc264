//! Messages as the app would get them, for an operator to look at.

use std::collections::HashSet;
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
    let connector = Connector::new(settings);
    let consumer = Consumer::plain_reader(&connector)?;
    let mut bounds = Vec::new();
    for topic in setup::topics(settings, &consumer.client, topic)? {
        bounds.extend(bounds::between(&consumer.client, &topic.name, bounds::with_margin(&filter.times, settings))?);
    }
    inspect(settings, &connector, &Replay::stretch(filter), bounds, each).await
}

pub async fn peek_one(settings: &Settings, id: &MessageId) -> anyhow::Result<Seen> {
    let MessageId { topic_partition, offset } = id;
    let connector = Connector::new(settings);
    let consumer = Consumer::plain_reader(&connector)?;
    let offsets_between = |times| {
        let all = bounds::between(&consumer.client, &topic_partition.topic, times)?;
        let own = all.into_iter().find(|(name, _)| name == topic_partition);
        own.map(|(_, offsets)| offsets).with_context(|| format!("there is no partition {topic_partition}"))
    };
    let log = offsets_between(Filter::ANY.times)?;
    anyhow::ensure!(log.contains(offset), "there is no {id}: offsets {} up to {} can be read", log.start, log.end);
    let (format, mut chunk) = (setup::chunk_format(settings), None);
    scan(&consumer, vec![(topic_partition.clone(), *offset..offset + 1)], None, |_, record| {
        chunk = format.parse(&record).ok().flatten().map(|chunk| (chunk.id, record.timestamp.unwrap_or(0)));
        Ok(ControlFlow::Break(()))
    })?;
    let (mut from, mut last) = (*offset, *offset);
    // Any of a message's chunks will do. The message goes by the one that completes it.
    if let Some((message, time)) = chunk {
        let around = offsets_between(bounds::with_margin(&(time..time), settings))?;
        from = from.min(around.start);
        let (mut indexes, mut count) = (HashSet::new(), None);
        scan(&consumer, vec![(topic_partition.clone(), from..around.end)], Some("looking for chunks"), |_, record| {
            let Some(chunk) = format.parse(&record).ok().flatten().filter(|chunk| chunk.id == message) else {
                return Ok(ControlFlow::Continue(()));
            };
            indexes.insert(chunk.index);
            count = count.or(chunk.count);
            last = last.max(record.offset);
            if count.is_some_and(|count| count as usize == indexes.len()) {
                if record.offset >= *offset {
                    return Ok(ControlFlow::Break(()));
                }
                // That was an earlier message with the same id.
                count = None;
                indexes.clear();
            }
            Ok(ControlFlow::Continue(()))
        })?;
    }
    let (replay, mut found) = (Replay::stretch(Filter { offset: Some(last), ..Filter::ANY }), None);
    inspect(settings, &connector, &replay, vec![(topic_partition.clone(), from..last + 1)], |seen| {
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
    connector: &Arc<Connector>,
    replay: &Replay,
    bounds: Bounds,
    mut each: impl FnMut(Seen) -> anyhow::Result<ControlFlow<()>>,
) -> anyhow::Result<()> {
    // No app is called, so no limit or batch applies, and routes only name their schemas.
    let routes =
        settings.app.routes.iter().cloned().map(|route| config::Route { url: None, drop: false, reply: None, ..route });
    let app = config::App { url: "http://localhost/".parse().ok(), routes: routes.collect(), ..config::App::default() };
    let workers = config::Workers { ordering: Ordering::Partition, ..config::Workers::default() };
    let settings = Settings { app, workers, reply: config::Reply::default(), ..settings.clone() };
    let mut run = Run::start(&settings, connector, Mode::Inspection(replay), bounds)?;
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
            let (DeadLetter { ticket, source, content, defect, .. }, decoder) = (*letter, &pipeline.decoder);
            let message = match content {
                Content::Plain(record) => record.into(),
                Content::Parts(parts) => {
                    decoder.rereading.of(&source, |reread| decoder.assembler.as_stored(&parts, reread))?
                }
            };
            pipeline.engine.handle_produced(ticket, Ok(()), now);
            each(Seen { topic_partition: source, message, defect: Some(defect) })
        }
        _ => Ok(ControlFlow::Continue(())),
    }
}
