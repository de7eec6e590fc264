//! The codecs of `content-encoding`. Every decoder streams, and fails on a stream that is cut short.

use std::cell::Cell;
use std::io::{self, BufRead, Read, Write};

use flate2::{Decompress, FlushDecompress, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::lz4_frames::Lz4Frames;
use super::lz77::{Lookback, Lz77, no_lookback};
use super::record::Record;

pub(super) const CONTENT_ENCODING: &str = "content-encoding";
pub(super) const UNCOMPRESSED_SIZE: &str = "uncompressed-size";

/// A context that has grown a large window is not kept, since every thread would hold one.
const MAX_KEPT_CONTEXT: usize = 512 << 10;

// Setting a decoder up costs more than a small message does.
thread_local! {
    static ZLIB: Cell<Option<Decompress>> = const { Cell::new(None) };
    static ZSTD: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    None,
    Zlib,
    Deflate,
    Gzip,
    Zstd,
    Lz4,
    Lz4Block,
    Snappy,
}

impl Encoding {
    pub const CODECS: [Self; 7] =
        [Self::Zlib, Self::Deflate, Self::Gzip, Self::Zstd, Self::Lz4, Self::Lz4Block, Self::Snappy];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Zlib => "zlib",
            Self::Deflate => "deflate",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
            Self::Lz4Block => "lz4-block",
            Self::Snappy => "snappy",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::CODECS.into_iter().find(|codec| name.trim_ascii().eq_ignore_ascii_case(codec.name().as_bytes()))
    }

    /// The record's own codec, else the fixed one. A tombstone has nothing to decode.
    pub(super) fn of(record: &Record, fixed: Self) -> Self {
        match record.value() {
            None => Self::None,
            Some(_) => record.header(CONTENT_ENCODING).and_then(Self::named).unwrap_or(fixed),
        }
    }

    /// The highest compression level, where the codec has levels.
    pub fn max_level(self) -> Option<u32> {
        match self {
            Self::Zlib | Self::Deflate | Self::Gzip => Some(9),
            Self::Zstd => Some(19),
            Self::None | Self::Lz4 | Self::Lz4Block | Self::Snappy => None,
        }
    }

    /// Hands `read` the decoded stream. `size_declared` means that the caller checks its length.
    pub(super) fn decode<T>(
        self,
        mut input: impl BufRead,
        size_declared: bool,
        lookback: &Lookback,
        read: impl FnOnce(&mut dyn Read) -> T,
    ) -> io::Result<T> {
        Ok(match self {
            Self::None => read(&mut input),
            Self::Zlib | Self::Deflate => {
                let mut state = ZLIB.take().unwrap_or_else(|| Decompress::new(true));
                let result = read(&mut Zlib { input, state: &mut state, last_bytes: 0, size_declared, ended: false });
                state.reset(true);
                ZLIB.set(Some(state));
                result
            }
            Self::Gzip => read(&mut flate2::bufread::MultiGzDecoder::new(input)),
            Self::Zstd => {
                let mut context = ZSTD.take().unwrap_or_default();
                let result = read(&mut zstd::Decoder::with_context(input, &mut context));
                let reusable =
                    context.reset(ResetDirective::SessionOnly).is_ok() && context.sizeof() <= MAX_KEPT_CONTEXT;
                ZSTD.set(reusable.then_some(context));
                result
            }
            Self::Lz4 => read(&mut Lz4Frames::new(input)),
            // Nothing else would show that a block was cut after a literal.
            Self::Lz4Block if !size_declared => return Err(io::Error::other("no uncompressed-size header")),
            Self::Lz4Block => read(&mut Lz77::lz4(input, lookback)),
            Self::Snappy => read(&mut Lz77::snappy(input, lookback)),
        })
    }

    /// Decodes what is in memory already. `None` if it is damaged, or decodes to more than `most` bytes.
    pub fn decode_small(self, input: &[u8], most: usize) -> Option<Vec<u8>> {
        let mut output = Vec::new();
        let read = |decoded: &mut dyn Read| decoded.take(most as u64 + 1).read_to_end(&mut output);
        let len = self.decode(input, false, &no_lookback, read).flatten().ok()?;
        (len <= most).then_some(output)
    }

    pub(super) fn encode(
        self,
        level: u32,
        input: &mut dyn BufRead,
        size: u64,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        let level = level.min(self.max_level().unwrap_or(0));
        let deflate_level = flate2::Compression::new(level.min(9));
        match self {
            Self::None => io::copy(input, output).map(drop),
            Self::Zlib | Self::Deflate => {
                io::copy(&mut flate2::bufread::ZlibEncoder::new(input, deflate_level), output).map(drop)
            }
            Self::Gzip => io::copy(&mut flate2::bufread::GzEncoder::new(input, deflate_level), output).map(drop),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(output, level as i32)?;
                encoder.set_pledged_src_size(Some(size))?;
                io::copy(input, &mut encoder)?;
                encoder.finish().map(drop)
            }
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(output);
                io::copy(input, &mut encoder)?;
                Ok(encoder.try_finish()?)
            }
            Self::Lz4Block => output.write_all(&lz4_flex::block::compress(&read_all(input)?)),
            Self::Snappy => output.write_all(&snap::raw::Encoder::new().compress_vec(&read_all(input)?)?),
        }
    }
}

fn read_all(input: &mut dyn BufRead) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the stream is cut short")
}

struct Zlib<'a, R> {
    input: R,
    state: &'a mut Decompress,
    last_bytes: u32,
    size_declared: bool,
    ended: bool,
}

impl<R: BufRead> Read for Zlib<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = self.input.fill_buf()?;
            let no_input = input.is_empty();
            if self.ended {
                return if no_input { Ok(0) } else { Err(io::Error::other("bytes follow the end of the stream")) };
            }
            let before = (self.state.total_in(), self.state.total_out());
            self.ended = self.state.decompress(input, buffer, FlushDecompress::None)? == Status::StreamEnd;
            let (used, made) = ((self.state.total_in() - before.0) as usize, self.state.total_out() - before.1);
            for byte in &input[used.saturating_sub(4)..used] {
                self.last_bytes = self.last_bytes << 8 | u32::from(*byte);
            }
            self.input.consume(used);
            if made > 0 {
                return Ok(made as usize);
            }
            if used == 0 && !self.ended {
                // Pulsar's Java client flushes its stream and never finishes it.
                let flushed = no_input && self.size_declared && self.last_bytes == 0x0000_ffff;
                return if flushed { Ok(0) } else { Err(cut_short()) };
            }
        }
    }
}
