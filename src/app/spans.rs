//! A span for each try and each published message, by OpenTelemetry's conventions for messaging.
//!
//! They hold no payload, key, header or answer's body.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::HeaderValue;
use opentelemetry::trace::{
    Link, Span as _, SpanBuilder, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId, Tracer,
};
use opentelemetry::{Context, KeyValue};

use super::headers::{printable, traceparent};
use crate::engine::{Answer, Class, Request};
use crate::payload::{MessageId, Record};
use crate::telemetry::tracer;

/// Sampled, and random.
const KNOWN_FLAGS: u8 = 0b11;

pub struct Span(opentelemetry_sdk::trace::Span);

fn context_of(record: &Record) -> Option<SpanContext> {
    let mut fields = str::from_utf8(traceparent(record)?).ok()?.split('-').skip(1);
    let (trace, span) = (TraceId::from_hex(fields.next()?).ok()?, SpanId::from_hex(fields.next()?).ok()?);
    let flags = TraceFlags::new(u8::from_str_radix(fields.next()?, 16).ok()?) & TraceFlags::new(KNOWN_FLAGS);
    let state = printable(record.header("tracestate")).and_then(|state| str::from_utf8(state).ok()?.parse().ok());
    Some(SpanContext::new(trace, span, flags, true, state.unwrap_or_default()))
}

/// The trace that a message's try is part of: the span's if spans are on, and else the record's.
pub(super) fn trace_id(span: Option<&Span>, record: &Record) -> Option<TraceId> {
    span.map(|span| span.0.span_context().trace_id()).or_else(|| Some(context_of(record)?.trace_id()))
}

impl Span {
    fn start(builder: SpanBuilder, parent: Option<&Record>) -> Option<Self> {
        let parent = parent.and_then(context_of).map(|parent| Context::new().with_remote_span_context(parent));
        Some(Self(tracer()?.build_with_context(builder, &parent.unwrap_or_default())))
    }

    /// `None` unless spans are on. A batch has many records' contexts, so it is linked to them and is the child of none.
    pub(super) fn process(request: &Request, is_batch: bool, group: &Arc<str>) -> Option<Self> {
        tracer()?;
        let (mut topics, first) = (request.topics(), request.parcels.first()?);
        let topic = topics.next().filter(|_| topics.next().is_none());
        let name = topic.map_or("process".into(), |topic| ["process ", topic].concat());
        let builder = SpanBuilder::from_name(name).with_kind(SpanKind::Consumer);
        let mut span = if is_batch {
            let contexts = request.parcels.iter().filter_map(|parcel| context_of(&parcel.message.head));
            Self::start(builder.with_links(contexts.map(Link::with_context).collect()), None)?
        } else {
            Self::start(builder, Some(&first.message.head))?
        };
        if span.0.is_recording() {
            span.describe("process", topic.cloned());
            span.0.set_attribute(KeyValue::new("messaging.consumer.group.name", group.clone()));
            if is_batch {
                span.0.set_attribute(KeyValue::new("messaging.batch.message_count", request.parcels.len() as i64));
            } else {
                span.locate(&first.topic_partition.at(first.message.head.offset));
                span.0.set_attribute(KeyValue::new("outrigger.attempt", i64::from(first.attempt)));
            }
        }
        Some(span)
    }

    pub(super) fn end_try(mut self, answer: &Answer, status: Option<StatusCode>) {
        if let Some(status) = status {
            self.0.set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
        }
        if let Some(failure) = answer.first_failure() {
            let kind = match failure.class {
                Class::SurelyRejected | Class::Rejected => "rejected",
                Class::Failed | Class::Broken => "failed",
                Class::TimedOut => "timeout",
                Class::Later(_) | Class::Unreachable | Class::NotSent => "later",
            };
            self.fail(kind, failure.summary.to_string());
        }
    }

    /// `None` unless spans are on. From then on, the message has this span as its context.
    pub fn send(topic: &str, head: &mut Record) -> Option<Self> {
        tracer()?;
        let builder = SpanBuilder::from_name(["send ", topic].concat()).with_kind(SpanKind::Producer);
        let mut span = Self::start(builder, Some(head))?;
        span.describe("send", Some(topic.into()));
        let own = span.traceparent()?;
        let others = head.headers().filter(|(name, _)| !name.eq_ignore_ascii_case(b"traceparent"));
        *head = Record::new(head.key(), head.value(), others.chain([(&b"traceparent"[..], Some(own.as_bytes()))]));
        Some(span)
    }

    pub fn end_send(mut self, result: Result<Option<&MessageId>, String>) {
        match result {
            Ok(id) => id.into_iter().for_each(|id| self.locate(id)),
            Err(error) => self.fail("failed", error),
        }
    }

    pub(super) fn traceparent(&self) -> Option<HeaderValue> {
        let context = self.0.span_context();
        let mut text = *b"00-00000000000000000000000000000000-0000000000000000-00";
        write_hex(&mut text[3..35], &context.trace_id().to_bytes());
        write_hex(&mut text[36..52], &context.span_id().to_bytes());
        write_hex(&mut text[53..], &[context.trace_flags().to_u8()]);
        HeaderValue::from_bytes(&text).ok()
    }

    fn describe(&mut self, operation: &'static str, topic: Option<Arc<str>>) {
        self.0.set_attributes([
            KeyValue::new("messaging.system", "kafka"),
            KeyValue::new("messaging.operation.name", operation),
            KeyValue::new("messaging.operation.type", operation),
        ]);
        self.0.set_attributes(topic.map(|topic| KeyValue::new("messaging.destination.name", topic)));
    }

    fn locate(&mut self, id: &MessageId) {
        self.0.set_attributes([
            KeyValue::new("messaging.message.id", id.to_string()),
            KeyValue::new("messaging.destination.partition.id", id.topic_partition.partition.to_string()),
            KeyValue::new("messaging.kafka.offset", id.offset),
        ]);
    }

    fn fail(&mut self, kind: &'static str, error: String) {
        self.0.set_attribute(KeyValue::new("error.type", kind));
        self.0.set_status(Status::error(error));
    }
}

/// It is done for every try, sampled or not, and `format!` takes several times as long.
fn write_hex(text: &mut [u8], bytes: &[u8]) {
    for (digits, byte) in text.as_chunks_mut().0.iter_mut().zip(bytes) {
        *digits = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    }
}
