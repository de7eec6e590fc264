//! Each Protobuf type that holds no other, and its JSON, both ways.

use std::collections::HashMap;
use std::sync::Arc;

use crate::schema::fault::{Fault, Result};
use crate::schema::json::{Json, Output, quoted};
use crate::schema::wire::{Wire, from_zigzag, put_delimited, put_varint, put_zigzag};

// The wire types.
pub(super) const VARINT: u8 = 0;
pub(super) const EIGHT_BYTES: u8 = 1;
pub(super) const LENGTH: u8 = 2;
pub(super) const GROUP: u8 = 3;
pub(super) const GROUP_END: u8 = 4;
pub(super) const FOUR_BYTES: u8 = 5;

pub(super) enum Scalar {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    Bytes,
    Enum(Arc<Enum>),
}

pub(super) struct Enum {
    /// By rising number, as JSON. Of two names for one number, the first is kept.
    symbols: Vec<(i32, String)>,
    numbers: HashMap<String, i32>,
    /// It is `NullValue`, whose only symbol is written as `null`.
    pub is_null: bool,
}

impl Enum {
    pub fn new(name: &str, values: impl Iterator<Item = (i32, String)>) -> Self {
        let (is_null, values) = (name == "google.protobuf.NullValue", values.collect::<Vec<_>>());
        let json = |name| if is_null { "null".into() } else { quoted(name) };
        let mut symbols: Vec<_> = values.iter().map(|(number, name)| (*number, json(name))).collect();
        symbols.sort_by_key(|&(number, _)| number);
        symbols.dedup_by_key(|&mut (number, _)| number);
        Self { symbols, numbers: values.into_iter().map(|(number, name)| (name, number)).collect(), is_null }
    }
}

/// A value as it lies on the wire. Which part counts depends on its wire type; the default is every type's zero.
#[derive(Clone, Copy, Default)]
pub(super) struct Raw<'a> {
    pub number: u64,
    pub bytes: &'a [u8],
}

impl<'a> Raw<'a> {
    /// Any but a group.
    #[inline]
    pub fn take(wire: &mut Wire<'a>, wire_type: u8) -> Result<Self> {
        let number = match wire_type {
            VARINT => wire.varint()?,
            EIGHT_BYTES => u64::from_le_bytes(wire.fixed()?),
            FOUR_BYTES => u32::from_le_bytes(wire.fixed()?).into(),
            LENGTH => return wire.delimited().map(|bytes| Self { number: 0, bytes }),
            _ => return Err(Fault::new("a tag is damaged")),
        };
        Ok(Self { number, bytes: &[] })
    }
}

impl Scalar {
    pub fn wire_type(&self) -> u8 {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => EIGHT_BYTES,
            Self::Float | Self::Fixed32 | Self::Sfixed32 => FOUR_BYTES,
            Self::String | Self::Bytes => LENGTH,
            _ => VARINT,
        }
    }

    pub fn may_be_key(&self) -> bool {
        !matches!(self, Self::Double | Self::Float | Self::Bytes | Self::Enum(_))
    }

    /// For one that may be a key.
    pub fn is_written_in_quotes(&self) -> bool {
        matches!(self, Self::Int64 | Self::Uint64 | Self::Sint64 | Self::Fixed64 | Self::Sfixed64 | Self::String)
    }

    #[inline]
    pub fn decode(&self, Raw { number, bytes }: Raw, out: &mut Output) -> Result<()> {
        match self {
            Self::Double => out.float(f64::from_bits(number)),
            Self::Float => out.float(f32::from_bits(number as u32)),
            Self::Int32 | Self::Sfixed32 => out.integer(number as i32),
            Self::Uint32 | Self::Fixed32 => out.integer(number as u32),
            Self::Sint32 => out.integer(from_zigzag((number as u32).into())),
            Self::Int64 | Self::Sfixed64 => out.quoted_integer(number as i64),
            Self::Uint64 | Self::Fixed64 => out.quoted_integer(number),
            Self::Sint64 => out.quoted_integer(from_zigzag(number)),
            Self::Bool => out.raw(if number == 0 { "false" } else { "true" }),
            Self::String => out.string(bytes)?,
            Self::Bytes => out.base64(bytes)?,
            Self::Enum(own) => match own.symbols.binary_search_by_key(&(number as i32), |&(number, _)| number) {
                Ok(place) => out.raw(&own.symbols[place].1),
                Err(_) => out.integer(number as i32),
            },
        }
        Ok(())
    }

    pub fn encode(&self, json: Json, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Double => out.extend(json.float::<f64>()?.to_le_bytes()),
            Self::Float => out.extend(json.float::<f32>()?.to_le_bytes()),
            Self::Int32 => put_varint(out, json.integer::<i32>()? as u64),
            Self::Int64 => put_varint(out, json.integer::<i64>()? as u64),
            Self::Uint32 => put_varint(out, json.integer::<u32>()?.into()),
            Self::Uint64 => put_varint(out, json.integer()?),
            Self::Sint32 => put_zigzag(out, json.integer::<i32>()?.into()),
            Self::Sint64 => put_zigzag(out, json.integer()?),
            Self::Fixed32 => out.extend(json.integer::<u32>()?.to_le_bytes()),
            Self::Fixed64 => out.extend(json.integer::<u64>()?.to_le_bytes()),
            Self::Sfixed32 => out.extend(json.integer::<i32>()?.to_le_bytes()),
            Self::Sfixed64 => out.extend(json.integer::<i64>()?.to_le_bytes()),
            // A map's key is in quotes.
            Self::Bool => out.push(Json::parse(json.number_text().as_bytes()).unwrap_or(json).boolean()?.into()),
            Self::String => put_delimited(out, json.text()?.as_bytes()),
            Self::Bytes => put_delimited(out, &json.bytes()?),
            Self::Enum(own) if own.is_null && json.is_null() => out.push(0),
            Self::Enum(own) => {
                let number = json.text().ok().and_then(|name| own.numbers.get(&*name).copied()).or(json.integer().ok());
                put_varint(out, number.ok_or_else(|| Fault::expected("one of the enum's names"))? as u64);
            }
        }
        Ok(())
    }
}
