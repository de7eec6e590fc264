//! The stored form of a dead letter: the original record, then eight headers of ours.
//!
//! A record that only just fitted its own topic has no room for those headers. Its letter is *cut*: it keeps the start of
//! the value, and names the offsets of the pieces that hold the rest.

use std::io;

use super::record::{Record, TopicPartition, decimal};
use super::split::borrow;
use super::store::Reread;

pub const MAX_DETAIL: usize = 512;

const NAMES: [&str; 8] = [
    "dead-letter-reason",
    "dead-letter-detail",
    "dead-letter-topic",
    "dead-letter-partition",
    "dead-letter-offset",
    "dead-letter-timestamp",
    "dead-letter-group",
    "dead-letter-attempts",
];

const REST: &str = "dead-letter-rest";
const PIECE: &str = "dead-letter-piece";
/// How much of its value a cut letter keeps. That is enough to tell whether it is a chunk.
const KEPT: usize = 1024;

/// What a cut letter lacks of its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rest {
    pub size: u64,
    pub crc32: u32,
    /// Of its pieces, in the letter's partition.
    pub offsets: Vec<i64>,
}

impl Rest {
    /// The whole record; `None` if a piece has left the log.
    pub fn join(&self, start: &Record, reread: &mut Reread) -> io::Result<Option<Record>> {
        let mut value = start.value().unwrap_or_default().to_vec();
        for &offset in &self.offsets {
            let is_within_size =
                |piece: &Record| (value.len() - start.value_len() + piece.value_len()) as u64 <= self.size;
            let Some(piece) = reread(offset)?.filter(is_within_size) else { return Ok(None) };
            value.extend_from_slice(piece.value().unwrap_or_default());
        }
        Ok(Some(Record::new(start.key(), Some(&value), start.headers()).at(start.offset, start.timestamp)))
    }

    /// Reads `SIZE CRC32 OFFSET,OFFSET GROUP`, and gives the group too.
    fn parse(header: &[u8]) -> Option<(Self, &str)> {
        let [size, crc32, offsets, group] = str::from_utf8(header).ok()?.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let offsets = offsets.split(',').map(|offset| offset.parse().ok()).collect::<Option<_>>()?;
        let size = size.parse::<u32>().ok()?.into();
        Some((Self { size, crc32: u32::from_str_radix(crc32, 16).ok()?, offsets }, group))
    }
}

/// Cuts a record to fit this limit with its label, has `write` store each piece, and gives what is left to write as the
/// letter. `None`, with nothing written, if it is not the value that makes it too large.
pub fn cut<E>(
    record: &Record,
    label: &Label,
    limit: u64,
    mut write: impl FnMut(&Record) -> Result<i64, E>,
) -> Result<Option<(Record, Label)>, E> {
    let Some((kept, rest)) = record.value().and_then(|value| value.split_at_checked(KEPT)) else { return Ok(None) };
    let start = Record::new(record.key(), Some(kept), record.headers());
    // The limit may be a guess. The record has fitted some topic, so half of it will most likely fit this one.
    let piece_size = record.size().min(limit as usize).div_ceil(2);
    if start.size() + label.headers().size() > piece_size {
        return Ok(None);
    }
    let mark = [(PIECE, format!("{}/{}", label.topic_partition, label.offset))];
    let written = rest.chunks(piece_size).map(|piece| write(&Record::new(None, Some(piece), borrow(&mark))));
    let rest =
        Rest { size: rest.len() as u64, crc32: crc32fast::hash(rest), offsets: written.collect::<Result<_, _>>()? };
    Ok(Some((start, Label { rest: Some(rest), ..label.clone() })))
}

/// What all dead letters of one message say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub reason: String,
    pub detail: String,
    pub topic_partition: TopicPartition,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub group: String,
    pub attempts: u32,
    /// Only a cut letter has one, and each of a message's letters has its own.
    pub rest: Option<Rest>,
}

impl Label {
    /// The headers that follow the record's own.
    pub fn headers(&self) -> Record {
        let values = [
            self.reason.clone(),
            self.detail[..self.detail.floor_char_boundary(MAX_DETAIL)].into(),
            self.topic_partition.topic.to_string(),
            self.topic_partition.partition.to_string(),
            self.offset.to_string(),
            self.timestamp.unwrap_or(-1).to_string(),
            // A release that knows no cut letters must not take this for a whole one of its group.
            if self.rest.is_some() { String::new() } else { self.group.clone() },
            self.attempts.to_string(),
        ];
        let mut ours: Vec<_> = NAMES.into_iter().zip(values).collect();
        if let Some(Rest { size, crc32, offsets }) = &self.rest {
            let offsets = offsets.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
            ours.push((REST, format!("{size} {crc32:08x} {offsets} {}", self.group)));
        }
        Record::new(None, None, borrow(&ours))
    }

    /// The label and the original record under its original coordinates; `None` if this is no dead letter.
    pub fn detach(letter: &Record) -> Option<(Self, Record)> {
        let [reason, detail, topic, partition, offset, timestamp, group, attempts] =
            NAMES.map(|name| letter.header(name));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (rest, group) = match group? {
            b"" => Rest::parse(letter.header(REST)?).map(|(rest, group)| (Some(rest), group.into()))?,
            group => (None, text(group)),
        };
        let label = Self {
            reason: text(reason?),
            detail: text(detail.unwrap_or_default()),
            topic_partition: TopicPartition { topic: text(topic?).into(), partition: decimal(partition?)? },
            offset: decimal(offset?)?,
            timestamp: timestamp.and_then(decimal).filter(|&timestamp| timestamp >= 0),
            group,
            attempts: attempts.and_then(decimal).unwrap_or(0),
            rest,
        };
        // Only the last of each name is ours: the original may have been a dead letter itself.
        let mut headers: Vec<_> = letter.headers().collect();
        for name in NAMES.into_iter().chain(label.rest.as_ref().map(|_| REST)) {
            if let Some(position) = headers.iter().rposition(|header| header.0 == name.as_bytes()) {
                headers.remove(position);
            }
        }
        let original = Record::new(letter.key(), letter.value(), headers.into_iter()).at(label.offset, label.timestamp);
        Some((label, original))
    }
}
