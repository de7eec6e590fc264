//! What is known of the reply topics: whether they take replies, and so whether a refusal is its message's own fault.
//!
//! The rule is that of `blame`. A topic that is set up wrongly refuses every reply, so a message is given up only if
//! another's reply has been written since its first refusal, or out of the allowance.

use std::sync::Arc;

use crate::engine::events::{Dependency, Notice, OutageStatus};

const ADVICE: &str = "mend the reply topic or this user's rights, which `outrigger check --connect` tries; replies then go \
    on by themselves. If it is the replies that are bad, `outrigger resume` gives up those that were refused";

const LEDGER_REFUSED: &str = "the brokers refuse the ledger, and a shorter one would repeat replies: raise their \
    offset.metadata.max.bytes to 4096, and restart the sidecar";

pub(super) struct Writes {
    outage_after: usize,
    /// How many messages' replies have been written.
    successes: u64,
    given_up_since_success: usize,
    /// What has stopped the last write as a whole.
    write_error: Option<Arc<str>>,
    /// The latest failure of one message's replies, while any such message waits.
    reply_error: Option<Arc<str>>,
    is_ledger_refused: bool,
    is_outage_told: bool,
}

impl Writes {
    pub fn new(outage_after: usize) -> Self {
        Self {
            outage_after,
            successes: 0,
            given_up_since_success: 0,
            write_error: None,
            reply_error: None,
            is_ledger_refused: false,
            is_outage_told: false,
        }
    }

    pub fn successes(&self) -> u64 {
        self.successes
    }

    pub fn note_success(&mut self) {
        self.successes += 1;
        self.given_up_since_success = 0;
    }

    /// For a reply that was first refused after this many successes. If it has no witness, this spends the allowance.
    pub fn may_blame(&mut self, refused_at: u64) -> bool {
        if self.successes > refused_at {
            return true;
        }
        let is_covered = self.given_up_since_success + 1 < self.outage_after;
        self.given_up_since_success += usize::from(is_covered);
        is_covered
    }

    pub fn set_write_error(&mut self, error: Option<Arc<str>>) {
        self.write_error = error;
    }

    pub fn set_ledger_refused(&mut self, is_refused: bool) {
        self.is_ledger_refused = is_refused;
    }

    pub fn note_reply_error(&mut self, error: Arc<str>) {
        self.reply_error = Some(error);
    }

    /// Gives the news, if an outage has begun or ended. `any_waits` says whether a message whose replies failed still has them.
    pub fn review(&mut self, any_waits: bool) -> Option<Notice> {
        self.reply_error.take_if(|_| !any_waits);
        if self.is_outage_told == (self.is_ledger_refused || self.write_error.is_some() || self.reply_error.is_some()) {
            return None;
        }
        self.is_outage_told = !self.is_outage_told;
        Some(self.outage().map_or(Notice::OutageEnded(Dependency::Replies), Notice::Outage))
    }

    pub fn outage(&self) -> Option<OutageStatus> {
        let of_ledger = self.is_ledger_refused.then(|| LEDGER_REFUSED.into());
        let latest = of_ledger.or_else(|| self.write_error.clone()).or_else(|| self.reply_error.clone())?;
        Some(OutageStatus { of: Dependency::Replies, latest, advice: ADVICE })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_needs_a_later_success_once_the_allowance_is_spent() {
        let mut writes = Writes::new(3);
        assert_eq!([(); 3].map(|()| writes.may_blame(0)), [true, true, false]);
        writes.note_success();
        assert_eq!(
            [0, 0, 0, 1, 1, 1].map(|refused_at| writes.may_blame(refused_at)),
            [true, true, true, true, true, false]
        );
    }

    #[test]
    fn an_outage_is_told_once_and_lasts_while_a_failed_reply_waits() {
        let mut writes = Writes::new(3);
        writes.note_reply_error("down".into());
        writes.set_write_error(None);
        assert_eq!(
            [true, true, false, false].map(|any_waits| writes.review(any_waits).is_some()),
            [true, false, true, false]
        );
    }
}
