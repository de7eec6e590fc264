//! The ledger: commit metadata that says which offsets past the commit are settled already, and what the app has made
//! of those that are not.
//!
//! `or1:TOPIC:OFFSET:RUNS:CHECKSUM`, or `or2:TOPIC:OFFSET:RUNS:DATE:RETRIES:CHECKSUM`, as docs/promises.md describes it.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::payload::TopicPartition;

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

/// How far a pending message has got with its tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    pub attempts: u32,
    /// Its backoffs in a row, each of which doubles the next.
    pub waits: u32,
    /// When it is tried next, in seconds since the epoch.
    pub due: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Ledger {
    pub topic: u32,
    /// Rising, apart from each other, and past the committed offset.
    pub settled: Vec<Range<i64>>,
    /// By each message's first offset.
    pub retries: BTreeMap<i64, Retry>,
}

/// The bits that a run of this length takes, in Elias's gamma code.
pub fn run_bits(length: i64) -> u64 {
    length.checked_ilog2().map_or(0, |log| 2 * u64::from(log) + 1)
}

/// Writes groups of positive numbers, for as long as whole groups fit into `room` bits, and takes those from it.
fn write_numbers<const N: usize>(groups: impl Iterator<Item = [i64; N]>, room: &mut u64) -> String {
    let mut bits = Vec::new();
    for group in groups {
        let Some(left) = room.checked_sub(group.map(run_bits).iter().sum()) else { break };
        *room = left;
        for number in group {
            bits.extend((0..run_bits(number)).rev().map(|place| place < 63 && number >> place & 1 == 1));
        }
    }
    let digit =
        |six: &[bool]| six.iter().zip((0..6).rev()).map(|(&bit, place)| usize::from(bit) << place).sum::<usize>();
    bits.chunks(6).map(|six| char::from(DIGITS[digit(six)])).collect()
}

fn read_numbers<const N: usize>(text: &str) -> Option<Vec<[i64; N]>> {
    let digits: Vec<usize> =
        text.bytes().map(|byte| DIGITS.iter().position(|&digit| digit == byte)).collect::<Option<_>>()?;
    let mut bits = digits.into_iter().flat_map(|digit| (0..6).rev().map(move |place| digit >> place & 1 == 1));
    let mut numbers = Vec::new();
    while let Some(zeros) = bits.position(|bit| bit) {
        numbers.push((0..zeros).try_fold(1_i64, |number, _| number.checked_mul(2)?.checked_add(bits.next()?.into()))?);
    }
    let (groups, []) = numbers.as_chunks() else { return None };
    Some(groups.to_vec())
}

/// The lengths of each pending run and of the settled run after it.
fn runs(offset: i64, settled: impl Iterator<Item = Range<i64>>) -> impl Iterator<Item = [i64; 2]> {
    settled.scan(offset, |position, range| {
        Some([range.start - std::mem::replace(position, range.end), range.end - range.start])
    })
}

/// Whether a ledger would leave out none of these runs.
pub(super) fn has_room_for(offset: i64, settled: impl Iterator<Item = Range<i64>>) -> bool {
    runs(offset, settled).flatten().map(run_bits).sum::<u64>() <= CAPACITY_BITS
}

/// Runs that do not fit are left out, which makes them pending again.
pub fn encode(identity: Identity, offset: i64, settled: impl Iterator<Item = Range<i64>>) -> String {
    encode_with_retries(identity, offset, settled, 0, std::iter::empty())
}

/// The retries, none before `offset`, get the room that the runs leave. `date` is now, in seconds since the epoch.
/// With no retry to tell of it is `or1`, which every release reads.
pub fn encode_with_retries(
    identity: Identity,
    offset: i64,
    settled: impl Iterator<Item = Range<i64>>,
    date: u64,
    retries: impl Iterator<Item = (i64, Retry)>,
) -> String {
    let mut room = CAPACITY_BITS;
    let runs = write_numbers(runs(offset, settled), &mut room);
    let retries = retries.scan(offset, |position, (offset, Retry { attempts, waits, due })| {
        let seconds = u32::try_from(due.saturating_sub(date)).unwrap_or(u32::MAX);
        let numbers = [offset - std::mem::replace(position, offset), attempts.into(), waits.into(), seconds.into()];
        Some(numbers.map(|number| number.saturating_add(1)))
    });
    let text = match &*write_numbers(retries, &mut room) {
        "" => format!("or1:{:08x}:{offset}:{runs}:", identity.topic),
        retries => format!("or2:{:08x}:{offset}:{runs}:{date}:{retries}:", identity.topic),
    };
    let checksum = identity.checksum(&text);
    text + &checksum
}

/// `None` for anything foreign, damaged, or committed with another offset or partition.
pub fn decode(identity: Identity, offset: i64, metadata: &[u8]) -> Option<Ledger> {
    let text = str::from_utf8(metadata).ok()?;
    let (topic, own_offset, runs, date, retries, checksum) = match text.splitn(7, ':').collect::<Vec<_>>()[..] {
        ["or1", topic, offset, runs, checksum] => (topic, offset, runs, "0", "", checksum),
        ["or2", topic, offset, runs, date, retries, checksum] => (topic, offset, runs, date, retries, checksum),
        _ => return None,
    };
    if checksum != identity.checksum(text.strip_suffix(checksum)?) || own_offset.parse() != Ok(offset) {
        return None;
    }
    Some(Ledger {
        topic: u32::from_str_radix(topic, 16).ok()?,
        settled: decode_runs(offset, runs)?,
        retries: decode_retries(offset, date.parse().ok()?, retries)?,
    })
}

fn decode_runs(mut position: i64, text: &str) -> Option<Vec<Range<i64>>> {
    let range = |[pending, settled]: [i64; 2]| {
        let start = position.checked_add(pending)?;
        position = start.checked_add(settled)?;
        Some(start..position)
    };
    read_numbers(text)?.into_iter().map(range).collect()
}

fn decode_retries(mut position: i64, date: u64, text: &str) -> Option<BTreeMap<i64, Retry>> {
    let retry = |numbers: [i64; 4]| {
        let [distance, attempts, waits, seconds] = numbers.map(|number| number - 1);
        position = position.checked_add(distance)?;
        let due = date.checked_add(seconds as u64)?;
        Some((position, Retry { attempts: attempts.try_into().ok()?, waits: waits.try_into().ok()?, due }))
    };
    read_numbers(text)?.into_iter().map(retry).collect()
}
