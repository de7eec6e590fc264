//! One message, for a person or a program to read.

use std::io::{self, Read, Write};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use serde_json::{Map, Value, json};

use super::output::{TameJson, write_out};
use crate::app::is_json_body;
use crate::payload::{Body, MessageId};
use crate::sidecar::outside::Seen;
use crate::tame;

/// How much of a body is shown as text.
const MOST_SHOWN: u64 = 64 << 10;

/// Bytes that are not UTF-8 go in Base64, under the name with `_base64` added, as in a batch.
pub(super) fn add_bytes(fields: &mut Map<String, Value>, name: &str, bytes: Option<&[u8]>) {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
        Some(Ok(text)) => fields.insert(name.into(), text.into()),
        Some(Err(bytes)) => fields.insert(format!("{name}_base64"), BASE64_STANDARD.encode(bytes).into()),
        None => fields.insert(name.into(), Value::Null),
    };
}

fn plain_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control))
}

/// Other bytes than plain text are percent-encoded, as in a request's headers.
pub(super) fn as_text(bytes: Option<&[u8]>) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
    bytes.map_or("-".into(), |bytes| {
        plain_text(bytes).map_or_else(|| percent_encode(bytes, ESCAPED).to_string(), Into::into)
    })
}

/// The keys that `as_text` shows like this.
pub(super) fn keys_typed_as(typed: Vec<u8>) -> Vec<Vec<u8>> {
    let binary = Some(percent_decode(&typed).collect::<Vec<_>>()).filter(|key| plain_text(key).is_none());
    binary.into_iter().chain([typed]).collect()
}

pub(super) fn show_time(millis: Option<i64>) -> String {
    millis
        .and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok())
        .map_or("-".into(), |time| format!("{time:.3}"))
}

pub(super) fn fields_of(id: &MessageId, timestamp: Option<i64>, key: Option<&[u8]>) -> Map<String, Value> {
    let MessageId { topic_partition: place, offset } = id;
    let fields = [
        ("id", json!(id.to_string())),
        ("topic", json!(place.topic)),
        ("partition", json!(place.partition)),
        ("offset", json!(offset)),
        ("timestamp", json!(timestamp)),
    ];
    let mut fields = fields.into_iter().map(|(name, value)| (name.into(), value)).collect();
    add_bytes(&mut fields, "key", key);
    fields
}

/// One line, with these fields first. The body goes last, in fixed memory.
pub(super) fn say_as_json(mut fields: Map<String, Value>, Seen { message, defect, .. }: &Seen) -> anyhow::Result<()> {
    let headers = message.head.headers().map(|(name, value)| {
        let mut header = Map::new();
        add_bytes(&mut header, "name", Some(name));
        add_bytes(&mut header, "value", value);
        header
    });
    fields.insert("headers".into(), headers.collect());
    fields.extend(defect.iter().map(|defect| ("defect".into(), defect.to_string().into())));
    if let Some(schema) = &message.schema {
        fields.extend([("schema_id".into(), json!(schema.id)), ("schema_name".into(), json!(schema.name))]);
    }
    fields.insert("size".into(), message.body.size().into());
    let text = Value::Object(fields).to_string();
    write_out(|out| {
        TameJson::new(out).write_all(text.strip_suffix('}').unwrap_or_default().as_bytes())?;
        if message.head.value().is_none() {
            write!(out, r#","tombstone":true"#)?;
        } else if is_json_body(&message.body)? {
            write!(out, r#","value":"#)?;
            io::copy(&mut message.body.reader(), &mut TameJson::new(out))?;
        } else {
            write!(out, r#","value_base64":""#)?;
            let mut encoder = base64::write::EncoderWriter::new(&mut *out, &BASE64_STANDARD);
            io::copy(&mut message.body.reader(), &mut encoder)?;
            encoder.finish()?.write_all(b"\"")?;
        }
        writeln!(out, "}}")
    })
}

/// A line for each of its parts but the body.
pub(super) fn lines_about(id: &MessageId, Seen { message, defect, .. }: &Seen) -> Vec<String> {
    let head = &message.head;
    let size = head.value().map_or("tombstone".into(), |_| format!("{} bytes", message.body.size()));
    let first = tame(&format!("{id}  {}  key={}  {size}", show_time(head.timestamp), as_text(head.key())));
    let headers = head.headers().map(|(name, value)| format!("  {}: {}", as_text(Some(name)), as_text(value)));
    let defect =
        defect.iter().map(|defect| tame(&format!("  the app cannot get it ({defect}); the body is as stored")));
    let schema =
        message.schema.iter().map(|it| tame(&format!("  schema {} {}", it.id.as_deref().unwrap_or("file"), it.name)));
    std::iter::once(first).chain(schema).chain(headers).chain(defect).collect()
}

/// The start of a body, with its line ends and tabs but no other control character.
pub(super) fn body_as_text(body: &Body) -> io::Result<String> {
    let mut bytes = Vec::new();
    body.reader().take(MOST_SHOWN).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), " ");
    Ok(if body.size() > MOST_SHOWN { text + "\n(only its first 64 KiB are shown; --json gives all)" } else { text })
}
