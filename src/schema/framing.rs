//! How a record names its schema: by a prefix of its value or key, or by a header.

use std::fmt;

use super::fault::{Fault, Result};
use super::wire::{Wire, put_delimited, put_zigzag};
use crate::payload::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Confluent,
    Apicurio2,
    Apicurio3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Key,
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// Confluent's id, or Apicurio's global id.
    Number(u64),
    Guid(u128),
    /// Apicurio's.
    Content(u64),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Number(number) | Self::Content(number) => number.fmt(f),
            Self::Guid(guid) => uuid::Uuid::from_u128(guid).fmt(f),
        }
    }
}

pub struct Frame<'a> {
    pub id: SchemaId,
    pub(super) framing: Framing,
    /// The bytes of the prefix. It is 0 if a header has the id.
    pub(super) prefix: usize,
    /// What the headers say of which Protobuf message it is.
    pub(super) in_header: &'a [u8],
}

/// Which message of a Protobuf schema a value is.
pub(super) enum Choice<'a> {
    First,
    Path(Vec<usize>),
    Name(&'a [u8]),
}

impl Side {
    pub fn name(self) -> &'static str {
        self.pick("key", "value")
    }

    fn pick(self, of_key: &'static str, of_value: &'static str) -> &'static str {
        if self == Self::Key { of_key } else { of_value }
    }

    fn confluent_header(self) -> &'static str {
        self.pick("__key_schema_id", "__value_schema_id")
    }

    /// Whether a header is part of this side's framing.
    pub fn owns(self, header: &[u8]) -> bool {
        header.eq_ignore_ascii_case(self.confluent_header().as_bytes())
            || header.starts_with(self.pick("apicurio.key.", "apicurio.value.").as_bytes())
            || self == Self::Value && header == APICURIO_TYPE.as_bytes()
    }
}

/// Apicurio has this one header for a key and a value, and writes the key's first.
const APICURIO_TYPE: &str = "apicurio.protobuf.type";

impl Framing {
    /// `None` if these bytes, which are the start of the record's key or value, are not framed.
    pub fn parse<'a>(self, record: &'a Record, side: Side, bytes: &[u8]) -> Result<Option<Frame<'a>>> {
        let frame = |id, prefix, in_header| Ok(Some(Frame { id, framing: self, prefix, in_header }));
        let damaged = || Fault::new("the header that names its schema is damaged");
        if self == Self::Confluent {
            if let Some(header) = record.header(side.confluent_header()) {
                let mut wire = Wire(header);
                let id = match wire.fixed() {
                    Ok([0]) => wire.fixed().map(|id| SchemaId::Number(u32::from_be_bytes(id).into())),
                    Ok([1]) => wire.fixed().map(|guid| SchemaId::Guid(u128::from_be_bytes(guid))),
                    _ => Err(damaged()),
                };
                return frame(id.map_err(|_| damaged())?, 0, wire.0);
            }
        } else {
            if record.header(side.pick("apicurio.key.encoding", "apicurio.value.encoding")) == Some(b"JSON") {
                return Err(Fault::new("it is in Avro's JSON encoding, and only the binary one is read"));
            }
            let number =
                |name| record.header(name).map(|id| id.try_into().map(u64::from_be_bytes).map_err(|_| damaged()));
            let global = number(side.pick("apicurio.key.globalId", "apicurio.value.globalId")).transpose()?;
            let content = number(side.pick("apicurio.key.contentId", "apicurio.value.contentId")).transpose()?;
            if let Some(id) = global.map(SchemaId::Number).or(content.map(SchemaId::Content)) {
                let mut names = record.headers().filter(|(name, _)| *name == APICURIO_TYPE.as_bytes());
                let name = if side == Side::Key { names.next() } else { names.last() };
                return frame(id, 0, name.and_then(|(_, name)| name).unwrap_or_default());
            }
        }
        let ([0, rest @ ..], size) = (bytes, self.id_size()) else { return Ok(None) };
        let Some(id) = rest.get(..size) else { return Ok(None) };
        let id = id.iter().fold(0, |id, &byte| id << 8 | u64::from(byte));
        frame(if self == Self::Apicurio3 { SchemaId::Content(id) } else { SchemaId::Number(id) }, 1 + size, &[])
    }

    fn id_size(self) -> usize {
        if self == Self::Apicurio2 { 8 } else { 4 }
    }

    /// What goes before a payload. A Protobuf message is given by its place at the top of its file, and its name.
    pub(super) fn prefix(self, id: SchemaId, message: Option<(usize, &str)>) -> Vec<u8> {
        let number = if let SchemaId::Number(number) | SchemaId::Content(number) = id { number } else { 0 };
        let mut prefix = [&[0], &number.to_be_bytes()[8 - self.id_size()..]].concat();
        match (self, message) {
            (_, None) => {}
            (Self::Confluent, Some((0, _))) => prefix.push(0),
            (Self::Confluent, Some((index, _))) => {
                [1, index as i64].into_iter().for_each(|it| put_zigzag(&mut prefix, it))
            }
            (_, Some((_, name))) => {
                let mut naming = vec![NAME_TAG];
                put_delimited(&mut naming, name.as_bytes());
                put_delimited(&mut prefix, &naming);
            }
        }
        prefix
    }
}

/// Apicurio puts a small message before a Protobuf payload, whose first field is the payload's name.
const NAME_TAG: u8 = 0x0a;

impl<'a> Frame<'a> {
    /// For Protobuf. It takes from `wire`, which follows the prefix, what belongs to the framing.
    pub(super) fn choice(&self, wire: &mut Wire<'a>) -> Result<Choice<'a>> {
        match (self.framing, self.prefix) {
            (_, 0) if self.in_header.is_empty() => Ok(Choice::First),
            (Framing::Confluent, 0) => take_path(&mut Wire(self.in_header)),
            (Framing::Confluent, _) => take_path(wire),
            (_, 0) => Ok(Choice::Name(self.in_header)),
            _ => match wire.delimited()? {
                [NAME_TAG, name @ ..] => Wire(name).delimited().map(Choice::Name),
                _ => Err(Fault::new("it does not begin with its message's name")),
            },
        }
    }
}

fn take_path(wire: &mut Wire) -> Result<Choice<'static>> {
    match wire.zigzag()? {
        0 => Ok(Choice::First),
        count @ 1..=64 => (0..count).map(|_| Ok(wire.zigzag()? as usize)).collect::<Result<_>>().map(Choice::Path),
        _ => Err(Fault::new("the indexes of its message are damaged")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_framing_reads_its_own_prefix_and_a_header_wins() {
        let id = |framing: Framing, record: &Record, bytes: &[u8]| {
            framing.parse(record, Side::Value, bytes).unwrap().map(|frame| (frame.id, frame.prefix))
        };
        let (bare, bytes) = (Record::default(), [0, 0, 0, 0, 1, 0, 0, 0, 2]);
        assert_eq!(id(Framing::Confluent, &bare, &bytes), Some((SchemaId::Number(1), 5)));
        assert_eq!(id(Framing::Apicurio2, &bare, &bytes), Some((SchemaId::Number((1 << 32) + 2), 9)));
        assert_eq!(id(Framing::Apicurio3, &bare, &bytes), Some((SchemaId::Content(1), 5)));
        assert_eq!([id(Framing::Confluent, &bare, &bytes[..4]), id(Framing::Confluent, &bare, b"{    }")], [None; 2]);
        let guid = [&[1][..], &7_u128.to_be_bytes()].concat();
        let headed = Record::new(None, None, [(&b"__value_schema_id"[..], Some(&guid[..]))].into_iter());
        assert_eq!(id(Framing::Confluent, &headed, &bytes), Some((SchemaId::Guid(7), 0)));
    }
}
