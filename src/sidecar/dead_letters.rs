//! Writes dead letters, off the loop.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::rereading::Rereading;
use crate::blocking::blocking;
use crate::config::Settings;
use crate::engine::DeadLetter;
use crate::kafka::{self, Connector, Producer, Sending, epoch_millis};
use crate::payload::dead_letter::{self, Label};
use crate::payload::{Content, KAFKA_FRAMING, Record, TopicPartition};

const THREADS: usize = 4;

/// The ways to write a dead letter, in the order in which they are tried while the broker finds it too large.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Packing {
    AsItIs,
    Compressed,
    Cut,
}

pub(super) struct DeadLetters {
    pub topic: Arc<str>,
    group: String,
    producer: Arc<Producer>,
    rereading: Arc<Rereading>,
    threads: Semaphore,
}

impl DeadLetters {
    pub fn new(settings: &Settings, connector: &Arc<Connector>, rereading: Arc<Rereading>) -> Self {
        Self {
            topic: settings.dead_letter.topic.as_deref().unwrap_or_default().into(),
            group: settings.kafka.group.clone(),
            producer: Producer::new(connector.clone()),
            rereading,
            threads: Semaphore::new(THREADS),
        }
    }

    /// Ends when the broker has all of its records.
    pub async fn write(self: Arc<Self>, letter: Arc<DeadLetter>) -> Result<(), String> {
        let mut result = self.write_packed(&letter, Packing::AsItIs).await;
        for packing in [Packing::Compressed, Packing::Cut] {
            if result.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(kafka::Error::is_too_large)) {
                result = self.write_packed(&letter, packing).await;
            }
        }
        result.map_err(|error| format!("dead_letter.topic: {error}"))
    }

    async fn write_packed(self: &Arc<Self>, letter: &Arc<DeadLetter>, packing: Packing) -> anyhow::Result<()> {
        let permit = self.threads.acquire().await;
        let (own, letter) = (self.clone(), letter.clone());
        let queued = blocking(move || {
            let mut sending = own.producer.to(&own.topic)?;
            // A record may have fitted its own topic only because its batch was compressed.
            if packing == Packing::Compressed || packing == Packing::AsItIs && own.is_over_limit(&letter, &sending) {
                sending.compress()?;
            }
            own.queue(&mut sending, &letter, packing == Packing::Cut).map(|()| sending)
        });
        let sending = queued.await?;
        drop(permit);
        Ok(sending.acknowledged().await.map(drop)?)
    }

    /// Blocks. A transaction's batches cannot be compressed for one letter, so one that does not fit is cut at once.
    pub fn queue_in_transaction(&self, sending: &mut Sending, letter: &DeadLetter) -> anyhow::Result<()> {
        self.queue(sending, letter, self.is_over_limit(letter, sending))
    }

    fn is_over_limit(&self, letter: &DeadLetter, sending: &Sending) -> bool {
        let size = letter.content.largest_record() + self.label(letter).headers().size();
        size as u64 + KAFKA_FRAMING > sending.config.max_record_size
    }

    fn label(&self, DeadLetter { source, content, defect, attempts, .. }: &DeadLetter) -> Label {
        let (offset, timestamp) = content.coordinates();
        Label {
            reason: defect.reason.name().into(),
            detail: defect.detail.clone(),
            topic_partition: TopicPartition::clone(source),
            offset,
            timestamp,
            group: self.group.clone(),
            attempts: *attempts,
            rest: None,
        }
    }

    fn queue(&self, sending: &mut Sending, letter: &DeadLetter, cuts: bool) -> anyhow::Result<()> {
        let (label, source, limit) = (self.label(letter), &letter.source, sending.config.max_record_size);
        let headers = label.headers();
        // One partition's dead letters stay together, so that a replay keeps their order.
        let (partition, now) = (sending.partition_of(source.to_string().as_bytes()), epoch_millis());
        let send = |sending: &mut Sending, record: &Record| {
            let write = |piece: &Record| sending.write_now(partition, piece, now);
            let cut = if cuts { dead_letter::cut(record, &label, limit, write)? } else { None };
            match cut {
                Some((start, label)) => sending.send(partition, &start, &label.headers(), now),
                None => sending.send(partition, record, &headers, now),
            }
        };
        let content = match &letter.content {
            Content::Plain(record) => return Ok(send(sending, record)?),
            Content::Parts(content) => content,
        };
        self.rereading.of(source, |reread| {
            let mut has_any = false;
            for part in &content.parts {
                sending.make_room(part.record_size + headers.size());
                let Some(record) = part.load(reread)? else {
                    tracing::warn!(topic_partition = %source, offset = part.offset, "a chunk left the log before it could be dead-lettered");
                    continue;
                };
                send(sending, &record)?;
                has_any = true;
            }
            anyhow::ensure!(has_any, "its records have left the log; `outrigger skip --discard` settles it");
            Ok(())
        })
    }
}
