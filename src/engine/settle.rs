//! The ends of a message: settled, dead-lettered, skipped or set aside.

use super::message::State;
use super::{Action, DeadLetter, Engine, Fate, GiveUp, Holder, MessageId, Notice, Outcome, Time};
use crate::payload::{Defect, Origin, Reason};

const MAX_OPEN_DEAD_LETTERS: usize = 256;

impl Engine {
    /// Ends the first message of a lane and lets the next one go. Without an outcome its offsets stay pending.
    pub(super) fn finish(&mut self, id: MessageId, outcome: Option<Outcome>, now: Time) {
        self.set_state(id, State::Behind);
        self.unstage(id);
        if outcome != Some(Outcome::Delivered) {
            self.forget_chunks(id);
        }
        let Some(message) = self.messages.remove(id) else { return };
        let partition = &mut self.partitions[message.partition];
        partition.held -= message.charge;
        self.budget.held -= message.charge;
        for offset in message.offsets() {
            match outcome {
                None => partition.offsets.hold(offset, Holder::SetAside),
                Some(outcome) => {
                    partition.offsets.settle(offset);
                    self.counts.settle(partition.tally, outcome);
                }
            }
        }
        self.counts.delivered += u64::from(outcome == Some(Outcome::Delivered));
        match (message.next, message.lane) {
            (Some(next), _) => {
                self.messages[next].first_in_lane = true;
                // It may be in the same batch.
                if self.messages[next].state == State::Behind {
                    self.make_ready(next, now);
                }
            }
            (None, Some(lane)) => partition.lanes.close(lane),
            (None, None) => {}
        }
        self.review_paused(message.partition);
    }

    /// Queues a message that has a verdict.
    pub(super) fn give_up(&mut self, id: MessageId) {
        self.shed_bodies(id);
        self.set_state(id, State::GivingUp);
        self.dead_letters.push_back(id);
    }

    pub(super) fn poll_dead_letter(&mut self, now: Time) -> Option<Action> {
        while self.dead_letters_open < MAX_OPEN_DEAD_LETTERS {
            let id = self.dead_letters.pop_front()?;
            let Some(message) = self.messages.get_mut(id) else { continue };
            let discard = message.history().discard;
            let Some(Defect { reason, detail }) = message.verdict().cloned() else { continue };
            let (fate, outcome) = match (self.rules.give_up, reason) {
                (GiveUp::DeadLetter, _) if !discard => {
                    self.dead_letters_open += 1;
                    let source = self.partitions[message.partition].origin.clone();
                    let (content, attempts) = (message.content.clone(), message.attempts());
                    return Some(Action::DeadLetter(Box::new(DeadLetter {
                        id,
                        source,
                        content,
                        reason,
                        detail,
                        attempts,
                    })));
                }
                (GiveUp::SetAside, _) => (Fate::SetAside, None),
                (_, Reason::Orphan) => (Fate::Discarded(reason), Some(Outcome::Orphan)),
                _ => (Fate::Discarded(reason), Some(Outcome::Skipped)),
            };
            self.counts.set_aside += u64::from(outcome.is_none());
            self.report(id, fate);
            self.finish(id, outcome, now);
        }
        None
    }

    /// Whether the broker has acknowledged all of a message's dead letters.
    pub fn handle_dead_letter(&mut self, id: MessageId, result: Result<(), String>, now: Time) {
        self.dead_letters_open -= 1;
        self.counts.dead_letter_failures += u64::from(result.is_err());
        let Some(message) = self.messages.get_mut(id) else { return };
        let Some(reason) = message.verdict().map(|verdict| verdict.reason) else { return };
        match result {
            Ok(()) => {
                self.counts.dead_letters[reason as usize] += 1;
                self.report(id, Fate::DeadLettered(reason));
                let outcome = if reason == Reason::Skipped { Outcome::Skipped } else { Outcome::DeadLettered };
                self.finish(id, Some(outcome), now);
            }
            Err(_) if message.history().discard => self.give_up(id),
            Err(error) => {
                message.history().last_error = Some(format!("cannot write its dead letter: {error}").into());
                self.report(id, Fate::DeadLetterFailed);
                self.back_off(id, None, now);
            }
        }
    }

    /// The operator gives up the message that holds this offset: now, or when its turn comes in its lane.
    pub fn skip(&mut self, origin: &Origin, offset: i64, discard: bool, now: Time) -> Result<(), &'static str> {
        let own = self.partitions.iter().find(|(_, partition)| *partition.origin == *origin);
        let (partition, _) = own.ok_or("this sidecar does not own that partition")?;
        let verdict = Defect::new(Reason::Skipped, "skipped by an operator");
        if let Some(&Holder::Partial(partial)) = self.partitions[partition].offsets.holder(offset) {
            self.end_partial(partial, Some(verdict.clone()), now);
            // Its route has dropped it.
            if self.partitions[partition].offsets.holder(offset).is_none() {
                return Ok(());
            }
        }
        let Some(&Holder::Message(id)) = self.partitions[partition].offsets.holder(offset) else {
            return Err("no record is pending at that offset");
        };
        self.forget_chunks(id);
        let message = &mut self.messages[id];
        let history = message.history();
        history.discard |= discard;
        history.verdict = Some(verdict);
        if message.first_in_lane && message.state != State::GivingUp {
            self.endpoints[message.endpoint].retain(|&queued| queued != id);
            self.give_up(id);
        }
        Ok(())
    }

    pub(super) fn report(&mut self, id: MessageId, fate: Fate) {
        let message = &self.messages[id];
        let error = message.history.as_ref().and_then(|history| history.last_error.clone()).unwrap_or_default();
        let (origin, (offset, _)) = (message.origin.clone(), message.content.coordinates());
        let is_named_whole = matches!(fate, Fate::Discarded(_)) && message.offsets().nth(1).is_some();
        let chunk_offsets = if is_named_whole { message.offsets().collect() } else { Vec::new() };
        self.notify(Notice::Message { fate, origin, offset, chunk_offsets, attempts: message.attempts(), error });
    }
}
