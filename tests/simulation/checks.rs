//! One checker for each promise. They know only what an observer outside the engines could know.

use std::collections::{HashMap, HashSet};

use outrigger::engine::ledger::{self, Identity};
use outrigger::engine::{GiveUp, Parcel, Request};

use crate::plan::{Nature, Plan, number_of};

/// What one assignment of a partition has been told.
#[derive(Default)]
pub struct Tenure {
    /// Messages that were durably settled before it began.
    pub inherited: HashSet<usize>,
    /// Messages that it has heard to be settled.
    pub settled: HashSet<usize>,
    /// Messages that it has sent, and has not heard to be settled.
    pub unsettled: HashSet<usize>,
    /// Those of `settled` that may still wait for a write of replies, their own or earlier ones.
    pub unwritten: HashSet<usize>,
    /// The sizes of the unchunked messages that it has read, and has not heard to be settled.
    pub held: HashMap<usize, usize>,
    pub held_bytes: usize,
}

impl Tenure {
    pub fn settle(&mut self, message: usize) {
        self.settled.insert(message);
        self.let_go(message);
    }

    /// What a commit that is made now must tell of.
    pub fn covered(&self) -> HashSet<usize> {
        &self.settled - &self.unwritten
    }

    pub fn let_go(&mut self, message: usize) {
        self.unsettled.remove(&message);
        self.held_bytes -= self.held.remove(&message).unwrap_or(0);
    }
}

/// What is known of a dead letter on its way.
#[derive(Debug)]
pub struct Letter {
    pub message: usize,
    /// That of the assignment that has made it.
    pub generation: usize,
    pub offsets: Vec<i64>,
    pub is_whole: bool,
}

#[derive(Default)]
pub struct Checks {
    /// Taken by the app, dead-lettered whole, or skipped.
    pub settled: HashSet<usize>,
    /// Single records that were dead-lettered or skipped, by partition and offset.
    pub given_up: HashSet<(usize, i64)>,
    /// Messages whose replies a reader of committed records can see.
    pub replied: HashSet<usize>,
    /// Messages that need no replies, because they were dead-lettered or skipped.
    pub excused: HashSet<usize>,
    /// For each partition, the messages that an accepted commit covers.
    pub durable: HashMap<usize, HashSet<usize>>,
}

impl Checks {
    /// Promise 1: neither a commit nor its ledger passes a record that is not settled.
    pub fn nothing_is_lost(&self, plan: &Plan, partition: usize, identity: Identity, offset: i64, metadata: &str) {
        let ranges = ledger::decode(identity, offset, metadata.as_bytes()).map_or(Vec::new(), |ledger| ledger.settled);
        let mut ranges = ranges.iter().peekable();
        for entry in &plan.logs[partition].entries {
            let (own, message) = (entry.record.offset, &plan.messages[entry.message]);
            while ranges.next_if(|range| range.end <= own).is_some() {}
            let passed = own < offset || ranges.peek().is_some_and(|range| range.contains(&own));
            if !passed && ranges.peek().is_none() {
                break;
            }
            let orphan = || {
                let first = |other: &&crate::plan::Entry| {
                    other.message == entry.message && other.record.header("chunk-index") == Some(b"0")
                };
                plan.rules.give_up == GiveUp::Never
                    && message.chunked
                    && plan.logs[partition].entries.iter().find(first).is_none()
            };
            let is_done = || self.settled.contains(&entry.message) && self.needs_no_more_replies(plan, entry.message);
            let settled = || is_done() || self.given_up.contains(&(partition, own));
            assert!(
                !passed || entry.repeat || message.route.is_none() || settled() || orphan(),
                "promise 1: offset {own} of partition {partition} is lost"
            );
        }
    }

    fn needs_no_more_replies(&self, plan: &Plan, message: usize) -> bool {
        plan.messages[message].replies == 0 || self.replied.contains(&message) || self.excused.contains(&message)
    }

    /// A lane's replies first show in the order of their messages, and with `exactly_once` never again.
    pub fn replies_show(&mut self, plan: &Plan, message: usize) {
        let mut earlier = std::iter::successors(plan.messages[message].after, |&before| plan.messages[before].after);
        let before = earlier.find(|&before| plan.messages[before].replies > 0);
        let is_in_order = before.is_none_or(|before| self.needs_no_more_replies(plan, before));
        assert!(is_in_order, "the replies of message {message} overtake those of {before:?}");
        assert!(self.replied.insert(message) || !plan.rules.exactly_once, "message {message} has its replies twice");
    }

    /// With `exactly_once`, no record is a dead letter twice, and no message both that and replied to.
    pub fn letter_shows(&mut self, plan: &Plan, &Letter { message, ref offsets, is_whole, .. }: &Letter) {
        for &offset in offsets {
            let is_new = self.given_up.insert((plan.messages[message].partition, offset));
            assert!(is_new || !plan.rules.exactly_once, "message {message} is a dead letter twice");
        }
        if is_whole {
            assert!(!self.replied.contains(&message) || !plan.rules.exactly_once, "message {message} has both");
            self.settled.insert(message);
            self.excused.insert(message);
        }
    }

    /// Promise 2: the message before it in its lane is settled, or precedes it in this batch.
    pub fn order_holds(&self, plan: &Plan, tenure: &Tenure, message: usize, earlier_in_batch: &[Parcel]) {
        let Some(before) = plan.messages[message].after else { return };
        let in_batch = earlier_in_batch.iter().any(|parcel| number_of(&parcel.message.head) == before);
        // A repeated chunk can complete an old message again, in a later place.
        let moved = [before, message].iter().any(|&own| plan.messages[own].chunked && self.settled.contains(&own));
        let settled = self.settled.contains(&before) && (moved || !tenure.unsettled.contains(&before));
        assert!(in_batch || settled, "promise 2: message {message} is sent before {before} is settled");
    }

    /// Promise 3: what this owner or an accepted commit knows to be settled is not sent again.
    pub fn little_is_repeated(tenure: &Tenure, message: usize) {
        assert!(!tenure.settled.contains(&message), "promise 3: message {message} is repeated by the same owner");
        assert!(!tenure.inherited.contains(&message), "promise 3: message {message} is repeated after its commit");
    }

    /// Promise 3 again: a drain that finishes leaves nothing for the next owner to repeat.
    pub fn drain_is_complete(&self, plan: &Plan, partition: usize, tenure: &Tenure) {
        let durable = self.durable.get(&partition);
        let complete = tenure.covered().iter().all(|message| durable.is_some_and(|durable| durable.contains(message)));
        assert!(
            complete || plan.metadata_limit < 4096,
            "promise 3: partition {partition} is handed over with its progress uncommitted"
        );
    }

    /// Promise 4.
    pub fn arrives_whole(plan: &Plan, parcel: &Parcel) {
        let number = number_of(&parcel.message.head);
        let message = &plan.messages[number];
        let whole = message.nature != Nature::Broken && parcel.message.body.to_bytes().unwrap() == message.body;
        assert!(whole, "promise 4: message {number} is not whole");
    }

    /// Promise 5, for the buffer. Each partition may hold one record more.
    pub fn memory_is_bounded(plan: &Plan, held_bytes: usize) {
        assert!(
            held_bytes <= plan.rules.buffer_size as usize + plan.logs.len() * 4200,
            "promise 5: {held_bytes} bytes are held"
        );
    }

    /// Promise 5, for requests.
    pub fn requests_are_bounded(plan: &Plan, request: &Request, open: &[(usize, u64)]) {
        let rules = &plan.rules;
        assert!(
            open.len() <= rules.concurrency && request.parcels.len() <= rules.batch_records,
            "promise 5: too many requests"
        );
        let sizes = || open.iter().filter(|(endpoint, _)| *endpoint == request.endpoint).map(|(_, size)| *size);
        let larger = sizes().filter(|&size| size > rules.max_in_flight_size).count();
        let others: u64 = sizes().filter(|&size| size <= rules.max_in_flight_size).sum();
        assert!(larger <= 1 && others <= rules.max_in_flight_size, "promise 5: too many bytes in flight");
    }
}
