//! Streaming decoders for a raw LZ4 block and raw Snappy.
//!
//! The libraries for both need the whole input and output in memory; these need only a window.

use std::io::{self, BufRead, Read};

/// How much output is made at a time.
const STEP: usize = 64 << 10;
/// Most copies are shorter, and copying this much and cutting back is far quicker than copying the exact length.
const SHORT: usize = 32;

#[derive(Clone, Copy)]
enum Next {
    Lz4Token,
    Lz4Match(u8),
    SnappyLength,
    SnappyTag,
}

/// Fills a buffer with what has been decoded and handed out, from this position on.
pub(super) type Lookback<'a> = dyn Fn(u64, &mut [u8]) -> io::Result<()> + 'a;

/// For output that is not kept.
pub(super) fn no_lookback(_: u64, _: &mut [u8]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) struct Lz77<'a, R> {
    input: R,
    next: Next,
    /// How much of the output stays at hand. A copy that reaches further goes to `lookback`.
    window: usize,
    lookback: &'a Lookback<'a>,
    /// The bytes that came before `output`.
    forgotten: u64,
    output: Vec<u8>,
    handed_out: usize,
    literals: u64,
    copy: u64,
    distance: usize,
    /// What the rest of the input must expand to, where the format says.
    promised: Option<u64>,
    ended: bool,
}

fn corrupt(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl<'a, R: BufRead> Lz77<'a, R> {
    pub(super) fn lz4(input: R, lookback: &'a Lookback) -> Self {
        Self::new(input, Next::Lz4Token, 64 << 10, lookback)
    }

    /// The format allows any distance. Most encoders stay within 64 KiB, but klauspost/compress does not.
    pub(super) fn snappy(input: R, lookback: &'a Lookback) -> Self {
        Self::new(input, Next::SnappyLength, 4 << 20, lookback)
    }

    fn new(input: R, next: Next, window: usize, lookback: &'a Lookback) -> Self {
        let output = Vec::new();
        Self {
            input,
            next,
            window,
            lookback,
            forgotten: 0,
            output,
            handed_out: 0,
            literals: 0,
            copy: 0,
            distance: 0,
            promised: None,
            ended: false,
        }
    }

    #[inline(always)]
    fn byte(&mut self) -> io::Result<u8> {
        let byte = *self.input.fill_buf()?.first().ok_or(io::ErrorKind::UnexpectedEof)?;
        self.input.consume(1);
        Ok(byte)
    }

    #[inline(always)]
    fn little_endian(&mut self, bytes: u8) -> io::Result<u64> {
        (0..bytes).try_fold(0, |number, place| Ok(number | u64::from(self.byte()?) << (8 * place)))
    }

    #[inline(always)]
    fn lz4_length(&mut self, nibble: u8) -> io::Result<u64> {
        let mut length = u64::from(nibble);
        let mut more = nibble == 15;
        while more {
            let byte = self.byte()?;
            length += u64::from(byte);
            more = byte == 255;
        }
        Ok(length)
    }

    fn snappy_length(&mut self) -> io::Result<u64> {
        let mut length = 0;
        for place in 0..5 {
            let byte = self.byte()?;
            length |= u64::from(byte & 0x7f) << (7 * place);
            if byte < 0x80 {
                return Ok(length);
            }
        }
        Err(corrupt("bad length"))
    }

    #[inline(always)]
    fn snappy_element(&mut self) -> io::Result<()> {
        let tag = self.byte()?;
        let short = u64::from(tag >> 2);
        match tag & 3 {
            0 if short < 60 => self.literals = short + 1,
            0 => self.literals = self.little_endian((tag >> 2) - 59)? + 1,
            1 => (self.copy, self.distance) = (4 + (short & 7), usize::from(tag >> 5) << 8 | usize::from(self.byte()?)),
            kind => (self.copy, self.distance) = (short + 1, self.little_endian(2 * (kind - 1))? as usize),
        }
        let left = self.promised.and_then(|left| left.checked_sub(self.literals + self.copy));
        self.promised = Some(left.ok_or_else(|| corrupt("longer than it declares"))?);
        Ok(())
    }

    #[inline(always)]
    fn instruction(&mut self) -> io::Result<()> {
        match self.next {
            Next::Lz4Token => {
                let token = self.byte()?;
                self.literals = self.lz4_length(token >> 4)?;
                self.next = Next::Lz4Match(token & 15);
            }
            Next::SnappyLength => {
                self.promised = Some(self.snappy_length()?);
                self.next = Next::SnappyTag;
            }
            _ if self.promised.unwrap_or(0) == 0 && self.input.fill_buf()?.is_empty() => self.ended = true,
            Next::Lz4Match(nibble) => {
                self.distance = self.little_endian(2)? as usize;
                self.copy = self.lz4_length(nibble)? + 4;
                self.next = Next::Lz4Token;
            }
            Next::SnappyTag => self.snappy_element()?,
        }
        Ok(())
    }

    fn expand(&mut self) -> io::Result<()> {
        if self.output.len() > 2 * self.window + 4 * STEP {
            self.forgotten += self.output.drain(..self.output.len() - self.window).len() as u64;
            self.handed_out = self.window;
        }
        let goal = self.output.len() + STEP;
        while self.output.len() < goal && !self.ended {
            if self.literals == 0 && self.copy == 0 {
                self.instruction()?;
            }
            if self.literals > 0 {
                let input = self.input.fill_buf()?;
                let len = self.literals.min(input.len().min(STEP) as u64) as usize;
                if len == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                let end = self.output.len() + len;
                match input.first_chunk::<SHORT>() {
                    Some(short) if len <= SHORT => self.output.extend_from_slice(short),
                    _ => self.output.extend_from_slice(&input[..len]),
                }
                self.output.truncate(end);
                self.input.consume(len);
                self.literals -= len as u64;
            } else if self.copy > 0 {
                self.repeat()?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn repeat(&mut self) -> io::Result<()> {
        if self.distance == 0 || self.distance > self.output.len() {
            return self.repeat_from_afar();
        }
        let start = self.output.len() - self.distance;
        let mut left = self.copy.min(STEP as u64) as usize;
        self.copy -= left as u64;
        if left <= SHORT && self.distance >= SHORT {
            self.output.extend_from_within(start..start + SHORT);
            self.output.truncate(start + self.distance + left);
            return Ok(());
        }
        // An overlapping copy repeats its pattern, so each round can take twice as much.
        while left > 0 {
            let len = left.min(self.output.len() - start);
            self.output.extend_from_within(start..start + len);
            left -= len;
        }
        Ok(())
    }

    /// Only Snappy's copies reach past the window, and they are at most 64 bytes long.
    #[cold]
    fn repeat_from_afar(&mut self) -> io::Result<()> {
        let end = self.output.len();
        let position = (self.forgotten + end as u64).checked_sub(self.distance as u64).filter(|_| self.distance > 0);
        let position = position.ok_or_else(|| corrupt("a copy reaches before the start"))?;
        self.output.resize(end + std::mem::take(&mut self.copy) as usize, 0);
        (self.lookback)(position, &mut self.output[end..])
    }
}

impl<R: BufRead> Read for Lz77<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.handed_out == self.output.len() {
            self.expand()?;
        }
        let len = (&self.output[self.handed_out..]).read(buffer)?;
        self.handed_out += len;
        Ok(len)
    }
}
