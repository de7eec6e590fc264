//! Where a message's replies go, and what each is given beside what the app says.

use std::sync::Arc;

use hyper::header::HeaderValue;

use super::draft::Draft;
use super::headers::{printable, traceparent};
use crate::config::Settings;
use crate::engine::{Class, Failure, Parcel};
use crate::payload::{Body, Reply, Store};

const SOURCE: &[u8] = b"reply-source";
/// Of a topic's name in a failure. A valid one has at most 249 letters.
const MAX_SHOWN: usize = 256;

/// A 2xx whose body holds replies, but for its headers.
pub(super) struct Success {
    pub body: Body,
    /// For a large body: where what is made of it has to be kept.
    pub store: Option<Store>,
    /// That of the try's span, if spans are on.
    pub traceparent: Option<HeaderValue>,
}

enum Destination {
    /// The answer's body is ignored.
    Nowhere,
    /// Unless the answer names another topic.
    Topic(Arc<str>),
    /// The answer has to name a topic.
    Unnamed,
}

pub(super) struct Destinations {
    /// By route, and then for the messages of no route.
    by_rule: Vec<Destination>,
    /// Those that any answer may name.
    topics: Vec<Arc<str>>,
}

/// The app may answer otherwise next time, so this is no rejection.
pub fn unwritable(why: impl std::fmt::Display) -> Failure {
    Failure::new(Class::Failed, format!("its reply cannot be written: {why}"))
}

impl Destinations {
    pub fn new(Settings { app, reply, .. }: &Settings) -> Self {
        let destination = |own: Option<&String>| match own.or(reply.topic.as_ref()) {
            Some(topic) => Destination::Topic(topic.as_str().into()),
            None if reply.topics.is_empty() => Destination::Nowhere,
            None => Destination::Unnamed,
        };
        let of_routes = app.routes.iter().map(|route| match route.has_replies() {
            true => destination(route.reply.as_ref()),
            false => Destination::Nowhere,
        });
        Self {
            by_rule: of_routes.chain([destination(None)]).collect(),
            topics: reply.topic.iter().chain(&reply.topics).map(|topic| topic.as_str().into()).collect(),
        }
    }

    pub fn takes_replies_to(&self, parcel: &Parcel) -> bool {
        !matches!(self.by_rule[parcel.rule], Destination::Nowhere)
    }

    /// `named` is the topic that the answer asks for.
    pub fn topic(&self, parcel: &Parcel, named: Option<&[u8]>) -> Result<Arc<str>, Failure> {
        let own = if let Destination::Topic(topic) = &self.by_rule[parcel.rule] { Some(topic) } else { None };
        let Some(named) = named.filter(|named| !named.is_empty()) else {
            return own.cloned().ok_or_else(|| unwritable("it names no topic, and reply.topic is not set"));
        };
        own.into_iter().chain(&self.topics).find(|topic| topic.as_bytes() == named).cloned().ok_or_else(|| {
            let shown = named[..named.len().min(MAX_SHOWN)].escape_ascii();
            unwritable(format_args!("the topic {shown} is not in reply.topics"))
        })
    }
}

/// Gives a reply its message's key and trace context, unless it has its own, and says which message it answers.
pub(super) fn complete<'a>(
    mut draft: Draft<'a>,
    (topic, body): (Arc<str>, Body),
    (parcel, id): (&'a Parcel, &'a [u8]),
    span: Option<&'a HeaderValue>,
) -> Result<Reply, Failure> {
    if draft.is_tombstone && body.size() > 0 {
        return Err(unwritable("a tombstone has no body"));
    }
    let record = &parcel.message.head;
    draft.key = draft.key.or(parcel.message.stored_key.as_deref().or(record.key()).map(Into::into));
    if let Some(parent) = span.map(HeaderValue::as_bytes).or_else(|| traceparent(record))
        && !draft.has("traceparent")
    {
        draft.add(&b"traceparent"[..], parent);
        if let Some(state) = printable(record.header("tracestate")).filter(|_| !draft.has("tracestate")) {
            draft.add(&b"tracestate"[..], state);
        }
    }
    // An app that echoes its headers would pass on the source of the stage before.
    draft.headers.retain(|(name, _)| !name.eq_ignore_ascii_case(SOURCE));
    draft.add(SOURCE, id);
    Ok(Reply { topic, head: draft.head(), body, schema_name: draft.schema_name })
}
