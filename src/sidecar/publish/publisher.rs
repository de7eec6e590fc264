//! Compresses, splits and sends messages.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::encoder::{Encoder, Encoders};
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
    /// Without the names in a mismatch's path, which are the message's.
    pub fn for_span(&self) -> String {
        if let Self::Mismatch(_) = self { "it does not fit the topic's schema".into() } else { self.to_string() }
    }
}

pub struct Publisher {
    encoders: Option<Encoders>,
    pub(super) producer: Arc<Producer>,
    pub(super) assembler: Arc<Assembler>,
    pub(super) compression: Compression,
    pub(super) published: AtomicU64,
}

impl Publisher {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let encoders =
            Encoders::new(settings, Registry::new(&settings.schemas, drop), SchemaFiles::load(settings)?.main);
        Ok(Self::of(settings, &Connector::new(settings), setup::assembler(settings), encoders))
    }

    /// With a pipeline's memory, spill and schemas.
    pub fn sharing(
        settings: &Settings,
        connector: &Arc<Connector>,
        assembler: Arc<Assembler>,
        transcoder: Option<&Transcoder>,
    ) -> Self {
        let encoders = transcoder.and_then(|it| Encoders::new(settings, it.registry.clone(), it.files.main.clone()));
        Self::of(settings, connector, assembler, encoders)
    }

    fn of(
        settings: &Settings,
        connector: &Arc<Connector>,
        assembler: Arc<Assembler>,
        encoders: Option<Encoders>,
    ) -> Self {
        let publish = &settings.publish;
        Self {
            encoders,
            producer: Producer::new(connector.clone()),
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
        mut progress: impl FnMut(f64),
    ) -> Result<u64, PublishError> {
        self.check_size(body.size())?;
        let partition = sending.partition_of(head.key().unwrap_or(&fastrand::u32(..).to_be_bytes()));
        let topic_limit = sending.config.max_record_size;
        let outgoing = Outgoing::new(head, body, self.compression, topic_limit, &self.assembler.store)?;
        let (mut records, now, size) = (0, epoch_millis(), outgoing.size());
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
