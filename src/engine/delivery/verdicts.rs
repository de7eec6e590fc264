//! Asks `blame::judge` whose fault a failure is, and carries out its verdict. So outages begin and end here.

use super::blame::{self, Standing, Verdict};
use super::endpoint::Endpoint;
use super::evidence::Evidence;
use super::gate::Change;
use super::gates::GateId;
use super::history::{Accuser, Complaint, History};
use super::messages::State;
use crate::engine::events::{Class, Failure, Happened, Notice};
use crate::engine::ids::{Ticket, Time};

use super::Delivery;

impl Delivery {
    pub(super) fn evidence(&self) -> Evidence<'_> {
        let Self { rules, messages, gates, endpoints, more_is_coming, .. } = self;
        Evidence { rules, messages, gates, endpoints, more_is_coming: *more_is_coming }
    }

    /// Judges a message that has just failed by itself.
    pub(super) fn accuse(&mut self, ticket: Ticket, id: GateId, is_trusted: bool, now: Time) {
        self.set_waiting(ticket, State::Undecided);
        let standing = if is_trusted { Standing::Working } else { self.evidence().standing_in_doubt(ticket, id) };
        if standing == Standing::InDoubtAndBlocking {
            self.gates[id].dig_at(Some(ticket));
        }
        let complaint = self.evidence().complaint(ticket);
        let is_counted = complaint.accuser == Accuser::App && blame::spends_attempt(complaint.class, standing);
        if is_counted {
            self.messages.update_history(ticket, History::spend_attempt);
        }
        let verdict = blame::judge(self.evidence().case_at_failure(ticket, id, standing));
        if is_counted && verdict == Verdict::Retry {
            self.report(ticket, Happened::Retried);
        }
        self.carry_out(verdict, ticket, id, now);
    }

    pub(super) fn review_undecided(&mut self, now: Time) {
        let mut reviewed = None;
        while let Some(id) = self.gates.next_with_undecided(reviewed) {
            match self.evidence().next_verdict(id) {
                Some((ticket, verdict)) if verdict != Verdict::AwaitWitness => {
                    let first_failure = self.evidence().complaint(ticket).first;
                    self.gates.stop_awaiting(id, ticket, first_failure);
                    self.carry_out(verdict, ticket, id, now);
                }
                _ => reviewed = Some(id),
            }
        }
    }

    fn carry_out(&mut self, verdict: Verdict, ticket: Ticket, id: GateId, now: Time) {
        let complaint = self.evidence().complaint(ticket);
        match verdict {
            Verdict::GiveUp => self.give_up_or_hold(ticket, complaint.defect.clone(), now),
            Verdict::GiveUpFromAllowance => {
                let (defect, gate) = (complaint.defect.clone(), &mut self.gates[id]);
                gate.spend_allowance();
                gate.dig_at(self.messages[ticket].next());
                self.give_up_or_hold(ticket, defect, now);
            }
            Verdict::AwaitWitness => {
                let first_failure = complaint.first;
                self.gates.await_witness(id, ticket, first_failure);
            }
            // Its rejection dates from an outage that is over, so there is nothing to wait for.
            Verdict::Retry if complaint.class == Class::Rejected && !self.gates[id].is_in_outage() => {
                self.queue(ticket, now)
            }
            Verdict::Retry => self.back_off(ticket, None, now),
            Verdict::BeginOutage => {
                let summary = self.messages[ticket].history().last_error().cloned().unwrap_or_default();
                let (latest, first_failure) = (Failure::new(complaint.class, summary), complaint.first);
                self.gates.await_witness(id, ticket, first_failure);
                let change = self.gates[id].begin_outage(latest);
                self.on_gate_change(id, Some(change), now);
            }
        }
    }

    // Outages.

    pub(super) fn on_gate_change(&mut self, id: GateId, change: Option<Change>, now: Time) {
        let Some(change) = change else { return };
        let endpoint = if let GateId::App(index) = id { self.endpoints.get_mut(index) } else { None };
        match change {
            Change::OutageBegan => {
                self.counts.outages += 1;
                endpoint.into_iter().for_each(|endpoint| endpoint.begin_outage(now));
                for ticket in self.gates.take_undecided(id) {
                    self.messages.update_history(ticket, History::void_attempts);
                    self.back_off(ticket, None, now);
                }
            }
            Change::AnswerChanged => {}
            Change::OutageEnded => {
                endpoint.into_iter().for_each(Endpoint::end_outage);
                // One that was rejected, by the app or a codec, waited only because it could not be judged. Now it can.
                self.wake(id, |complaint| complaint.class == Class::Rejected, now);
            }
        }
        let notice = self.gates.outage(id).map_or_else(|| Notice::OutageEnded(self.gates.name(id)), Notice::Outage);
        self.notices.push_back(notice);
    }

    /// Ends the backoffs of some of the messages that this gate's app or codec has failed.
    pub(super) fn wake(&mut self, id: GateId, is_meant: impl Fn(&Complaint) -> bool, now: Time) {
        let failed_here = |&ticket: &Ticket| self.gates.accuser_of(&self.messages[ticket]) == Some(id);
        let woken: Vec<_> = self
            .messages
            .waiting()
            .filter(failed_here)
            .filter(|&ticket| is_meant(self.evidence().complaint(ticket)))
            .collect();
        woken.into_iter().for_each(|ticket| self.queue(ticket, now));
    }
}
