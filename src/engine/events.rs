//! What goes into the engine and what comes out.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use super::{MessageId, PartitionId, Time};
use crate::payload::{Chunk, Content, Defect, Origin, Part, Parts, Reason, Record, Whole};

/// A place in a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    pub offset: i64,
    /// The newest leader epoch among the records read so far. By it the broker can tell that the log has since been cut
    /// back, even when new records have filled the same offsets.
    pub leader_epoch: Option<i32>,
}

impl Bookmark {
    pub fn at(offset: i64) -> Self {
        Self { offset, leader_epoch: None }
    }
}

/// A record that has been read.
#[derive(Debug)]
pub struct Arrival {
    /// Where it lies in the partition being read.
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub leader_epoch: Option<i32>,
    /// Where the app is told that it lies, if elsewhere: a dead letter's original partition.
    pub origin: Option<Arc<Origin>>,
    pub key: Option<KeyHash>,
    /// `None` for a configured drop.
    pub route: Option<Route>,
    pub wanted: Wanted,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub endpoint: usize,
    /// The rule that chose it, handed back with the delivery: rules may share an endpoint.
    pub rule: usize,
}

/// Keys that collide share a lane, which only orders more than was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyHash(pub(super) u64);

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(key))
    }
}

/// Whether a replay asks for the message that this record completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Yes,
    /// It settles unseen.
    No,
    /// It stays pending for another replay.
    NotNow,
}

#[derive(Debug)]
pub enum Shape {
    Plain(Record),
    /// A whole message that has to be assembled first.
    Single(Part, Option<Defect>),
    Chunk(Part, Chunk),
}

#[derive(Debug)]
pub enum Action {
    /// Answer with `handle_answer`.
    Send(Request),
    /// Answer each with `handle_assembled`.
    Assemble(Vec<Assembly>),
    /// Answer with `handle_dead_letter`.
    DeadLetter(Box<DeadLetter>),
    /// Answer with `handle_commit`; one is open at a time.
    Commit(Vec<Commit>),
    Pause(PartitionId),
    Resume(PartitionId),
    /// Read on from this offset, or from the log's start; no record fetched before may follow.
    Seek(PartitionId, Option<Bookmark>),
    Notify(Notice),
}

#[derive(Debug)]
pub struct Request {
    pub endpoint: usize,
    pub deliveries: Vec<Delivery>,
    pub sent_at: Time,
    /// Its place among the requests to its endpoint.
    pub(super) sequence: u64,
    pub(super) size: u64,
    pub(super) retry: bool,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub origin: Arc<Origin>,
    pub message: Whole,
    pub attempt: u32,
    pub rule: usize,
    pub(super) id: MessageId,
    pub(super) key: Option<KeyHash>,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Done,
    /// Nothing in the request is done.
    Failed(Failure),
    /// These deliveries are not done, by rising index; the others are, unless they follow one of them.
    Partly(Vec<(usize, Failure)>),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub class: Class,
    /// Safe to log and show.
    pub summary: Arc<str>,
    /// The start of the app's answer, which only a dead letter carries.
    pub excerpt: String,
}

impl Failure {
    pub fn new(class: Class, summary: impl Into<Arc<str>>) -> Self {
        Self { class, summary: summary.into(), excerpt: String::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Rejected,
    /// With the wait that the app asked for.
    Later(Option<Duration>),
    Failed,
    TimedOut,
    Unreachable,
    /// A fault of ours, which says nothing about the app or the message.
    NotSent,
}

#[derive(Debug)]
pub struct Assembly {
    pub id: MessageId,
    /// The partition that its records are read from.
    pub source: Arc<Origin>,
    pub content: Arc<Parts>,
    /// It only hopes to join a batch: if it proves large it is left alone, and needs no answer.
    pub ahead: bool,
}

#[derive(Debug)]
pub struct DeadLetter {
    pub id: MessageId,
    /// The partition that its records are read from.
    pub source: Arc<Origin>,
    pub content: Content,
    pub reason: Reason,
    pub detail: String,
    pub attempts: u32,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub origin: Arc<Origin>,
    pub bookmark: Bookmark,
    pub metadata: String,
    pub(super) partition: PartitionId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitResult {
    Accepted,
    Refused,
    MetadataTooLarge,
    /// The topic is deleted or forbidden, so a drain need not wait for another try.
    Impossible,
}

/// Something that an operator should hear of.
#[derive(Debug)]
pub enum Notice {
    Message {
        fate: Fate,
        origin: Arc<Origin>,
        offset: i64,
        /// Those of its chunks, if it has several.
        chunk_offsets: Vec<i64>,
        attempts: u32,
        error: Arc<str>,
    },
    OutageBegan {
        endpoint: usize,
        error: Arc<str>,
    },
    OutageEnded {
        endpoint: usize,
    },
    /// The partition is read again from an earlier offset.
    Rewound {
        origin: Arc<Origin>,
        why: &'static str,
    },
    /// The partition was handed over with requests open or progress not committed.
    DrainCutShort {
        origin: Arc<Origin>,
        open: usize,
        committed: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Retried,
    /// It would be a dead letter if there were a topic for them.
    Held,
    DeadLettered(Reason),
    DeadLetterFailed,
    /// Settled with no dead letter.
    Discarded(Reason),
    SetAside,
}
