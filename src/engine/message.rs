//! A pending message and its states.

use std::sync::Arc;

use super::endpoint::Stage;
use super::lanes::Lane;
use super::{Engine, KeyHash, MessageId, PartitionId, Time};
use crate::payload::{Content, Defect, Origin, Whole};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// An earlier message of its lane is pending.
    Behind,
    /// In one of its endpoint's queues, unless its partition is draining.
    Ready,
    Assembling,
    Sending,
    Backoff(Time),
    /// Its dead letter is queued or being written.
    GivingUp,
}

pub(super) struct Message {
    pub partition: PartitionId,
    pub origin: Arc<Origin>,
    /// Of the record that completed it.
    pub offset: i64,
    pub content: Content,
    /// Assembled and not yet sent. A retry assembles again, so that a waiting message holds no decoded body.
    pub whole: Option<Box<Whole>>,
    /// Its share of a stage, from the start of its assembly until it is sent.
    pub staged: Option<(Stage, u64)>,
    pub endpoint: usize,
    pub rule: usize,
    pub key: Option<KeyHash>,
    pub lane: Option<Lane>,
    /// The message behind it in its lane.
    pub next: Option<MessageId>,
    pub first_in_lane: bool,
    pub state: State,
    /// Whether it counts toward its partition's `advancing`.
    pub advancing: bool,
    /// Whether it counts toward its endpoint's `suspects`.
    pub suspect: bool,
    /// Bytes of the buffer that it takes.
    pub charge: u64,
    pub read_at: Time,
    pub ready_at: Time,
    pub history: Option<Box<History>>,
    pub chunked_as: Option<super::chunks::Name>,
}

/// What only a message that has met trouble needs.
#[derive(Default)]
pub(super) struct History {
    /// Whether the app has turned away a request that held it.
    pub tried: bool,
    /// Whether the app has turned it away by itself, not only a batch around it.
    pub judged: bool,
    pub attempts: u32,
    /// Backoffs in a row, for whatever reason.
    pub waits: u32,
    /// The largest batch that it may join.
    pub batch_limit: Option<usize>,
    pub last_error: Option<Arc<str>>,
    /// Set once it is to be given up.
    pub verdict: Option<Defect>,
    /// Given up without a dead letter, on the operator's word.
    pub discard: bool,
}

impl Message {
    pub fn history(&mut self) -> &mut History {
        self.history.get_or_insert_default()
    }

    pub fn tried(&self) -> bool {
        self.history.as_ref().is_some_and(|history| history.tried)
    }

    pub fn attempts(&self) -> u32 {
        self.history.as_ref().map_or(0, |history| history.attempts)
    }

    pub fn verdict(&self) -> Option<&Defect> {
        self.history.as_ref()?.verdict.as_ref()
    }

    pub fn batch_limit(&self) -> usize {
        self.history.as_ref().and_then(|history| history.batch_limit).unwrap_or(usize::MAX)
    }

    /// The size of its body, once it can be sent.
    pub fn sendable_size(&self) -> Option<u64> {
        match (&self.whole, &self.content) {
            (Some(whole), _) => Some(whole.body.size()),
            (None, Content::Plain(record)) => Some(record.value_len() as u64),
            (None, Content::Parts(_)) => None,
        }
    }

    /// What it may come to in a batch: a value in base64, the key and headers as JSON, and the fixed fields.
    pub fn batch_size(&self, body_size: u64) -> u64 {
        let head = match (&self.whole, &self.content) {
            (Some(whole), _) => whole.head.size(),
            (None, Content::Plain(record)) => record.size() - record.value_len(),
            (None, Content::Parts(_)) => 0,
        };
        body_size + body_size / 3 + (6 * head + 2 * self.origin.topic.len() + 192) as u64
    }

    pub fn offsets(&self) -> impl Iterator<Item = i64> {
        let (plain, parts) = match &self.content {
            Content::Plain(_) => (Some(self.offset), &[][..]),
            Content::Parts(content) => (None, &content.parts[..]),
        };
        plain.into_iter().chain(parts.iter().map(|part| part.offset))
    }
}

impl Engine {
    /// Changes a message's state, and the counts that follow from it.
    pub(super) fn set_state(&mut self, id: MessageId, state: State) {
        let message = &mut self.messages[id];
        let partition = &mut self.partitions[message.partition];
        let open = |state| usize::from(matches!(state, State::Sending | State::GivingUp));
        let under_way = matches!(state, State::Ready | State::Assembling | State::Sending);
        let advancing = under_way && !message.tried();
        let suspect = under_way && message.history.as_ref().is_some_and(|history| history.tried && !history.judged);
        let suspects = &mut self.endpoints[message.endpoint].suspects;
        partition.open = partition.open + open(state) - open(message.state);
        partition.advancing = partition.advancing + usize::from(advancing) - usize::from(message.advancing);
        *suspects = *suspects + usize::from(suspect) - usize::from(message.suspect);
        (message.state, message.advancing, message.suspect) = (state, advancing, suspect);
    }

    /// Queues the first message of a lane for whatever comes next.
    pub(super) fn make_ready(&mut self, id: MessageId, now: Time) {
        if self.messages[id].verdict().is_some() {
            return self.give_up(id);
        }
        self.set_state(id, State::Ready);
        let message = &mut self.messages[id];
        message.ready_at = now;
        if self.partitions[message.partition].drain_deadline.is_none() {
            self.endpoints[message.endpoint].enqueue(id, message);
        } else {
            self.unstage(id);
        }
    }

    /// From now on, chunks that are the same as this message's are a new message.
    pub(super) fn forget_chunks(&mut self, id: MessageId) {
        if let Some(name) = self.messages[id].chunked_as.take() {
            self.chunks.forget(&name);
        }
    }

    /// Gives back a message's share of its stage, and takes its assembled body.
    pub(super) fn unstage(&mut self, id: MessageId) -> Option<Box<Whole>> {
        let message = &mut self.messages[id];
        if let Some((stage, cost)) = message.staged.take() {
            self.endpoints[message.endpoint].staged[stage as usize] -= cost;
        }
        message.whole.take()
    }
}
