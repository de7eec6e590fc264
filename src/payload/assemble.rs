//! From records as Kafka holds them to the message that the app gets: joined, decoded and checked.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::body::Body;
use super::chunk::ChunkFormat;
use super::codec::{CONTENT_ENCODING, Encoding, UNCOMPRESSED_SIZE};
use super::defect::{Defect, Reason};
use super::lz77::{Lookback, no_lookback};
use super::record::{Header, Record, decimal};
use super::store::{BLOCK, Part, Reread, Spool, Store, fill, with_block};

/// How long a body waits for room in the spill before it is put off.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Larger input would most likely outgrow a block, and its first block would be decoded twice.
const SMALL_INPUT: u64 = BLOCK as u64 / 4;

/// A message as it came from Kafka.
#[derive(Clone, Debug)]
pub enum Content {
    /// A record that the app can get as it is.
    Plain(Record),
    Parts(Arc<Parts>),
}

#[derive(Debug)]
pub struct Parts {
    /// In the order of their indexes; never empty.
    pub parts: Vec<Part>,
    pub chunked: bool,
    pub defect: Option<Defect>,
}

impl Parts {
    /// The length of the joined bytes, before decoding.
    pub fn size(&self) -> u64 {
        self.parts.iter().map(|part| part.len).sum()
    }
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Plain(record) => record.size() as u64,
            Self::Parts(content) => content.size(),
        }
    }

    pub fn largest_record(&self) -> usize {
        match self {
            Self::Plain(record) => record.size(),
            Self::Parts(content) => content.parts.iter().map(|part| part.record_size).max().unwrap_or(0),
        }
    }

    /// The offset and timestamp that the app is told: those of the record that came last.
    pub fn coordinates(&self) -> (i64, Option<i64>) {
        match self {
            Self::Plain(record) => (record.offset, record.timestamp),
            Self::Parts(content) => {
                content.parts.iter().max_by_key(|part| part.offset).map(Part::coordinates).unwrap_or_default()
            }
        }
    }
}

/// A message as the app gets it.
#[derive(Clone, Debug)]
pub struct Whole {
    /// The key, headers and coordinates. Its value only tells whether the message is a tombstone.
    pub head: Record,
    pub body: Body,
    /// The schema by which the body has become JSON.
    pub schema: Option<Arc<SchemaLabel>>,
    /// The key's own bytes, if a schema has made JSON of it.
    pub stored_key: Option<Arc<[u8]>>,
}

/// What the app is told of a value's schema.
#[derive(Clone, Debug)]
pub struct SchemaLabel {
    /// `None` for a file's.
    pub id: Option<String>,
    /// Empty for a JSON Schema with no title.
    pub name: String,
    /// The JSON is our own work, and so needs no check.
    pub is_checked: bool,
}

impl Whole {
    fn new(head: Record, body: Body) -> Self {
        Self { head, body, schema: None, stored_key: None }
    }
}

impl From<Record> for Whole {
    fn from(record: Record) -> Self {
        let body = Body::Memory(record.shared_value());
        Self::new(record, body)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AssemblyError {
    #[error(transparent)]
    Defect(#[from] Defect),
    /// The fault is ours, not the message's: a later try may work.
    #[error(transparent)]
    Unavailable(#[from] io::Error),
}

#[derive(Debug)]
pub struct Assembler {
    pub format: ChunkFormat,
    /// The codec of records that name none.
    pub encoding: Encoding,
    pub max_size: u64,
    pub store: Store,
}

impl Assembler {
    /// Whether a record that is no chunk can go to the app as it is.
    pub fn is_plain(&self, record: &Record) -> bool {
        Encoding::of(record, self.encoding) == Encoding::None && record.value_len() as u64 <= self.max_size
    }

    /// Assembles a message of at most one block without waiting for anything; `None` for any other.
    pub fn assemble_small(&self, content: &Arc<Parts>) -> Option<Result<Whole, AssemblyError>> {
        let declared = || decimal::<u64>(content.parts[0].in_memory()?.header(UNCOMPRESSED_SIZE)?);
        let small = content.parts.iter().all(|part| part.in_memory().is_some())
            && content.size() <= SMALL_INPUT
            && declared() < Some(BLOCK as u64);
        let collect = |decoded: &mut dyn Read| {
            with_block(|block| {
                let block = fill(decoded, block).map_err(undecodable)?;
                let bytes = (block.len() < BLOCK).then(|| self.store.copy(block)).flatten();
                Ok(Body::Memory(bytes.ok_or(io::Error::from(io::ErrorKind::WouldBlock))?))
            })
        };
        // One block is less than any decoder's window.
        match small.then(|| self.assemble_with(content, &mut |_| Ok(None), &no_lookback, collect))? {
            Err(AssemblyError::Unavailable(_)) => None,
            result => Some(result),
        }
    }

    /// Assembles a message of any size in fixed memory. Blocks on the disk and on Kafka.
    pub fn assemble(&self, content: &Arc<Parts>, reread: &mut Reread) -> Result<Whole, AssemblyError> {
        let spool = RefCell::new(self.store.spool(PATIENCE));
        let disk_failure = Cell::new(None);
        let lookback = |position, buffer: &mut [u8]| {
            spool.borrow().read_at(position, buffer).map_err(|error| {
                disk_failure.set(Some(error));
                io::Error::other("the spill could not be read")
            })
        };
        let whole =
            self.assemble_with(content, reread, &lookback, |decoded| pour(decoded, &spool, self.max_size, undecodable));
        // The decoder has reported it as a fault of the message.
        disk_failure.take().map_or(whole, |error| Err(error.into()))
    }

    /// Stores a stream of at most `max_size` bytes.
    pub fn collect(&self, input: &mut dyn Read, blame: fn(io::Error) -> Defect) -> Result<Body, AssemblyError> {
        pour(input, &RefCell::new(self.store.spool(PATIENCE)), self.max_size, blame)
    }

    /// For an operator to look at a message that cannot be assembled: its records' bytes, joined and no more. Blocks.
    pub fn as_stored(&self, content: &Arc<Parts>, reread: &mut Reread) -> Result<Whole, AssemblyError> {
        let mut joined = Joined { parts: content.parts.iter(), current: Bytes::new(), reread, failure: None };
        let first = joined.load_next()?.unwrap_or_default();
        let body = pour(&mut joined, &RefCell::new(self.store.spool(PATIENCE)), u64::MAX, undecodable);
        Ok(self.whole(content, &first, Encoding::None, joined.failure.map_or(body, Err)?))
    }

    /// A plain record with this message's key, headers and coordinates, and another value.
    pub fn with_value(&self, head: &Record, value: &[u8]) -> Record {
        let encoding = Encoding::of(head, self.encoding);
        let own_headers = head.headers().filter(|header| !self.consumed(header, true, encoding));
        Record::new(head.key(), Some(value), own_headers).at(head.offset, head.timestamp)
    }

    fn assemble_with(
        &self,
        content: &Arc<Parts>,
        reread: &mut Reread,
        lookback: &Lookback,
        collect: impl FnOnce(&mut dyn Read) -> Result<Body, AssemblyError>,
    ) -> Result<Whole, AssemblyError> {
        if let Some(defect) = &content.defect {
            return Err(defect.clone().into());
        }
        let mut joined = Joined { parts: content.parts.iter(), current: Bytes::new(), reread, failure: None };
        let first = joined.load_next()?.unwrap_or_default();
        let encoding = Encoding::of(&first, self.encoding);
        let declared = first.header(UNCOMPRESSED_SIZE).filter(|_| encoding != Encoding::None).map(decimal::<u64>);
        let declared =
            declared.map(|size| size.ok_or(Defect::undecodable("uncompressed-size is no number"))).transpose()?;
        if declared > Some(self.max_size) {
            return Err(Defect::too_large(self.max_size).into());
        }
        let in_place = (encoding == Encoding::None).then(|| content.parts.iter().map(Part::piece).collect()).flatten();
        let body = match in_place {
            Some(pieces) => Body::of(pieces),
            None => {
                let body = encoding
                    .decode(&mut joined, declared.is_some(), lookback, collect)
                    .unwrap_or_else(|error| Err(undecodable(error).into()));
                // A decoder reports a failed read of its input as its own error.
                joined.failure.map_or(body, Err)?
            }
        };
        if body.size() > self.max_size {
            return Err(Defect::too_large(self.max_size).into());
        }
        if declared.is_some_and(|size| size != body.size()) {
            return Err(Defect::undecodable("the decoded length is not uncompressed-size").into());
        }
        Ok(self.whole(content, &first, encoding, body))
    }

    fn whole(&self, content: &Arc<Parts>, first: &Record, encoding: Encoding, body: Body) -> Whole {
        let (offset, timestamp) = Content::Parts(content.clone()).coordinates();
        let own_headers = first.headers().filter(|header| !self.consumed(header, content.chunked, encoding));
        let value = (first.value().is_some() || body.size() > 0).then_some(&[][..]);
        // Most have no header to lose.
        let head = match !content.chunked && encoding == Encoding::None && content.parts[0].in_memory().is_some() {
            true => first.clone(),
            false => Record::new(first.key(), value, own_headers),
        };
        Whole::new(head.at(offset, timestamp), body)
    }

    fn consumed(&self, (name, value): &Header, chunked: bool, encoding: Encoding) -> bool {
        let is = |own: &str| name.eq_ignore_ascii_case(own.as_bytes());
        let of_encoding = || is(UNCOMPRESSED_SIZE) || is(CONTENT_ENCODING) && value.and_then(Encoding::named).is_some();
        chunked && self.format.owns(name) || encoding != Encoding::None && of_encoding()
    }
}

/// The spool is shared, because a decoder may look back into it while it is being read.
fn pour(
    input: &mut dyn Read,
    spool: &RefCell<Spool>,
    max_size: u64,
    blame: fn(io::Error) -> Defect,
) -> Result<Body, AssemblyError> {
    with_block(|block| {
        loop {
            let block = fill(input, block).map_err(blame)?;
            let mut spool = spool.borrow_mut();
            if spool.size() + block.len() as u64 > max_size {
                return Err(Defect::too_large(max_size).into());
            }
            spool.push(block)?;
            if block.len() < BLOCK {
                return Ok(spool.finish());
            }
        }
    })
}

fn undecodable(error: io::Error) -> Defect {
    Defect::undecodable(format!("cannot decompress: {error}"))
}

/// The parts' shares as one stream, with one part in memory at a time.
struct Joined<'a, 'b> {
    parts: std::slice::Iter<'a, Part>,
    current: Bytes,
    reread: &'a mut Reread<'b>,
    failure: Option<AssemblyError>,
}

impl Joined<'_, '_> {
    fn load_next(&mut self) -> Result<Option<Record>, AssemblyError> {
        let Some(part) = self.parts.next() else { return Ok(None) };
        let gone = || Defect::new(Reason::Incomplete, format!("offset {} is no longer in the log", part.offset));
        let record = part.load(self.reread)?.ok_or_else(gone)?;
        self.current = part.share_of(&record);
        Ok(Some(record))
    }

    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        while self.current.is_empty() {
            match self.load_next() {
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(failure) => {
                    self.failure = Some(failure);
                    return Err(io::Error::other("a part could not be read"));
                }
            }
        }
        Ok(())
    }
}

impl BufRead for Joined<'_, '_> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.is_empty() {
            self.refill()?;
        }
        Ok(&self.current)
    }

    #[inline]
    fn consume(&mut self, amount: usize) {
        self.current.advance(amount);
    }
}

impl Read for Joined<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(buffer)?;
        self.consume(read);
        Ok(read)
    }
}
