//! Where bytes wait: in memory under a budget, then in unnamed spill files, then only in Kafka.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::body::{Body, Extent, Piece};
use super::record::Record;
use crate::lock;

/// The unit in which bodies are decoded, spilled and streamed.
pub const BLOCK: usize = 256 << 10;
/// The most of one decoded body that stays in memory.
const BODY_IN_MEMORY: u64 = 4 << 20;
/// Waiting chunks share this many files, however many messages are partial.
const SEGMENTS: u64 = 128;

/// Fetches the record at an offset from Kafka again; `None` if the log no longer holds it.
pub type Reread<'a> = dyn FnMut(i64) -> io::Result<Option<Record>> + 'a;

#[derive(Debug)]
struct Budget {
    limit: u64,
    used: AtomicU64,
}

impl Budget {
    fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicU64::new(0) })
    }

    fn lease(self: &Arc<Self>, bytes: u64) -> Option<Lease> {
        let fits = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, fits).ok().map(|_| Lease { budget: self.clone(), bytes })
    }
}

/// Room in a budget, given back when dropped.
#[derive(Debug)]
struct Lease {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

struct Leased<T>(T, #[expect(dead_code, reason = "held for its drop")] Lease);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Leased<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

#[derive(Debug)]
pub(super) struct SpillFile {
    pub(super) file: File,
    /// Its room in the spill, and its bytes in the count of what is written.
    leases: Mutex<Vec<Lease>>,
}

impl SpillFile {
    pub(super) fn new(file: File) -> Self {
        Self { file, leases: Mutex::default() }
    }

    fn hold(&self, leases: impl IntoIterator<Item = Lease>) {
        lock(&self.leases).extend(leases);
    }
}

/// One record of a message that is not yet whole, wherever its bytes are.
#[derive(Clone, Debug)]
pub struct Part {
    /// Its offset in the partition being read.
    pub offset: i64,
    /// The length and checksum of its share of the message.
    pub len: u64,
    pub crc32: u32,
    /// Bytes of the value that come before that share.
    prefix: usize,
    record: Record,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    Memory,
    Spill(Extent),
    Kafka,
}

impl Part {
    pub fn new(offset: i64, record: Record, prefix: usize) -> Self {
        let share = &record.value().unwrap_or_default()[prefix..];
        Self { offset, len: share.len() as u64, crc32: crc32fast::hash(share), prefix, record, place: Place::Memory }
    }

    /// The offset and timestamp that the app is told.
    pub fn coordinates(&self) -> (i64, Option<i64>) {
        (self.record.offset, self.record.timestamp)
    }

    /// Bytes of memory that it takes.
    pub fn resident(&self) -> usize {
        self.record.size()
    }

    /// Lets go of the bytes; Kafka still has them.
    pub fn forget(&mut self) {
        self.move_to(Place::Kafka);
    }

    fn move_to(&mut self, place: Place) {
        self.record = self.record.with_data(Bytes::new());
        self.place = place;
    }

    pub(super) fn in_memory(&self) -> Option<&Record> {
        matches!(self.place, Place::Memory).then_some(&self.record)
    }

    /// The whole record, or `None` if it was left to Kafka and Kafka no longer has it.
    pub fn load(&self, reread: &mut Reread) -> io::Result<Option<Record>> {
        Ok(match &self.place {
            Place::Memory => Some(self.record.clone()),
            Place::Spill(extent) => {
                let mut data = vec![0; extent.len as usize];
                extent.clone().read_exact(&mut data)?;
                Some(self.record.with_data(data.into()))
            }
            Place::Kafka => reread(self.offset)?.filter(|record| {
                record.value().unwrap_or_default().get(self.prefix..).map(crc32fast::hash) == Some(self.crc32)
            }),
        })
    }

    pub(super) fn share_of(&self, record: &Record) -> Bytes {
        record.shared_value().slice(self.prefix..)
    }

    /// Its share of the message where it lies, unless that is in Kafka.
    pub(super) fn piece(&self) -> Option<Piece> {
        match &self.place {
            Place::Memory => Some(Piece::Memory(self.share_of(&self.record))),
            Place::Spill(extent) => {
                Some(Piece::File(Extent { start: extent.start + self.prefix as u64, len: self.len, ..extent.clone() }))
            }
            Place::Kafka => None,
        }
    }
}

#[derive(Debug, Default)]
struct Segment {
    file: Weak<SpillFile>,
    filled: u64,
    size: u64,
}

#[derive(Debug)]
pub struct Store {
    dir: PathBuf,
    chunk_memory: Arc<Budget>,
    body_memory: Arc<Budget>,
    shared_spill: Arc<Budget>,
    /// Room to finish one message. One body at a time takes all of it, so that no two can wait for each other.
    reserve: Arc<Budget>,
    written: Arc<Budget>,
    segment: Mutex<Segment>,
}

impl Store {
    pub fn new(buffer_size: u64, dir: PathBuf, spill_size: u64, max_size: u64) -> Self {
        let reserve = max_size.min(spill_size);
        Self {
            dir,
            chunk_memory: Budget::new(buffer_size / 2),
            body_memory: Budget::new(buffer_size),
            shared_spill: Budget::new(spill_size - reserve),
            reserve: Budget::new(reserve),
            written: Budget::new(u64::MAX),
            segment: Mutex::default(),
        }
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.written.used.load(Relaxed)
    }

    /// Moves a part to the cheapest place that has room. After an error it is left to Kafka, so nothing is lost.
    pub fn keep(&self, part: &mut Part) -> io::Result<()> {
        let data = part.record.data.clone();
        if let Some(lease) = self.chunk_memory.lease(data.len() as u64) {
            part.record = part.record.with_data(Bytes::from_owner(Leased(data, lease)));
            return Ok(());
        }
        part.forget();
        if let Some(extent) = self.append_to_segment(&data).map_err(|error| self.explain(&error))? {
            part.move_to(Place::Spill(extent));
        }
        Ok(())
    }

    fn append_to_segment(&self, data: &[u8]) -> io::Result<Option<Extent>> {
        let len = data.len() as u64;
        let mut segment = lock(&self.segment);
        let file = match segment.file.upgrade() {
            Some(file) if segment.filled + len <= segment.size => file,
            _ => {
                let size = len.max(self.shared_spill.limit / SEGMENTS);
                let Some(lease) = self.shared_spill.lease(size) else { return Ok(None) };
                let file = self.create()?;
                file.hold([lease]);
                *segment = Segment { file: Arc::downgrade(&file), filled: 0, size };
                file
            }
        };
        let start = segment.filled;
        self.write(&file, data, start)?;
        segment.filled += len;
        Ok(Some(Extent { file, start, len }))
    }

    fn create(&self) -> io::Result<Arc<SpillFile>> {
        Ok(Arc::new(SpillFile::new(tempfile::tempfile_in(&self.dir)?)))
    }

    fn write(&self, file: &SpillFile, data: &[u8], position: u64) -> io::Result<()> {
        file.file.write_all_at(data, position)?;
        file.hold(self.written.lease(data.len() as u64));
        Ok(())
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        io::Error::other(format!("cannot write to buffer.spill_dir ({}): {error}", self.dir.display()))
    }

    /// A copy of a decoded block, if the memory budget has room for it.
    pub(super) fn copy(&self, block: &[u8]) -> Option<Bytes> {
        self.body_memory.lease(block.len() as u64).map(|lease| Bytes::from_owner(Leased(block.to_vec(), lease)))
    }

    /// Collects a body of unknown length. A full spill is waited out for `patience`.
    pub(super) fn spool(&self, patience: Duration) -> Spool<'_> {
        Spool { store: self, patience, pieces: Vec::new(), len: 0, tail: None, reserved: None }
    }
}

pub(super) struct Spool<'a> {
    store: &'a Store,
    patience: Duration,
    pieces: Vec<Piece>,
    len: u64,
    tail: Option<Extent>,
    /// What is left of the reserve, once this body has taken it.
    reserved: Option<u64>,
}

impl Spool<'_> {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn push(&mut self, block: &[u8]) -> io::Result<()> {
        let len = block.len() as u64;
        self.len += len;
        if self.tail.is_none()
            && self.len <= BODY_IN_MEMORY
            && let Some(bytes) = self.store.copy(block)
        {
            self.pieces.push(Piece::Memory(bytes));
            return Ok(());
        }
        let room = self.room(len)?;
        let store = self.store;
        let mut tail = match self.tail.take() {
            Some(tail) => tail,
            None => Extent { file: store.create().map_err(|error| store.explain(&error))?, start: 0, len: 0 },
        };
        tail.file.hold(room);
        store.write(&tail.file, block, tail.len).map_err(|error| store.explain(&error))?;
        tail.len += len;
        self.tail = Some(tail);
        Ok(())
    }

    fn room(&mut self, len: u64) -> io::Result<Option<Lease>> {
        let full = || io::Error::other("buffer.spill_size has no room for this message");
        let started = Instant::now();
        loop {
            if let Some(lease) = self.store.shared_spill.lease(len) {
                return Ok(Some(lease));
            }
            if let Some(left) = self.reserved {
                self.reserved = Some(left.checked_sub(len).ok_or_else(full)?);
                return Ok(None);
            }
            if let Some(lease) = self.store.reserve.lease(self.store.reserve.limit) {
                self.reserved = Some(lease.bytes.checked_sub(len).ok_or_else(full)?);
                return Ok(Some(lease));
            }
            if started.elapsed() >= self.patience {
                return Err(full());
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub(super) fn finish(mut self) -> Body {
        self.pieces.extend(self.tail.map(Piece::File));
        Body::of(self.pieces)
    }
}

/// Runs `work` with this thread's block-sized buffer.
pub(super) fn with_block<T>(work: impl FnOnce(&mut [u8]) -> T) -> T {
    thread_local!(static SCRATCH: std::cell::Cell<Vec<u8>> = const { std::cell::Cell::new(Vec::new()) });
    let mut block = SCRATCH.take();
    if block.is_empty() {
        block = vec![0; BLOCK];
    }
    let result = work(&mut block);
    SCRATCH.set(block);
    result
}

/// Reads until the block is full or the input ends.
pub fn fill<'a>(input: &mut dyn Read, block: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let mut len = 0;
    while len < block.len() {
        match input.read(&mut block[len..]) {
            Ok(0) => break,
            Ok(read) => len += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(&block[..len])
}
