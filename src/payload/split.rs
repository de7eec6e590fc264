//! The sending side: compress first, then split to fit the topic.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::time::Duration;

use super::body::Body;
use super::chunk::{self, ChunkFormat, MAX_CHUNKS, Preset};
use super::codec::{CONTENT_ENCODING, Encoding, UNCOMPRESSED_SIZE};
use super::record::{Header, Record};
use super::store::{BLOCK, Spool, Store, fill, with_block};

/// Left free in every record, for a dead letter's headers.
const SPARE: u64 = 4096;
/// Kafka's framing of a batch and a record, and our own headers.
const FRAMING: u64 = 384;
/// A topic may allow more, but both ends hold several records in memory.
const MAX_RECORD: u64 = 8 << 20;
/// The encoders of these formats need the whole message in memory.
const MAX_BLOCK_CODEC_INPUT: u64 = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Compression {
    pub encoding: Encoding,
    pub level: u32,
    pub min_size: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("{0}")]
    TooLarge(String),
    #[error("the header {0} is written by the splitter")]
    ReservedHeader(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A message on its way to Kafka.
pub struct Outgoing {
    /// The key and the message's own headers. Without a value, the message is a tombstone.
    head: Record,
    body: Body,
    encoding_headers: Vec<(&'static str, String)>,
}

impl Outgoing {
    pub fn new(head: Record, body: Body, compression: Compression, store: &Store) -> Result<Self, SendError> {
        let ours = ChunkFormat::from(Preset::Outrigger);
        if let Some((name, _)) = head.headers().find(|header| ours.owns(header.0)) {
            return Err(SendError::ReservedHeader(String::from_utf8_lossy(name).into()));
        }
        let Compression { encoding, level, min_size } = compression;
        let size = body.size();
        if encoding == Encoding::None || size < min_size || head.header(CONTENT_ENCODING).is_some() {
            return Ok(Self { head, body, encoding_headers: Vec::new() });
        }
        if matches!(encoding, Encoding::Lz4Block | Encoding::Snappy) && size > MAX_BLOCK_CODEC_INPUT {
            return Err(SendError::TooLarge(format!("{} takes at most 64 MiB; use lz4 or zstd", encoding.name())));
        }
        let buffer = size.min(BLOCK as u64) as usize;
        let mut output = BufWriter::with_capacity(buffer, Shorter { spool: store.spool(Duration::ZERO), than: size });
        let encoded = encoding.encode(level, &mut BufReader::with_capacity(buffer, body.reader()), size, &mut output);
        // Whether the result is no shorter or finds no room, the message can still go as it is.
        Ok(match encoded.ok().and_then(|()| output.into_inner().ok()) {
            None => Self { head, body, encoding_headers: Vec::new() },
            Some(output) => Self {
                head,
                body: output.spool.finish(),
                encoding_headers: vec![
                    (CONTENT_ENCODING, encoding.name().into()),
                    (UNCOMPRESSED_SIZE, size.to_string()),
                ],
            },
        })
    }

    /// The bytes that will be sent.
    pub fn size(&self) -> u64 {
        self.body.size()
    }

    /// Hands `send` each record in turn, none larger than a topic of this limit takes.
    pub fn split(&self, topic_limit: u64, mut send: impl FnMut(Record) -> io::Result<()>) -> Result<(), SendError> {
        let whole_room = topic_limit.min(MAX_RECORD).checked_sub(FRAMING + self.head.size() as u64);
        let too_small = || SendError::TooLarge(format!("the topic's limit of {topic_limit} bytes is too small for it"));
        let whole_room = whole_room.ok_or_else(too_small)?;
        let (size, room) = (self.size(), whole_room.saturating_sub(SPARE));
        // A topic that leaves no room for chunks can still take a message that fits as it is.
        if size <= if room == 0 { whole_room } else { room } {
            let value = self.body.to_bytes()?;
            let headers = self.head.headers().chain(borrow(&self.encoding_headers));
            return Ok(send(Record::new(self.head.key(), self.head.value().map(|_| &value[..]), headers))?);
        }
        let count = (room > 0)
            .then(|| size.div_ceil(room))
            .filter(|&count| count <= MAX_CHUNKS.into())
            .ok_or_else(too_small)?;
        let mut ours = vec![
            (chunk::INDEX, String::new()),
            (chunk::ID, format!("{:032x}", uuid::Uuid::new_v4().as_u128())),
            (chunk::COUNT, count.to_string()),
            (chunk::TOTAL_SIZE, size.to_string()),
            (chunk::CRC32, format!("{:08x}", self.crc32()?)),
        ];
        ours.extend(self.encoding_headers.iter().cloned());
        let (mut reader, mut value) = (self.body.reader(), vec![0; room as usize]);
        for index in 0..count {
            let value = &mut value[..room.min(size - index * room) as usize];
            reader.read_exact(value)?;
            ours[0].1 = index.to_string();
            let own = self.head.headers().filter(|_| index == 0);
            send(Record::new(self.head.key(), Some(value), own.chain(borrow(&ours))))?;
        }
        Ok(())
    }

    fn crc32(&self) -> io::Result<u32> {
        let (mut reader, mut hasher) = (self.body.reader(), crc32fast::Hasher::new());
        with_block(|block| {
            loop {
                match fill(&mut reader, block)? {
                    [] => return Ok(hasher.finalize()),
                    block => hasher.update(block),
                }
            }
        })
    }
}

pub(super) fn borrow<'a>(headers: &'a [(&'static str, String)]) -> impl Iterator<Item = Header<'a>> + Clone {
    headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())))
}

/// Takes compressed bytes for as long as they are fewer than the original's.
struct Shorter<'a> {
    spool: Spool<'a>,
    than: u64,
}

impl Write for Shorter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.spool.len() + bytes.len() as u64 >= self.than {
            return Err(io::Error::other("compression does not help"));
        }
        self.spool.push(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
