//! The messages that are ready to be sent to one endpoint, in a queue for each kind of try.

use std::collections::VecDeque;

use crate::engine::events::Try;
use crate::engine::ids::Ticket;

#[derive(Default)]
pub(super) struct Queues {
    untried: VecDeque<Ticket>,
    split: VecDeque<Ticket>,
    retries: VecDeque<Ticket>,
    suspects: VecDeque<Ticket>,
    /// Messages larger than `workers.max_in_flight_size`, which wait for the one such message that is open.
    stepped_aside: Vec<(Try, Ticket)>,
    /// Saved to serve as a witness; see `Endpoint::save_a_witness`.
    saved: Option<(Try, Ticket)>,
}

impl Queues {
    pub fn of(&self, kind: Try) -> &VecDeque<Ticket> {
        match kind {
            Try::First => &self.untried,
            Try::Split => &self.split,
            Try::Retry => &self.retries,
            Try::Suspect => &self.suspects,
        }
    }

    fn of_mut(&mut self, kind: Try) -> &mut VecDeque<Ticket> {
        match kind {
            Try::First => &mut self.untried,
            Try::Split => &mut self.split,
            Try::Retry => &mut self.retries,
            Try::Suspect => &mut self.suspects,
        }
    }

    pub fn is_empty(&self) -> bool {
        let queues = [&self.untried, &self.split, &self.retries, &self.suspects];
        queues.iter().all(|queue| queue.is_empty()) && self.saved.is_none()
    }

    pub fn push(&mut self, kind: Try, ticket: Ticket) {
        self.of_mut(kind).push_back(ticket);
    }

    pub fn remove_first(&mut self, kind: Try, count: usize) {
        self.of_mut(kind).drain(..count);
    }

    pub fn retain(&mut self, keep: impl Fn(Ticket) -> bool) {
        for queue in [&mut self.untried, &mut self.split, &mut self.retries, &mut self.suspects] {
            queue.retain(|&ticket| keep(ticket));
        }
        self.stepped_aside.retain(|&(_, ticket)| keep(ticket));
        self.saved.take_if(|(_, ticket)| !keep(*ticket));
    }

    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        let queued = [&self.untried, &self.split, &self.retries, &self.suspects].into_iter().flatten().copied();
        queued.chain(self.stepped_aside.iter().chain(&self.saved).map(|&(_, ticket)| ticket))
    }

    /// Lets the messages behind them pass the first ones, for as long as those are too large to go now.
    pub fn step_aside(&mut self, kind: Try, is_too_large: impl Fn(Ticket) -> bool) {
        while let Some(ticket) = self.of_mut(kind).pop_front_if(|ticket| is_too_large(*ticket)) {
            self.stepped_aside.push((kind, ticket));
        }
    }

    pub fn step_back_in(&mut self) {
        while let Some((kind, ticket)) = self.stepped_aside.pop() {
            self.of_mut(kind).push_front(ticket);
        }
    }

    pub fn saved(&self) -> Option<(Try, Ticket)> {
        self.saved
    }

    /// Takes the newest message of this queue out of it, for now.
    pub fn save(&mut self, kind: Try) {
        self.release_saved();
        self.saved = self.of_mut(kind).pop_back().map(|ticket| (kind, ticket));
    }

    pub fn release_saved(&mut self) {
        if let Some((kind, ticket)) = self.saved.take() {
            self.of_mut(kind).push_front(ticket);
        }
    }

    /// Moves the best probe to the front of its queue, and says which queue that is.
    ///
    /// Best is the newest message that has had no answer of its own, since it is the least likely to share whatever is
    /// wrong with the others. Without one, suspects and retries take turns, and the first retry is the message at which
    /// a lane is being dug through.
    pub fn choose_probe(&mut self, digging_at: Option<Ticket>, went_last: Try) -> Option<Try> {
        let kinds = match went_last {
            Try::Suspect => [Try::First, Try::Split, Try::Retry, Try::Suspect],
            _ => [Try::First, Try::Split, Try::Suspect, Try::Retry],
        };
        let kind = kinds.into_iter().find(|&kind| !self.of(kind).is_empty())?;
        let queue = self.of_mut(kind);
        let place = match kind {
            Try::First | Try::Split => Some(queue.len() - 1),
            Try::Suspect | Try::Retry => digging_at.and_then(|dug| queue.iter().position(|&ticket| ticket == dug)),
        };
        if let Some(ticket) = place.and_then(|place| queue.remove(place)) {
            queue.push_front(ticket);
        }
        Some(kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queued(kinds: [Try; 4]) -> (Queues, [Ticket; 4]) {
        let (mut queues, mut keys) = (Queues::default(), slotmap::SlotMap::with_key());
        let tickets = kinds.map(|_| keys.insert(()));
        kinds.into_iter().zip(tickets).for_each(|(kind, ticket)| queues.push(kind, ticket));
        (queues, tickets)
    }

    #[test]
    fn the_probe_is_the_newest_untried_message_and_then_the_one_being_dug_at() {
        let (mut queues, tickets) = queued([Try::Retry, Try::Retry, Try::First, Try::First]);
        let probes = tickets.map(|_| {
            let kind = queues.choose_probe(Some(tickets[1]), Try::First).unwrap();
            let probe = queues.of(kind)[0];
            queues.remove_first(kind, 1);
            probe
        });
        assert_eq!(probes, [tickets[3], tickets[2], tickets[1], tickets[0]]);
    }

    #[test]
    fn messages_that_step_aside_come_back_in_their_order() {
        let (mut queues, tickets) = queued([Try::First; 4]);
        queues.step_aside(Try::First, |ticket| ticket != tickets[2]);
        assert_eq!(*queues.of(Try::First), tickets[2..].to_vec());
        queues.step_back_in();
        assert_eq!(*queues.of(Try::First), tickets.to_vec());
    }
}
