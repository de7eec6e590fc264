//! Compresses, splits and sends messages.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::config::Settings;
use crate::kafka::{self, Connector, Producer, Sending, epoch_millis};
use crate::payload::{Assembler, AssemblyError, Body, Compression, Defect, Outgoing, Reason, Record, SendError};
use crate::sidecar::setup;
use crate::telemetry::may_log;

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
    #[error(transparent)]
    Send(#[from] SendError),
    #[error(transparent)]
    Input(#[from] AssemblyError),
}

impl From<io::Error> for PublishError {
    fn from(error: io::Error) -> Self {
        Self::Send(error.into())
    }
}

pub struct Publisher {
    pub(super) producer: Arc<Producer>,
    pub(super) assembler: Arc<Assembler>,
    pub(super) compression: Compression,
    pub(super) published: AtomicU64,
}

impl Publisher {
    pub fn new(settings: &Settings) -> Self {
        Self::sharing(settings, &Connector::new(settings), setup::assembler(settings))
    }

    pub fn sharing(settings: &Settings, connector: &Arc<Connector>, assembler: Arc<Assembler>) -> Self {
        let publish = &settings.publish;
        Self {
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
