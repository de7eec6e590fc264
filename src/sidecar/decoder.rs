//! Decodes messages, off the loop.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;

use super::event::Event;
use super::rereading::Rereading;
use super::setup;
use crate::app::Routes;
use crate::blocking::blocking;
use crate::config::Settings;
use crate::engine::{Decoding, NotDecoded};
use crate::kafka::Connector;
use crate::payload::{Assembler, AssemblyError, Whole};
use crate::replay::Replay;
use crate::transcoder::Transcoder;

pub(super) struct Decoder {
    pub assembler: Arc<Assembler>,
    pub transcoder: Option<Arc<Transcoder>>,
    pub rereading: Arc<Rereading>,
    threads: usize,
    /// Each large message being decoded holds a codec's window and a record or two.
    large: Semaphore,
    events: UnboundedSender<Event>,
}

impl Decoder {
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
            rereading: Arc::new(Rereading::new(connector.clone(), replay)),
            threads: settings.workers.threads,
            large: Semaphore::new(settings.workers.threads + 1),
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
        let decoder = self.clone();
        tokio::spawn(async move {
            let mut done = Vec::with_capacity(messages.len());
            for message in messages {
                let small = decoder.assembler.assemble_small(&message.content);
                match small.map(|assembled| decoder.transcode(assembled, &message, false)) {
                    Some(Err(NotDecoded::Unavailable(_))) | None if message.ahead => {}
                    Some(Err(NotDecoded::Unavailable(_))) | None => {
                        drop(tokio::spawn(decoder.clone().decode_large(message)))
                    }
                    Some(result) => done.push((message.ticket, result)),
                }
            }
            decoder.report(Event::Decoded(done));
        });
    }

    async fn decode_large(self: Arc<Self>, message: Decoding) {
        let _permit = self.large.acquire().await;
        let (decoder, ticket) = (self.clone(), message.ticket);
        let result = blocking(move || {
            let assembled =
                decoder.rereading.of(&message.source, |reread| decoder.assembler.assemble(&message.content, reread));
            decoder.transcode(assembled, &message, true)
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

    fn report(&self, event: Event) {
        // The loop has ended, and with it any use for the result.
        let _ended = self.events.send(event);
    }
}
