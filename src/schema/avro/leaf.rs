//! Each Avro type that holds no other, and its JSON, both ways.

use std::collections::HashMap;

use crate::schema::decimal;
use crate::schema::fault::{Fault, Result};
use crate::schema::json::{Json, Output};
use crate::schema::time::Clock;
use crate::schema::wire::{Wire, put_zigzag};

pub(super) enum Leaf {
    Null,
    Boolean,
    Int(Option<Clock>),
    Long(Option<Clock>),
    Float,
    Double,
    String {
        is_uuid: bool,
    },
    /// With a `size`, it is a `fixed`.
    Bytes {
        size: Option<u64>,
        meaning: Meaning,
    },
    Enum {
        quoted: Vec<String>,
        places: HashMap<String, usize>,
    },
    /// Debezium's record of a scale and a value.
    VariableScaleDecimal,
}

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    None,
    Decimal {
        scale: i64,
        precision: Option<u64>,
    },
    /// It holds a value and then its scale.
    BigDecimal,
    Uuid,
}

#[inline]
pub(super) fn take_bytes<'a>(wire: &mut Wire<'a>) -> Result<&'a [u8]> {
    // A negative length is more than there can be.
    let len = wire.zigzag()? as u64;
    wire.take(len)
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_zigzag(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// One of a union's branches or an enum's symbols.
#[inline]
pub(super) fn take_choice<'a, T>(wire: &mut Wire, choices: &'a [T]) -> Result<(usize, &'a T)> {
    let place = usize::try_from(wire.zigzag()?).unwrap_or(usize::MAX);
    Ok((place, choices.get(place).ok_or_else(|| Fault::new("the schema has no such branch or symbol"))?))
}

fn take_int(wire: &mut Wire) -> Result<i64> {
    i32::try_from(wire.zigzag()?).map(Into::into).map_err(|_| Fault::new("an int is out of range"))
}

impl Leaf {
    #[inline]
    pub fn decode(&self, wire: &mut Wire, quotes_longs: bool, out: &mut Output) -> Result<()> {
        match self {
            Self::Null => out.raw("null"),
            Self::Boolean => out.raw(match wire.fixed()? {
                [0] => "false",
                [1] => "true",
                _ => return Err(Fault::new("a boolean is neither 0 nor 1")),
            }),
            Self::Int(None) => out.integer(take_int(wire)?),
            Self::Long(None) if quotes_longs => out.quoted_integer(wire.zigzag()?),
            Self::Long(None) => out.integer(wire.zigzag()?),
            Self::Int(Some(clock)) => clock.write(take_int(wire)?, out),
            Self::Long(Some(clock)) => clock.write(wire.zigzag()?, out),
            Self::Float => out.float(f32::from_le_bytes(wire.fixed()?)),
            Self::Double => out.float(f64::from_le_bytes(wire.fixed()?)),
            Self::String { .. } => out.string(take_bytes(wire)?)?,
            Self::Bytes { size: Some(size), meaning } => meaning.decode(wire.take(*size)?, out)?,
            Self::Bytes { size: None, meaning } => meaning.decode(take_bytes(wire)?, out)?,
            Self::Enum { quoted, .. } => out.raw(take_choice(wire, quoted)?.1),
            Self::VariableScaleDecimal => {
                let scale = take_int(wire)?;
                out.decimal(take_bytes(wire)?, scale)?;
            }
        }
        Ok(())
    }

    /// Whether it is a poor choice in a union, though it gives the same JSON back: text such as "NaN" may be only text, and a
    /// float's 0.1 is not a double's.
    pub fn is_second_choice_for(&self, json: Json) -> bool {
        match self {
            Self::Float => json.is_text() || json.float::<f32>().ok().map(f64::from) != json.float().ok(),
            Self::Double => json.is_text(),
            _ => false,
        }
    }

    /// A field's default is written in Avro's own way: bytes as text with a character for each, and a time as its number.
    pub fn encode(&self, json: Json, is_default: bool, out: &mut Vec<u8>) -> Result<()> {
        let number = |clock: &Option<Clock>| match clock {
            Some(clock) if json.is_text() => clock.read(&json.text()?),
            _ => json.integer(),
        };
        let out_of_range = |_| Fault::new("it is out of range");
        match self {
            Self::Null if json.is_null() => {}
            Self::Null => return Err(Fault::expected("null")),
            Self::Boolean => out.push(json.boolean()?.into()),
            Self::Int(clock) => put_zigzag(out, i32::try_from(number(clock)?).map_err(out_of_range)?.into()),
            Self::Long(clock) => put_zigzag(out, i64::try_from(number(clock)?).map_err(out_of_range)?),
            Self::Float => out.extend(json.float::<f32>()?.to_le_bytes()),
            Self::Double => out.extend(json.float::<f64>()?.to_le_bytes()),
            Self::String { is_uuid } => {
                if *is_uuid && !is_default {
                    Meaning::Uuid.encode(json, None)?;
                }
                put_bytes(out, json.text()?.as_bytes());
            }
            Self::Bytes { size, meaning } => {
                let bytes = if is_default { bytes_of_default(json)? } else { meaning.encode(json, *size)? };
                match size {
                    None => put_bytes(out, &bytes),
                    Some(size) if *size == bytes.len() as u64 => out.extend(bytes),
                    Some(size) => return Err(Fault::expected(&format!("what takes {size} bytes"))),
                }
            }
            Self::Enum { places, .. } => {
                let place = places.get(&*json.text()?).ok_or_else(|| Fault::expected("one of the enum's symbols"))?;
                put_zigzag(out, *place as i64);
            }
            Self::VariableScaleDecimal => {
                let (unscaled, scale) =
                    if is_default { decimal_of_default(json)? } else { decimal::read(json.number_text(), None, None)? };
                put_zigzag(out, scale);
                put_bytes(out, &unscaled);
            }
        }
        Ok(())
    }
}

fn bytes_of_default(json: Json) -> Result<Vec<u8>> {
    json.text()?.chars().map(|letter| u8::try_from(letter).map_err(|_| Fault::expected("bytes"))).collect()
}

fn decimal_of_default(json: Json) -> Result<(Vec<u8>, i64)> {
    let (mut unscaled, mut scale) = (Vec::new(), 0);
    json.each_field(|name, value| match &*name.text()? {
        "scale" => value.integer::<i32>().map(|own| scale = own.into()),
        _ => bytes_of_default(value).map(|own| unscaled = own),
    })?;
    Ok((unscaled, scale))
}

impl Meaning {
    fn decode(self, bytes: &[u8], out: &mut Output) -> Result<()> {
        match self {
            Self::None => out.base64(bytes),
            Self::Decimal { scale, .. } => out.decimal(bytes, scale),
            Self::BigDecimal => {
                let mut wire = Wire(bytes);
                out.decimal(take_bytes(&mut wire)?, take_int(&mut wire)?)
            }
            Self::Uuid => {
                let uuid = uuid::Uuid::from_bytes(Wire(bytes).fixed()?);
                out.string(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes())
            }
        }
    }

    fn encode(self, json: Json, size: Option<u64>) -> Result<Vec<u8>> {
        match self {
            Self::None => json.bytes(),
            Self::Decimal { scale, precision } => {
                let (unscaled, _) = decimal::read(json.number_text(), Some(scale), precision)?;
                let sign = if decimal::is_negative(&unscaled) { 0xff } else { 0 };
                let padding = (size.unwrap_or(0).min(u16::MAX.into()) as usize).saturating_sub(unscaled.len());
                Ok([vec![sign; padding], unscaled].concat())
            }
            Self::BigDecimal => {
                let ((unscaled, scale), mut bytes) = (decimal::read(json.number_text(), None, None)?, Vec::new());
                put_bytes(&mut bytes, &unscaled);
                put_zigzag(&mut bytes, scale);
                Ok(bytes)
            }
            Self::Uuid => json.text()?.parse::<uuid::Uuid>().map(Into::into).map_err(|_| Fault::expected("a UUID")),
        }
    }
}
