//! A format turns messages into a request; this is `raw`, and what the others share with it.

use std::io;

use bytes::{BufMut, BytesMut};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Method, Request};

use super::headers::{
    Headers, KEY, RECORD_HEADER, TOMBSTONE, Unsendable, escape, is_traceparent, media_type, own_content_type, printable,
};
use super::routes::App;
use super::{batch, cloudevents};
use crate::config::Format;
use crate::engine::Delivery;
use crate::net::Outbound;
use crate::payload::Header;

const TOPIC: HeaderName = HeaderName::from_static("kafka-topic");
const PARTITION: HeaderName = HeaderName::from_static("kafka-partition");
const OFFSET: HeaderName = HeaderName::from_static("kafka-offset");
const TIMESTAMP: HeaderName = HeaderName::from_static("kafka-timestamp");
const ATTEMPT: HeaderName = HeaderName::from_static("kafka-attempt");
const REPLAY: HeaderName = HeaderName::from_static("kafka-replay");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const TRUE: HeaderValue = HeaderValue::from_static("true");

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replaying {
    No,
    /// The app has not taken these messages, so they keep their ids.
    DeadLetters,
    /// The app may have, so the run's id makes them new.
    Run(String),
}

#[derive(Debug)]
pub(super) enum RequestError {
    Unsendable,
    Io(io::Error),
}

impl App {
    /// Blocks only if `batch::blocks` says so.
    pub(super) fn request(
        &self,
        endpoint: usize,
        deliveries: &[Delivery],
        buffer: &mut BytesMut,
    ) -> Result<Request<Outbound>, RequestError> {
        let mut headers = Headers::new(buffer);
        let body = match (self.format, deliveries) {
            (Format::Raw | Format::Cloudevents, [delivery]) => {
                self.describe(delivery, &mut headers);
                Outbound::from(&delivery.message.body)
            }
            _ => {
                headers.add(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                batch::encode(self, deliveries).map_err(RequestError::Io)?
            }
        };
        headers.number(CONTENT_LENGTH, body.size() as i64);
        if self.replaying != Replaying::No {
            headers.add(REPLAY, TRUE);
        }
        for (name, value) in &self.headers {
            headers.map.remove(name);
            headers.add(name.clone(), value.clone());
        }
        let headers = headers.finish().map_err(|Unsendable| RequestError::Unsendable)?;
        Ok(self.targets[endpoint].request(Method::POST, headers, body))
    }

    fn describe(&self, delivery: &Delivery, headers: &mut Headers) {
        let record = &delivery.message.head;
        let is_event = self.format == Format::Cloudevents;
        let event_type = || media_type(record.header("ce_datacontenttype")).filter(|_| is_event);
        match own_content_type(record).or_else(event_type) {
            Some(own) => headers.write(CONTENT_TYPE, |buffer| buffer.put_slice(own)),
            // Nothing is not JSON, and servers that are told otherwise refuse it.
            None if delivery.message.body.size() == 0 => {}
            None => headers.add(CONTENT_TYPE, self.rules[delivery.rule].content_type.clone()),
        }
        headers.bytes(TOPIC, delivery.origin.topic.as_bytes());
        headers.number(PARTITION, delivery.origin.partition.into());
        headers.number(OFFSET, record.offset);
        if let Some(timestamp) = record.timestamp {
            headers.number(TIMESTAMP, timestamp);
        }
        if let Some(key) = record.key() {
            headers.bytes(KEY, key);
        }
        if record.value().is_none() {
            headers.add(TOMBSTONE, TRUE);
        }
        headers.number(ATTEMPT, delivery.attempt.into());
        headers.write(IDEMPOTENCY_KEY, |buffer| {
            buffer.put_u8(b'"');
            self.write_id(delivery, buffer);
            buffer.put_u8(b'"');
        });
        if let Some(parent) = printable(record.header("traceparent")).filter(|parent| is_traceparent(parent)) {
            headers.write(TRACEPARENT, |buffer| buffer.put_slice(parent));
            if let Some(state) = printable(record.header("tracestate")) {
                headers.write(TRACESTATE, |buffer| buffer.put_slice(state));
            }
        }
        if is_event {
            cloudevents::describe(&self.group, delivery, headers);
        } else {
            record.headers().for_each(|header| record_header(header, headers));
        }
    }

    pub(super) fn ids(&self, deliveries: &[Delivery]) -> Vec<String> {
        let id = |delivery| {
            let mut id = Vec::new();
            self.write_id(delivery, &mut id);
            String::from_utf8_lossy(&id).into()
        };
        deliveries.iter().map(id).collect()
    }

    /// `topic/partition/offset/timestamp`, which needs no escaping in a header or in JSON.
    pub(super) fn write_id(&self, delivery: &Delivery, buffer: &mut impl BufMut) {
        let record = &delivery.message.head;
        // A dead letter's label may name any text as its topic.
        for piece in delivery.origin.topic.split('\\') {
            escape(piece.as_bytes(), buffer);
        }
        for number in [delivery.origin.partition.into(), record.offset, record.timestamp.unwrap_or(-1)] {
            buffer.put_u8(b'/');
            buffer.put_slice(itoa::Buffer::new().format(number).as_bytes());
        }
        if let Replaying::Run(id) = &self.replaying {
            buffer.put_u8(b'/');
            buffer.put_slice(id.as_bytes());
        }
    }
}

pub(super) fn record_header((name, value): Header, headers: &mut Headers) {
    if let Some(name) = headers.name(RECORD_HEADER, name, Some(b'-')) {
        headers.bytes(name, value.unwrap_or_default());
    }
}
