//! What has been fetched of one partition and waits for the engine, and whether more should be.

use std::collections::VecDeque;

use crate::engine::Bookmark;
use crate::intake::Incoming;
use crate::payload::Record;

/// What an item takes beside its bytes: its place in a queue that may be half empty, and its allocation.
const ITEM_OVERHEAD: u64 = 192;

pub enum Item {
    Record(Incoming),
    /// Fetching has reached the log's end, at this offset.
    End(i64),
    /// What follows comes from a new client, which has not had the broker check that the log is still the same.
    NewClient,
}

impl Item {
    pub(super) fn record(&self) -> Option<&Record> {
        if let Self::Record(incoming) = self { Some(&incoming.record) } else { None }
    }

    pub fn size(&self) -> u64 {
        ITEM_OVERHEAD + self.record().map_or(0, Record::size) as u64
    }
}

#[derive(Default)]
pub(super) struct Shelf {
    items: VecDeque<Item>,
    bytes: u64,
    /// The offset after the last one that has been fetched.
    fetched_to: i64,
    /// The engine takes nothing of it for now.
    pub is_stopped: bool,
    /// It is full, and is not fetched until it is down to this many bytes and the engine wants more.
    full_until: Option<u64>,
    /// It is not fetched until the others have had their turns.
    pub is_aside: bool,
    pub is_paused_in_client: bool,
    /// The client's position is not where the shelf ends.
    pub needs_seek: bool,
}

impl Shelf {
    /// For a new client, which has paused nothing, and fetches from where the shelf ends.
    pub fn start_again(&mut self) {
        self.is_aside = false;
        self.is_paused_in_client = false;
        self.needs_seek = false;
        if !matches!(self.items.back(), Some(Item::NewClient)) {
            self.push(Item::NewClient);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn is_ready(&self) -> bool {
        !self.is_stopped && !self.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.full_until.is_some()
    }

    /// What is left at its resume has to last until the next fetch comes, unless the engine holds plenty itself.
    pub fn pause_as_full(&mut self) {
        self.full_until = Some(if self.is_stopped { 0 } else { self.bytes / 4 });
    }

    pub fn resume_if_low(&mut self) {
        self.full_until.take_if(|low| !self.is_stopped && self.bytes <= *low);
    }

    pub fn is_behind(&self, log_end: Option<i64>) -> bool {
        log_end > Some(self.fetched_to)
    }

    pub fn needs_steering(&self) -> bool {
        self.needs_seek || self.is_paused_in_client != (self.is_full() || self.is_aside)
    }

    pub fn first_record(&self) -> Option<&Record> {
        self.items.front()?.record()
    }

    /// The place after its last record, if it has any.
    pub fn end(&self) -> Option<Bookmark> {
        self.items.iter().rev().find_map(|item| match item {
            Item::Record(Incoming { record, leader_epoch, .. }) => {
                Some(Bookmark { offset: record.offset.saturating_add(1), leader_epoch: *leader_epoch })
            }
            Item::End(_) | Item::NewClient => None,
        })
    }

    pub fn push(&mut self, item: Item) {
        self.fetched_to = match &item {
            Item::Record(incoming) => incoming.record.offset.saturating_add(1),
            Item::End(end) => *end,
            Item::NewClient => self.fetched_to,
        };
        self.bytes += item.size();
        self.items.push_back(item);
    }

    pub fn pop(&mut self) -> Option<Item> {
        let item = self.items.pop_front()?;
        self.bytes -= item.size();
        // Otherwise every partition would keep the room of its busiest moment.
        if self.items.is_empty() {
            self.items.shrink_to(4);
        }
        Some(item)
    }

    /// Throws away its last items, down to this many bytes. They have to be fetched again.
    pub fn cut_to(&mut self, bytes: u64) {
        while self.bytes > bytes
            && let Some(item) = self.items.pop_back()
        {
            self.bytes -= item.size();
        }
        self.items.shrink_to_fit();
        self.fetched_to = self.end().map_or(0, |end| end.offset);
        self.needs_seek = true;
    }
}
