//! The sending side, for `produce` and for `publish.listen`.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::{Method, Request, StatusCode};
use tokio::sync::{RwLock, Semaphore};

use super::{blocking, epoch_millis, setup};
use crate::app::headers::to_record;
use crate::config::{Listen, Settings, TopicPattern};
use crate::kafka::{self, Connector, Producer, Sending};
use crate::net::{Listener, Response, json, text};
use crate::payload::{Assembler, AssemblyError, BLOCK, Body, Compression, Defect, Outgoing, Reason, Record, SendError};
use crate::telemetry::repeating;

/// Requests of each size, small and streamed, that are compressed and split at once.
const THREADS: usize = 4;
/// Up to this size, handing a message to a thread costs more than sending it.
const AT_ONCE: usize = 16 << 10;
/// A client that sends nothing for this long gives up its thread.
const SILENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
    #[error(transparent)]
    Send(#[from] SendError),
    #[error(transparent)]
    Input(#[from] AssemblyError),
}

pub struct Publisher {
    producer: Producer,
    assembler: Arc<Assembler>,
    compression: Compression,
    published: AtomicU64,
    threads: [Semaphore; 2],
    /// Read by each open request, so that a stop can wait for them all.
    open: RwLock<()>,
}

impl Publisher {
    pub fn new(settings: &Settings) -> Self {
        Self::sharing(settings, &Connector::new(settings), setup::assembler(settings))
    }

    pub(super) fn sharing(settings: &Settings, connector: &Arc<Connector>, assembler: Arc<Assembler>) -> Self {
        let publish = &settings.publish;
        Self {
            producer: Producer::new(connector.clone(), "none"),
            assembler,
            compression: Compression { encoding: publish.encoding, level: publish.level, min_size: publish.min_size.0 },
            published: AtomicU64::new(0),
            threads: [THREADS; 2].map(Semaphore::new),
            open: RwLock::new(()),
        }
    }

    pub(super) fn published(&self) -> u64 {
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
        sending: &Sending,
        head: Record,
        body: Body,
        mut progress: impl FnMut(f64),
    ) -> Result<u64, PublishError> {
        self.check_size(body.size())?;
        let partition = sending.partition_of(head.key().unwrap_or(&fastrand::u32(..).to_be_bytes()));
        let outgoing = Outgoing::new(head, body, self.compression, &self.assembler.store)?;
        let (mut records, now, size) = (0, epoch_millis(), outgoing.size());
        outgoing.split(sending.limits.max_record_size, |record| {
            if records == 1 && sending.limits.compacted && repeating("chunks in a compacted topic") {
                tracing::warn!("sending chunks to a compacted topic, where only the last of them will be kept");
            }
            records += 1;
            progress(if size == 0 { 1.0 } else { record.value_len() as f64 / size as f64 });
            sending.send(partition, &record, now).map_err(io::Error::other)
        })?;
        Ok(records)
    }

    pub async fn serve(self: Arc<Self>, listen: &Listen) -> anyhow::Result<()> {
        let listener =
            Listener::bind(listen).await.with_context(|| format!("cannot listen on publish.listen ({listen})"))?;
        listener.serve(move |request| self.clone().answer(request));
        Ok(())
    }

    /// Waits for the requests that are open.
    pub async fn finish(&self) {
        drop(self.open.write().await);
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let _open = self.open.read().await;
        let (request, body) = request.into_parts();
        let Some(topic) = request.uri.path().strip_prefix("/topics/").filter(|name| TopicPattern::is_name(name)) else {
            return text(StatusCode::NOT_FOUND, "here is POST /topics/NAME");
        };
        if request.method != Method::POST {
            return text(StatusCode::METHOD_NOT_ALLOWED, "here is POST /topics/NAME");
        }
        match to_record(&request.headers) {
            Err(what) => text(StatusCode::BAD_REQUEST, what),
            Ok(head) if head.value().is_none() && !body.is_end_stream() => {
                text(StatusCode::BAD_REQUEST, "a tombstone has no body")
            }
            Ok(head) => self.publish(topic, head, body).await.unwrap_or_else(|error| text(error.status(), error)),
        }
    }

    async fn publish(self: &Arc<Self>, topic: &str, head: Record, body: Incoming) -> Result<Response, PublishError> {
        self.check_size(body.size_hint().lower())?;
        let small = body.size_hint().upper().is_some_and(|size| size <= BLOCK as u64);
        let mut upload = Upload { body, current: Bytes::new(), runtime: tokio::runtime::Handle::current() };
        // A small body is awaited here, which spares its thread the wait.
        if small {
            let collected = async { anyhow::Ok(tokio::time::timeout(SILENCE, (&mut upload.body).collect()).await??) };
            let cut = |error: anyhow::Error| AssemblyError::from(Defect::new(Reason::Incomplete, error.to_string()));
            upload.current = collected.await.map_err(cut)?.to_bytes();
        }
        let at_once = (small && upload.current.len() <= AT_ONCE).then(|| self.producer.at_once_to(topic)).flatten();
        let (records, sending) = match at_once {
            Some(sending) => (self.send(&sending, head, Body::Memory(upload.current), drop)?, sending),
            None => {
                let _permit = self.threads[usize::from(small)].acquire().await;
                let (publisher, name) = (self.clone(), topic.to_owned());
                let queued = blocking(move || {
                    let sending = publisher.to(&name)?;
                    let body = if small { Body::Memory(upload.current) } else { publisher.collect(&mut upload)? };
                    publisher.send(&sending, head, body, drop).map(|records| (records, sending))
                });
                queued.await?
            }
        };
        let (partition, offset) = sending.acknowledged().await?.unzip();
        self.published.fetch_add(1, Relaxed);
        Ok(json(&serde_json::json!({"topic": topic, "partition": partition, "offset": offset, "chunks": records})))
    }
}

impl PublishError {
    fn status(&self) -> StatusCode {
        match self {
            Self::Kafka(error) if error.is_missing_topic() => StatusCode::NOT_FOUND,
            Self::Kafka(error) if error.is_denied() => StatusCode::FORBIDDEN,
            Self::Kafka(error) if error.is_too_large() => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Send(SendError::TooLarge(_))
            | Self::Input(AssemblyError::Defect(Defect { reason: Reason::TooLarge, .. })) => {
                StatusCode::PAYLOAD_TOO_LARGE
            }
            Self::Send(SendError::ReservedHeader(_)) | Self::Input(AssemblyError::Defect(_)) => StatusCode::BAD_REQUEST,
            Self::Kafka(_) | Self::Send(SendError::Io(_)) | Self::Input(AssemblyError::Unavailable(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        }
    }
}

/// A request's body, for a thread that may block.
struct Upload {
    body: Incoming,
    current: Bytes,
    runtime: tokio::runtime::Handle,
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(frame) =
                self.runtime.block_on(async { tokio::time::timeout(SILENCE, self.body.frame()).await })?
            else {
                break;
            };
            self.current = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}
