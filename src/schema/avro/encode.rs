//! Walks JSON, and writes its Avro value.

use serde_json::Value;

use super::decode::Decoder;
use super::leaf::{Leaf, put_bytes};
use super::types::{Avro, Field, Type};
use crate::schema::effort::Effort;
use crate::schema::fault::{Fault, Result, deeper};
use crate::schema::json::{Json, written};
use crate::schema::wire::{Wire, put_zigzag};

struct Encoder<'a> {
    avro: &'a Avro,
    out: Vec<u8>,
    effort: Effort,
}

/// Where a value lies.
#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    /// It is, or is within, a field's default.
    is_default: bool,
}

impl Place {
    fn within(self) -> Result<Self> {
        Ok(Self { depth: deeper(self.depth)?, ..self })
    }
}

impl Avro {
    /// `chosen` is one of `names`. Without it, the JSON's shape tells.
    pub fn encode(&self, json: Json, chosen: Option<usize>) -> Result<Vec<u8>> {
        let mut encoder = Encoder { avro: self, out: Vec::new(), effort: Effort::for_input(json) };
        match chosen.zip(self.branches()) {
            Some((chosen, branches)) => encoder.branch(branches, chosen, json, Place::default())?,
            None => encoder.value(self.root, json, Place::default())?,
        }
        Ok(encoder.out)
    }

    fn is_null(&self, kind: usize) -> bool {
        matches!(self.types[kind].kind, Type::Leaf(Leaf::Null))
    }
}

impl Encoder<'_> {
    fn value(&mut self, kind: usize, json: Json, place: Place) -> Result<()> {
        self.effort.spend(json, self.out.len())?;
        let start = self.out.len();
        let count = match &self.avro.types[kind].kind {
            Type::Leaf(leaf) => return leaf.encode(json, place.is_default, &mut self.out),
            Type::Union(branches) => return self.union(branches, json, place),
            Type::Record { fields, places } => {
                let (mut given, mut next) = (vec![None; fields.len()], 0);
                json.each_field(|name, value| {
                    let name = name.text()?;
                    // They mostly come in the schema's order.
                    let own = fields.get(next).filter(|field| field.name == name).map(|_| next);
                    let own = own.or_else(|| places.get(&*name).copied());
                    next = 1 + own.ok_or_else(|| Fault::new("the schema has no such field"))?;
                    value.fill(&mut given[next - 1])
                })?;
                let place = place.within()?;
                return fields.iter().zip(given).try_for_each(|(field, value)| {
                    self.field(field, value, place).map_err(|fault| fault.in_field(&field.name))
                });
            }
            &Type::Array(item) => json.each_item(|value| self.value(item, value, place.within()?))?,
            &Type::Map(item) => {
                let mut count = 0;
                json.each_field(|name, value| {
                    count += 1;
                    put_bytes(&mut self.out, name.text()?.as_bytes());
                    self.value(item, value, place.within()?)
                })?;
                count
            }
        };
        if count > 0 {
            let mut head = Vec::new();
            put_zigzag(&mut head, count as i64);
            self.out.splice(start..start, head);
        }
        self.out.push(0);
        Ok(())
    }

    /// One that is left out has its default, or else is null.
    fn field(&mut self, field: &Field, given: Option<Json>, place: Place) -> Result<()> {
        let start = self.out.len();
        if let Some(json) = given {
            return self.value(field.kind, json, place);
        }
        for default in field.default.as_deref().into_iter().chain(["null"]) {
            match self.value(field.kind, Json::parse(default.as_bytes())?, Place { is_default: true, ..place }) {
                Err(fault) if fault.is_mismatch() => self.out.truncate(start),
                done => return done,
            }
        }
        Err(Fault::new("it is missing, and has no default that fits"))
    }

    fn branch(&mut self, branches: &[usize], chosen: usize, json: Json, place: Place) -> Result<()> {
        put_zigzag(&mut self.out, chosen as i64);
        self.value(branches[chosen], json, place)
    }

    /// Takes the first branch that would give the same JSON back, or else the first that fits, or else `{"TYPE": value}`.
    fn union(&mut self, branches: &[usize], json: Json, place: Place) -> Result<()> {
        let (avro, start) = (self.avro, self.out.len());
        let candidates = || (0..branches.len()).filter(|&index| avro.is_null(branches[index]) == json.is_null());
        let is_alone = candidates().count() == 1;
        let (mut first_fit, mut last_fault) = (None, None);
        for index in candidates() {
            match self.branch(branches, index, json, place) {
                Ok(()) if is_alone || place.is_default || self.gives_back(branches[index], start, json) => {
                    return Ok(());
                }
                Ok(()) => first_fit = first_fit.or_else(|| Some(self.out[start..].to_vec())),
                Err(fault) if fault.is_mismatch() => last_fault = Some(fault),
                Err(fault) => return Err(fault),
            }
            self.out.truncate(start);
        }
        if let Some(bytes) = first_fit {
            self.out.extend(bytes);
            return Ok(());
        }
        match self.named_branch(branches, json) {
            Some((index, inner)) => self.branch(branches, index, inner, place.within()?),
            None => Err(last_fault.filter(|_| is_alone).unwrap_or_else(|| {
                let names: Vec<_> = branches.iter().take(10).map(|&kind| &*avro.types[kind].name).collect();
                Fault::expected(&format!("one of {}", names.join(", ")))
            })),
        }
    }

    /// Whether the union's value, written from `start` on, decodes to this JSON. A long one is not compared.
    fn gives_back(&self, kind: usize, start: usize, json: Json) -> bool {
        if matches!(&self.avro.types[kind].kind, Type::Leaf(leaf) if leaf.is_second_choice_for(json)) {
            return false;
        }
        let mut wire = Wire(&self.out[start..]);
        let back = written(|out| {
            wire.zigzag()?;
            Decoder { avro: self.avro, wire, quotes_longs: false, out }.value(kind, 0)
        });
        let parsed = |text: &[u8]| serde_json::from_slice::<Value>(text).ok();
        let given = json.source().as_bytes();
        back.is_ok_and(|back| back == given || given.len() <= 8 * back.len() && parsed(&back) == parsed(given))
    }

    fn named_branch<'j>(&self, branches: &[usize], json: Json<'j>) -> Option<(usize, Json<'j>)> {
        let mut only = None;
        let once = |name, value| only.replace((name, value)).map_or(Ok(()), |_| Err(Fault::expected("one field")));
        json.each_field(once).ok()?;
        let (name, value) = only?;
        let name = name.text().ok()?;
        let names = || branches.iter().map(|&kind| &*self.avro.types[kind].name);
        let by_last_part = || names().position(|own| own.rsplit('.').next() == Some(&name));
        Some((names().position(|own| own == name).or_else(by_last_part)?, value))
    }
}
