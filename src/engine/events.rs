//! What goes into the engine and what comes out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::ids::{KeyHash, PartitionId, Ticket, Time};
use crate::payload::{
    AssemblyError, Chunk, Content, Defect, Part, Parts, Reason, Record, Reply, TopicPartition, Whole,
};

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
    pub leader_epoch: Option<i32>,
    pub envelope: Envelope,
    pub shape: Shape,
}

/// What decides a message's way, apart from its bytes.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    /// Where the app is told that it lies, if that is elsewhere: a dead letter's original partition.
    pub original_place: Option<Arc<TopicPartition>>,
    pub key: Option<KeyHash>,
    /// `None` if a route drops it.
    pub route: Option<Route>,
    /// A replay does not ask for it.
    pub is_passed_over: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub endpoint: usize,
    /// The rule that chose it, handed back with the request: rules may share an endpoint.
    pub rule: usize,
}

impl Route {
    /// For a message whose route depends on a schema that only its decoding will show. That gives `NotDecoded::Routed`.
    pub const UNDECIDED: Self = Self { endpoint: 0, rule: usize::MAX };
}

#[derive(Debug)]
pub enum Shape {
    /// The app can get it as it is.
    Plain(Record),
    /// A whole message that has to be decoded first, or that has a defect.
    Single(Part, Option<Defect>),
    Chunk(Part, Chunk),
}

/// How the engine is done with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    DeadLettered,
    Dropped,
    Skipped,
    Orphan,
    RepeatedChunk,
    FailedInReplay,
}

/// A message that the engine is done with.
#[derive(Debug)]
pub struct Settlement {
    pub outcome: Outcome,
    /// The number of the partition that it was read from.
    pub source: i32,
    /// As in its `Envelope`.
    pub original_place: Option<Arc<TopicPartition>>,
    /// The offset and timestamp that the app is told.
    pub offset: i64,
    pub timestamp: Option<i64>,
}

#[derive(Debug)]
pub enum Action {
    /// Answer each with `handle_decoded`.
    Decode(Vec<Decoding>),
    /// Answer with `handle_answer`.
    Send(Request),
    /// Answer with `handle_produced`.
    Produce(Box<DeadLetter>),
    /// Answer with `handle_written`; one is open at a time.
    Write(Write),
    /// Answer with `handle_commit`; one is open at a time.
    Commit(Vec<Commit>),
    /// Offer no more of its records until `Resume`.
    Pause(PartitionId),
    Resume(PartitionId),
    /// Read on from `Engine::next_needed`; no record fetched before may follow.
    Seek(PartitionId),
    Notify(Notice),
}

/// A message to join, decompress and check, and to make JSON of by its schema.
#[derive(Debug)]
pub struct Decoding {
    pub ticket: Ticket,
    /// The partition that its records are read from.
    pub source: Arc<TopicPartition>,
    /// Where the app is told that it lies.
    pub topic_partition: Arc<TopicPartition>,
    pub content: Arc<Parts>,
    pub route: Route,
    /// It only hopes to join a batch: if it proves large it is left alone, and needs no answer.
    pub ahead: bool,
}

/// Why a `Decoding` has given no message to send.
#[derive(Debug)]
pub enum NotDecoded {
    /// This stage of decoding finds that it can never be.
    Defect(Codec, Defect),
    /// The fault is ours, not the message's: a later try may work.
    Unavailable(std::io::Error),
    /// Its schema is being looked up. `handle_lookup_end` with this number has it decoded again.
    AwaitsLookup(u64),
    /// Its route was undecided, and is this; `None` if it is dropped.
    Routed(Option<Route>),
}

/// The stages of decoding. Each may be set up wrongly for a whole topic, so each has evidence of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Codec {
    Compression,
    Schema,
}

impl From<AssemblyError> for NotDecoded {
    fn from(error: AssemblyError) -> Self {
        match error {
            AssemblyError::Defect(defect) => Self::Defect(Codec::Compression, defect),
            AssemblyError::Unavailable(error) => Self::Unavailable(error),
        }
    }
}

#[derive(Debug)]
pub struct Request {
    pub endpoint: usize,
    pub parcels: Vec<Parcel>,
    pub sent_at: Time,
    pub kind: Try,
    /// Its place among the requests to its endpoint.
    pub sequence: u64,
    /// The bytes of its bodies.
    pub size: u64,
}

impl Request {
    /// Each topic of its messages, once.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        let first = self.parcels.first().map(|parcel| &parcel.topic_partition.topic);
        let all = self.parcels.iter().map(|parcel| &parcel.topic_partition.topic);
        // Nearly always there are no others, and nothing is allocated.
        first.into_iter().chain(all.filter(|&topic| Some(topic) != first).collect::<BTreeSet<_>>())
    }
}

/// What a request's messages have been through. Each kind waits in a queue of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Try {
    /// The app has not seen them.
    First,
    /// They were in a batch that failed as a whole, and have had no answer of their own.
    Split,
    Retry,
    /// It was open when the app died. It goes alone, on a new connection, so that another death tells who did it.
    Suspect,
}

/// A message as it goes into a request.
#[derive(Clone, Debug)]
pub struct Parcel {
    pub ticket: Ticket,
    pub topic_partition: Arc<TopicPartition>,
    pub message: Whole,
    pub key: Option<KeyHash>,
    pub attempt: u32,
    pub rule: usize,
    /// What the app has answered it with. It is filled in before the request goes back to the engine.
    pub replies: Option<Arc<[Reply]>>,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Done,
    /// Nothing in the request is done.
    Failed(Failure),
    /// These parcels are not done, by rising index; the others are, unless they follow one of them.
    Partly(Vec<(usize, Failure)>),
}

impl Answer {
    /// For a request that the app has taken, but for these parcels.
    pub fn of_failures(failures: impl IntoIterator<Item = (usize, Failure)>) -> Self {
        let failures = Vec::from_iter(failures);
        if failures.is_empty() { Self::Done } else { Self::Partly(failures) }
    }

    pub fn first_failure(&self) -> Option<&Failure> {
        match self {
            Self::Done => None,
            Self::Failed(failure) => Some(failure),
            Self::Partly(failures) => failures.first().map(|(_, failure)| failure),
        }
    }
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

/// The way in which a try went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The app is sure that the message can never succeed, and says so with `outrigger-verdict`.
    SurelyRejected,
    /// The app, or a codec, says that the message can never succeed. A bad deploy says that of every message.
    Rejected,
    /// It may succeed another time.
    Failed,
    TimedOut,
    /// The connection ended with no answer, as it does when the app dies.
    Broken,
    /// The app is busy; with the wait that it asked for.
    Later(Option<Duration>),
    /// No connection could be made.
    Unreachable,
    /// A fault of ours, which says nothing about the app or the message.
    NotSent,
}

impl Class {
    /// Whether the app has sent a status.
    pub fn has_status(self) -> bool {
        matches!(self, Self::SurelyRejected | Self::Rejected | Self::Failed | Self::Later(_))
    }
}

#[derive(Debug)]
pub struct DeadLetter {
    pub ticket: Ticket,
    /// The partition that its records are read from.
    pub source: Arc<TopicPartition>,
    pub content: Content,
    pub defect: Defect,
    pub attempts: u32,
}

/// Records for the brokers, in their order. With commits, it is one transaction.
#[derive(Debug)]
pub struct Write {
    pub outputs: Vec<Output>,
    pub commits: Vec<Commit>,
}

/// What has to be in Kafka before one message can settle.
#[derive(Debug)]
pub struct Output {
    /// The partition that the message was read from.
    pub partition: PartitionId,
    pub product: Product,
}

#[derive(Debug)]
pub enum Product {
    /// There may be none, if the message only keeps its place behind another's replies.
    Replies(Arc<[Reply]>),
    /// Only in a transaction.
    DeadLetter(Box<DeadLetter>),
}

/// How a `Write` has ended, in the order of its outputs and its commits.
#[derive(Debug)]
pub struct Written {
    pub outputs: Vec<Result<(), Unwritten>>,
    pub commits: Vec<CommitResult>,
    /// What has stopped the whole of it, unless that is routine, as a rebalance is.
    pub error: Option<Arc<str>>,
}

impl Written {
    /// None of this write is in Kafka, and none of its outputs is to blame.
    pub fn interrupted(write: &Write) -> Self {
        Self {
            outputs: vec![Err(Unwritten::Interrupted); write.outputs.len()],
            commits: vec![CommitResult::Refused; write.commits.len()],
            error: None,
        }
    }
}

/// Why an output is not in Kafka.
#[derive(Clone, Debug)]
pub enum Unwritten {
    /// Its topic will never take it, or another that went with it.
    Refused(Arc<str>),
    /// Its topic takes nothing for now.
    Failed(Arc<str>),
    /// Something else in the write went wrong.
    Interrupted,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub partition: PartitionId,
    pub topic_partition: Arc<TopicPartition>,
    pub bookmark: Bookmark,
    pub metadata: String,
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
        happened: Happened,
        topic_partition: Arc<TopicPartition>,
        offset: i64,
        /// Those of all its chunks, if it leaves without a trace elsewhere.
        chunk_offsets: Vec<i64>,
        attempts: u32,
        error: Arc<str>,
    },
    /// An outage has begun, or its latest answer is of another kind than the one before.
    Outage(OutageStatus),
    OutageEnded(Dependency),
    /// The partition is read again from an earlier offset.
    Rewound {
        topic_partition: Arc<TopicPartition>,
        why: &'static str,
    },
    /// The partition is not read further, because too many of its messages lack chunks.
    TooManyPartials(Arc<TopicPartition>),
    /// The partition was handed over with requests open or progress not committed.
    DrainCutShort {
        topic_partition: Arc<TopicPartition>,
        open: usize,
        committed: bool,
    },
}

/// What a notice tells of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Happened {
    Retried,
    /// It would be a dead letter if there were a topic for them.
    Held,
    DeadLettered(Reason),
    DeadLetterFailed,
    ReplyFailed,
    /// Settled with no dead letter.
    Discarded(Reason),
    FailedInReplay,
}

/// Something that every message of a kind must get past, and that may be broken for all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependency {
    /// The app at this endpoint.
    App(usize),
    /// The decoding of this topic's messages.
    Codec(Arc<str>),
    /// Its gate is outside the engine, which only hears when a lookup ends.
    Registry,
    /// The writing of replies, and of transactions.
    Replies,
}

#[derive(Clone, Debug)]
pub struct OutageStatus {
    pub of: Dependency,
    /// The last failure.
    pub latest: Arc<str>,
    /// What the operator can do.
    pub advice: &'static str,
}
