//! The messages that have JSON forms of their own, and the texts of those that are text, both ways.

use crate::schema::decimal;
use crate::schema::fault::{Fault, Result};
use crate::schema::json::Output;
use crate::schema::time::{Clock, NANOS, write_fraction, write_moment};

/// From the year 1 to the year 9999.
const TIMESTAMPS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;
const LONGEST_DURATION: u64 = 315_576_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WellKnown {
    /// Its JSON is that of its only field.
    Wrapper,
    /// Any JSON, as one of six fields.
    Value,
    Any,
    FieldMask,
    Seconds(Seconds),
}

/// A message of seconds and nanoseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Seconds {
    Timestamp,
    Duration,
}

impl WellKnown {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("google.protobuf.")? {
            "DoubleValue" | "FloatValue" | "Int64Value" | "UInt64Value" | "Int32Value" | "UInt32Value"
            | "BoolValue" | "StringValue" | "BytesValue" | "Struct" | "ListValue" => Self::Wrapper,
            "Value" => Self::Value,
            "Any" => Self::Any,
            "FieldMask" => Self::FieldMask,
            "Timestamp" => Self::Seconds(Seconds::Timestamp),
            "Duration" => Self::Seconds(Seconds::Duration),
            _ => return None,
        })
    }
}

impl Seconds {
    fn check(self, seconds: i64, nanos: i32) -> Result<()> {
        let is_sound = match self {
            Self::Timestamp => TIMESTAMPS.contains(&seconds) && nanos >= 0,
            Self::Duration => seconds.unsigned_abs() <= LONGEST_DURATION && seconds.signum() * i64::from(nanos) >= 0,
        };
        if is_sound && i128::from(nanos).abs() < NANOS { Ok(()) } else { Err(Fault::new("the time is out of range")) }
    }

    pub fn write(self, seconds: i64, nanos: i32, out: &mut Output) -> Result<()> {
        self.check(seconds, nanos)?;
        let (mut fraction, mut digits) = (u64::from(nanos.unsigned_abs()), 9);
        while digits > 0 && fraction.is_multiple_of(1000) {
            fraction /= 1000;
            digits -= 3;
        }
        out.byte(b'"');
        if self == Self::Timestamp {
            write_moment(seconds, fraction, digits, out);
            out.raw("Z\"");
        } else {
            out.raw(if seconds < 0 || nanos < 0 { "-" } else { "" });
            out.integer(seconds.unsigned_abs());
            write_fraction(fraction, digits, out);
            out.raw("s\"");
        }
        Ok(())
    }

    pub fn read(self, text: &str) -> Result<(i64, i32)> {
        let (seconds, nanos) = if self == Self::Timestamp {
            let nanos = Clock::Instant { digits: 9 }.read(text)?;
            (nanos.div_euclid(NANOS), nanos.rem_euclid(NANOS))
        } else {
            let number = text.strip_suffix('s').ok_or_else(|| Fault::expected("a duration, such as 1.5s"))?;
            let nanos = decimal::small(&decimal::read(number, Some(9), Some(21))?.0);
            (nanos / NANOS, nanos % NANOS)
        };
        self.check(seconds as i64, nanos as i32).map(|()| (seconds as i64, nanos as i32))
    }
}

/// A field mask's path, from the schema's spelling to JSON's.
pub(super) fn to_camel_case(path: &[u8], text: &mut Vec<u8>) -> Result<()> {
    let mut bytes = path.iter();
    while let Some(&byte) = bytes.next() {
        text.push(match byte {
            b'_' if let Some(next @ b'a'..=b'z') = bytes.next() => next.to_ascii_uppercase(),
            b'_' | b'A'..=b'Z' | b',' => return Err(Fault::new("a field mask's path has no JSON form")),
            _ => byte,
        });
    }
    Ok(())
}

pub(super) fn from_camel_case(path: &str) -> Vec<u8> {
    let spell = |byte: u8| byte.is_ascii_uppercase().then_some(b'_').into_iter().chain([byte.to_ascii_lowercase()]);
    path.bytes().flat_map(spell).collect()
}
