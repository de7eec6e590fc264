//! `publish.listen`. A body is taken in whole before anything is sent, and no thread waits for a client, so one that
//! stalls holds up no other.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::{Method, Request, StatusCode};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::publisher::{PublishError, Publisher, is_at_hand};
use crate::app::{Draft, Span};
use crate::blocking::blocking;
use crate::config::{Listen, TopicPattern};
use crate::net::{Collector, Crowd, Listener, Response, json, text};
use crate::payload::{AssemblyError, BLOCK, Body, Defect, MessageId, Reason, Record, SendError, TopicPartition};
use crate::registry::LookupError;

/// For each size of message.
const THREADS: usize = 4;
/// A client that sends nothing for this long is given up.
const SILENCE: Duration = Duration::from_secs(30);

struct Server {
    publisher: Arc<Publisher>,
    /// Small messages have threads of their own, so that they never wait for large ones to be compressed.
    small_senders: Semaphore,
    large_senders: Semaphore,
    collector: Collector,
}

impl Publisher {
    /// Gives the connections, so that a stop can wait for their requests.
    pub fn serve(self: Arc<Self>, listen: &Listen) -> anyhow::Result<Arc<Crowd>> {
        let listener = Listener::bind(listen).with_context(|| format!("cannot listen on publish.listen ({listen})"))?;
        let server = Arc::new(Server {
            collector: Collector::new(self.assembler.store.clone(), self.assembler.max_size),
            publisher: self,
            small_senders: Semaphore::new(THREADS),
            large_senders: Semaphore::new(THREADS),
        });
        // Each connection may have a spill file too.
        let crowd = Crowd::new(1024, 4, Duration::from_secs(1));
        listener.serve(crowd.clone(), move |request| server.clone().answer(request));
        Ok(crowd)
    }
}

impl Server {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (request, body) = request.into_parts();
        let Some(topic) = request.uri.path().strip_prefix("/topics/").filter(|name| TopicPattern::is_name(name)) else {
            return text(StatusCode::NOT_FOUND, "here is POST /topics/NAME");
        };
        if request.method != Method::POST {
            return text(StatusCode::METHOD_NOT_ALLOWED, "here is POST /topics/NAME");
        }
        match Draft::of(&request.headers) {
            Err(what) => text(StatusCode::BAD_REQUEST, what),
            Ok(draft) if draft.is_tombstone && !body.is_end_stream() => {
                text(StatusCode::BAD_REQUEST, "a tombstone has no body")
            }
            Ok(draft) => {
                let published = self.publish(topic, draft.head(), draft.schema_name, body).await;
                published.unwrap_or_else(|error| text(status_of(&error), error))
            }
        }
    }

    async fn publish(
        &self,
        topic: &str,
        mut head: Record,
        schema: Option<String>,
        upload: Incoming,
    ) -> Result<Response, PublishError> {
        let span = Span::send(topic, &mut head);
        let written = async {
            let body = self.receive(upload).await?;
            let (head, body) = self.publisher.encode_for(topic, schema, head, body).await?;
            self.write(topic, head, body).await
        };
        let written = written.await;
        if let Some(span) = span {
            span.end_send(written.as_ref().map(|(id, _)| id.as_ref()).map_err(PublishError::for_span));
        }
        let (id, chunks) = written?;
        self.publisher.published.fetch_add(1, Relaxed);
        let (partition, offset) = id.as_ref().map(|id| (id.topic_partition.partition, id.offset)).unzip();
        let id = id.map(|id| id.to_string());
        Ok(json(
            &serde_json::json!({"id": id, "topic": topic, "partition": partition, "offset": offset, "chunks": chunks}),
        ))
    }

    /// Gives the message's id and the number of its records.
    async fn write(&self, topic: &str, head: Record, body: Body) -> Result<(Option<MessageId>, u64), PublishError> {
        let publisher = self.publisher.clone();
        let size = body.size();
        let at_once = is_at_hand(&body).then(|| publisher.producer.at_once_to(topic)).flatten();
        let (records, sending) = match at_once {
            Some(mut sending) if publisher.compression.leaves_alone(&head, size, sending.config.max_record_size) => {
                (publisher.send(&mut sending, head, body, drop)?, sending)
            }
            _ => {
                let senders = if size <= BLOCK as u64 { &self.small_senders } else { &self.large_senders };
                let (_permit, name) = (senders.acquire().await, topic.to_owned());
                let queued = blocking(move || {
                    let mut sending = publisher.to(&name)?;
                    publisher.send(&mut sending, head, body, drop).map(|records| (records, sending))
                });
                queued.await?
            }
        };
        let id = |(partition, offset)| TopicPartition { topic: topic.into(), partition }.at(offset);
        Ok((sending.acknowledged().await?.map(id), records))
    }

    async fn receive(&self, mut upload: Incoming) -> Result<Body, AssemblyError> {
        self.collector.check_size(upload.size_hint().lower())?;
        let mut inbound = self.collector.begin();
        while let Some(bytes) = next_bytes(&mut upload).await? {
            inbound.push(bytes).await?;
        }
        inbound.finish().await
    }
}

async fn next_bytes(upload: &mut Incoming) -> Result<Option<Bytes>, AssemblyError> {
    let cut = |error: &dyn std::error::Error| Defect::new(Reason::Incomplete, error.to_string());
    let frame = timeout(SILENCE, upload.frame()).await.map_err(|error| cut(&error))?;
    Ok(frame.transpose().map_err(|error| cut(&error))?.map(|frame| frame.into_data().unwrap_or_default()))
}

fn status_of(error: &PublishError) -> StatusCode {
    use PublishError::{Input, Kafka, Lookup, Mismatch, Send};
    match error {
        Kafka(error) if error.is_missing_topic() => StatusCode::NOT_FOUND,
        Lookup(LookupError::NoSchema(_)) => StatusCode::NOT_FOUND,
        Kafka(error) if error.is_denied() => StatusCode::FORBIDDEN,
        Kafka(error) if error.is_invalid_record() => StatusCode::BAD_REQUEST,
        Kafka(error) if error.is_too_large() => StatusCode::PAYLOAD_TOO_LARGE,
        Send(SendError::TooLarge(_)) | Input(AssemblyError::Defect(Defect { reason: Reason::TooLarge, .. })) => {
            StatusCode::PAYLOAD_TOO_LARGE
        }
        Send(SendError::ReservedHeader(_)) | Input(AssemblyError::Defect(_)) | Mismatch(_) => StatusCode::BAD_REQUEST,
        Kafka(_) | Lookup(_) | Send(SendError::Io(_)) | Input(AssemblyError::Unavailable(_)) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}
