//! Which messages go into one request. Without batches it is a batch of one.

use std::collections::VecDeque;

use super::messages::{Entry, Messages, State, Step};
use crate::engine::events::Try;
use crate::engine::ids::Ticket;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub messages: usize,
    /// Of the request's body, as JSON.
    pub batch_size: u64,
    /// What is left of `workers.max_in_flight_size`.
    pub room_in_flight: u64,
    /// The whole of it. A larger message goes all the same, one at a time.
    pub max_in_flight: u64,
}

/// A request's messages, chosen but not yet taken from their queue.
#[derive(Default)]
pub(super) struct Batch {
    tickets: Vec<Ticket>,
    /// How many of them are from the queue. The others follow those in their lanes.
    from_queue: usize,
    size: u64,
    is_full: bool,
}

/// What a message may come to as JSON: its value in base64, its key and headers escaped, and the fixed fields.
fn size_as_json(entry: &Entry, body: u64, head: usize) -> u64 {
    body + body / 3 + (6 * head + 2 * entry.message().topic_partition.topic.len() + 192) as u64
}

fn can_follow(entry: &Entry, first: &Entry) -> bool {
    entry.state() == State::Behind
        && entry.endpoint() == first.endpoint()
        && entry.next_step() == Step::Send
        && entry.history().kind() != Try::Suspect
}

impl Batch {
    pub fn tickets(&self) -> &[Ticket] {
        &self.tickets
    }

    pub fn taken_from_queue(&self) -> usize {
        self.from_queue
    }

    /// The bytes of its bodies.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether a limit ended it, so that waiting would not make it longer.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Takes the queue's first messages, each with those behind it in its lane, for as long as all fit.
    pub fn plan(&mut self, queue: &VecDeque<Ticket>, messages: &Messages, limits: Limits) {
        self.tickets.clear();
        self.from_queue = 0;
        self.size = 0;
        self.is_full = true;
        let mut longest = limits.messages;
        let mut json_size = 0;
        for &first in queue {
            for (ticket, entry) in messages.lane_from(first) {
                let may_go = ticket == first || can_follow(entry, &messages[first]);
                let Some((body, head)) = entry.sizes().filter(|_| may_go) else { break };
                longest = longest.min(entry.history().batch_limit());
                json_size += size_as_json(entry, body, head);
                let fits = match self.tickets.len() {
                    0 => body <= limits.room_in_flight || body > limits.max_in_flight,
                    len => len < longest && self.size + body <= limits.room_in_flight && json_size <= limits.batch_size,
                };
                if !fits {
                    return;
                }
                self.tickets.push(ticket);
                self.from_queue += usize::from(ticket == first);
                self.size += body;
                if self.tickets.len() == longest {
                    return;
                }
            }
        }
        self.is_full = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::delivery::messages::Sample;
    use crate::engine::rules::Ordering;

    const ROOMY: Limits = Limits { messages: 10, batch_size: 1 << 20, room_in_flight: 1000, max_in_flight: 2000 };

    /// The places of the messages that are planned, and whether the batch is full.
    fn planned(keys_and_sizes: &[(&str, usize)], limits: Limits) -> (Vec<usize>, bool) {
        let mut sample = Sample::new(Ordering::Key);
        let tickets: Vec<_> = keys_and_sizes.iter().map(|&(key, size)| sample.add(key, size)).collect();
        let queue = tickets.iter().copied().filter(|&ticket| sample.messages[ticket].is_first()).collect();
        let mut batch = Batch::default();
        batch.plan(&queue, &sample.messages, limits);
        let place = |planned: &Ticket| tickets.iter().position(|ticket| ticket == planned).unwrap();
        (batch.tickets().iter().map(place).collect(), batch.is_full())
    }

    #[test]
    fn a_lane_goes_into_a_batch_in_its_order() {
        let messages = [("a", 1), ("b", 1), ("a", 1)];
        assert_eq!(planned(&messages, ROOMY), (vec![0, 2, 1], false));
        assert_eq!(planned(&messages, Limits { messages: 2, ..ROOMY }), (vec![0, 2], true));
    }

    #[test]
    fn a_batch_keeps_to_its_size_but_its_first_message_always_fits_that() {
        assert_eq!(planned(&[("a", 400), ("b", 1)], Limits { batch_size: 100, ..ROOMY }), (vec![0], true));
    }

    #[test]
    fn a_message_waits_for_room_in_flight_unless_there_could_never_be_enough() {
        assert_eq!(planned(&[("a", 600), ("b", 600)], ROOMY).0, [0]);
        assert_eq!(planned(&[("a", 1500)], ROOMY).0, [0; 0]);
        assert_eq!(planned(&[("a", 2500), ("b", 1)], ROOMY).0, [0]);
    }
}
