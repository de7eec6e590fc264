//! Gathers the facts that `blame::judge` needs from the parts that hold them. It changes nothing.

use super::answers::ParcelAnswer;
use super::blame::{self, Case, Standing, Verdict, Witness};
use super::endpoint::Endpoint;
use super::gates::{GateId, Gates};
use super::history::{Accuser, Complaint};
use super::messages::Messages;
use crate::engine::events::{Class, Failure, Request, Try};
use crate::engine::ids::Ticket;
use crate::engine::rules::{GiveUp, Rules};

pub(super) struct Evidence<'a> {
    pub rules: &'a Rules,
    pub messages: &'a Messages,
    pub gates: &'a Gates,
    pub endpoints: &'a [Endpoint],
    pub more_is_coming: bool,
}

impl<'a> Evidence<'a> {
    pub fn complaint(&self, ticket: Ticket) -> &'a Complaint {
        self.messages[ticket].history().complaint().expect("only a message that has failed is judged")
    }

    /// How much a request that failed counts toward an outage. A message counts once, however often it fails, and so does
    /// a batch, however it is split. What is rejected in the splitting does not count, or a long run of bad records
    /// would be probed one by one. `has_enough_unwitnessed_for_outage` makes up for that.
    pub fn first_failures(&self, request: &Request, failure: &Failure, not_done: &[(Ticket, ParcelAnswer)]) -> usize {
        let is_split = request.kind == Try::Split;
        let counts = |class: Class, is_first_fault: bool| match class {
            Class::SurelyRejected | Class::Unreachable | Class::NotSent => false,
            // An app that is still working on an earlier request may only be full, which is for the limit to mend.
            Class::Later(_) => {
                request.kind == Try::First && !self.endpoints[request.endpoint].has_open_before(request.sequence)
            }
            Class::Rejected => is_first_fault && !is_split,
            Class::Failed | Class::TimedOut | Class::Broken => is_first_fault,
        };
        let is_first = |ticket, class| self.messages[ticket].history().is_first_failure(Accuser::App, class);
        match not_done {
            [(ticket, ParcelAnswer::BatchFailed(_)), ..] => {
                usize::from(!is_split && counts(failure.class, is_first(*ticket, failure.class)))
            }
            _ => {
                let own = not_done.iter().filter_map(|&(ticket, its_answer)| Some((ticket, its_answer.own_failure()?)));
                own.filter(|&(ticket, failure)| counts(failure.class, is_first(ticket, failure.class))).count()
            }
        }
    }

    pub fn standing_in_doubt(&self, ticket: Ticket, id: GateId) -> Standing {
        let is_blocking = self.gates[id].is_in_outage()
            && self.rules.give_up != GiveUp::Never
            && self.messages[ticket].next().is_some()
            && !self.is_digging_elsewhere(ticket, id)
            && !self.witness_is_coming(ticket, id);
        if is_blocking { Standing::InDoubtAndBlocking } else { Standing::InDoubt }
    }

    /// The allowance keeps to its lane until that has nothing more to reach.
    fn is_digging_elsewhere(&self, ticket: Ticket, id: GateId) -> bool {
        let elsewhere = self.gates[id].digging_at().filter(|&dug| dug != ticket);
        let Some(dug) = elsewhere.and_then(|dug| self.messages.get(dug)) else { return false };
        let is_for_this_gate =
            self.gates.accuser_of(dug).map_or(id == GateId::App(dug.endpoint()), |accuser| accuser == id);
        is_for_this_gate && (dug.next().is_some() || dug.history().complaint().is_none())
    }

    /// Only the next poll shows whether a witness is coming, when all that was ready has been read. So one is assumed.
    pub fn case_at_failure(&self, ticket: Ticket, id: GateId, standing: Standing) -> Case {
        self.case(ticket, id, standing, true)
    }

    fn case(&self, ticket: Ticket, id: GateId, standing: Standing, witness_is_coming: bool) -> Case {
        let complaint = self.complaint(ticket);
        // An outage spends no attempts, so there it is the failures that are counted against `retry.attempts`.
        let spends_attempts = blame::spends_attempt(complaint.class, standing);
        let tries = if spends_attempts { self.messages[ticket].history().attempts() } else { complaint.failures };
        // Without a dead-letter topic a message is only held, and tried again. That harms nothing, so it needs no proof.
        let needs_proof = self.rules.give_up != GiveUp::Never;
        Case {
            class: complaint.class,
            has_attempts_left: tries < self.rules.attempts,
            standing,
            witness: if needs_proof { self.gates[id].witness(complaint.first) } else { Witness::Strong },
            witness_is_coming,
            allowance_covers_it: self.gates[id].allowance() > 0,
        }
    }

    fn witness_is_coming(&self, ticket: Ticket, id: GateId) -> bool {
        self.more_is_coming
            || match id {
                GateId::App(endpoint) => {
                    self.messages.has_untried_for_app(endpoint)
                        || self.endpoints[endpoint].has_open_witness_for(self.complaint(ticket).first.sent)
                }
                GateId::Codec(_, codec) => {
                    self.messages.has_untried_for_codec(|partition| self.gates.codec_of(partition, codec) == id)
                }
            }
    }

    fn has_more_unwitnessed_than(&self, count: usize, id: GateId) -> bool {
        let is_unwitnessed = |&ticket: &Ticket| self.gates[id].witness(self.complaint(ticket).first) == Witness::None;
        self.gates.undecided(id).filter(is_unwitnessed).nth(count).is_some()
    }

    /// So many verdicts wait that the next success may be a rollback, and must not simply condemn them all.
    pub fn has_enough_unwitnessed_for_outage(&self, id: GateId) -> bool {
        self.has_more_unwitnessed_than(self.rules.outage_after - 1, id)
    }

    /// The verdict on the message that has waited longest at this gate, or on the one that the allowance is digging at.
    pub fn next_verdict(&self, id: GateId) -> Option<(Ticket, Verdict)> {
        let ticket = self.gates.undecided(id).next()?;
        let mut case = self.case(ticket, id, Standing::Working, self.witness_is_coming(ticket, id));
        if !case.witness_is_coming && case.witness == Witness::None {
            // If the allowance cannot cover them all, none of it is spent: the outage will need it to dig with.
            case.allowance_covers_it = !self.has_more_unwitnessed_than(self.gates[id].allowance(), id);
        }
        let verdict = blame::judge(case);
        let dug = self.gates[id].digging_at().filter(|_| verdict == Verdict::GiveUpFromAllowance);
        let dug = dug.filter(|&dug| self.gates.undecided(id).any(|waiting| waiting == dug));
        Some((dug.unwrap_or(ticket), verdict))
    }
}
