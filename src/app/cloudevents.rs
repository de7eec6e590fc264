//! The `cloudevents` format: from the Kafka binding to the HTTP binding and back, and Knative's attributes for a plain record.

use std::io::{self, BufReader};
use std::time::{Duration, UNIX_EPOCH};

use bytes::{BufMut, BytesMut};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode_byte, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::draft::{Draft, unescape};
use super::format::{Format, answer_with};
use super::headers::{Headers, media_type, own_content_type};
use super::raw::{Raw, record_header};
use super::replies::{Success, unwritable};
use crate::engine::{Answer, Parcel};
use crate::net::Outbound;
use crate::payload::{Body, Record};

const REQUIRED: [&str; 4] = ["ce_specversion", "ce_id", "ce_source", "ce_type"];
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// RFC 3339 ends with the year 9999.
const LAST_TIMESTAMP: u64 = 253_402_300_799_999;

pub(super) struct CloudEvents {
    /// An event has the headers of the `raw` format too.
    pub raw: Raw,
    pub group: String,
}

impl Format for CloudEvents {
    fn request(&self, parcels: &[Parcel], headers: &mut Headers) -> io::Result<Outbound> {
        let parcel = &parcels[0];
        let record = &parcel.message.head;
        let own_type = own_content_type(&parcel.message);
        self.raw.describe(parcel, own_type.or_else(|| media_type(record.header("ce_datacontenttype"))), headers);
        if own_type.is_some_and(|kind| strip_prefix(kind, "application/cloudevents").is_some()) {
            // Any `ce-` header would make an SDK read the event in binary mode.
            record.headers().for_each(|header| record_header(header, headers));
        } else if REQUIRED.iter().all(|name| record.header(name).is_some()) {
            binary(record, headers);
        } else {
            plain(&self.group, parcel, headers);
        }
        Ok(Outbound::from(&parcel.message.body))
    }

    fn read_replies(&self, parcels: &mut [Parcel], headers: &HeaderMap, success: Success) -> Answer {
        let parcel = &parcels[0];
        let reply = match event_in(headers, &success.body, parcel) {
            Ok(None) => return self.raw.read_replies(parcels, headers, success),
            Ok(Some(draft)) => self.raw.reply(parcel, draft, success.body, headers, success.traceparent.as_ref()),
            Err(why) => Err(unwritable(why)),
        };
        answer_with(&mut parcels[0], reply.map(Some))
    }
}

/// The event that an answer holds, if any, in the Kafka binding.
fn event_in<'a>(headers: &'a HeaderMap, body: &Body, parcel: &Parcel) -> Result<Option<Draft<'a>>, &'static str> {
    #[derive(Deserialize)]
    #[expect(dead_code, reason = "they only have to be there")]
    struct Structured {
        specversion: IgnoredAny,
        id: IgnoredAny,
        source: IgnoredAny,
        r#type: IgnoredAny,
        partitionkey: Option<String>,
    }
    let mut draft = Draft::of(headers)?;
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| strip_prefix(kind.as_bytes(), "application/cloudevents"));
    let partition_key = match kind {
        Some(kind) if strip_prefix(kind, "-batch").is_some() => {
            return Err("the Kafka binding has no batches of events");
        }
        Some(_) if body.size() == 0 => return Ok(None),
        Some(kind) if strip_prefix(kind, "+json").is_none() || draft.has("content-encoding") => None,
        Some(_) => {
            let event: Structured = serde_json::from_reader(BufReader::new(body.reader()))
                .map_err(|_| "a structured event is a JSON object with specversion, id, source and type")?;
            event.partitionkey.map(String::into_bytes)
        }
        None if headers.keys().any(|name| name.as_str().starts_with("ce-")) => {
            for (name, value) in headers {
                if let Some(name) = name.as_str().strip_prefix("ce-") {
                    let value = unescape(value);
                    str::from_utf8(&value)
                        .map_err(|_| "an attribute is not UTF-8; percent-encode what is not ASCII")?;
                    draft.add(format!("ce_{name}").into_bytes(), value);
                }
            }
            if !REQUIRED.iter().all(|name| draft.has(name)) {
                return Err("an event needs ce-specversion, ce-id, ce-source and ce-type");
            }
            headers.get("ce-partitionkey").map(|key| unescape(key).into_owned())
        }
        None => return Ok(None),
    };
    // The attribute is text, so one that is only passed on stands for the key's own bytes.
    let given = parcel.message.head.key().map(String::from_utf8_lossy);
    let partition_key = partition_key.filter(|key| given.is_none_or(|given| given.as_bytes() != key));
    draft.key = draft.key.or(partition_key.map(Into::into));
    Ok(Some(draft))
}

fn strip_prefix<'a>(text: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    text.split_at_checked(prefix.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(prefix.as_bytes()))
        .map(|(_, rest)| rest)
}

/// An event has each attribute once, and the binding has receivers refuse a value that is not UTF-8.
fn attribute(headers: &mut Headers, prefix: &str, name: &[u8], value: Option<&[u8]>) {
    if let Some(name) = headers.name(prefix, name, None) {
        headers.map.remove(&name);
        let text = String::from_utf8_lossy(value.unwrap_or_default());
        // These two are URIs, and SDKs refuse an event whose URI holds a space.
        if text.contains(' ') && (name == "ce-source" || name == "ce-dataschema") {
            return headers.bytes(name, text.as_bytes());
        }
        headers.write(name, |buffer| escape(&text, buffer));
    }
}

/// Most SDKs hand an attribute to the app without decoding it, so only this is escaped: what HTTP cannot carry, the
/// spaces that it would trim, and a `%` that those who do decode would take for an escape.
fn escape(text: &str, buffer: &mut BytesMut) {
    let bytes = text.as_bytes();
    let mut written = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        let must_escape = match byte {
            b' ' => index == 0 || index == bytes.len() - 1,
            b'%' => bytes.get(index + 1..index + 3).is_some_and(|next| next.iter().all(u8::is_ascii_hexdigit)),
            _ => !byte.is_ascii_graphic(),
        };
        if must_escape {
            buffer.put_slice(&bytes[written..index]);
            buffer.put_slice(percent_encode_byte(byte).as_bytes());
            written = index + 1;
        }
    }
    buffer.put_slice(&bytes[written..]);
}

fn binary(record: &Record, headers: &mut Headers) {
    for (name, value) in record.headers() {
        match strip_prefix(name, "ce_").filter(|name| !name.is_empty() && name.iter().all(u8::is_ascii_alphanumeric)) {
            Some(name) if name.eq_ignore_ascii_case(b"datacontenttype") => {}
            Some(name) => attribute(headers, "ce-", name, value),
            None => record_header((name, value), headers),
        }
    }
}

fn plain(group: &str, parcel: &Parcel, headers: &mut Headers) {
    let record = &parcel.message.head;
    let (partition, offset) = (parcel.topic_partition.partition, record.offset);
    let mut set = |name: HeaderName, value: &str| headers.write(name, |buffer| escape(value, buffer));
    macro_rules! set {
        ($name:literal, $value:expr) => {
            set(const { HeaderName::from_static($name) }, $value)
        };
    }
    let (group, topic) =
        (utf8_percent_encode(group, IN_PATH), utf8_percent_encode(&parcel.topic_partition.topic, IN_PATH));
    set!("ce-specversion", "1.0");
    set!("ce-id", &format!("partition:{partition}/offset:{offset}"));
    set!("ce-type", "dev.knative.kafka.event");
    set!("ce-source", &format!("/apis/v1/namespaces/default/kafkasources/{group}#{topic}"));
    set!("ce-subject", &format!("partition:{partition}#{offset}"));
    set!("ce-knativekafkapartition", itoa::Buffer::new().format(partition));
    set!("ce-knativekafkaoffset", itoa::Buffer::new().format(offset));
    if let Some(millis) =
        record.timestamp.and_then(|millis| u64::try_from(millis).ok()).filter(|&millis| millis <= LAST_TIMESTAMP)
    {
        set!("ce-time", &humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string());
    }
    if let Some(key) = record.key().map(String::from_utf8_lossy) {
        set!("ce-key", &key);
        set!("ce-partitionkey", &key);
    }
    for (name, value) in record.headers().filter(|header| !header.0.eq_ignore_ascii_case(b"content-type")) {
        attribute(headers, "ce-kafkaheader", name, value);
    }
}
