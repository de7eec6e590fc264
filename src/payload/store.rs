//! Where bytes wait: in memory under a budget, then in unnamed spill files, then only in Kafka.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::body::{Body, Extent, Piece};
use super::disk;
use super::lease::{Budget, Lease, Leased};
use super::record::Record;
use super::spill_file::SpillFile;
use crate::lock;

/// The unit in which bodies are decoded, spilled and streamed.
pub const BLOCK: usize = 256 << 10;
/// The most of one decoded body that stays in memory.
const BODY_IN_MEMORY: u64 = 4 << 20;
/// Waiting chunks share this many files, however many messages are partial.
const SEGMENTS: u64 = 128;
/// Bytes of records that may wait for the disk. One more record may follow, however large.
const WRITE_BEHIND: u64 = 1 << 20;

/// Fetches the record at an offset from Kafka again; `None` if the log no longer holds it.
pub type Reread<'a> = dyn FnMut(i64) -> io::Result<Option<Record>> + 'a;

/// One record of a message that is not yet whole, wherever its bytes are.
#[derive(Clone, Debug)]
pub struct Part {
    /// Its offset in the partition being read.
    pub offset: i64,
    /// The length and checksum of its share of the message.
    pub len: u64,
    pub crc32: u32,
    /// The bytes of its whole record.
    pub record_size: usize,
    /// Bytes of the value that come before that share.
    prefix: usize,
    record: Record,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    Memory,
    /// Set once the disk has been tried. If it had no room, only Kafka has the record.
    Spill(Arc<OnceLock<Option<Extent>>>),
    Kafka,
}

impl Part {
    pub fn new(offset: i64, record: Record, prefix: usize) -> Self {
        let share = &record.value().unwrap_or_default()[prefix..];
        Self {
            offset,
            len: share.len() as u64,
            crc32: crc32fast::hash(share),
            record_size: record.size(),
            prefix,
            record,
            place: Place::Memory,
        }
    }

    /// Its value goes on elsewhere in Kafka, with bytes of this length and checksum. A `Reread` gives the whole.
    pub fn continue_in_kafka(&mut self, len: u64, crc32: u32) {
        let mut checksum = crc32fast::Hasher::new_with_initial_len(self.crc32, self.len);
        checksum.combine(&crc32fast::Hasher::new_with_initial_len(crc32, len));
        self.crc32 = checksum.finalize();
        self.len += len;
        self.record_size += len as usize;
        self.forget();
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

    /// Where it lies in the spill, if it does. Waits for its write.
    fn extent(&self) -> Option<&Extent> {
        match &self.place {
            Place::Spill(written) => written.wait().as_ref(),
            Place::Memory | Place::Kafka => None,
        }
    }

    /// The whole record, or `None` if it was left to Kafka and Kafka no longer has it.
    pub fn load(&self, reread: &mut Reread) -> io::Result<Option<Record>> {
        if let Some(record) = self.in_memory() {
            return Ok(Some(record.clone()));
        }
        if let Some(extent) = self.extent() {
            let mut data = vec![0; extent.len as usize];
            extent.clone().read_exact(&mut data)?;
            return Ok(Some(self.record.with_data(data.into())));
        }
        Ok(reread(self.offset)?.filter(|record| {
            record.value().unwrap_or_default().get(self.prefix..).map(crc32fast::hash) == Some(self.crc32)
        }))
    }

    pub(super) fn share_of(&self, record: &Record) -> Bytes {
        record.shared_value().slice(self.prefix..)
    }

    /// Its share of the message where it lies, unless that is in Kafka.
    pub(super) fn piece(&self) -> Option<Piece> {
        if let Some(record) = self.in_memory() {
            return Some(Piece::Memory(self.share_of(record)));
        }
        let extent = self.extent()?;
        Some(Piece::File(Extent { start: extent.start + self.prefix as u64, len: self.len, ..extent.clone() }))
    }
}

#[derive(Debug, Default)]
struct Segment {
    file: Weak<SpillFile>,
    filled: u64,
    size: u64,
}

/// Its clones share their room.
#[derive(Clone, Debug)]
pub struct Store {
    dir: Arc<Path>,
    chunk_memory: Arc<Budget>,
    body_memory: Arc<Budget>,
    shared_spill: Arc<Budget>,
    /// Room to finish one message. One body at a time takes all of it, so that no two can wait for each other.
    reserve: Arc<Budget>,
    written: Arc<Budget>,
    /// Records that wait for the disk.
    unwritten: Arc<Budget>,
    segment: Arc<Mutex<Segment>>,
}

impl Store {
    pub fn new(buffer_size: u64, dir: PathBuf, spill_size: u64, max_size: u64) -> Self {
        let reserve = max_size.min(spill_size);
        Self {
            dir: dir.into(),
            chunk_memory: Budget::new(buffer_size / 2),
            body_memory: Budget::new(buffer_size),
            shared_spill: Budget::new(spill_size - reserve),
            reserve: Budget::new(reserve),
            written: Budget::new(u64::MAX),
            unwritten: Budget::new(u64::MAX),
            segment: Arc::default(),
        }
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.written.used()
    }

    /// Whether so many records wait for the disk that the next would be left to Kafka.
    pub fn is_behind(&self) -> bool {
        self.unwritten.used() > WRITE_BEHIND
    }

    /// Moves a part to the cheapest place that has room, without waiting for the disk. `written` hears of a write to
    /// the spill; after an error the part is left to Kafka, so nothing is lost.
    pub fn keep(&self, part: &mut Part, written: impl FnOnce(io::Result<()>) + Send + 'static) {
        let data = part.record.data.clone();
        if let Some(lease) = self.chunk_memory.lease(data.len() as u64) {
            part.record = part.record.with_data(Bytes::from_owner(Leased(data, lease)));
            return;
        }
        if self.is_behind() || self.shared_spill.limit() == 0 {
            return part.forget();
        }
        let (store, place) = (self.clone(), Arc::new(OnceLock::new()));
        let waiting = self.unwritten.lease(data.len() as u64);
        part.move_to(Place::Spill(place.clone()));
        disk::run(move || {
            let extent = store.append_to_segment(&data).map_err(|error| store.explain(&error));
            drop((data, waiting));
            place.get_or_init(|| extent.as_ref().ok().cloned().flatten());
            written(extent.map(drop));
        });
    }

    fn append_to_segment(&self, data: &[u8]) -> io::Result<Option<Extent>> {
        let len = data.len() as u64;
        let mut segment = lock(&self.segment);
        let file = match segment.file.upgrade() {
            Some(file) if segment.filled + len <= segment.size => file,
            _ => {
                let size = len.max(self.shared_spill.limit() / SEGMENTS);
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
        file.file()?.write_all_at(data, position)?;
        file.hold(self.written.lease(data.len() as u64));
        Ok(())
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        io::Error::other(format!("cannot write to buffer.spill_dir ({}): {error}", self.dir.display()))
    }

    /// A copy of a decoded block, if the memory budget has room for it.
    pub(super) fn copy(&self, block: &[u8]) -> Option<Bytes> {
        self.hold(block.to_vec())
    }

    /// The same for a block that needs no copy.
    pub fn hold(&self, block: Vec<u8>) -> Option<Bytes> {
        self.body_memory.lease(block.capacity() as u64).map(|lease| Bytes::from_owner(Leased(block, lease)))
    }

    /// Collects a body of unknown length. A full spill is waited out for `patience`.
    pub fn spool(&self, patience: Duration) -> Spool {
        Spool { store: self.clone(), patience, pieces: Vec::new(), size: 0, tail: None, reserved: None }
    }
}

/// A body that is being collected: its start in memory, and the rest in a file of its own.
pub struct Spool {
    store: Store,
    patience: Duration,
    pieces: Vec<Piece>,
    size: u64,
    tail: Option<Extent>,
    /// What is left of the reserve, once this body has taken it.
    reserved: Option<u64>,
}

impl Spool {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Takes the block if that needs no disk. It never waits.
    pub fn push_in_memory(&mut self, block: &[u8]) -> bool {
        let size = self.size + block.len() as u64;
        if self.tail.is_none()
            && size <= BODY_IN_MEMORY
            && let Some(bytes) = self.store.copy(block)
        {
            self.pieces.push(Piece::Memory(bytes));
            self.size = size;
            return true;
        }
        false
    }

    /// Blocks. After `WouldBlock` the same block may be pushed again: other bodies hold the room that it needs.
    pub fn push(&mut self, block: &[u8]) -> io::Result<()> {
        if block.is_empty() || self.push_in_memory(block) {
            return Ok(());
        }
        let len = block.len() as u64;
        let room = self.room(len)?;
        let store = &self.store;
        let mut tail = match self.tail.take() {
            Some(tail) => tail,
            None => Extent { file: store.create().map_err(|error| store.explain(&error))?, start: 0, len: 0 },
        };
        tail.file.hold(room);
        store.write(&tail.file, block, tail.len).map_err(|error| store.explain(&error))?;
        tail.len += len;
        self.tail = Some(tail);
        self.size += len;
        Ok(())
    }

    /// Fills the buffer from what has been pushed.
    pub(super) fn read_at(&self, mut position: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let tail = self.tail.clone().map(Piece::File);
        for piece in self.pieces.iter().chain(&tail) {
            let start = position.min(piece.len());
            position -= start;
            let read = piece.read_at(start, buffer)?;
            buffer = &mut buffer[read..];
        }
        if buffer.is_empty() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn room(&mut self, len: u64) -> io::Result<Option<Lease>> {
        const NO_ROOM: &str = "buffer.spill_size has no room for this message";
        let full = || io::Error::other(NO_ROOM);
        let started = Instant::now();
        loop {
            if let Some(lease) = self.store.shared_spill.lease(len) {
                return Ok(Some(lease));
            }
            if let Some(left) = self.reserved {
                self.reserved = Some(left.checked_sub(len).ok_or_else(full)?);
                return Ok(None);
            }
            if let Some(lease) = self.store.reserve.lease(self.store.reserve.limit()) {
                self.reserved = Some(lease.bytes().checked_sub(len).ok_or_else(full)?);
                return Ok(Some(lease));
            }
            if started.elapsed() >= self.patience {
                return Err(io::Error::new(io::ErrorKind::WouldBlock, NO_ROOM));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Takes all that has been pushed.
    pub fn finish(&mut self) -> Body {
        self.pieces.extend(self.tail.take().map(Piece::File));
        Body::of(std::mem::take(&mut self.pieces))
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
