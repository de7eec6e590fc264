//! A stream of LZ4 frames. lz4_flex decodes each; what lies between them, and where they may end, is decided here.

use std::io::{self, Cursor, Read};
use std::ops::RangeInclusive;

use lz4_flex::frame::FrameDecoder;

/// A frame that starts with one of these numbers holds no part of the message.
const SKIPPABLE: RangeInclusive<u32> = 0x184D_2A50..=0x184D_2A5F;
/// What `lz4 -l` writes: blocks with their lengths, and no end mark.
const LEGACY: u32 = 0x184C_2102;
const LEGACY_BLOCK: usize = 8 << 20;

pub(super) struct Lz4Frames<R: Read> {
    decoder: FrameDecoder<Input<R>>,
    place: Place,
}

enum Place {
    Start,
    InFrame,
    Between,
    /// With what is left of its present block.
    InLegacyFrame(Cursor<Vec<u8>>),
}

/// Input whose end is an error, since a frame that is cut short must not pass for a whole one.
struct Input<R> {
    /// A frame's first bytes, which have been looked at and are read again.
    first_bytes: io::Take<Cursor<[u8; 4]>>,
    rest: R,
}

impl<R: Read> Lz4Frames<R> {
    pub fn new(input: R) -> Self {
        let input = Input { first_bytes: Cursor::default().take(0), rest: input };
        Self { decoder: FrameDecoder::new(input), place: Place::Start }
    }

    /// Goes on to whatever the next four bytes begin. False at the stream's end.
    fn advance(&mut self) -> io::Result<bool> {
        let input = self.decoder.get_mut();
        let mut bytes = [0; 4];
        if input.rest.read(&mut bytes[..1])? == 0 && !matches!(self.place, Place::Start) {
            return Ok(false);
        }
        input.read_exact(&mut bytes[1..])?;
        let number = u32::from_le_bytes(bytes);
        let is_legacy_block = matches!(self.place, Place::InLegacyFrame(_))
            && number as usize <= lz4_flex::block::get_maximum_output_size(LEGACY_BLOCK);
        self.place = if is_legacy_block {
            let mut block = Vec::new();
            input.take(number.into()).read_to_end(&mut block)?;
            let block = lz4_flex::block::decompress(&block, LEGACY_BLOCK).map_err(io::Error::other)?;
            Place::InLegacyFrame(Cursor::new(block))
        } else if number == LEGACY {
            Place::InLegacyFrame(Cursor::default())
        } else if SKIPPABLE.contains(&number) {
            input.read_exact(&mut bytes)?;
            io::copy(&mut input.take(u32::from_le_bytes(bytes).into()), &mut io::sink())?;
            Place::Between
        } else {
            input.first_bytes = Cursor::new(bytes).take(4);
            Place::InFrame
        };
        Ok(true)
    }
}

impl<R: Read> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = match &mut self.place {
                Place::InFrame => self.decoder.read(buffer)?,
                Place::InLegacyFrame(block) => block.read(buffer)?,
                Place::Start | Place::Between => 0,
            };
            if read > 0 {
                return Ok(read);
            }
            if !self.advance()? {
                self.place = Place::Between;
                return Ok(0);
            }
        }
    }
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.first_bytes.by_ref().chain(&mut self.rest).read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::new(io::ErrorKind::InvalidData, "the stream is cut short")),
            read => Ok(read),
        }
    }
}
