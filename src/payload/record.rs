//! One Kafka entry, copied into a single allocation.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{BufMut, Bytes};

/// A name and a value. Kafka allows any bytes in both, and no value at all.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

const NO_VALUE: u32 = u32::MAX;

/// The partition that a record lies in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl std::fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.topic, self.partition)
    }
}

/// `TOPIC/PARTITION/OFFSET`, by which commands and logs name a message. A chunked one has the offset of its last chunk.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MessageId {
    pub topic_partition: TopicPartition,
    pub offset: i64,
}

impl TopicPartition {
    pub fn at(&self, offset: i64) -> MessageId {
        MessageId { topic_partition: self.clone(), offset }
    }
}

impl std::fmt::Display for MessageId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.topic_partition, self.offset)
    }
}

impl std::str::FromStr for MessageId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let [offset, partition, topic] = text.trim().rsplitn(3, '/').collect::<Vec<_>>()[..] else { return None };
            let topic_partition = TopicPartition { topic: topic.into(), partition: partition.parse().ok()? };
            Some(topic_partition.at(offset.parse().ok()?))
        };
        parse().ok_or("expected TOPIC/PARTITION/OFFSET, such as orders/0/42")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: Option<i64>,
    value_len: Option<u32>,
    key_len: Option<u32>,
    /// The value, the key, then each header as two lengths, a name and a value.
    pub(super) data: Bytes,
}

impl Record {
    pub fn new<'a>(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'a>> + Clone,
    ) -> Self {
        let mut data = Vec::with_capacity(value.map_or(0, <[u8]>::len) + head_size(key, headers.clone()));
        data.extend_from_slice(value.unwrap_or_default());
        Self::after_value(data, value.is_some(), key, headers)
    }

    /// A record whose value is the next `len` bytes of a reader, which are copied only once.
    pub(super) fn read<'a>(
        key: Option<&[u8]>,
        (value, len): (&mut dyn Read, usize),
        headers: impl Iterator<Item = Header<'a>> + Clone,
    ) -> io::Result<Self> {
        let mut data = Vec::with_capacity(len + head_size(key, headers.clone()));
        data.resize(len, 0);
        value.read_exact(&mut data)?;
        Ok(Self::after_value(data, true, key, headers))
    }

    fn after_value<'a>(
        mut data: Vec<u8>,
        has_value: bool,
        key: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Self {
        let value_len = has_value.then_some(data.len() as u32);
        data.extend_from_slice(key.unwrap_or_default());
        for (name, value) in headers {
            data.put_u32_le(name.len() as u32);
            data.put_u32_le(value.map_or(NO_VALUE, |value| value.len() as u32));
            data.extend_from_slice(name);
            data.extend_from_slice(value.unwrap_or_default());
        }
        Self { offset: 0, timestamp: None, value_len, key_len: key.map(|key| key.len() as u32), data: data.into() }
    }

    pub fn at(self, offset: i64, timestamp: Option<i64>) -> Self {
        Self { offset, timestamp, ..self }
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.value_len.map(|len| &self.data[..len as usize])
    }

    /// The value without a copy; empty for a tombstone.
    pub fn shared_value(&self) -> Bytes {
        self.data.slice(..self.value_len())
    }

    pub fn value_len(&self) -> usize {
        self.value_len.unwrap_or(0) as usize
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.key_len.map(|len| &self.data[self.value_len()..][..len as usize])
    }

    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        let mut rest = &self.data[self.value_len() + self.key_len.unwrap_or(0) as usize..];
        std::iter::from_fn(move || {
            let name_len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            let value_len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            let name = rest.split_off(..name_len as usize)?;
            Some((name, if value_len == NO_VALUE { None } else { rest.split_off(..value_len as usize) }))
        })
    }

    /// The value of the last header of this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|header| header.0.eq_ignore_ascii_case(name.as_bytes())).last()?.1
    }

    /// The bytes of its value, key and headers.
    pub fn size(&self) -> usize {
        self.data.len()
    }

    /// The same record with its bytes held elsewhere.
    pub(super) fn with_data(&self, data: Bytes) -> Self {
        Self { data, ..*self }
    }
}

fn head_size<'a>(key: Option<&[u8]>, headers: impl Iterator<Item = Header<'a>>) -> usize {
    let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    len(key) + headers.map(|(name, value)| 8 + name.len() + len(value)).sum::<usize>()
}

/// Reads a decimal header value.
pub(super) fn decimal<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}
