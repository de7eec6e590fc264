//! A batch's body.

use std::io::{self, Read};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::check::{is_json, is_json_body};
use crate::app::format::Context;
use crate::app::headers::{is_json_type, own_content_type};
use crate::engine::Parcel;
use crate::net::{Frame, Outbound};
use crate::payload::{BLOCK, Body, fill};

/// Larger values are checked and encoded as a stream.
const MAX_LOADED: u64 = 1 << 20;
/// A larger value that is JSON is sent from where it lies, and not copied into the batch.
const MAX_COPIED: usize = 16 << 10;

pub(super) fn encode(context: &Context, parcels: &[Parcel]) -> io::Result<Outbound> {
    let room = |parcel: &Parcel| (parcel.message.body.size() as usize).min(MAX_COPIED) + 256;
    let mut batch = Batch { text: Vec::with_capacity(parcels.iter().map(room).sum()), frames: Vec::new(), framed: 0 };
    batch.raw("{\"records\":[");
    for (index, parcel) in parcels.iter().enumerate() {
        batch.raw(if index == 0 { "{\"id\":\"" } else { ",{\"id\":\"" });
        context.write_id(parcel, &mut batch.text);
        batch.head(parcel)?;
        if parcel.message.head.value().is_some() {
            let own_type = own_content_type(&parcel.message);
            let is_json = match &parcel.message.schema {
                Some(schema) if schema.is_checked => Some(true),
                _ if is_json_type(own_type.unwrap_or(context.routes.content_type(parcel.rule).as_bytes())) => None,
                _ => Some(false),
            };
            batch.value(&parcel.message.body, is_json)?;
        }
        batch.raw("}");
    }
    batch.raw("]}");
    batch.stream([], 0);
    Ok(Outbound::of_frames(batch.frames, batch.framed))
}

struct Batch {
    text: Vec<u8>,
    /// What precedes `text`, and its length.
    frames: Vec<Frame>,
    framed: u64,
}

impl Batch {
    fn raw(&mut self, text: &str) {
        self.text.extend_from_slice(text.as_bytes());
    }

    fn number(&mut self, field: &str, number: i64) {
        self.raw(field);
        self.raw(itoa::Buffer::new().format(number));
    }

    fn base64(&mut self, bytes: &[u8]) -> io::Result<()> {
        let start = self.text.len();
        self.text.resize(start + bytes.len().div_ceil(3) * 4, 0);
        BASE64_STANDARD.encode_slice(bytes, &mut self.text[start..]).map(drop).map_err(io::Error::other)
    }

    /// `opening` is a field's name without its closing quote, since bytes that are not UTF-8 add to the name.
    fn bytes(&mut self, opening: &str, bytes: &[u8]) -> io::Result<()> {
        self.raw(opening);
        if let Ok(text) = str::from_utf8(bytes) {
            self.raw("\":");
            return Ok(serde_json::to_writer(&mut self.text, text)?);
        }
        self.raw("_base64\":\"");
        self.base64(bytes)?;
        self.raw("\"");
        Ok(())
    }

    fn head(&mut self, parcel: &Parcel) -> io::Result<()> {
        let record = &parcel.message.head;
        self.bytes("\",\"topic", parcel.topic_partition.topic.as_bytes())?;
        self.number(",\"partition\":", parcel.topic_partition.partition.into());
        self.number(",\"offset\":", record.offset);
        if let Some(timestamp) = record.timestamp {
            self.number(",\"timestamp\":", timestamp);
        }
        self.number(",\"attempt\":", parcel.attempt.into());
        if let Some(key) = record.key() {
            self.bytes(",\"key", key)?;
        }
        if let Some(schema) = &parcel.message.schema {
            if let Some(id) = &schema.id {
                self.bytes(",\"schema_id", id.as_bytes())?;
            }
            if !schema.name.is_empty() {
                self.bytes(",\"schema_name", schema.name.as_bytes())?;
            }
        }
        self.raw(",\"headers\":[");
        for (index, (name, value)) in record.headers().enumerate() {
            self.bytes(if index == 0 { "{\"name" } else { ",{\"name" }, name)?;
            if let Some(value) = value {
                self.bytes(",\"value", value)?;
            }
            self.raw("}");
        }
        self.raw("]");
        Ok(())
    }

    /// The body is checked unless it is `known` whether it counts as JSON.
    fn value(&mut self, body: &Body, known: Option<bool>) -> io::Result<()> {
        let loaded;
        let small = match body {
            _ if body.size() > MAX_LOADED => None,
            Body::Memory(bytes) => Some(bytes),
            Body::Pieces { .. } => {
                loaded = body.to_bytes()?;
                Some(&loaded)
            }
        };
        let embedded = match (known, small) {
            (Some(known), _) => known,
            (None, Some(bytes)) => is_json(bytes),
            (None, None) => is_json_body(body)?,
        };
        self.raw(if embedded { ",\"value\":" } else { ",\"value_base64\":\"" });
        match (small, embedded) {
            (Some(bytes), true) if bytes.len() > MAX_COPIED => self.stream([Frame::Bytes(bytes.clone())], body.size()),
            (Some(bytes), true) => self.text.extend_from_slice(bytes),
            (Some(bytes), false) => self.base64(bytes)?,
            (None, true) => self.stream(Frame::all_of(body), body.size()),
            (None, false) => {
                let reader = Base64 { input: body.reader(), encoded: io::Cursor::default() };
                self.stream([Frame::Reader(Box::new(reader))], body.size().div_ceil(3) * 4);
            }
        }
        self.raw(if embedded { "" } else { "\"" });
        Ok(())
    }

    fn stream(&mut self, frames: impl IntoIterator<Item = Frame>, size: u64) {
        self.framed += self.text.len() as u64 + size;
        self.frames.push(Frame::Bytes(std::mem::take(&mut self.text).into()));
        self.frames.extend(frames);
    }
}

struct Base64<R> {
    input: R,
    encoded: io::Cursor<String>,
}

impl<R: Read> Read for Base64<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.encoded.position() == self.encoded.get_ref().len() as u64 {
            // A multiple of three, so that only the last block is padded.
            let mut block = vec![0; BLOCK / 4 * 3];
            self.encoded = io::Cursor::new(BASE64_STANDARD.encode(fill(&mut self.input, &mut block)?));
        }
        self.encoded.read(buffer)
    }
}
