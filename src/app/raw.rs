//! The `raw` format: the value is the body, and all else is in headers.

use std::io;

use bytes::BufMut;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use super::draft::{Draft, unescape};
use super::format::{Context, Format, answer_with};
use super::headers::{
    Headers, KEY, RECORD_HEADER, SCHEMA_NAME, TOMBSTONE, TOPIC, TRACEPARENT, TRUE, own_content_type, printable,
    traceparent,
};
use super::replies::{Success, complete, unwritable};
use crate::engine::{Answer, Failure, Parcel};
use crate::net::Outbound;
use crate::payload::{Body, Header, Reply};

const PARTITION: HeaderName = HeaderName::from_static("kafka-partition");
const OFFSET: HeaderName = HeaderName::from_static("kafka-offset");
const TIMESTAMP: HeaderName = HeaderName::from_static("kafka-timestamp");
const ATTEMPT: HeaderName = HeaderName::from_static("kafka-attempt");
const SCHEMA_ID: HeaderName = HeaderName::from_static("kafka-schema-id");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

pub(super) struct Raw(pub Context);

impl Format for Raw {
    fn request(&self, parcels: &[Parcel], headers: &mut Headers) -> io::Result<Outbound> {
        let parcel = &parcels[0];
        let record = &parcel.message.head;
        self.describe(parcel, own_content_type(&parcel.message), headers);
        record.headers().for_each(|header| record_header(header, headers));
        Ok(Outbound::from(&parcel.message.body))
    }

    fn read_replies(&self, parcels: &mut [Parcel], headers: &HeaderMap, success: Success) -> Answer {
        let Success { body, traceparent, .. } = success;
        let reply = Draft::of(headers).map_err(unwritable).and_then(|draft| {
            let is_reply = draft.is_tombstone || body.size() > 0;
            is_reply.then(|| self.reply(&parcels[0], draft, body, headers, traceparent.as_ref())).transpose()
        });
        answer_with(&mut parcels[0], reply)
    }
}

impl Raw {
    /// `headers` are the answer's.
    pub fn reply(
        &self,
        parcel: &Parcel,
        draft: Draft,
        body: Body,
        headers: &HeaderMap,
        span: Option<&HeaderValue>,
    ) -> Result<Reply, Failure> {
        let (Self(context), mut id) = (self, Vec::with_capacity(128));
        let topic = context.destinations.topic(parcel, headers.get(TOPIC).map(unescape).as_deref())?;
        context.write_id(parcel, &mut id);
        complete(draft, (topic, body), (parcel, &id), span)
    }

    /// Writes all but the record's own headers. Without a `content_type` of its own, it has its route's.
    pub fn describe(&self, parcel: &Parcel, content_type: Option<&[u8]>, headers: &mut Headers) {
        let (Self(context), record) = (self, &parcel.message.head);
        match content_type {
            Some(own) => headers.write(CONTENT_TYPE, |buffer| buffer.put_slice(own)),
            // Nothing is not JSON, and servers that are told otherwise refuse it.
            None if parcel.message.body.size() == 0 => {}
            None => headers.add(CONTENT_TYPE, context.routes.content_type(parcel.rule).clone()),
        }
        headers.bytes(TOPIC, parcel.topic_partition.topic.as_bytes());
        headers.number(PARTITION, parcel.topic_partition.partition.into());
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
        if let Some(schema) = &parcel.message.schema {
            if let Some(id) = &schema.id {
                headers.write(SCHEMA_ID, |buffer| buffer.put_slice(id.as_bytes()));
            }
            if !schema.name.is_empty() {
                headers.bytes(SCHEMA_NAME, schema.name.as_bytes());
            }
        }
        headers.number(ATTEMPT, parcel.attempt.into());
        headers.write(IDEMPOTENCY_KEY, |buffer| {
            buffer.put_u8(b'"');
            context.write_id(parcel, buffer);
            buffer.put_u8(b'"');
        });
        if let Some(parent) = traceparent(record) {
            headers.write(TRACEPARENT, |buffer| buffer.put_slice(parent));
            if let Some(state) = printable(record.header("tracestate")) {
                headers.write(TRACESTATE, |buffer| buffer.put_slice(state));
            }
        }
    }
}

pub(super) fn record_header((name, value): Header, headers: &mut Headers) {
    if let Some(name) = headers.name(RECORD_HEADER, name, Some(b'-')) {
        headers.bytes(name, value.unwrap_or_default());
    }
}
