//! Walks an Avro value, and writes its JSON.

use super::leaf::{take_bytes, take_choice};
use super::types::{Avro, Type};
use crate::schema::fault::{Fault, Result, deeper};
use crate::schema::json::Output;
use crate::schema::wire::Wire;

pub(super) struct Decoder<'a, 'b, 'c> {
    pub avro: &'a Avro,
    pub wire: Wire<'a>,
    pub quotes_longs: bool,
    pub out: &'b mut Output<'c>,
}

impl Avro {
    /// Which of `names` this value is.
    pub fn choose(&self, payload: &[u8]) -> Result<usize> {
        self.branches().map_or(Ok(0), |branches| Ok(take_choice(&mut Wire(payload), branches)?.0))
    }

    pub fn decode(&self, payload: &[u8], quotes_longs: bool, out: &mut Output) -> Result<()> {
        let mut decoder = Decoder { avro: self, wire: Wire(payload), quotes_longs, out };
        decoder.value(self.root, 0)?;
        // Avro has no tags, so this is often the only sign of a wrong schema.
        if decoder.wire.0.is_empty() { Ok(()) } else { Err(Fault::new("bytes are left over after the value")) }
    }
}

impl Decoder<'_, '_, '_> {
    pub fn value(&mut self, kind: usize, depth: usize) -> Result<()> {
        match &self.avro.types[kind].kind {
            Type::Leaf(leaf) => leaf.decode(&mut self.wire, self.quotes_longs, self.out)?,
            Type::Union(branches) => {
                let (_, &branch) = take_choice(&mut self.wire, branches)?;
                self.value(branch, depth)?;
            }
            Type::Record { fields, .. } => {
                let depth = deeper(depth)?;
                self.out.byte(b'{');
                for field in fields {
                    self.out.make_room()?;
                    self.out.raw(&field.opening);
                    self.value(field.kind, depth).map_err(|fault| fault.in_field(&field.name))?;
                }
                self.out.byte(b'}');
            }
            &Type::Array(item) => {
                self.out.byte(b'[');
                self.blocks(item, false, deeper(depth)?)?;
                self.out.byte(b']');
            }
            &Type::Map(item) => {
                self.out.byte(b'{');
                self.blocks(item, true, deeper(depth)?)?;
                self.out.byte(b'}');
            }
        }
        Ok(())
    }

    fn blocks(&mut self, item: usize, has_keys: bool, depth: usize) -> Result<()> {
        let mut index = 0;
        loop {
            let count = self.wire.zigzag()?;
            match count {
                0 => return Ok(()),
                // The block's length in bytes follows.
                ..0 => drop(self.wire.zigzag()?),
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                self.out.separate(index == 0)?;
                if has_keys {
                    self.out.string(take_bytes(&mut self.wire)?)?;
                    self.out.byte(b':');
                }
                self.value(item, depth).map_err(|fault| fault.in_item(index))?;
                index += 1;
            }
        }
    }
}
