//! Plain values to and from JSON text: `Output` writes it in fixed memory, and `Json` reads it without building a tree.

use std::borrow::Cow;
use std::io;

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use serde::Deserializer as _;
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::decimal;
use super::fault::{Cause, Fault, Result};
use crate::payload::{BLOCK, without_byte_order_mark};

/// Long texts and bytes are written in steps of this size, which is a multiple of Base64's three.
const STEP: usize = 12 << 10;

pub struct Output<'a> {
    text: Vec<u8>,
    flushed: u64,
    limit: u64,
    /// Takes each block that is full.
    flush: &'a mut dyn FnMut(&[u8]) -> io::Result<()>,
}

impl<'a> Output<'a> {
    pub fn new(likely_size: usize, limit: u64, flush: &'a mut dyn FnMut(&[u8]) -> io::Result<()>) -> Self {
        Self { text: Vec::with_capacity(likely_size.min(2 * BLOCK)), flushed: 0, limit, flush }
    }

    /// What has not been flushed.
    pub fn finish(self) -> Result<Vec<u8>> {
        self.check_size().map(|()| self.text)
    }

    fn check_size(&self) -> Result<()> {
        if self.flushed + self.text.len() as u64 > self.limit {
            Err(Cause::TooLarge(self.limit).into())
        } else {
            Ok(())
        }
    }

    /// Call it for each field and item.
    #[inline]
    pub(super) fn make_room(&mut self) -> Result<()> {
        if self.text.len() < BLOCK { Ok(()) } else { self.flush_block() }
    }

    #[cold]
    fn flush_block(&mut self) -> Result<()> {
        self.check_size()?;
        (self.flush)(&self.text).map_err(Cause::Output)?;
        self.flushed += self.text.len() as u64;
        self.text.clear();
        Ok(())
    }

    #[inline]
    pub(super) fn raw(&mut self, text: impl AsRef<[u8]>) {
        self.text.extend_from_slice(text.as_ref());
    }

    #[inline]
    pub(super) fn byte(&mut self, byte: u8) {
        self.text.push(byte);
    }

    /// Begins a field or an item.
    #[inline]
    pub(super) fn separate(&mut self, is_first: bool) -> Result<()> {
        if !is_first {
            self.byte(b',');
        }
        self.make_room()
    }

    #[inline]
    pub(super) fn integer(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number));
    }

    pub(super) fn quoted_integer(&mut self, number: impl itoa::Integer) {
        self.byte(b'"');
        self.integer(number);
        self.byte(b'"');
    }

    /// The lowest digits of a number, with zeros before it if it has fewer.
    pub(super) fn digits(&mut self, mut number: u64, count: usize) {
        let mut text = [0; 9];
        for digit in text[..count].iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        self.raw(&text[..count]);
    }

    pub(super) fn float<F: zmij::Float + Into<f64>>(&mut self, number: F) {
        match number.into() {
            f64::INFINITY => self.raw("\"Infinity\""),
            f64::NEG_INFINITY => self.raw("\"-Infinity\""),
            wide if wide.is_nan() => self.raw("\"NaN\""),
            _ => self.raw(zmij::Buffer::new().format_finite(number)),
        }
    }

    #[inline]
    pub(super) fn string(&mut self, bytes: &[u8]) -> Result<()> {
        // With no early exit, the compiler checks many bytes at once.
        let is_plain = |all: bool, &byte: &u8| all & (b' '..0x80).contains(&byte) & (byte != b'"') & (byte != b'\\');
        if bytes.len() > STEP || !bytes.iter().fold(true, is_plain) {
            return self.escaped_string(bytes);
        }
        self.byte(b'"');
        self.raw(bytes);
        self.byte(b'"');
        Ok(())
    }

    fn escaped_string(&mut self, bytes: &[u8]) -> Result<()> {
        let mut rest = simdutf8::basic::from_utf8(bytes).map_err(|_| Fault::new("a string is not UTF-8"))?;
        self.byte(b'"');
        while !rest.is_empty() {
            let (step, start);
            (step, rest) = rest.split_at(rest.floor_char_boundary(STEP));
            start = self.text.len();
            serde_json::to_writer(&mut self.text, step).map_err(|error| Cause::Output(error.into()))?;
            // Each step has come with quotes of its own.
            self.text.pop();
            self.text.remove(start);
            self.make_room()?;
        }
        self.byte(b'"');
        Ok(())
    }

    pub(super) fn decimal(&mut self, unscaled: &[u8], scale: i64) -> Result<()> {
        self.byte(b'"');
        decimal::write(unscaled, scale, &mut self.text)?;
        self.byte(b'"');
        Ok(())
    }

    pub(super) fn base64(&mut self, bytes: &[u8]) -> Result<()> {
        self.byte(b'"');
        for step in bytes.chunks(STEP) {
            let start = self.text.len();
            self.text.resize(start + step.len().div_ceil(3) * 4, 0);
            let written = BASE64_STANDARD.encode_slice(step, &mut self.text[start..]);
            written.map_err(|error| Cause::Output(io::Error::other(error)))?;
            self.make_room()?;
        }
        self.byte(b'"');
        Ok(())
    }
}

/// A name as JSON writes it.
pub(super) fn quoted(name: &str) -> String {
    serde_json::Value::from(name).to_string()
}

/// One valid JSON value. What lies within it is parsed when it is asked for.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let parsed = serde_json::from_slice::<&RawValue>(without_byte_order_mark(bytes));
        parsed.map(|raw| Self(raw.get())).map_err(|error| Fault::new(format!("it is not JSON: {error}")))
    }

    pub fn source(self) -> &'a str {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_text(self) -> bool {
        self.0.starts_with('"')
    }

    pub fn boolean(self) -> Result<bool> {
        self.0.parse().map_err(|_| Fault::expected("true or false"))
    }

    pub fn text(self) -> Result<Cow<'a, str>> {
        match self.0.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(plain) if !plain.contains('\\') => Ok(plain.into()),
            _ => serde_json::from_str::<String>(self.0).map(Into::into).map_err(|_| Fault::expected("text")),
        }
    }

    /// A number may be in quotes, as JavaScript must write large ones.
    pub fn number_text(self) -> &'a str {
        self.0.trim_matches('"')
    }

    pub fn integer<T: TryFrom<i128>>(self) -> Result<T> {
        let text = self.number_text();
        // Such as 2.0 or 1e3.
        let exactly = || Some(decimal::small(&decimal::read(text, Some(0), Some(38)).ok()?.0));
        let number = text.parse().ok().or_else(exactly).ok_or_else(|| Fault::expected("a whole number"))?;
        number.try_into().map_err(|_| Fault::new("it is out of range"))
    }

    pub fn float<F: std::str::FromStr + Copy + Into<f64>>(self) -> Result<F> {
        let text = self.number_text();
        let is_meant = |&number: &F| number.into().is_finite() || ["NaN", "Infinity", "-Infinity"].contains(&text);
        text.parse().ok().filter(is_meant).ok_or_else(|| Fault::expected("a number in range"))
    }

    /// Base64 in either alphabet, with or without padding.
    pub fn bytes(self) -> Result<Vec<u8>> {
        let lenient = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
        let text = self.text()?;
        let alphabet =
            if text.contains(['-', '_']) { &base64::alphabet::URL_SAFE } else { &base64::alphabet::STANDARD };
        GeneralPurpose::new(alphabet, lenient).decode(&*text).map_err(|_| Fault::expected("Base64"))
    }

    /// Makes it a field's value, unless the field has one.
    pub fn fill(self, field: &mut Option<Self>) -> Result<()> {
        field.replace(self).map_or(Ok(()), |_| Err(Fault::new("it is given twice")))
    }

    /// Gives their number.
    pub fn each_item(self, mut each: impl FnMut(Self) -> Result<()>) -> Result<usize> {
        let mut count = 0;
        self.walk('[', "a list", &mut |_, item| {
            count += 1;
            each(item).map_err(|fault| fault.in_item(count - 1))
        })?;
        Ok(count)
    }

    /// `each` is given a name, which is text, and its value.
    pub fn each_field(self, mut each: impl FnMut(Self, Self) -> Result<()>) -> Result<()> {
        self.walk('{', "an object", &mut |name, value| {
            each(name, value).map_err(|fault| fault.in_field(&name.text().unwrap_or_default()))
        })
    }

    fn walk(self, opening: char, expected: &str, each: &mut dyn FnMut(Self, Self) -> Result<()>) -> Result<()> {
        if !self.0.starts_with(opening) {
            return Err(Fault::expected(expected));
        }
        let mut walk = Walk { each, fault: None };
        let walked = serde_json::Deserializer::from_str(self.0).deserialize_any(&mut walk);
        walked.map_err(|_| walk.fault.unwrap_or_else(|| Fault::expected(expected)))
    }
}

struct Walk<'a, 'b> {
    each: &'b mut dyn FnMut(Json<'a>, Json<'a>) -> Result<()>,
    /// The parser can carry only its own errors.
    fault: Option<Fault>,
}

impl<'a> Walk<'a, '_> {
    fn goes_on_after(&mut self, name: &'a str, value: &'a RawValue) -> bool {
        self.fault = (self.each)(Json(name), Json(value.get())).err();
        self.fault.is_none()
    }
}

impl<'a> Visitor<'a> for &mut Walk<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> std::result::Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.goes_on_after("null", item).then_some(()).ok_or_else(|| A::Error::custom("stopped"))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut fields: A) -> std::result::Result<(), A::Error> {
        while let Some((name, value)) = fields.next_entry::<&RawValue, _>()? {
            self.goes_on_after(name.get(), value).then_some(()).ok_or_else(|| A::Error::custom("stopped"))?;
        }
        Ok(())
    }
}

/// What a step writes, for a short value.
pub fn written(write: impl FnOnce(&mut Output) -> Result<()>) -> Result<Vec<u8>> {
    // The limit is met before a block is full.
    let mut never = |_: &[u8]| Ok(());
    let mut out = Output::new(0, BLOCK as u64 - 1, &mut never);
    write(&mut out)?;
    out.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_string_is_escaped_across_its_steps() {
        let text = "é\"\n\u{1}plain".repeat(5000);
        let json = written(|out| out.string(text.as_bytes())).unwrap();
        assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), text);
        assert!(written(|out| out.string(b"\xff")).is_err());
    }

    #[test]
    fn a_fault_names_its_path() {
        let json = Json::parse(br#" {"lines": [1, 2.0, "3", 4.5]} "#).unwrap();
        let fault = json.each_field(|_, lines| lines.each_item(|line| line.integer::<i32>().map(drop)).map(drop));
        assert_eq!(fault.unwrap_err().to_string(), "$.lines[3]: expected a whole number");
    }
}
