//! Walks a Protobuf message, and writes its JSON.
//!
//! Fields may come in any order and many times, while JSON needs each once. So a message is first scanned for *runs* of
//! one field, which are then written field by field. Encoders write one run a field, so this takes next to no memory.

use std::collections::HashMap;
use std::ops::Range;

use super::scalar::{GROUP, GROUP_END, LENGTH, Raw};
use super::types::{Field, Kind, Message, Protobuf, Shape};
use super::well_known::{WellKnown, to_camel_case};
use crate::schema::fault::{Fault, Result, deeper};
use crate::schema::json::Output;
use crate::schema::wire::Wire;

const MAX_RUNS: usize = 500_000;

#[derive(Clone, Copy)]
struct Run<'a> {
    /// Its place in the message's fields.
    field: usize,
    /// Its values, each with its tag.
    bytes: &'a [u8],
}

struct Decoder<'a, 'b, 'c> {
    schema: &'a Protobuf,
    /// Those of the message being written, after those of the messages around it.
    runs: Vec<Run<'a>>,
    out: &'b mut Output<'c>,
}

/// A field's number, its wire type, and its value.
#[inline]
fn take_field<'a>(wire: &mut Wire<'a>, depth: usize) -> Result<(u64, u8, Raw<'a>)> {
    let tag = wire.varint()?;
    let (number, wire_type) = (tag >> 3, tag as u8 & 7);
    match (number, wire_type) {
        (0, _) => Err(Fault::new("a tag is damaged")),
        (_, GROUP) => Ok((number, wire_type, take_group(wire, number, deeper(depth)?)?)),
        _ => Ok((number, wire_type, Raw::take(wire, wire_type)?)),
    }
}

fn take_group<'a>(wire: &mut Wire<'a>, number: u64, depth: usize) -> Result<Raw<'a>> {
    let all = wire.0;
    loop {
        let (mut ahead, bytes) = (*wire, &all[..all.len() - wire.0.len()]);
        if ahead.varint()? == number << 3 | u64::from(GROUP_END) {
            *wire = ahead;
            return Ok(Raw { number: 0, bytes });
        }
        take_field(wire, depth)?;
    }
}

impl Protobuf {
    pub fn decode(&self, message: usize, payload: &[u8], out: &mut Output) -> Result<()> {
        Decoder { schema: self, runs: Vec::with_capacity(32), out }.message_of(message, payload, 0)
    }
}

impl<'a> Decoder<'a, '_, '_> {
    fn message_of(&mut self, message: usize, bytes: &'a [u8], depth: usize) -> Result<()> {
        let (message, start) = (&self.schema.messages[message], self.runs.len());
        self.scan(message, bytes, depth)?;
        self.message(message, start, depth)
    }

    /// Adds the runs of these bytes. Fields that the schema does not know are left out, as Protobuf's JSON has it.
    fn scan(&mut self, message: &Message, bytes: &'a [u8], depth: usize) -> Result<()> {
        let (mut wire, mut run_start, mut last_number) = (Wire(bytes), 0, 0);
        while !wire.0.is_empty() {
            let start = bytes.len() - wire.0.len();
            let (number, wire_type, _) = take_field(&mut wire, depth)?;
            let goes_on = number == std::mem::replace(&mut last_number, number);
            let Some(place) = message.place_of(number) else { continue };
            let field = &message.fields[place];
            let is_packed =
                wire_type == LENGTH && matches!((field.shape, &field.kind), (Shape::List { .. }, Kind::Scalar(_)));
            // Other parsers pass over it, and would make a message of zeros from one of another schema.
            if wire_type != field.kind.wire_type() && !is_packed {
                return Err(Fault::new("it has another type than the schema's").in_field(&field.name));
            }
            if goes_on {
                self.runs.pop();
            } else if self.runs.len() < MAX_RUNS {
                run_start = start;
            } else {
                return Err(Fault::new(format!("its fields lie in over {MAX_RUNS} pieces")));
            }
            self.runs.push(Run { field: place, bytes: &bytes[run_start..bytes.len() - wire.0.len()] });
        }
        Ok(())
    }

    /// Puts the runs from `start` on in the order of their fields. Of a oneof, only the field that was set last stays.
    fn sort(&mut self, message: &Message, start: usize) {
        let oneof = |run: &Run| message.fields[run.field].oneof;
        if self.runs[start..].iter().filter_map(oneof).nth(1).is_some() {
            let (mut runs, mut last_set) = (self.runs.split_off(start), HashMap::new());
            runs.reverse();
            runs.retain(|run| {
                let Some(oneof) = oneof(run) else { return true };
                // Setting another field has cleared all before it.
                last_set.entry(oneof).or_insert(Some(run.field)).take_if(|field| *field != run.field);
                last_set[&oneof].is_some()
            });
            self.runs.extend(runs.into_iter().rev());
        }
        if !self.runs[start..].is_sorted_by_key(|run| run.field) {
            self.runs[start..].sort_by_key(|run| run.field);
        }
    }

    /// The runs of one field, which are the next of `sorted`, if it has any.
    fn next_runs(&self, sorted: &mut Range<usize>, field: usize) -> Range<usize> {
        let start = sorted.start;
        sorted.start += self.runs[sorted.clone()].iter().take_while(|run| run.field == field).count();
        start..sorted.start
    }

    /// Writes the message whose runs are those from `start` on, and removes them.
    fn message(&mut self, message: &'a Message, start: usize, depth: usize) -> Result<()> {
        self.sort(message, start);
        let (runs, depth) = (start..self.runs.len(), deeper(depth)?);
        match message.well_known {
            None => {
                self.out.byte(b'{');
                self.fields(message, runs, true, depth)?;
                self.out.byte(b'}');
            }
            Some(form) => self.well_known(form, message, runs, depth)?,
        }
        self.runs.truncate(start);
        Ok(())
    }

    fn fields(&mut self, message: &'a Message, mut runs: Range<usize>, mut is_first: bool, depth: usize) -> Result<()> {
        for (place, field) in message.fields.iter().enumerate() {
            let own = self.next_runs(&mut runs, place);
            if !own.is_empty() || !matches!(field.shape, Shape::Optional | Shape::Required) {
                self.out.separate(std::mem::take(&mut is_first))?;
                self.out.raw(&field.opening);
                self.field(field, own, depth).map_err(|fault| fault.in_field(&field.name))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn each_value(
        &mut self,
        runs: Range<usize>,
        mut each: impl FnMut(&mut Self, u8, Raw<'a>) -> Result<()>,
    ) -> Result<()> {
        for run in runs {
            let mut wire = Wire(self.runs[run].bytes);
            while !wire.0.is_empty() {
                let (_, wire_type, raw) = take_field(&mut wire, 0)?;
                each(self, wire_type, raw)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn last_value(&mut self, runs: Range<usize>) -> Result<Raw<'a>> {
        let mut last = Raw::default();
        self.each_value(runs, |_, _, raw| {
            last = raw;
            Ok(())
        })?;
        Ok(last)
    }

    fn field(&mut self, field: &'a Field, runs: Range<usize>, depth: usize) -> Result<()> {
        match (field.shape, &field.kind) {
            (Shape::List { .. }, kind) => self.list(kind, runs, depth),
            (Shape::Map(entry), _) => self.map(&self.schema.messages[entry], runs, depth),
            (_, Kind::Scalar(scalar)) => scalar.decode(self.last_value(runs)?, self.out),
            // A message that comes many times is all of them merged.
            (_, &Kind::Message(inner) | &Kind::Group(inner)) => {
                let (inner, start) = (&self.schema.messages[inner], self.runs.len());
                self.each_value(runs, |decoder, _, raw| decoder.scan(inner, raw.bytes, depth))?;
                self.message(inner, start, depth)
            }
        }
    }

    fn list(&mut self, kind: &'a Kind, runs: Range<usize>, depth: usize) -> Result<()> {
        let mut count = 0;
        let mut item = |decoder: &mut Self, raw: Raw<'a>| {
            decoder.out.separate(count == 0)?;
            count += 1;
            let written = match kind {
                Kind::Scalar(scalar) => scalar.decode(raw, decoder.out),
                &Kind::Message(inner) | &Kind::Group(inner) => decoder.message_of(inner, raw.bytes, depth),
            };
            written.map_err(|fault| fault.in_item(count - 1))
        };
        self.out.byte(b'[');
        self.each_value(runs, |decoder, wire_type, raw| {
            if wire_type == kind.wire_type() {
                return item(decoder, raw);
            }
            let mut packed = Wire(raw.bytes);
            while !packed.0.is_empty() {
                item(decoder, Raw::take(&mut packed, kind.wire_type())?)?;
            }
            Ok(())
        })?;
        self.out.byte(b']');
        Ok(())
    }

    fn map(&mut self, entry: &'a Message, runs: Range<usize>, depth: usize) -> Result<()> {
        let (key, value, mut is_first) = (&entry.fields[0], &entry.fields[1], true);
        let quote = if matches!(&key.kind, Kind::Scalar(key) if key.is_written_in_quotes()) { "" } else { "\"" };
        self.out.byte(b'{');
        self.each_value(runs, |decoder, _, raw| {
            let start = decoder.runs.len();
            decoder.scan(entry, raw.bytes, depth)?;
            decoder.sort(entry, start);
            let mut runs = start..decoder.runs.len();
            decoder.out.separate(std::mem::take(&mut is_first))?;
            decoder.out.raw(quote);
            decoder.field(key, decoder.next_runs(&mut runs, 0), depth)?;
            decoder.out.raw(quote);
            decoder.out.byte(b':');
            decoder.field(value, runs, depth)?;
            decoder.runs.truncate(start);
            Ok(())
        })?;
        self.out.byte(b'}');
        Ok(())
    }

    fn well_known(
        &mut self,
        form: WellKnown,
        message: &'a Message,
        mut runs: Range<usize>,
        depth: usize,
    ) -> Result<()> {
        match form {
            WellKnown::Wrapper => self.field(&message.fields[0], runs, depth),
            // With no field set it is as its first, which is null.
            WellKnown::Value => {
                let place = self.runs[runs.clone()].first().map_or(0, |run| run.field);
                self.field(&message.fields[place], runs, depth)
            }
            WellKnown::FieldMask => {
                let mut text = Vec::new();
                self.each_value(runs, |_, _, path| {
                    text.push(b',');
                    to_camel_case(path.bytes, &mut text)
                })?;
                self.out.string(text.get(1..).unwrap_or_default())
            }
            WellKnown::Seconds(_) | WellKnown::Any => {
                let (first, second) = (self.last_value(self.next_runs(&mut runs, 0))?, self.last_value(runs)?);
                match form {
                    WellKnown::Seconds(form) => form.write(first.number as i64, second.number as i32, self.out),
                    _ => self.any(first.bytes, second.bytes, depth),
                }
            }
        }
    }

    fn any(&mut self, url: &[u8], bytes: &'a [u8], depth: usize) -> Result<()> {
        if url.is_empty() && bytes.is_empty() {
            self.out.raw("{}");
            return Ok(());
        }
        self.out.raw("{\"@type\":");
        self.out.string(url)?;
        match self.schema.packed_in_any(&String::from_utf8_lossy(url)) {
            Some(inner) if self.schema.messages[inner].well_known.is_none() => {
                let (inner, start) = (&self.schema.messages[inner], self.runs.len());
                self.scan(inner, bytes, depth)?;
                self.sort(inner, start);
                self.fields(inner, start..self.runs.len(), false, depth)?;
                self.runs.truncate(start);
            }
            inner => {
                self.out.raw(",\"value\":");
                match inner {
                    Some(inner) => self.message_of(inner, bytes, depth)?,
                    None => self.out.base64(bytes)?,
                }
            }
        }
        self.out.byte(b'}');
        Ok(())
    }
}
