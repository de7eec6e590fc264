//! What a message has been through. Only one that has met trouble has a history.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::events::{Class, Codec, Failure, Try};
use crate::engine::handoff::Tries;
use crate::engine::ids::Time;
use crate::payload::{Defect, Reason};

/// Who has failed a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Accuser {
    App,
    Codec(Codec),
}

/// Where a failure lies among the tries of an app or codec, which are numbered as they begin.
///
/// Say that request 7 fails when 8 and 9 are open already. A success of 8 or 9 is a weak witness, and one of 10 or later
/// is a strong one: `sent` is 7 and `strong_from` is 10.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Moment {
    pub sent: u64,
    pub strong_from: u64,
}

/// The case against a message.
#[derive(Debug)]
pub(super) struct Complaint {
    pub accuser: Accuser,
    /// Of the latest failure.
    pub class: Class,
    /// What its dead letter would say.
    pub defect: Defect,
    pub first: Moment,
    /// Unlike attempts, these count in an outage too.
    pub failures: u32,
}

#[derive(Debug)]
pub(super) struct History {
    kind: Try,
    attempts: u32,
    /// Backoffs in a row, for whatever reason.
    waits: u32,
    batch_limit: usize,
    last_error: Option<Arc<str>>,
    /// Why its dead letter or its replies could not be written.
    write_error: Option<Arc<str>>,
    /// How many others had had their replies written when its own were first refused.
    refused_at: Option<u64>,
    complaint: Option<Complaint>,
    given_up_for: Option<Defect>,
    /// An operator wants no dead letter of it.
    is_discarded: bool,
}

impl History {
    pub const NONE: Self = Self {
        kind: Try::First,
        attempts: 0,
        waits: 0,
        batch_limit: usize::MAX,
        last_error: None,
        write_error: None,
        refused_at: None,
        complaint: None,
        given_up_for: None,
        is_discarded: false,
    };

    pub fn kind(&self) -> Try {
        self.kind
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The largest batch that it may join.
    pub fn batch_limit(&self) -> usize {
        if self.kind == Try::Suspect { 1 } else { self.batch_limit }
    }

    pub fn last_error(&self) -> Option<&Arc<str>> {
        self.last_error.as_ref()
    }

    pub fn write_error(&self) -> Option<&Arc<str>> {
        self.write_error.as_ref()
    }

    pub fn complaint(&self) -> Option<&Complaint> {
        self.complaint.as_ref()
    }

    pub fn given_up_for(&self) -> Option<&Defect> {
        self.given_up_for.as_ref()
    }

    pub fn is_discarded(&self) -> bool {
        self.is_discarded
    }

    /// About the bytes that it takes.
    pub fn size(&self) -> u64 {
        let defects = self.complaint.iter().map(|complaint| &complaint.defect).chain(&self.given_up_for);
        let errors = self.last_error.iter().chain(&self.write_error);
        let texts = defects.map(|defect| defect.detail.len()).chain(errors.map(|error| error.len()));
        (size_of::<Self>() + texts.sum::<usize>()) as u64
    }

    /// Whether this would be its first failure. A rejection after other failures is a new accusation, with its own proof.
    pub fn is_first_failure(&self, accuser: Accuser, class: Class) -> bool {
        self.complaint.as_ref().is_none_or(|earlier| {
            earlier.accuser != accuser || class == Class::Rejected && earlier.class != Class::Rejected
        })
    }

    pub fn tries(&self, next_at: Time) -> Tries {
        Tries { attempts: self.attempts, waits: self.waits, next_at }
    }

    /// Goes on from an earlier owner's tries. Its evidence is not ours, so this message must fail here to be given up.
    pub fn inherit(&mut self, tries: Tries) {
        self.kind = Try::Retry;
        self.attempts = tries.attempts;
        self.waits = tries.waits;
        self.note_error("it failed before a restart or a rebalance".into());
    }

    pub fn note_error(&mut self, error: Arc<str>) {
        self.last_error = Some(error);
    }

    pub fn note_write_error(&mut self, error: &str) {
        self.write_error = Some(error.into());
    }

    pub fn refused_at(&self) -> Option<u64> {
        self.refused_at
    }

    /// Gives `refused_at`.
    pub fn note_refused_reply(&mut self, successes: u64) -> u64 {
        *self.refused_at.get_or_insert(successes)
    }

    /// The app was too busy for it.
    pub fn note_put_off(&mut self, failure: &Failure) {
        self.kind = Try::Retry;
        self.note_error(failure.summary.clone());
    }

    pub fn note_suspect(&mut self, failure: &Failure) {
        self.kind = Try::Suspect;
        self.note_error(failure.summary.clone());
    }

    /// A batch of this length failed as a whole. That may have been any of its messages' doing, so it is no failure of this
    /// one's. Halving finds whose it was.
    pub fn note_batch_failure(&mut self, failure: &Failure, len: usize) {
        if self.complaint.is_none() {
            self.kind = Try::Split;
        }
        self.batch_limit = len.div_ceil(2);
        self.note_error(failure.summary.clone());
    }

    pub fn note_app_failure(&mut self, failure: &Failure, moment: Moment) {
        let stays_suspect = self.kind == Try::Suspect && failure.class == Class::Broken;
        if !stays_suspect {
            self.kind = Try::Retry;
        }
        let is_rejection = matches!(failure.class, Class::Rejected | Class::SurelyRejected);
        let reason = if is_rejection { Reason::Rejected } else { Reason::AttemptsExhausted };
        let Failure { summary, excerpt, .. } = failure;
        let detail = if excerpt.is_empty() { summary.to_string() } else { format!("{summary}: {excerpt}") };
        self.complain(Accuser::App, failure, Defect::new(reason, detail), moment);
    }

    pub fn note_codec_failure(&mut self, codec: Codec, failure: &Failure, defect: Defect, moment: Moment) {
        self.complain(Accuser::Codec(codec), failure, defect, moment);
    }

    fn complain(&mut self, accuser: Accuser, failure: &Failure, defect: Defect, moment: Moment) {
        self.note_error(failure.summary.clone());
        let earlier = self.complaint.as_ref().filter(|_| !self.is_first_failure(accuser, failure.class));
        let (first, failures) =
            earlier.map_or((moment, 1), |earlier| (earlier.first, earlier.failures.saturating_add(1)));
        self.complaint = Some(Complaint { accuser, class: failure.class, defect, first, failures });
    }

    pub fn spend_attempt(&mut self) {
        self.attempts = self.attempts.saturating_add(1);
    }

    /// It is tried afresh. Its first failure is kept, so that the success that ends the outage is a witness.
    pub fn void_attempts(&mut self) {
        self.attempts = 0;
    }

    /// The next backoff, before jitter.
    pub fn next_wait(&mut self, first: Duration, longest: Duration) -> Duration {
        let wait = first.saturating_mul(1 << self.waits.min(30)).min(longest);
        self.waits = self.waits.saturating_add(1);
        wait
    }

    pub fn give_up(&mut self, defect: Defect) {
        // One that is given up in an outage has spent no attempt, but its dead letter should tell of its tries.
        if let Some(complaint) = self.complaint.take().filter(|complaint| complaint.accuser == Accuser::App)
            && self.attempts == 0
        {
            self.attempts = complaint.failures;
        }
        self.given_up_for = Some(defect);
    }

    pub fn skip(&mut self, discard: bool) {
        self.is_discarded |= discard;
        self.give_up(Defect::skipped());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(class: Class) -> Failure {
        Failure::new(class, "status")
    }

    fn at(sent: u64) -> Moment {
        Moment { sent, strong_from: sent + 5 }
    }

    fn first(history: &History) -> Option<Moment> {
        history.complaint().map(|complaint| complaint.first)
    }

    #[test]
    fn a_429_is_no_failure() {
        let mut history = History::NONE;
        history.note_put_off(&failure(Class::Later(None)));
        assert_eq!((history.kind(), first(&history)), (Try::Retry, None));
    }

    #[test]
    fn the_first_failure_is_kept_until_a_rejection_makes_a_new_accusation() {
        let mut history = History::NONE;
        history.note_app_failure(&failure(Class::Failed), at(10));
        history.note_app_failure(&failure(Class::TimedOut), at(20));
        assert_eq!(first(&history), Some(at(10)));
        history.note_app_failure(&failure(Class::Rejected), at(30));
        history.note_app_failure(&failure(Class::Rejected), at(40));
        assert_eq!(first(&history), Some(at(30)));
    }

    #[test]
    fn a_batch_that_fails_is_halved_and_is_held_against_none_of_its_messages() {
        let mut history = History::NONE;
        history.note_batch_failure(&failure(Class::Rejected), 5);
        assert_eq!((history.kind(), history.batch_limit(), first(&history)), (Try::Split, 3, None));
    }

    #[test]
    fn a_suspect_stays_one_until_the_app_survives_it() {
        let mut history = History::NONE;
        history.note_suspect(&failure(Class::Broken));
        history.note_app_failure(&failure(Class::Broken), at(1));
        assert_eq!((history.kind(), history.batch_limit()), (Try::Suspect, 1));
        history.note_app_failure(&failure(Class::Failed), at(2));
        assert_eq!(history.kind(), Try::Retry);
    }

    #[test]
    fn waits_double_up_to_the_longest() {
        let mut history = History::NONE;
        let waits = [(); 4].map(|()| history.next_wait(Duration::from_secs(1), Duration::from_secs(5)).as_secs());
        assert_eq!(waits, [1, 2, 4, 5]);
    }
}
