//! Work that must not hold up the loop: decoding messages and writing dead letters.

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;

use super::blocking::blocking;
use super::event::Event;
use super::setup;
use crate::app::Routes;
use crate::config::Settings;
use crate::engine::{DeadLetter, Decoding, NotDecoded};
use crate::kafka::{self, Connector, Producer, Rereader, Sending, epoch_millis};
use crate::payload::dead_letter::{self, Label};
use crate::payload::{Assembler, AssemblyError, Content, Record, Reread, TopicPartition, Whole};
use crate::replay::{Replay, View};
use crate::transcoder::Transcoder;

const DEAD_LETTER_THREADS: usize = 4;

/// The ways to write a dead letter, in the order in which they are tried while the broker finds it too large.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Packing {
    AsItIs,
    Compressed,
    Cut,
}

pub(super) struct Jobs {
    pub assembler: Arc<Assembler>,
    pub transcoder: Option<Arc<Transcoder>>,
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
        routes: Arc<Routes>,
        events: UnboundedSender<Event>,
    ) -> anyhow::Result<Self> {
        let (assembler, sender) = (setup::assembler(settings), events.clone());
        let on_lookup_end = move |lookup| drop(sender.send(Event::LookupEnded(lookup)));
        Ok(Self {
            transcoder: Transcoder::new(settings, replay.as_ref(), routes, assembler.store.clone(), on_lookup_end)?,
            assembler,
            replay,
            rereader: Rereader::new(connector.clone()),
            producer: Producer::new(connector.clone()),
            dead_letter_topic: settings.dead_letter.topic.clone().unwrap_or_default(),
            group: settings.kafka.group.clone(),
            threads: settings.workers.threads,
            decoders: Semaphore::new(settings.workers.threads + 1),
            dead_letter_threads: Semaphore::new(DEAD_LETTER_THREADS),
            events,
        })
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
                let small = jobs.assembler.assemble_small(&message.content);
                match small.map(|assembled| jobs.transcode(assembled, &message, false)) {
                    Some(Err(NotDecoded::Unavailable(_))) | None if message.ahead => {}
                    Some(Err(NotDecoded::Unavailable(_))) | None => {
                        drop(tokio::spawn(jobs.clone().decode_large(message)))
                    }
                    Some(result) => done.push((message.ticket, result)),
                }
            }
            jobs.report(Event::Decoded(done));
        });
    }

    async fn decode_large(self: Arc<Self>, message: Decoding) {
        let _permit = self.decoders.acquire().await;
        let (jobs, ticket) = (self.clone(), message.ticket);
        let result = blocking(move || {
            let assembled = jobs.rereading(&message.source, |reread| jobs.assembler.assemble(&message.content, reread));
            jobs.transcode(assembled, &message, true)
        });
        self.report(Event::Decoded(vec![(ticket, result.await)]));
    }

    fn transcode(
        &self,
        assembled: Result<Whole, AssemblyError>,
        message: &Decoding,
        may_block: bool,
    ) -> Result<Whole, NotDecoded> {
        match &self.transcoder {
            Some(transcoder) => transcoder.decode(assembled?, &message.topic_partition.topic, message.route, may_block),
            None => Ok(assembled?),
        }
    }

    pub fn rereading<T>(&self, source: &TopicPartition, work: impl FnOnce(&mut Reread) -> T) -> T {
        let mut cursor = self.rereader.open(source);
        work(&mut |offset| View::reread(self.replay.as_ref(), source, offset, &mut |offset| cursor.read(offset)))
    }

    pub fn dead_letter(self: &Arc<Self>, letter: DeadLetter) {
        let jobs = self.clone();
        tokio::spawn(async move {
            let ticket = letter.ticket;
            let letter = Arc::new(letter);
            let mut result = jobs.write_dead_letter(&letter, Packing::AsItIs).await;
            for packing in [Packing::Compressed, Packing::Cut] {
                if result.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(kafka::Error::is_too_large)) {
                    result = jobs.write_dead_letter(&letter, packing).await;
                }
            }
            jobs.report(Event::Produced(ticket, result.map_err(|error| format!("dead_letter.topic: {error}"))));
        });
    }

    async fn write_dead_letter(self: &Arc<Self>, letter: &Arc<DeadLetter>, packing: Packing) -> anyhow::Result<()> {
        let permit = self.dead_letter_threads.acquire().await;
        let (jobs, letter) = (self.clone(), letter.clone());
        let sending = blocking(move || jobs.queue_dead_letter(&letter, packing)).await?;
        drop(permit);
        let written = sending.acknowledged().await?;
        written.map(drop).context("its records have left the log; `outrigger skip --discard` settles it")
    }

    fn queue_dead_letter(&self, letter: &DeadLetter, packing: Packing) -> anyhow::Result<Sending> {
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
            rest: None,
        };
        let headers = label.headers();
        let mut sending = self.producer.to(&self.dead_letter_topic)?;
        let limit = sending.config.max_record_size;
        // A record may have fitted its own topic only because its batch was compressed.
        let is_over_limit = (content.largest_record() + headers.size()) as u64 > limit;
        if packing == Packing::Compressed || packing == Packing::AsItIs && is_over_limit {
            sending.compress()?;
        }
        // One partition's dead letters stay together, so that a replay keeps their order.
        let (partition, now) = (sending.partition_of(source.to_string().as_bytes()), epoch_millis());
        let send = |sending: &mut Sending, record: &Record| {
            let write = |piece: &Record| sending.write_now(partition, piece, now);
            let cut = if packing == Packing::Cut { dead_letter::cut(record, &label, limit, write)? } else { None };
            match cut {
                Some((start, label)) => sending.send(partition, &start, &label.headers(), now),
                None => sending.send(partition, record, &headers, now),
            }
        };
        match content {
            Content::Plain(record) => send(&mut sending, record)?,
            Content::Parts(content) => self.rereading(source, |reread| {
                for part in &content.parts {
                    sending.make_room(part.record_size + headers.size());
                    match part.load(reread)? {
                        Some(record) => send(&mut sending, &record)?,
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
