//! Compresses, splits and sends messages.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::Semaphore;

use super::encoder::{Encoder, Encoders};
use crate::blocking::blocking;
use crate::config::Settings;
use crate::kafka::{self, Connector, Producer, Sending, epoch_millis};
use crate::payload::{Assembler, AssemblyError, Body, Compression, Defect, Outgoing, Reason, Record, SendError};
use crate::registry::{LookupError, Registry};
use crate::schema::{Cause, Fault};
use crate::sidecar::setup;
use crate::telemetry::may_log;
use crate::transcoder::{SchemaFiles, Transcoder};

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
    #[error(transparent)]
    Send(#[from] SendError),
    #[error(transparent)]
    Input(#[from] AssemblyError),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("it does not fit the topic's schema: {0}")]
    Mismatch(Fault),
}

impl From<io::Error> for PublishError {
    fn from(error: io::Error) -> Self {
        Self::Send(error.into())
    }
}

impl From<Fault> for PublishError {
    fn from(fault: Fault) -> Self {
        match fault.cause() {
            Cause::Output(error) => error.into(),
            Cause::TooLarge(most) => {
                AssemblyError::from(Defect::new(Reason::TooLarge, format!("a schema encodes at most {most} bytes")))
                    .into()
            }
            cause => Self::Mismatch(cause.into()),
        }
    }
}

impl PublishError {
    /// Whether the same message may be written later.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Kafka(error) => !error.is_too_large() && !error.is_invalid_record(),
            Self::Lookup(_) | Self::Send(SendError::Io(_)) | Self::Input(AssemblyError::Unavailable(_)) => true,
            Self::Send(_) | Self::Input(_) | Self::Mismatch(_) => false,
        }
    }

    /// Without the names in a mismatch's path, which are the message's.
    pub fn for_span(&self) -> String {
        if let Self::Mismatch(_) = self { "it does not fit the topic's schema".into() } else { self.to_string() }
    }
}

/// Whether it is so small that handing it to a thread costs more than sending it.
pub(super) fn is_at_hand(body: &Body) -> bool {
    body.size() <= 16 << 10 && body.is_in_memory()
}

pub struct Publisher {
    encoders: Option<Encoders>,
    /// What a schema encodes is in memory whole, so large messages take turns.
    large_encoding: Semaphore,
    pub producer: Arc<Producer>,
    pub(super) assembler: Arc<Assembler>,
    pub(super) compression: Compression,
    pub(super) published: AtomicU64,
}

impl Publisher {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let encoders =
            Encoders::new(settings, Registry::new(&settings.schemas, drop), SchemaFiles::load(settings)?.main);
        Ok(Self::of(settings, Producer::new(Connector::new(settings)), setup::assembler(settings), encoders))
    }

    /// With a pipeline's memory, spill and schemas.
    pub fn sharing(
        settings: &Settings,
        producer: Arc<Producer>,
        assembler: Arc<Assembler>,
        transcoder: Option<&Transcoder>,
    ) -> Self {
        let encoders = transcoder.and_then(|it| Encoders::new(settings, it.registry.clone(), it.files.main.clone()));
        Self::of(settings, producer, assembler, encoders)
    }

    fn of(settings: &Settings, producer: Arc<Producer>, assembler: Arc<Assembler>, encoders: Option<Encoders>) -> Self {
        let publish = &settings.publish;
        Self {
            encoders,
            large_encoding: Semaphore::new(1),
            producer,
            assembler,
            compression: Compression { encoding: publish.encoding, level: publish.level, min_size: publish.min_size.0 },
            published: AtomicU64::new(0),
        }
    }

    pub fn published(&self) -> u64 {
        self.published.load(Relaxed)
    }

    pub fn to(&self, topic: &str) -> Result<Sending, PublishError> {
        Ok(self.producer.to(topic)?)
    }

    /// `None` without `publish.schema`.
    pub async fn encoder(&self, topic: &str, name: Option<String>) -> Result<Option<Encoder>, PublishError> {
        let Some(encoders) = &self.encoders else { return Ok(None) };
        Ok(Some(encoders.of(topic, name).await?))
    }

    /// Blocks if the body is large.
    pub fn encode(encoder: Option<&Encoder>, head: Record, body: Body) -> Result<(Record, Body), PublishError> {
        let Some(encoder) = encoder else { return Ok((head, body)) };
        Ok(encoder.encode(head, body)?)
    }

    pub fn encodes(&self) -> bool {
        self.encoders.is_some()
    }

    /// Encodes with the topic's schema, under `publish.schema`. It does not block.
    pub async fn encode_for(
        self: &Arc<Self>,
        topic: &str,
        name: Option<String>,
        head: Record,
        body: Body,
    ) -> Result<(Record, Body), PublishError> {
        // A tombstone needs no schema, and so waits for none.
        let encoder = if head.value().is_some() { self.encoder(topic, name).await? } else { None };
        if encoder.is_none() || is_at_hand(&body) {
            return Self::encode(encoder.as_ref(), head, body);
        }
        let (_permit, publisher) = (self.large_encoding.acquire().await, self.clone());
        blocking(move || {
            let (head, body) = Self::encode(encoder.as_ref(), head, body)?;
            // It waits to be sent under the same budget as any other.
            Ok((head, publisher.collect(&mut body.reader())?))
        })
        .await
    }

    /// Takes in a stream of unknown length. Blocks.
    pub fn collect(&self, input: &mut dyn Read) -> Result<Body, PublishError> {
        Ok(self.assembler.collect(input, |error| Defect::new(Reason::Incomplete, error.to_string()))?)
    }

    pub fn check_size(&self, size: u64) -> Result<(), PublishError> {
        let most = self.assembler.max_size;
        if size > most { Err(AssemblyError::from(Defect::too_large(most)).into()) } else { Ok(()) }
    }

    /// Compresses, splits and queues one message, and gives the number of its records. Blocks.
    /// `progress` hears of each record, as a share of the message.
    pub fn send(
        &self,
        sending: &mut Sending,
        head: Record,
        body: Body,
        progress: impl FnMut(f64),
    ) -> Result<u64, PublishError> {
        let outgoing = self.pack(sending, head, body)?;
        Self::queue(sending, Self::partition_for(sending, &outgoing), &outgoing, progress)
    }

    /// Compresses it if need be, which blocks.
    pub fn pack(&self, sending: &Sending, head: Record, body: Body) -> Result<Outgoing, PublishError> {
        self.check_size(body.size())?;
        Ok(Outgoing::new(head, body, self.compression, sending.config.max_record_size, &self.assembler.store)?)
    }

    /// One at random if it has no key.
    pub fn partition_for(sending: &Sending, outgoing: &Outgoing) -> i32 {
        sending.partition_of(outgoing.key().unwrap_or(&fastrand::u32(..).to_be_bytes()))
    }

    /// The rest of `send`.
    pub fn queue(
        sending: &mut Sending,
        partition: i32,
        outgoing: &Outgoing,
        mut progress: impl FnMut(f64),
    ) -> Result<u64, PublishError> {
        let (mut records, now, size) = (0, epoch_millis(), outgoing.size());
        if let Some(record) = outgoing.in_place() {
            progress(1.0);
            return Ok(sending.send_apart(partition, record, &Record::default(), now).map(|()| 1)?);
        }
        sending.make_room(outgoing.record_size());
        outgoing.split(|record| {
            if records == 1 && sending.config.compacted && may_log("chunks in a compacted topic") {
                tracing::warn!("sending chunks to a compacted topic, where only the last of them will be kept");
            }
            records += 1;
            progress(if size == 0 { 1.0 } else { record.value_len() as f64 / size as f64 });
            sending.send(partition, &record, &Record::default(), now).map_err(PublishError::Kafka)
        })?;
        Ok(records)
    }
}
