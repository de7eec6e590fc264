//! Promise 6, as an observer of one engine's requests sees it: no message is blamed without a witness, but for the
//! allowance.

use std::collections::{HashMap, HashSet};

use outrigger::engine::{Answer, Class, Request};

use crate::plan::{Nature, Plan, number_of};

#[derive(Default)]
struct Evidence {
    sent: u64,
    latest_success: Option<u64>,
    latest_failure: Option<u64>,
    given_up_since_success: usize,
    unwitnessed_since_success: usize,
}

#[derive(Default)]
pub struct Blame {
    endpoints: HashMap<usize, Evidence>,
    /// The first request in which each message failed by itself.
    first_failures: HashMap<usize, u64>,
    /// With the generation of their assignment. A dead letter may be written more than once.
    given_up: HashSet<(usize, usize)>,
}

impl Blame {
    pub fn sent(&mut self, request: &Request) {
        self.endpoints.entry(request.endpoint).or_default().sent = request.sequence + 1;
    }

    pub fn answered(&mut self, request: &Request, answer: &Answer, any_taken: bool) {
        let failed: Vec<usize> = match answer {
            Answer::Done => Vec::new(),
            Answer::Failed(failure) => {
                let may_be_its_fault = !matches!(failure.class, Class::Later(_) | Class::Unreachable | Class::NotSent);
                (0..1).filter(|_| request.parcels.len() == 1 && may_be_its_fault).collect()
            }
            Answer::Partly(failures) => failures.iter().map(|(position, _)| *position).collect(),
        };
        for position in failed {
            self.first_failures.entry(number_of(&request.parcels[position].message.head)).or_insert(request.sequence);
        }
        if any_taken {
            self.succeeded(request.endpoint, request.sequence);
        } else {
            let evidence = self.endpoints.get_mut(&request.endpoint).unwrap();
            evidence.latest_failure = evidence.latest_failure.max(Some(request.sequence));
        }
    }

    /// An operator's `resume` counts as a success.
    pub fn vouch_for(&mut self, endpoint: usize) {
        let sent = self.endpoints.entry(endpoint).or_default().sent;
        self.succeeded(endpoint, sent);
    }

    fn succeeded(&mut self, endpoint: usize, sequence: u64) {
        let evidence = self.endpoints.entry(endpoint).or_default();
        evidence.latest_success = evidence.latest_success.max(Some(sequence));
        evidence.unwitnessed_since_success = 0;
        // One that dates from before an outage may refill nothing.
        if Some(sequence) > evidence.latest_failure {
            evidence.given_up_since_success = 0;
        }
    }

    /// The app's failures have made a dead letter of this message.
    pub fn check_proof(&mut self, plan: &Plan, number: usize, generation: usize) {
        let message = &plan.messages[number];
        if !self.given_up.insert((number, generation)) {
            return;
        }
        let evidence = self.endpoints.get_mut(&message.route.unwrap()).unwrap();
        evidence.given_up_since_success += 1;
        if message.nature != Nature::SurelyRejected && evidence.latest_success < Some(self.first_failures[&number]) {
            evidence.unwitnessed_since_success += 1;
        }
        let unwitnessed = evidence.unwitnessed_since_success;
        assert!(unwitnessed < plan.rules.outage_after, "promise 6: {unwitnessed} dead letters with no witness");
    }

    pub fn allowance_may_be_spent(&self, plan: &Plan, endpoint: usize) -> bool {
        self.endpoints[&endpoint].given_up_since_success + 1 >= plan.rules.outage_after
    }
}
