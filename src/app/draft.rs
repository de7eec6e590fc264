//! What the app says of a message that it wants written, in a request to publish or in an answer.

use std::borrow::Cow;

use hyper::header::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode;

use super::headers::{KEY, RECORD_HEADER, SCHEMA_NAME, TOMBSTONE};
use crate::payload::Record;

/// Record headers that are HTTP headers too, each with the name that wins over it.
const SHARED: [(&str, &str); 3] = [
    ("content-type", "kafka-header-content-type"),
    ("traceparent", "kafka-header-traceparent"),
    ("tracestate", "kafka-header-tracestate"),
];

type Text<'a> = Cow<'a, [u8]>;

/// All of the message but its body.
#[derive(Default)]
pub struct Draft<'a> {
    pub key: Option<Text<'a>>,
    pub headers: Vec<(Text<'a>, Option<Text<'a>>)>,
    pub is_tombstone: bool,
    pub schema_name: Option<String>,
}

pub(super) fn unescape(value: &HeaderValue) -> Text<'_> {
    percent_decode(value.as_bytes()).into()
}

impl<'a> Draft<'a> {
    /// The reverse of a delivery in the `raw` format.
    pub fn of(headers: &'a HeaderMap) -> Result<Self, &'static str> {
        let mut draft = Self::default();
        for (name, value) in headers {
            let is_shared = SHARED.iter().any(|&(shared, winner)| name == shared && !headers.contains_key(winner));
            match name.as_str().strip_prefix(RECORD_HEADER) {
                Some("") => return Err("kafka-header- lacks a name"),
                Some(name) => draft.add(name.as_bytes(), unescape(value)),
                None if is_shared || name == "content-encoding" => {
                    draft.add(name.as_str().as_bytes(), value.as_bytes())
                }
                None if name == KEY && draft.key.is_some() => return Err("kafka-key is given twice"),
                None if name == KEY => draft.key = Some(unescape(value)),
                None if name == TOMBSTONE => draft.is_tombstone = value == "true",
                None if name == SCHEMA_NAME => {
                    draft.schema_name = Some(String::from_utf8_lossy(&unescape(value)).into())
                }
                None => {}
            }
        }
        Ok(draft)
    }

    pub(super) fn add(&mut self, name: impl Into<Text<'a>>, value: impl Into<Text<'a>>) {
        self.headers.push((name.into(), Some(value.into())));
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// Its key and headers. The value only marks a tombstone.
    pub fn head(&self) -> Record {
        let headers = self.headers.iter().map(|(name, value)| (&**name, value.as_deref()));
        Record::new(self.key.as_deref(), (!self.is_tombstone).then_some(&[]), headers)
    }
}
