//! Work that must not hold up the loop: decoding messages and writing dead letters.

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;

use super::blocking::blocking;
use super::event::Event;
use super::setup;
use crate::config::Settings;
use crate::engine::{DeadLetter, Decoding};
use crate::kafka::{self, Connector, Producer, Rereader, Sending, epoch_millis};
use crate::payload::dead_letter::Label;
use crate::payload::{Assembler, Content, Reread, TopicPartition};
use crate::replay::{Replay, View};

const DEAD_LETTER_THREADS: usize = 4;

pub(super) struct Jobs {
    pub assembler: Arc<Assembler>,
    replay: Option<Replay>,
    rereader: Rereader,
    producer: Arc<Producer>,
    dead_letter_topic: String,
    group: String,
    threads: usize,
    /// Each large message being decoded holds a codec's window and a record or two.
    decoders: Semaphore,
    dead_letter_threads: Semaphore,
    events: UnboundedSender<Event>,
}

impl Jobs {
    pub fn new(
        settings: &Settings,
        connector: &Arc<Connector>,
        replay: Option<Replay>,
        events: UnboundedSender<Event>,
    ) -> Self {
        Self {
            assembler: setup::assembler(settings),
            replay,
            rereader: Rereader::new(connector.clone()),
            producer: Producer::new(connector.clone()),
            dead_letter_topic: settings.dead_letter.topic.clone().unwrap_or_default(),
            group: settings.kafka.group.clone(),
            threads: settings.workers.threads,
            decoders: Semaphore::new(settings.workers.threads + 1),
            dead_letter_threads: Semaphore::new(DEAD_LETTER_THREADS),
            events,
        }
    }

    /// Gives each of the pool's threads a share. What is decoded ahead stays with the message that it follows.
    pub fn decode(self: &Arc<Self>, mut messages: Vec<Decoding>) {
        let share = messages.len().div_ceil(self.threads);
        while let Some(start) = messages
            .len()
            .checked_sub(share)
            .and_then(|latest| messages[..=latest].iter().rposition(|message| !message.ahead))
            .filter(|&start| start > 0)
        {
            self.decode_together(messages.split_off(start));
        }
        self.decode_together(messages);
    }

    /// Small messages are done in one task, and each large one on a thread of its own.
    fn decode_together(self: &Arc<Self>, messages: Vec<Decoding>) {
        let jobs = self.clone();
        tokio::spawn(async move {
            let mut done = Vec::with_capacity(messages.len());
            for message in messages {
                match jobs.assembler.assemble_small(&message.content) {
                    Some(result) => done.push((message.ticket, result)),
                    None if message.ahead => {}
                    None => drop(tokio::spawn(jobs.clone().decode_large(message))),
                }
            }
            jobs.report(Event::Decoded(done));
        });
    }

    async fn decode_large(self: Arc<Self>, Decoding { ticket, source, content, .. }: Decoding) {
        let _permit = self.decoders.acquire().await;
        let jobs = self.clone();
        let result =
            blocking(move || jobs.rereading(&source, |reread| jobs.assembler.assemble(&content, reread))).await;
        self.report(Event::Decoded(vec![(ticket, result)]));
    }

    fn rereading<T>(&self, source: &TopicPartition, work: impl FnOnce(&mut Reread) -> T) -> T {
        let mut cursor = self.rereader.open(source);
        work(&mut |offset| Ok(cursor.read(offset)?.map(|record| View::of(self.replay.as_ref(), record).record)))
    }

    pub fn dead_letter(self: &Arc<Self>, letter: DeadLetter) {
        let jobs = self.clone();
        tokio::spawn(async move {
            let ticket = letter.ticket;
            let letter = Arc::new(letter);
            let mut result = jobs.write_dead_letter(&letter, false).await;
            // The topic's limit is lower than it was taken to be.
            if result.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(kafka::Error::is_too_large)) {
                result = jobs.write_dead_letter(&letter, true).await;
            }
            jobs.report(Event::Produced(ticket, result.map_err(|error| format!("dead_letter.topic: {error}"))));
        });
    }

    async fn write_dead_letter(self: &Arc<Self>, letter: &Arc<DeadLetter>, compressed: bool) -> anyhow::Result<()> {
        let permit = self.dead_letter_threads.acquire().await;
        let (jobs, letter) = (self.clone(), letter.clone());
        let sending = blocking(move || jobs.queue_dead_letter(&letter, compressed)).await?;
        drop(permit);
        let written = sending.acknowledged().await?;
        written.map(drop).context("its records have left the log; `outrigger skip --discard` settles it")
    }

    fn queue_dead_letter(&self, letter: &DeadLetter, compressed: bool) -> anyhow::Result<Sending> {
        let DeadLetter { source, content, defect, attempts, .. } = letter;
        let (offset, timestamp) = content.coordinates();
        let label = Label {
            reason: defect.reason.name().into(),
            detail: defect.detail.clone(),
            topic_partition: TopicPartition::clone(source),
            offset,
            timestamp,
            group: self.group.clone(),
            attempts: *attempts,
        };
        let label = label.headers();
        let mut sending = self.producer.to(&self.dead_letter_topic)?;
        // A record may have fitted its own topic only because its batch was compressed.
        if compressed || (content.largest_record() + label.size()) as u64 > sending.config.max_record_size {
            sending.compress()?;
        }
        // One partition's dead letters stay together, so that a replay keeps their order.
        let (partition, now) = (sending.partition_of(source.to_string().as_bytes()), epoch_millis());
        match content {
            Content::Plain(record) => sending.send(partition, record, &label, now)?,
            Content::Parts(content) => self.rereading(source, |reread| {
                for part in &content.parts {
                    sending.make_room(part.record_size + label.size());
                    match part.load(reread)? {
                        Some(record) => sending.send(partition, &record, &label, now)?,
                        None => tracing::warn!(topic_partition = %source, offset = part.offset, "a chunk left the log before it could be dead-lettered"),
                    }
                }
                anyhow::Ok(())
            })?,
        }
        Ok(sending)
    }

    fn report(&self, event: Event) {
        // The loop has ended, and with it any use for the result.
        let _ended = self.events.send(event);
    }
}
