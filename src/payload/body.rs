//! A message's bytes, in memory or in files, cheap to clone.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::spill_file::SpillFile;

#[derive(Clone, Debug)]
pub enum Piece {
    Memory(Bytes),
    File(Extent),
}

/// A stretch of a file. Reading it uses it up.
#[derive(Clone, Debug)]
pub struct Extent {
    pub(super) file: Arc<SpillFile>,
    pub(super) start: u64,
    pub(super) len: u64,
}

impl Piece {
    /// Fills as much of the buffer as this piece has from `start` on, and gives the length of that.
    pub(super) fn read_at(&self, start: u64, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Memory(bytes) => (&bytes[start as usize..]).read(buffer),
            Self::File(extent) => {
                Extent { start: extent.start + start, len: extent.len - start, ..extent.clone() }.read(buffer)
            }
        }
    }

    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(extent) => extent.len,
        }
    }
}

impl Read for Extent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.len.min(buffer.len() as u64) as usize;
        self.file.file()?.read_exact_at(&mut buffer[..len], self.start).map_err(io::Error::other)?;
        self.start += len as u64;
        self.len -= len as u64;
        Ok(len)
    }
}

#[derive(Clone, Debug)]
pub enum Body {
    Memory(Bytes),
    Pieces { pieces: Arc<[Piece]>, len: u64 },
}

impl Body {
    pub(super) fn of(pieces: Vec<Piece>) -> Self {
        match pieces.as_slice() {
            [] => Self::Memory(Bytes::new()),
            [Piece::Memory(bytes)] => Self::Memory(bytes.clone()),
            _ => Self::Pieces { len: pieces.iter().map(Piece::len).sum(), pieces: pieces.into() },
        }
    }

    /// The first `len` bytes of a regular file, read in place.
    pub fn of_file(file: File, len: u64) -> Self {
        Self::of(vec![Piece::File(Extent { file: Arc::new(SpillFile::new(file)), start: 0, len })])
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Pieces { len, .. } => *len,
        }
    }

    /// Whether it can be read without the disk.
    pub fn is_in_memory(&self) -> bool {
        match self {
            Self::Memory(_) => true,
            Self::Pieces { pieces, .. } => pieces.iter().all(|piece| matches!(piece, Piece::Memory(_))),
        }
    }

    pub fn pieces(&self) -> Vec<Piece> {
        match self {
            Self::Memory(bytes) => vec![Piece::Memory(bytes.clone())],
            Self::Pieces { pieces, .. } => pieces.to_vec(),
        }
    }

    pub fn reader(&self) -> impl Read + Send + use<> {
        Reader(self.pieces().into())
    }

    /// At least its first `len` bytes, or all that it has.
    pub fn start(&self, len: u64) -> io::Result<Bytes> {
        if let Self::Memory(bytes) = self {
            return Ok(bytes.clone());
        }
        let mut bytes = Vec::new();
        self.reader().take(len).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }

    /// A stretch of it, with no copy.
    pub fn slice(&self, range: Range<u64>) -> Self {
        let (mut pieces, mut position) = (Vec::new(), 0);
        for piece in self.pieces() {
            let [start, end] = [range.start, range.end].map(|bound| bound.saturating_sub(position).min(piece.len()));
            position += piece.len();
            match piece {
                _ if start >= end => {}
                Piece::Memory(bytes) => pieces.push(Piece::Memory(bytes.slice(start as usize..end as usize))),
                Piece::File(extent) => {
                    pieces.push(Piece::File(Extent { start: extent.start + start, len: end - start, ..extent }));
                }
            }
        }
        Self::of(pieces)
    }

    /// All of it in one buffer, for bodies known to be small.
    pub fn to_bytes(&self) -> io::Result<Bytes> {
        if let Self::Memory(bytes) = self {
            return Ok(bytes.clone());
        }
        let mut bytes = Vec::with_capacity(self.size() as usize);
        self.reader().read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

struct Reader(std::collections::VecDeque<Piece>);

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.pop_front_if(|piece| piece.len() == 0).is_some() {}
        match self.0.front_mut() {
            None => Ok(0),
            Some(Piece::Memory(bytes)) => bytes.reader().read(buffer),
            Some(Piece::File(extent)) => extent.read(buffer),
        }
    }
}

/// Some editors begin a text file with one.
pub fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
