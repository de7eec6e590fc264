//! Walks JSON, and writes its Protobuf message.

use super::scalar::{GROUP_END, LENGTH, Scalar, VARINT};
use super::types::{Field, Kind, Message, Protobuf, Shape};
use super::well_known::{WellKnown, from_camel_case};
use crate::schema::effort::Effort;
use crate::schema::fault::{Fault, Result, deeper};
use crate::schema::json::Json;
use crate::schema::wire::{put_delimited, put_varint};

const TYPE_OF_ANY: &str = "@type";

struct Encoder<'a> {
    schema: &'a Protobuf,
    out: Vec<u8>,
    effort: Effort,
}

impl Protobuf {
    pub fn encode(&self, message: usize, json: Json) -> Result<Vec<u8>> {
        let mut encoder = Encoder { schema: self, out: Vec::new(), effort: Effort::for_input(json) };
        encoder.message(message, json, 0)?;
        Ok(encoder.out)
    }

    /// For any other field, `null` means that it is not set.
    fn takes_null(&self, field: &Field) -> bool {
        match (field.shape, &field.kind) {
            (Shape::List { .. } | Shape::Map(_), _) => false,
            (_, Kind::Scalar(Scalar::Enum(own))) => own.is_null,
            (_, &Kind::Message(inner)) => self.messages[inner].well_known == Some(WellKnown::Value),
            _ => false,
        }
    }
}

impl Encoder<'_> {
    fn tag(&mut self, number: u32, wire_type: u8) {
        put_varint(&mut self.out, u64::from(number) << 3 | u64::from(wire_type));
    }

    /// What `write` makes, as a field with its length.
    fn delimited(&mut self, number: u32, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.tag(number, LENGTH);
        let (start, mut length) = (self.out.len(), Vec::new());
        // Most lengths take one byte.
        self.out.push(0);
        write(self)?;
        match self.out.len() - start - 1 {
            short @ ..0x80 => self.out[start] = short as u8,
            long => {
                put_varint(&mut length, long as u64);
                self.out.splice(start..=start, length);
            }
        }
        Ok(())
    }

    fn message(&mut self, message: usize, json: Json, depth: usize) -> Result<()> {
        self.effort.spend(json, self.out.len())?;
        let (message, depth) = (&self.schema.messages[message], deeper(depth)?);
        match message.well_known {
            None => self.fields(message, json, None, depth)?,
            Some(WellKnown::Wrapper) => self.field(&message.fields[0], json, depth)?,
            Some(WellKnown::Value) => {
                let place = match json.source().as_bytes()[0] {
                    b'n' => 0,
                    b'"' => 2,
                    b't' | b'f' => 3,
                    b'{' => 4,
                    b'[' => 5,
                    _ => 1,
                };
                self.field(&message.fields[place], json, depth)?;
            }
            Some(WellKnown::Any) => self.any(json, depth)?,
            Some(WellKnown::FieldMask) => {
                for path in json.text()?.split(',').filter(|path| !path.is_empty()) {
                    self.tag(1, LENGTH);
                    put_delimited(&mut self.out, &from_camel_case(path));
                }
            }
            Some(WellKnown::Seconds(form)) => {
                let (seconds, nanos) = form.read(&json.text()?)?;
                for (number, value) in [(1, seconds), (2, nanos.into())].into_iter().filter(|&(_, value)| value != 0) {
                    self.tag(number, VARINT);
                    put_varint(&mut self.out, value as u64);
                }
            }
        }
        Ok(())
    }

    fn fields(&mut self, message: &Message, json: Json, ignored: Option<&str>, depth: usize) -> Result<()> {
        let (mut given, mut oneofs) = (vec![None; message.fields.len()], Vec::new());
        json.each_field(|name, value| {
            let name = name.text()?;
            match message.places.get(&*name) {
                Some(&place) if value.is_null() && !self.schema.takes_null(&message.fields[place]) => {}
                Some(&place) => value.fill(&mut given[place])?,
                None if ignored == Some(&name) => {}
                None => return Err(Fault::new("the schema has no such field")),
            }
            Ok(())
        })?;
        for (field, value) in message.fields.iter().zip(given) {
            let written = match value {
                Some(_) if field.oneof.is_some_and(|oneof| oneofs.contains(&oneof)) => {
                    Err(Fault::new("another field of its oneof is set too"))
                }
                Some(value) => {
                    oneofs.extend(field.oneof);
                    self.field(field, value, depth)
                }
                None if field.shape == Shape::Required => Err(Fault::new("it is missing")),
                None => Ok(()),
            };
            written.map_err(|fault| fault.in_field(&field.name))?;
        }
        Ok(())
    }

    fn field(&mut self, field: &Field, json: Json, depth: usize) -> Result<()> {
        let start = self.out.len();
        match (field.shape, &field.kind) {
            (Shape::Map(entry), _) => {
                let entry = &self.schema.messages[entry];
                return json.each_field(|key, value| {
                    self.delimited(field.number, |encoder| {
                        encoder.value(&entry.fields[0], key, depth)?;
                        encoder.value(&entry.fields[1], value, depth)
                    })
                });
            }
            (Shape::List { is_packed: true }, Kind::Scalar(scalar)) => self.delimited(field.number, |encoder| {
                let each = |item| {
                    encoder.effort.spend(item, encoder.out.len())?;
                    scalar.encode(item, &mut encoder.out)
                };
                json.each_item(each).map(drop)
            })?,
            (Shape::List { .. }, _) => return json.each_item(|item| self.value(field, item, depth)).map(drop),
            (Shape::Plain, Kind::Scalar(_)) => self.value(field, json, depth)?,
            _ => return self.value(field, json, depth),
        }
        // A zero or an empty list is left out. It is a tag, whose last byte is the first below 0x80, and then only zeros.
        if self.out[start..].iter().skip_while(|&&byte| byte >= 0x80).skip(1).all(|&byte| byte == 0) {
            self.out.truncate(start);
        }
        Ok(())
    }

    fn value(&mut self, field: &Field, json: Json, depth: usize) -> Result<()> {
        match &field.kind {
            Kind::Scalar(scalar) => {
                self.effort.spend(json, self.out.len())?;
                self.tag(field.number, scalar.wire_type());
                scalar.encode(json, &mut self.out)
            }
            &Kind::Message(inner) => self.delimited(field.number, |encoder| encoder.message(inner, json, depth)),
            &Kind::Group(inner) => {
                self.tag(field.number, field.kind.wire_type());
                self.message(inner, json, depth)?;
                self.tag(field.number, GROUP_END);
                Ok(())
            }
        }
    }

    fn any(&mut self, json: Json, depth: usize) -> Result<()> {
        let (mut url, mut value, mut count) = (None, None, 0);
        json.each_field(|name, field| {
            count += 1;
            match &*name.text()? {
                TYPE_OF_ANY => url = Some(field.text()?),
                "value" => value = Some(field),
                _ => {}
            }
            Ok(())
        })?;
        if count == 0 {
            return Ok(());
        }
        let url = url.ok_or_else(|| Fault::expected("an object with @type"))?;
        self.tag(1, LENGTH);
        put_delimited(&mut self.out, url.as_bytes());
        let (schema, value) = (self.schema, value.filter(|_| count == 2));
        self.delimited(2, |encoder| match (schema.packed_in_any(&url), value) {
            (Some(inner), _) if schema.messages[inner].well_known.is_none() => {
                encoder.fields(&schema.messages[inner], json, Some(TYPE_OF_ANY), depth)
            }
            (Some(inner), Some(value)) => encoder.message(inner, value, depth),
            (None, Some(value)) => value.bytes().map(|bytes| encoder.out.extend(bytes)),
            (_, None) => Err(Fault::expected("only @type and value, as the schema has no fields for this type")),
        })
    }
}
