//! Avro, Protobuf and JSON Schema: from a record's bytes to JSON, and back. Nothing here is async or knows a registry.

mod avro;
mod decimal;
mod effort;
mod fault;
mod framing;
mod json;
mod limits;
mod protobuf;
mod time;
mod wire;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};

pub use fault::{Cause, Fault};
pub use framing::{Frame, Framing, SchemaId, Side};
pub use json::{Output, written};
pub use limits::{MAX_SCHEMA, MAX_VALUE};

use crate::payload::{SchemaLabel, without_byte_order_mark};
use avro::Avro;
use fault::Result;
use framing::Choice;
use json::Json;
use protobuf::{Files, Protobuf};
use wire::{Wire, put_zigzag};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Avro,
    Protobuf,
    Json,
}

/// A schema as a registry gives it.
pub struct Source {
    pub language: Language,
    pub text: Vec<u8>,
    /// Names and texts. Each comes after those that it refers to.
    pub references: Vec<(String, Vec<u8>)>,
}

impl Source {
    pub fn size(&self) -> usize {
        self.text.len() + self.references.iter().map(|(name, text)| name.len() + text.len()).sum::<usize>()
    }
}

enum Codec {
    Avro(Avro),
    Protobuf(Protobuf),
    Json,
}

pub struct Schema {
    codec: Codec,
    id: Option<SchemaId>,
    /// One for each thing that a value may be: a Protobuf message, or a branch of an Avro schema that is a union.
    labels: Vec<Arc<SchemaLabel>>,
    /// The Protobuf message that the settings name.
    named: Option<usize>,
}

/// What one value is.
#[derive(Clone, Copy)]
pub struct Selection {
    kind: usize,
    /// The bytes of framing before its payload.
    pub skip: usize,
    /// It is Avro's `bytes` as Confluent's serializers write it.
    lacks_length: bool,
}

impl Schema {
    pub fn compile(source: &Source, id: Option<SchemaId>) -> anyhow::Result<Self> {
        ensure!(source.size() <= MAX_SCHEMA, "it has over 4 MiB");
        let references = source.references.iter().map(|(name, text)| (&**name, &**text));
        let text = without_byte_order_mark(&source.text);
        Ok(match source.language {
            Language::Avro => Self::of(Codec::Avro(Avro::parse(references.map(|it| it.1).chain([text]))?), id, ""),
            Language::Protobuf => Self::of_protobuf(Files::from_registry(text, references)?, id)?,
            Language::Json => {
                let schema: serde_json::Value = serde_json::from_slice(text).unwrap_or_default();
                Self::of(Codec::Json, id, schema["title"].as_str().unwrap_or_default())
            }
        })
    }

    /// An `.avsc`, a `.proto`, or under any other name a descriptor set. Blocks.
    pub fn from_file(path: &Path, message: Option<&str>) -> anyhow::Result<Self> {
        ensure!(path.metadata()?.len() <= MAX_SCHEMA as u64, "it has over 4 MiB");
        let (text, extension) = (std::fs::read(path)?, path.extension().unwrap_or_default().to_ascii_lowercase());
        let mut schema = match extension.to_str() {
            Some("avsc" | "proto") if text.contains(&0) => anyhow::bail!("it is not saved as UTF-8"),
            Some("avsc") => Self::compile(&Source { language: Language::Avro, text, references: Vec::new() }, None)?,
            Some("proto") => Self::of_protobuf(Files::from_path(path)?, None)?,
            _ => Self::of_protobuf(
                Files::from_descriptor_set(&text).context("its name ends in neither .avsc nor .proto")?,
                None,
            )?,
        };
        schema.named = match (&schema.codec, message) {
            (Codec::Protobuf(protobuf), Some(name)) => {
                Some(protobuf.named(name).with_context(|| format!("it has no message {name}"))?)
            }
            (Codec::Protobuf(protobuf), None) => {
                ensure!(protobuf.at(&[1]).is_err(), "it has many messages, so name one with `message`");
                Some(protobuf.at(&[0]).ok().context("it has no message")?)
            }
            (_, Some(_)) => anyhow::bail!("`message` is only for Protobuf"),
            (_, None) => None,
        };
        Ok(schema)
    }

    fn of_protobuf(files: Files, id: Option<SchemaId>) -> anyhow::Result<Self> {
        Ok(Self::of(Codec::Protobuf(Protobuf::compile(files)?), id, ""))
    }

    fn of(codec: Codec, id: Option<SchemaId>, title: &str) -> Self {
        let (text, is_checked) = (id.map(|id| id.to_string()), !matches!(codec, Codec::Json));
        let label = |name: &str| Arc::new(SchemaLabel { id: text.clone(), name: name.into(), is_checked });
        let labels = match &codec {
            Codec::Avro(avro) => avro.names().map(label).collect(),
            Codec::Protobuf(protobuf) => protobuf.names().map(label).collect(),
            Codec::Json => vec![label(&title[..title.floor_char_boundary(1024)])],
        };
        Self { codec, id, labels, named: None }
    }

    /// `start` is the first bytes of a value, with its frame if it has one.
    pub fn select<'a>(&self, frame: Option<&Frame<'a>>, start: &'a [u8]) -> Result<Selection> {
        let mut wire = Wire(&start[frame.map_or(0, |frame| frame.prefix)..]);
        let kind = match &self.codec {
            Codec::Json => 0,
            Codec::Avro(avro) => avro.choose(wire.0)?,
            Codec::Protobuf(protobuf) => match frame.map_or(Ok(Choice::First), |frame| frame.choice(&mut wire))? {
                Choice::First => self.named.map_or_else(|| protobuf.at(&[0]), Ok)?,
                Choice::Path(path) => protobuf.at(&path)?,
                Choice::Name(name) => self.kind_named(&String::from_utf8_lossy(name))?,
            },
        };
        let lacks_length = frame.is_some_and(|frame| self.lacks_length(frame.framing));
        Ok(Selection { kind, skip: start.len() - wire.0.len(), lacks_length })
    }

    fn lacks_length(&self, framing: Framing) -> bool {
        framing == Framing::Confluent && matches!(&self.codec, Codec::Avro(avro) if avro.is_plain_bytes())
    }

    fn kind_named(&self, name: &str) -> Result<usize> {
        let found = match &self.codec {
            Codec::Protobuf(protobuf) => protobuf.named(name),
            _ => self.labels.iter().position(|label| label.name == name),
        };
        found.ok_or_else(|| Fault::new("the schema has nothing of that name"))
    }

    pub fn label(&self, selection: Selection) -> &Arc<SchemaLabel> {
        &self.labels[selection.kind]
    }

    /// Whether a payload is JSON as it is.
    pub fn is_json(&self) -> bool {
        matches!(self.codec, Codec::Json)
    }

    /// `value` is whole, with its framing.
    pub fn decode(&self, selection: Selection, value: &[u8], quotes_longs: bool, out: &mut Output) -> Result<()> {
        let payload = &value[selection.skip..];
        match &self.codec {
            Codec::Avro(avro) if selection.lacks_length => {
                let mut whole = Vec::new();
                put_zigzag(&mut whole, payload.len() as i64);
                whole.extend_from_slice(payload);
                avro.decode(&whole, quotes_longs, out)
            }
            Codec::Avro(avro) => avro.decode(payload, quotes_longs, out),
            Codec::Protobuf(protobuf) => protobuf.decode(selection.kind, payload, out),
            Codec::Json => {
                out.raw(payload);
                Ok(())
            }
        }
    }

    /// A whole value, framed if the schema is a registry's. `name` picks a Protobuf message, or a branch of a union.
    pub fn encode(&self, json: &[u8], name: Option<&str>, framing: Framing) -> Result<Vec<u8>> {
        let value = self.encode_any_size(json, name, framing)?;
        // No larger one would be decoded.
        if value.len() as u64 <= MAX_VALUE { Ok(value) } else { Err(Cause::TooLarge(MAX_VALUE).into()) }
    }

    fn encode_any_size(&self, json: &[u8], name: Option<&str>, framing: Framing) -> Result<Vec<u8>> {
        let (json, chosen) = (Json::parse(json)?, name.map(|name| self.kind_named(name)).transpose()?);
        let (mut payload, message) = match &self.codec {
            Codec::Json => (json.source().into(), None),
            Codec::Avro(avro) => (avro.encode(json, chosen)?, None),
            Codec::Protobuf(protobuf) => {
                let kind = chosen.or(self.named).map_or_else(|| protobuf.at(&[0]), Ok)?;
                (protobuf.encode(kind, json)?, Some((protobuf.index_of(kind), &self.labels[kind].name)))
            }
        };
        let Some(id) = self.id else { return Ok(payload) };
        let message = match message {
            Some((None, _)) => return Err(Fault::new("only a message at the top of the schema can be sent")),
            Some((Some(index), name)) => name.rsplit('.').next().map(|name| (index, name)),
            None => None,
        };
        let mut rest = Wire(&payload);
        if self.lacks_length(framing) {
            rest.zigzag()?;
        }
        let length = payload.len() - rest.0.len();
        payload.splice(..length, framing.prefix(id, message));
        Ok(payload)
    }
}
