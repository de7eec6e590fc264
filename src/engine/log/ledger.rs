//! The ledger: commit metadata that says which offsets past the commit are settled already.
//!
//! `or1:TOPIC:OFFSET:RUNS:CHECKSUM`, as docs/promises.md describes it.

use std::ops::Range;

use crate::payload::TopicPartition;

const VERSION: &str = "or1";
const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
/// 4,000 digits, which leaves the other fields room under the broker's default limit of 4,096 bytes.
pub const CAPACITY_BITS: u64 = 24_000;

/// Which log a ledger speaks of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The checksum of the cluster's id, the topic's name and the partition.
    place: u32,
    /// The checksum of the topic's id, which a topic made again does not share; 0 if unknown.
    topic: u32,
}

impl Identity {
    pub fn new(cluster_id: &str, topic_partition: &TopicPartition, topic_id: u128) -> Self {
        Self {
            place: crc32fast::hash(format!("{cluster_id}/{topic_partition}/").as_bytes()),
            topic: topic_checksum(topic_id),
        }
    }

    fn checksum(self, text: &str) -> String {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.place);
        hasher.update(text.as_bytes());
        format!("{:08x}", hasher.finalize())
    }

    /// Takes this as the checksum of the topic's id from now on, unless it is unknown.
    pub(super) fn adopt(&mut self, topic: u32) {
        if topic != 0 {
            self.topic = topic;
        }
    }

    /// Whether `topic` is known to be another topic of the same name.
    pub fn differs_from(self, topic: u32) -> bool {
        self.topic != 0 && topic != 0 && self.topic != topic
    }
}

pub(super) fn topic_checksum(topic_id: u128) -> u32 {
    if topic_id == 0 { 0 } else { crc32fast::hash(&topic_id.to_be_bytes()) }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Ledger {
    pub topic: u32,
    /// Rising, apart from each other, and past the committed offset.
    pub settled: Vec<Range<i64>>,
}

/// The bits that a run of this length takes, in Elias's gamma code.
pub fn run_bits(length: i64) -> u64 {
    length.checked_ilog2().map_or(0, |log| 2 * u64::from(log) + 1)
}

/// Runs that do not fit are left out, which makes them pending again.
pub fn encode(identity: Identity, offset: i64, settled: impl Iterator<Item = Range<i64>>) -> String {
    let mut bits = Vec::new();
    let mut position = offset;
    for range in settled {
        let runs = [range.start - position, range.end - range.start];
        if bits.len() as u64 + run_bits(runs[0]) + run_bits(runs[1]) > CAPACITY_BITS {
            break;
        }
        for run in runs {
            bits.extend((0..run_bits(run)).rev().map(|place| place < 63 && run >> place & 1 == 1));
        }
        position = range.end;
    }
    let digit =
        |six: &[bool]| six.iter().zip((0..6).rev()).map(|(&bit, place)| usize::from(bit) << place).sum::<usize>();
    let runs: String = bits.chunks(6).map(|six| char::from(DIGITS[digit(six)])).collect();
    let text = format!("{VERSION}:{:08x}:{offset}:{runs}:", identity.topic);
    let checksum = identity.checksum(&text);
    text + &checksum
}

/// `None` for anything foreign, damaged, or committed with another offset or partition.
pub fn decode(identity: Identity, offset: i64, metadata: &[u8]) -> Option<Ledger> {
    let text = str::from_utf8(metadata).ok()?;
    let [VERSION, topic, own_offset, runs, checksum] = text.splitn(5, ':').collect::<Vec<_>>()[..] else { return None };
    if checksum != identity.checksum(text.strip_suffix(checksum)?) || own_offset.parse() != Ok(offset) {
        return None;
    }
    let digits: Vec<usize> =
        runs.bytes().map(|byte| DIGITS.iter().position(|&digit| digit == byte)).collect::<Option<_>>()?;
    let mut bits = digits.into_iter().flat_map(|digit| (0..6).rev().map(move |place| digit >> place & 1 == 1));
    let mut bounds = Vec::new();
    let mut position = offset;
    while let Some(zeros) = bits.position(|bit| bit) {
        let run = (0..zeros).try_fold(1_i64, |run, _| run.checked_mul(2)?.checked_add(bits.next()?.into()))?;
        position = position.checked_add(run)?;
        bounds.push(position);
    }
    let (pairs, []) = bounds.as_chunks() else { return None };
    let settled = pairs.iter().map(|&[start, end]| start..end).collect();
    Some(Ledger { topic: u32::from_str_radix(topic, 16).ok()?, settled })
}
