//! How a record says that it is a chunk: a header mapping, or LinkedIn's binary layout.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::defect::{Defect, Reason};
use super::record::{Record, decimal};

pub const MAX_CHUNKS: u32 = 1 << 18;
const MAX_ID: usize = 1024;

pub(super) const ID: &str = "chunk-message-id";
pub(super) const INDEX: &str = "chunk-index";
pub(super) const COUNT: &str = "chunk-count";
pub(super) const TOTAL_SIZE: &str = "chunk-total-size";
pub(super) const CRC32: &str = "chunk-crc32";

const LINKEDIN_HEADER: &str = "_lm";
const LINKEDIN_PREFIX: usize = 33;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chunk {
    pub id: Vec<u8>,
    /// From 0, whatever the producer counts from.
    pub index: u32,
    pub count: Option<u32>,
    pub total_size: Option<u64>,
    pub crc32: Option<u32>,
    /// Bytes at the start of the value that are not part of the message.
    pub prefix: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    #[default]
    Outrigger,
    Linkedin,
    Silverback,
    Spring,
    Nifi,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Numbers {
    #[default]
    Ascii,
    BigEndian,
    LittleEndian,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HeaderMapping {
    /// The header that holds the message's id.
    pub id_header: Option<String>,
    /// Take the id from the record's key, where there is no id header. Such ids repeat.
    pub id_from_key: bool,
    /// The header that holds the chunk's place in its message.
    pub index_header: String,
    /// The index of the first chunk.
    #[schemars(range(max = 1))]
    pub first_index: u32,
    /// The header that holds the number of chunks.
    pub count_header: Option<String>,
    /// The header that is true on the last chunk.
    pub last_header: Option<String>,
    /// The header that holds the length of the joined bytes.
    pub size_header: Option<String>,
    /// The header that holds the CRC-32 of the joined bytes, as 8 hex digits.
    pub crc32_header: Option<String>,
    /// How the index, count and size are written.
    pub numbers: Numbers,
    /// Whether a later message may use an id again.
    pub ids_repeat: bool,
}

#[derive(Clone, Debug)]
pub enum ChunkFormat {
    Headers(HeaderMapping),
    Linkedin,
}

impl From<Preset> for ChunkFormat {
    fn from(preset: Preset) -> Self {
        let mapping = |id: &str, index: &str, count: &str, first_index| HeaderMapping {
            id_header: Some(id.into()),
            index_header: index.into(),
            count_header: Some(count.into()),
            first_index,
            ..HeaderMapping::default()
        };
        Self::Headers(match preset {
            Preset::Linkedin => return Self::Linkedin,
            Preset::Outrigger => HeaderMapping {
                size_header: Some(TOTAL_SIZE.into()),
                crc32_header: Some(CRC32.into()),
                ..mapping(ID, INDEX, COUNT, 0)
            },
            Preset::Silverback => HeaderMapping {
                id_from_key: true,
                last_header: Some("x-chunk-last".into()),
                ..mapping("x-message-id", "x-chunk-index", "x-chunk-count", 0)
            },
            Preset::Spring => mapping("correlationId", "sequenceNumber", "sequenceSize", 1),
            Preset::Nifi => mapping("fragment.identifier", "fragment.index", "fragment.count", 1),
        })
    }
}

impl ChunkFormat {
    /// `None` for a record that is a message by itself.
    pub fn parse(&self, record: &Record) -> Result<Option<Chunk>, Defect> {
        match self {
            Self::Headers(mapping) => mapping.parse(record),
            Self::Linkedin => parse_linkedin(record),
        }
    }

    pub fn ids_repeat(&self) -> bool {
        matches!(self, Self::Headers(mapping) if mapping.ids_repeat || mapping.id_from_key)
    }

    /// Whether a header of this name describes the chunk, not the message.
    pub(super) fn owns(&self, name: &[u8]) -> bool {
        let is = |own: &str| name.eq_ignore_ascii_case(own.as_bytes());
        match self {
            Self::Headers(m) => {
                let optional = [&m.id_header, &m.count_header, &m.last_header, &m.size_header, &m.crc32_header];
                is(&m.index_header) || optional.into_iter().flatten().any(|own| is(own))
            }
            Self::Linkedin => is(LINKEDIN_HEADER),
        }
    }
}

impl HeaderMapping {
    fn parse(&self, record: &Record) -> Result<Option<Chunk>, Defect> {
        let index = self.number(record, Some(&self.index_header))?;
        let count = self.number(record, self.count_header.as_deref())?;
        // Spring writes 0 for a count that it does not know, and for the number of a message that is in no sequence.
        let has_place = index.is_some_and(|index| index >= self.first_index.into());
        if index.is_none() && count.is_none() || !has_place && count == Some(0) {
            return Ok(None);
        }
        if count == Some(0) && self.last_header.is_none() {
            let name = self.count_header.as_deref().unwrap_or_default();
            return Err(Defect::undecodable(format!(
                "{name} is 0: the producer gives no count, so nothing tells where the message ends"
            )));
        }
        let count = count.filter(|&count| count > 0);
        let header = |name: &Option<String>| record.header(name.as_deref()?);
        let id = header(&self.id_header).or(record.key().filter(|_| self.id_from_key));
        let id = id.ok_or_else(|| Defect::undecodable("a chunk has no message id"))?;
        let index = index.ok_or_else(|| unreadable(&self.index_header))?;
        let index = index.checked_sub(self.first_index.into()).ok_or_else(|| {
            Defect::undecodable(format!("{} is 0, and payload.chunks.format counts from 1", self.index_header))
        })?;
        if count.is_none() && self.last_header.is_none() {
            return Err(unreadable(self.count_header.as_deref().unwrap_or_default()));
        }
        let last = header(&self.last_header).is_some_and(is_true);
        let hex = |text| u32::from_str_radix(str::from_utf8(text).ok()?.trim(), 16).ok();
        let crc32 = header(&self.crc32_header).map(|text| hex(text).ok_or_else(|| unreadable("checksum")));
        Ok(Some(Chunk {
            total_size: self.number(record, self.size_header.as_deref())?,
            crc32: crc32.transpose()?,
            ..checked(id, index, count.or(last.then(|| index.saturating_add(1))))?
        }))
    }

    fn number(&self, record: &Record, name: Option<&str>) -> Result<Option<u64>, Defect> {
        let Some((name, bytes)) = name.and_then(|name| Some((name, record.header(name)?))) else { return Ok(None) };

        let number = match self.numbers {
            Numbers::Ascii => decimal(bytes),
            _ if !matches!(bytes.len(), 1 | 2 | 4 | 8) => None,
            Numbers::BigEndian => Some(big_endian(bytes)),
            Numbers::LittleEndian => Some(big_endian(bytes).swap_bytes() >> (64 - 8 * bytes.len())),
        };
        number.map(Some).ok_or_else(|| unreadable(name))
    }
}

fn is_true(value: &[u8]) -> bool {
    value.eq_ignore_ascii_case(b"true") || matches!(value, b"1" | [1])
}

fn unreadable(header: &str) -> Defect {
    Defect::undecodable(format!("a chunk's {header} header is missing or unreadable"))
}

fn checked(id: &[u8], index: u64, count: Option<u64>) -> Result<Chunk, Defect> {
    if count.is_some_and(|count| index >= count) {
        return Err(Defect::undecodable("a chunk's index is not below its count"));
    }
    if count.unwrap_or(index.saturating_add(1)) > MAX_CHUNKS.into() {
        return Err(Defect::new(Reason::TooLarge, format!("more than {MAX_CHUNKS} chunks")));
    }
    if id.len() > MAX_ID {
        return Err(Defect::new(Reason::TooLarge, format!("a message id of more than {MAX_ID} bytes")));
    }
    Ok(Chunk { id: id.into(), index: index as u32, count: count.map(|count| count as u32), ..Chunk::default() })
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn parse_linkedin(record: &Record) -> Result<Option<Chunk>, Defect> {
    let header = record.header(LINKEDIN_HEADER);
    let (id, numbers, prefix) = match (header, record.value().and_then(linkedin_prefix)) {
        // From type 2 on, the header describes the chunk. Before that, only the value's prefix does.
        (Some(header @ [2..=127, ..]), _) if record.value().is_some() => {
            let header = header.get(..29).ok_or_else(|| unreadable(LINKEDIN_HEADER))?;
            ([&header[9..17], &header[1..9]].concat(), &header[17..], 0)
        }
        (_, Some(prefix)) => (prefix[5..21].to_vec(), &prefix[21..], LINKEDIN_PREFIX),
        _ => return Ok(None),
    };
    let chunk = checked(&id, big_endian(&numbers[..4]), Some(big_endian(&numbers[4..8])))?;
    Ok(Some(Chunk { total_size: Some(big_endian(&numbers[8..])), prefix, ..chunk }))
}

/// The prefix, if the value has its version and the checksum of its id.
fn linkedin_prefix(value: &[u8]) -> Option<&[u8]> {
    let prefix = value.get(..LINKEDIN_PREFIX)?;
    let sum = big_endian(&prefix[5..13]).wrapping_add(big_endian(&prefix[13..21]));
    let counted = big_endian(&prefix[25..29]) > 0;
    (prefix[0] == 0 && big_endian(&prefix[1..5]) == sum & 0xffff_ffff && counted).then_some(prefix)
}
