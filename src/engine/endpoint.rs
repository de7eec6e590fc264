//! One URL's queues, limit and health.

use std::collections::VecDeque;

use super::limit::{Limit, RetryWindow};
use super::message::Message;
use super::outage::Outage;
use super::{MessageId, Rules};
use crate::payload::{BLOCK, Content};

/// Messages are assembled a little ahead of their requests. Each kind has its own room, so none starves another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Small,
    Large,
    Retry,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Small, Self::Large, Self::Retry];

    pub fn of(message: &Message) -> Self {
        match &message.content {
            _ if message.tried() => Self::Retry,
            Content::Parts(content) if content.size() > BLOCK as u64 => Self::Large,
            _ => Self::Small,
        }
    }
}

pub(super) struct Endpoint {
    /// Messages that can be sent: the untried, then the retries.
    pub sendable: [VecDeque<MessageId>; 2],
    /// Requests open, likewise.
    pub in_flight: [usize; 2],
    pub unassembled: [VecDeque<MessageId>; 3],
    pub staged: [u64; 3],
    /// The size that the last small message had once assembled: the guess for the next.
    pub typical_size: u64,
    /// Messages larger than `max_in_flight_size`, waiting for the one of their kind that is open.
    pub oversize: VecDeque<MessageId>,
    pub oversize_in_flight: bool,
    pub size_in_flight: u64,
    /// Messages of failed batches that have yet to be tried alone.
    pub suspects: usize,
    pub limit: Limit,
    pub retry_window: RetryWindow,
    pub outage: Outage,
    /// Requests sent so far.
    pub sequence: u64,
    pub retry_went_last: bool,
    pub untried_sent_at: Option<super::Time>,
}

impl Endpoint {
    pub fn new(rules: &Rules) -> Self {
        Self {
            sendable: Default::default(),
            in_flight: [0; 2],
            unassembled: Default::default(),
            staged: [0; 3],
            typical_size: BLOCK as u64,
            oversize: VecDeque::new(),
            oversize_in_flight: false,
            size_in_flight: 0,
            suspects: 0,
            limit: Limit::new(rules.concurrency, rules.timeout),
            retry_window: RetryWindow::new(rules.concurrency - rules.concurrency / 4),
            outage: Outage::new(rules.outage_after),
            sequence: 0,
            retry_went_last: false,
            untried_sent_at: None,
        }
    }

    pub fn enqueue(&mut self, id: MessageId, message: &Message) {
        match message.sendable_size() {
            Some(_) => self.sendable[usize::from(message.tried())].push_back(id),
            None => self.unassembled[Stage::of(message) as usize].push_back(id),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&MessageId) -> bool) {
        for queue in self.sendable.iter_mut().chain(&mut self.unassembled).chain([&mut self.oversize]) {
            queue.retain(&mut keep);
        }
    }

    /// Large messages are left out: small ones behind them in Kafka should not wait for their turn.
    pub fn untried(&self) -> usize {
        self.sendable[0].len() + self.unassembled[Stage::Small as usize].len()
    }

    /// An outage whose records have all been revoked or skipped goes on, but nothing should wait for its end.
    pub fn is_probing(&self) -> bool {
        self.outage.is_on() && (self.open() > 0 || self.sendable.iter().any(|queue| !queue.is_empty()))
    }

    /// Untried messages to keep back as probes. Without them, a run of bad records that is split down after all the good
    /// ones have gone would look like an outage that nothing can end.
    pub fn probes_wanted(&self, rules: &Rules) -> usize {
        2 * self.suspects.div_ceil(rules.outage_after)
    }

    pub fn open(&self) -> usize {
        self.in_flight[0] + self.in_flight[1]
    }
}
