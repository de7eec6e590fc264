//! Whose fault a failure is: the message's, or that of the app or codec that failed it.
//!
//! A bad record and a bad deploy give the same answer, so an answer alone proves nothing. What tells them apart is
//! whether other messages get through. This file is the whole rule, as one function of plain facts.

use crate::engine::events::Class;

/// A success that shows that the app or codec worked after it had failed a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Witness {
    None,
    /// It was sent after the request that failed, but before that failure came back. The app may have seen the two in
    /// the other order, so it is only relied on when no better one will come.
    Weak,
    /// It was sent after the failure came back.
    Strong,
}

/// How things stood with the app or codec when it failed the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Working,
    /// It is in an outage, or the request dates from one.
    InDoubt,
    /// It is in an outage that no untried message is left to probe, and this message holds back some that could.
    InDoubtAndBlocking,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Case {
    pub class: Class,
    pub has_attempts_left: bool,
    pub standing: Standing,
    pub witness: Witness,
    /// An untried message is open, queued or about to be read.
    pub witness_is_coming: bool,
    /// A few messages may be given up with no witness, or a lone bad record on a quiet topic would wait for ever.
    pub allowance_covers_it: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    GiveUp,
    GiveUpFromAllowance,
    /// Ask again when there is news.
    AwaitWitness,
    Retry,
    /// Too many have failed with no success between them to blame them all.
    BeginOutage,
}

/// In an outage a failure says nothing of the message. One that was alone when the app died is the exception, since
/// such a message causes its own outages.
pub(super) fn spends_attempt(class: Class, standing: Standing) -> bool {
    standing == Standing::Working || matches!(class, Class::SurelyRejected | Class::Broken)
}

pub(super) fn judge(case: Case) -> Verdict {
    if case.class == Class::SurelyRejected {
        return Verdict::GiveUp;
    }
    if case.class != Class::Rejected && case.has_attempts_left {
        return Verdict::Retry;
    }
    let needs_no_witness = case.class == Class::Broken || case.standing == Standing::InDoubtAndBlocking;
    if needs_no_witness && case.allowance_covers_it {
        return Verdict::GiveUpFromAllowance;
    }
    if case.standing != Standing::Working {
        return Verdict::Retry;
    }
    match case.witness {
        Witness::Strong => Verdict::GiveUp,
        _ if case.witness_is_coming => Verdict::AwaitWitness,
        Witness::Weak => Verdict::GiveUp,
        Witness::None if case.allowance_covers_it => Verdict::GiveUpFromAllowance,
        Witness::None => Verdict::BeginOutage,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REJECTED: Case = Case {
        class: Class::Rejected,
        has_attempts_left: true,
        standing: Standing::Working,
        witness: Witness::None,
        witness_is_coming: false,
        allowance_covers_it: true,
    };
    const FAILED: Case = Case { class: Class::Failed, ..REJECTED };
    const EXHAUSTED: Case = Case { has_attempts_left: false, ..FAILED };

    #[test]
    fn while_the_app_works_a_witness_or_the_allowance_gives_a_message_up() {
        for accused in [REJECTED, EXHAUSTED] {
            let busy = Case { witness_is_coming: true, ..accused };
            assert_eq!(judge(Case { witness: Witness::Strong, ..busy }), Verdict::GiveUp);
            assert_eq!(judge(Case { witness: Witness::Weak, ..busy }), Verdict::AwaitWitness);
            assert_eq!(judge(busy), Verdict::AwaitWitness);
            assert_eq!(judge(Case { witness: Witness::Weak, ..accused }), Verdict::GiveUp);
            assert_eq!(judge(accused), Verdict::GiveUpFromAllowance);
            assert_eq!(judge(Case { allowance_covers_it: false, ..accused }), Verdict::BeginOutage);
        }
        assert_eq!(judge(Case { witness: Witness::Strong, ..FAILED }), Verdict::Retry);
    }

    #[test]
    fn in_an_outage_only_a_message_that_blocks_the_probes_is_given_up() {
        for accused in [REJECTED, EXHAUSTED] {
            let blocking = Case { standing: Standing::InDoubtAndBlocking, ..accused };
            assert_eq!(
                judge(Case { standing: Standing::InDoubt, witness: Witness::Strong, ..accused }),
                Verdict::Retry
            );
            assert_eq!(judge(blocking), Verdict::GiveUpFromAllowance);
            assert_eq!(judge(Case { allowance_covers_it: false, ..blocking }), Verdict::Retry);
        }
        assert_eq!(judge(Case { standing: Standing::InDoubtAndBlocking, ..FAILED }), Verdict::Retry);
        assert!(!spends_attempt(Class::Failed, Standing::InDoubt));
    }

    #[test]
    fn a_message_that_kills_the_app_is_given_up_in_the_outage_that_it_causes() {
        let killer = Case { class: Class::Broken, standing: Standing::InDoubt, ..EXHAUSTED };
        assert!(spends_attempt(killer.class, killer.standing));
        assert_eq!(judge(Case { has_attempts_left: true, ..killer }), Verdict::Retry);
        assert_eq!(judge(killer), Verdict::GiveUpFromAllowance);
        assert_eq!(judge(Case { allowance_covers_it: false, ..killer }), Verdict::Retry);
    }

    #[test]
    fn an_app_that_is_sure_needs_no_proof() {
        let sure =
            Case { class: Class::SurelyRejected, standing: Standing::InDoubt, allowance_covers_it: false, ..REJECTED };
        assert_eq!(judge(sure), Verdict::GiveUp);
    }
}
