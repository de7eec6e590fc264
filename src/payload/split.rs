//! The sending side: compress first, then split to fit the topic.

use std::borrow::Cow;
use std::io::{self, BufReader, BufWriter, Write};
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::body::Body;
use super::chunk::{self, ChunkFormat, MAX_CHUNKS, Preset};
use super::codec::{CONTENT_ENCODING, Encoding, UNCOMPRESSED_SIZE};
use super::record::{Header, Record};
use super::store::{BLOCK, Spool, Store, fill, with_block};

/// Left free in every chunk, for a dead letter's headers.
const SPARE: u64 = 4096;
/// Kafka's framing of a batch and a record.
pub const KAFKA_FRAMING: u64 = 96;
/// The same, and our own headers.
const FRAMING: u64 = 384;
/// A topic may allow more, but both ends hold several chunks in memory.
const MAX_CHUNK: u64 = 8 << 20;
/// A topic may allow more, but a broker takes no request of over 100 MiB by default.
const MAX_PLAIN_RECORD: u64 = 64 << 20;
/// The encoders of these formats need the whole message in memory.
const MAX_BLOCK_CODEC_INPUT: u64 = 64 << 20;

/// Which messages are compressed, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PublishEncoding {
    /// Only those that do not fit one record, so that any consumer can read the others.
    Auto,
    #[serde(untagged)]
    Named(Encoding),
}

impl PublishEncoding {
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Auto, Self::Named(Encoding::None)].into_iter().chain(Encoding::CODECS.map(Self::Named))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Named(encoding) => encoding.name(),
        }
    }

    pub fn codec(self) -> Encoding {
        match self {
            Self::Auto => Encoding::Zlib,
            Self::Named(encoding) => encoding,
        }
    }
}

impl JsonSchema for PublishEncoding {
    fn schema_name() -> Cow<'static, str> {
        "PublishEncoding".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Self::all().map(Self::name).collect::<Vec<_>>()})
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Compression {
    pub encoding: PublishEncoding,
    pub level: u32,
    pub min_size: u64,
}

impl Compression {
    /// Whether a message goes to a topic of this limit as one record, unchanged, at no cost but a copy.
    pub fn leaves_alone(self, head: &Record, size: u64, topic_limit: u64) -> bool {
        match self.encoding {
            PublishEncoding::Auto => KAFKA_FRAMING + head.size() as u64 + size <= topic_limit.min(MAX_PLAIN_RECORD),
            PublishEncoding::Named(_) => !self.applies_to(head, size) && size <= chunk_room(head, topic_limit),
        }
    }

    fn applies_to(self, head: &Record, size: u64) -> bool {
        let is_wanted = match self.encoding {
            PublishEncoding::Auto => true,
            PublishEncoding::Named(encoding) => encoding != Encoding::None && size >= self.min_size,
        };
        is_wanted && head.header(CONTENT_ENCODING).is_none()
    }
}

/// The bytes of a message that one chunk holds.
fn chunk_room(head: &Record, topic_limit: u64) -> u64 {
    topic_limit.min(MAX_CHUNK).saturating_sub(FRAMING + SPARE + head.size() as u64)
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
    /// `None` if it is one record.
    chunk_size: Option<u64>,
}

impl Outgoing {
    /// Compresses the message if need be, and works out how it fits a topic of this limit.
    pub fn new(
        head: Record,
        body: Body,
        compression: Compression,
        topic_limit: u64,
        store: &Store,
    ) -> Result<Self, SendError> {
        static OURS: LazyLock<ChunkFormat> = LazyLock::new(|| Preset::Outrigger.into());
        if let Some((name, _)) = head.headers().find(|header| OURS.owns(header.0)) {
            return Err(SendError::ReservedHeader(String::from_utf8_lossy(name).into()));
        }
        let mut message = Self { head, body, encoding_headers: Vec::new(), chunk_size: None };
        if compression.leaves_alone(&message.head, message.size(), topic_limit) {
            return Ok(message);
        }
        if message.head.value().is_some() && compression.applies_to(&message.head, message.size()) {
            message.compress(compression.encoding.codec(), compression.level, store)?;
        }
        let (size, room) = (message.size(), chunk_room(&message.head, topic_limit));
        let fits = match room {
            // A topic that leaves no room for chunks can still take a message that fits as it is.
            0 => FRAMING + message.head.size() as u64 + size <= topic_limit,
            _ => size.div_ceil(room) <= MAX_CHUNKS.into(),
        };
        if !fits {
            return Err(SendError::TooLarge(format!("the topic's limit of {topic_limit} bytes is too small for it")));
        }
        message.chunk_size = (room > 0 && size > room).then_some(room);
        Ok(message)
    }

    fn compress(&mut self, encoding: Encoding, level: u32, store: &Store) -> Result<(), SendError> {
        let size = self.size();
        if matches!(encoding, Encoding::Lz4Block | Encoding::Snappy) && size > MAX_BLOCK_CODEC_INPUT {
            return Err(SendError::TooLarge(format!("{} takes at most 64 MiB; use lz4 or zstd", encoding.name())));
        }
        let buffer = size.min(BLOCK as u64) as usize;
        let mut input = BufReader::with_capacity(buffer, self.body.reader());
        let mut output = BufWriter::with_capacity(buffer, Shorter { spool: store.spool(Duration::ZERO), than: size });
        // Whether the result is no shorter or finds no room, the message can still go as it is.
        if encoding.encode(level, &mut input, size, &mut output).is_ok()
            && let Ok(mut output) = output.into_inner()
        {
            self.body = output.spool.finish();
            self.encoding_headers =
                vec![(CONTENT_ENCODING, encoding.name().into()), (UNCOMPRESSED_SIZE, size.to_string())];
        }
        Ok(())
    }

    /// The bytes that will be sent.
    pub fn size(&self) -> u64 {
        self.body.size()
    }

    /// The bytes that its first record takes in memory, near enough.
    pub fn record_size(&self) -> usize {
        self.head.size() + self.chunk_size.unwrap_or(self.size()) as usize
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.head.key()
    }

    /// Its key and headers, and its value, if it is one record that can be sent from where it lies.
    pub fn in_place(&self) -> Option<(&Record, Option<Bytes>)> {
        let Body::Memory(bytes) = &self.body else { return None };
        let is_as_it_came = self.chunk_size.is_none() && self.encoding_headers.is_empty();
        is_as_it_came.then(|| (&self.head, self.head.value().map(|_| bytes.clone())))
    }

    /// Hands `send` each record in turn.
    pub fn split<E: From<io::Error>>(&self, mut send: impl FnMut(Record) -> Result<(), E>) -> Result<(), E> {
        let (key, size, mut reader) = (self.head.key(), self.size(), self.body.reader());
        let Some(chunk_size) = self.chunk_size else {
            let headers = self.head.headers().chain(borrow(&self.encoding_headers));
            return send(match self.head.value() {
                Some(_) => Record::read(key, (&mut reader, size as usize), headers)?,
                None => Record::new(key, None, headers),
            });
        };
        let count = size.div_ceil(chunk_size);
        let mut ours = vec![
            (chunk::INDEX, String::new()),
            (chunk::ID, format!("{:032x}", uuid::Uuid::new_v4().as_u128())),
            (chunk::COUNT, count.to_string()),
            (chunk::TOTAL_SIZE, size.to_string()),
            (chunk::CRC32, format!("{:08x}", self.crc32()?)),
        ];
        ours.extend(self.encoding_headers.iter().cloned());
        for index in 0..count {
            let len = chunk_size.min(size - index * chunk_size) as usize;
            ours[0].1 = index.to_string();
            let own = self.head.headers().filter(|_| index == 0);
            send(Record::read(key, (&mut reader, len), own.chain(borrow(&ours)))?)?;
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
struct Shorter {
    spool: Spool,
    than: u64,
}

impl Write for Shorter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.spool.size() + bytes.len() as u64 >= self.than {
            return Err(io::Error::other("compression does not help"));
        }
        self.spool.push(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
