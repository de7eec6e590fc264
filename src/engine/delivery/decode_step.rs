//! The decode step: what is decoded next, and what each result means for its message.

use super::gate::Change;
use super::gates::GateId;
use super::history::{Accuser, Moment};
use super::messages::{State, Step};
use super::staging::Stage;
use crate::engine::events::{Action, Class, Codec, Decoding, Failure, Happened, NotDecoded, Outcome};
use crate::engine::handoff::Message;
use crate::engine::ids::{Ticket, Time};
use crate::payload::{Content, Defect, Reason, Whole};

use super::Delivery;

/// Messages in one `Action::Decode`, beside those that follow them in a batch.
const DECODE_AT_ONCE: usize = 128;

impl Delivery {
    pub(super) fn poll_decode(&mut self, endpoint: usize) -> Option<Action> {
        if self.staging[endpoint].is_empty() {
            return None;
        }
        let newest_first = self.gates[GateId::App(endpoint)].is_in_outage();
        let mut jobs = Vec::new();
        while jobs.len() < DECODE_AT_ONCE
            && let Some((first, likely_size)) = self.staging[endpoint].take(newest_first)
        {
            self.messages.set_state(first, State::Running(Step::Decode));
            // Those behind it are decoded too, if they could join it in a batch.
            let fitting = self.rules.batch_records.min((self.rules.batch_size / likely_size.max(1)) as usize + 1);
            let lane = self.messages.lane_from(first).take(fitting).take_while(|&(ticket, entry)| {
                ticket == first || entry.endpoint() == endpoint && Stage::of(entry) != Stage::Large
            });
            for (ticket, entry) in lane {
                if let (Step::Decode, Content::Parts(content)) = (entry.next_step(), &entry.message().content) {
                    let (source, Message { topic_partition, route, .. }) =
                        (self.messages.source(ticket), entry.message());
                    let (topic_partition, content) = (topic_partition.clone(), content.clone());
                    jobs.push(Decoding {
                        ticket,
                        source,
                        topic_partition,
                        content,
                        route: *route,
                        ahead: ticket != first,
                    });
                }
            }
        }
        (!jobs.is_empty()).then_some(Action::Decode(jobs))
    }

    pub fn decoded(&mut self, ticket: Ticket, result: Result<Whole, NotDecoded>, now: Time) {
        let Some(entry) = self.messages.get(ticket) else { return };
        let (state, endpoint) = (entry.state(), entry.endpoint());
        match (state, result) {
            (State::Behind | State::Running(Step::Decode), Ok(whole)) => {
                if whole.head.value().is_some() {
                    self.note_decodable(ticket, Codec::Compression, now);
                }
                if whole.schema.is_some() || whole.stored_key.is_some() {
                    self.note_decodable(ticket, Codec::Schema, now);
                }
                self.staging[endpoint].note_size(ticket, whole.body.size());
                self.messages.set_decoded(ticket, whole);
                self.return_to_lane(ticket, now);
            }
            (State::Running(Step::Decode), Err(why)) => self.not_decoded(ticket, why, now),
            // It was only decoded ahead, and its turn will come; or it has been skipped meanwhile.
            _ => {}
        }
    }

    fn not_decoded(&mut self, ticket: Ticket, why: NotDecoded, now: Time) {
        match why {
            NotDecoded::Defect(codec, defect) => match defect.reason {
                Reason::Undecodable | Reason::TooLarge => self.codec_failed(ticket, codec, defect, now),
                _ => self.give_up_incomplete(ticket, defect, now),
            },
            NotDecoded::Unavailable(our_fault) => {
                self.messages.update_history(ticket, |history| history.note_error(our_fault.to_string().into()));
                self.report(ticket, Happened::Retried);
                self.back_off(ticket, None, now);
            }
            NotDecoded::AwaitsLookup(lookup) => {
                self.set_waiting(ticket, State::AwaitingLookup);
                self.lookups.entry(lookup).or_default().push(ticket);
            }
            NotDecoded::Routed(route) => {
                self.staging[self.messages[ticket].endpoint()].release(ticket);
                let Some(route) = route else { return self.settle(ticket, Outcome::Dropped, now) };
                self.messages.set_route(ticket, route);
                self.queue(ticket, now);
            }
        }
    }

    pub fn lookup_ended(&mut self, lookup: u64, now: Time) {
        for ticket in self.lookups.remove(&lookup).unwrap_or_default() {
            self.queue(ticket, now);
        }
    }

    /// A codec's tries bear their messages' numbers, so a plain message 9 is a witness for message 7 even if 7 fails later.
    /// A codec never changes, so message 3 is one too if it decodes after that failure: it then counts as number 8.
    pub(super) fn note_decodable(&mut self, ticket: Ticket, codec: Codec, now: Time) {
        let entry = &self.messages[ticket];
        let id = self.gates.codec_of(entry.message().partition, codec);
        let gate = &mut self.gates[id];
        let change = gate.succeeded(entry.number().max(gate.latest_failure() + 1));
        self.on_gate_change(id, change, now);
    }

    fn codec_failed(&mut self, ticket: Ticket, codec: Codec, defect: Defect, now: Time) {
        let entry = &self.messages[ticket];
        let (id, number) = (self.gates.codec_of(entry.message().partition, codec), entry.number());
        let failure = Failure::new(Class::Rejected, defect.to_string());
        let is_first = entry.history().is_first_failure(Accuser::Codec(codec), failure.class);
        self.counts.decode_failures += u64::from(is_first);
        // Each message has a fault of its own, so a new one is no news.
        let change = self.gates[id].failed(number, &failure, usize::from(is_first));
        self.on_gate_change(id, change.filter(|&change| change != Change::AnswerChanged), now);
        let moment = Moment { sent: number, strong_from: number + 1 };
        self.messages.update_history(ticket, |history| history.note_codec_failure(codec, &failure, defect, moment));
        self.accuse(ticket, id, !self.gates[id].is_in_outage(), now);
    }

    /// Missing chunks are nobody's misjudgement, so they need no witness.
    pub(super) fn give_up_incomplete(&mut self, ticket: Ticket, defect: Defect, now: Time) {
        self.messages.update_history(ticket, |history| history.note_error(defect.to_string().into()));
        self.give_up_or_hold(ticket, defect, now);
    }
}
