//! Whether a value is one JSON text, and so can be embedded in a batch untouched.

use std::io::{self, BufReader, Read};

use serde::de::IgnoredAny;

use crate::payload::{BLOCK, Body};

/// The parser takes a byte of memory for each open bracket.
const MAX_DEPTH: usize = 1 << 20;

pub(super) fn is_json(value: &[u8]) -> bool {
    // The parser does not look into strings that it skips. It skips quicker than the SIMD parsers check; docs/benchmark.md
    // has the figures.
    simdutf8::basic::from_utf8(value).is_ok() && serde_json::from_slice::<IgnoredAny>(value).is_ok()
}

/// The same for a body of any size, in fixed memory.
pub fn is_json_body(body: &Body) -> io::Result<bool> {
    let mut guard = Guard {
        input: body.reader(),
        unfinished: Vec::new(),
        depth: 0,
        in_string: false,
        escaped: false,
        refused: false,
    };
    match serde_json::from_reader::<_, IgnoredAny>(BufReader::with_capacity(BLOCK, &mut guard)) {
        Err(error) if error.is_io() => Err(error.into()),
        parsed => Ok(parsed.is_ok() && !guard.refused),
    }
}

/// Ends the stream at what the parser does not check: bytes that are not UTF-8, and nesting without end.
struct Guard<R> {
    input: R,
    /// The start of a character that the last block cut in two.
    unfinished: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
    refused: bool,
}

impl<R: Read> Read for Guard<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buffer)?;
        for &byte in &buffer[..len] {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'[' | b'{' if !self.in_string => self.depth += 1,
                b']' | b'}' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        self.unfinished.extend_from_slice(&buffer[..len]);
        let error = simdutf8::compat::from_utf8(&self.unfinished).err();
        self.refused |= self.depth > MAX_DEPTH || error.is_some_and(|error| error.error_len().is_some());
        self.unfinished.drain(..error.map_or(self.unfinished.len(), |error| error.valid_up_to()));
        Ok(if self.refused { 0 } else { len })
    }
}
