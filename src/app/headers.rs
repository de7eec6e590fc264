//! Any bytes as HTTP headers.

use bytes::{BufMut, BytesMut};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::payload::{Record, Whole};

/// Bytes past ASCII are always escaped.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

pub(super) const KEY: HeaderName = HeaderName::from_static("kafka-key");
pub(super) const SCHEMA_NAME: HeaderName = HeaderName::from_static("kafka-schema-name");
pub(super) const TOPIC: HeaderName = HeaderName::from_static("kafka-topic");
pub(super) const TOMBSTONE: HeaderName = HeaderName::from_static("kafka-tombstone");
pub(super) const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub(super) const TRUE: HeaderValue = HeaderValue::from_static("true");
pub(super) const RECORD_HEADER: &str = "kafka-header-";

/// Far more than servers take, and far fewer than fill a `HeaderMap`, on which hyper would panic.
const MAX_HEADERS: usize = 8192;
const USUAL_HEADERS: usize = 12;
/// Each worker keeps a map, so one that has grown past this is let go.
const MAX_KEPT_HEADERS: usize = 48;

/// HTTP has no room for this record's headers: too many of them, or a name of 64 KiB.
#[derive(Debug)]
pub(super) struct Unsendable;

/// Memory that serves one request's headers after another's.
#[derive(Default)]
pub(super) struct Scratch {
    /// All their values share it.
    buffer: BytesMut,
    map: HeaderMap,
}

impl Scratch {
    /// hyper reads an answer's headers into the request's map, so that is how it comes back.
    pub fn take_back(&mut self, mut map: HeaderMap) {
        if map.capacity() <= MAX_KEPT_HEADERS {
            map.clear();
            self.map = map;
        }
    }
}

/// Builds a request's headers.
pub(super) struct Headers<'a> {
    pub map: HeaderMap,
    buffer: &'a mut BytesMut,
    unsendable: bool,
}

impl<'a> Headers<'a> {
    pub fn new(Scratch { buffer, map }: &'a mut Scratch) -> Self {
        buffer.reserve(256);
        map.reserve(USUAL_HEADERS);
        Self { map: std::mem::take(map), buffer, unsendable: false }
    }

    pub fn add(&mut self, name: HeaderName, value: HeaderValue) {
        self.unsendable |= self.map.len() >= MAX_HEADERS || self.map.try_append(name, value).is_err();
    }

    /// Adds the value that `write` makes, which must be printable.
    pub fn write(&mut self, name: HeaderName, write: impl FnOnce(&mut BytesMut)) {
        write(self.buffer);
        match HeaderValue::from_maybe_shared(self.buffer.split().freeze()) {
            Ok(value) => self.add(name, value),
            Err(_) => self.unsendable = true,
        }
    }

    pub fn bytes(&mut self, name: HeaderName, bytes: &[u8]) {
        self.write(name, |buffer| escape(bytes, buffer));
    }

    pub fn number(&mut self, name: HeaderName, number: i64) {
        self.write(name, |buffer| buffer.put_slice(itoa::Buffer::new().format(number).as_bytes()));
    }

    /// `prefix`, then the letters and digits of `name` in lower case; other bytes become `filler`, if there is one.
    pub fn name(&mut self, prefix: &str, name: &[u8], filler: Option<u8>) -> Option<HeaderName> {
        self.buffer.put_slice(prefix.as_bytes());
        let plain = |byte: &u8| if byte.is_ascii_alphanumeric() { Some(byte.to_ascii_lowercase()) } else { filler };
        self.buffer.extend(name.iter().filter_map(plain));
        let name = HeaderName::from_lowercase(self.buffer).ok();
        self.buffer.clear();
        self.unsendable |= name.is_none();
        name
    }

    pub fn finish(self) -> Result<HeaderMap, Unsendable> {
        if self.unsendable { Err(Unsendable) } else { Ok(self.map) }
    }
}

pub(super) fn escape(bytes: &[u8], buffer: &mut impl BufMut) {
    percent_encode(bytes, ESCAPED).for_each(|piece| buffer.put_slice(piece.as_bytes()));
}

/// A record header that can go into a request unchanged.
pub(super) fn printable(value: Option<&[u8]>) -> Option<&[u8]> {
    value
        .map(<[u8]>::trim_ascii)
        .filter(|value| !value.is_empty() && value.iter().all(|byte| matches!(byte, b' '..=b'~')))
}

/// The media type that a record names for itself. Spring calls the header `contentType`, and writes it as JSON.
/// What a schema has decoded is JSON, whatever the record says.
pub(super) fn own_content_type(message: &Whole) -> Option<&[u8]> {
    let own = ["content-type", "contentType"].into_iter().find_map(|name| media_type(message.head.header(name)));
    match message.schema {
        Some(_) => own.filter(|own| is_json_type(own)).or(Some(b"application/json")),
        None => own,
    }
}

pub(super) fn is_json_type(content_type: &[u8]) -> bool {
    let essence = content_type.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
    essence
        .split_last_chunk::<4>()
        .is_some_and(|(start, end)| end.eq_ignore_ascii_case(b"json") && matches!(start, [.., b'/' | b'+']))
}

/// A header's value without any quotes around it, if that is `type/subtype` and perhaps parameters.
pub(super) fn media_type(value: Option<&[u8]>) -> Option<&[u8]> {
    let value = match printable(value)? {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner.trim_ascii(),
        value => value,
    };
    let essence = value.split(|&byte| byte == b';').next()?.trim_ascii_end();
    let (kind, subtype) = essence.split_at(essence.iter().position(|&byte| byte == b'/')?);
    // The characters that RFC 6838 allows in a name.
    let is_name = |name: &[u8]| {
        !name.is_empty() && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"!#$&-^_.+".contains(byte))
    };
    (is_name(kind) && is_name(&subtype[1..])).then_some(value)
}

pub(super) fn traceparent(record: &Record) -> Option<&[u8]> {
    printable(record.header("traceparent")).filter(|value| is_traceparent(value))
}

/// Whether this is a `traceparent` as W3C Trace Context defines it.
fn is_traceparent(value: &[u8]) -> bool {
    let mut fields = value.split(|&byte| byte == b'-');
    let mut hex = |len| {
        fields
            .next()
            .filter(|field| field.len() == len && field.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
    };
    let (Some(version), Some(trace), Some(parent), Some(_)) = (hex(2), hex(32), hex(16), hex(2)) else { return false };
    let is_set = |id: &[u8]| id.iter().any(|&digit| digit != b'0');
    version != b"ff" && is_set(trace) && is_set(parent) && (version != b"00" || fields.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::media_type;

    #[test]
    fn only_a_media_type_is_a_content_type() {
        for (value, expected) in [
            ("text/plain", Some("text/plain")),
            ("\"application/json\"", Some("application/json")),
            (" text/csv; charset=\"utf-8\" ", Some("text/csv; charset=\"utf-8\"")),
            ("json", None),
            ("*/*", None),
            ("text/plain, text/html", None),
            (r#"{"type":"application","subtype":"json"}"#, None),
            ("\"", None),
        ] {
            assert_eq!(media_type(Some(value.as_bytes())), expected.map(str::as_bytes), "{value}");
        }
    }
}
