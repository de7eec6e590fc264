//! The numbers and lengths that Avro and Protobuf write alike.

use super::fault::{Fault, Result};

/// Bytes that are yet to be read.
#[derive(Clone, Copy)]
pub(super) struct Wire<'a>(pub &'a [u8]);

#[cold]
fn cut_short() -> Fault {
    Fault::new("the value ends too soon")
}

impl<'a> Wire<'a> {
    #[inline]
    pub fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        usize::try_from(len).ok().and_then(|len| self.0.split_off(..len)).ok_or_else(cut_short)
    }

    #[inline]
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.fixed()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Fault::new("a number has too many bytes"))
    }

    /// Bytes with their length before them, as Protobuf writes it.
    #[inline]
    pub fn delimited(&mut self) -> Result<&'a [u8]> {
        let len = self.varint()?;
        self.take(len)
    }

    #[inline]
    pub fn zigzag(&mut self) -> Result<i64> {
        self.varint().map(from_zigzag)
    }
}

pub(super) fn from_zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

pub(super) fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(super) fn put_delimited(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub(super) fn put_zigzag(out: &mut Vec<u8>, number: i64) {
    put_varint(out, (number << 1 ^ number >> 63) as u64);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_back_and_an_endless_one_is_refused() {
        for number in [0, -1, 63, 64, i64::MIN, i64::MAX] {
            let mut bytes = Vec::new();
            put_zigzag(&mut bytes, number);
            assert_eq!(Wire(&bytes).zigzag().ok(), Some(number));
        }
        assert!(Wire(&[0xff; 20]).varint().is_err() && Wire(&[0x80]).varint().is_err());
    }
}
