//! The offset tracker against a naive model.

use std::collections::BTreeSet;

use outrigger::engine::ledger::{self, Identity};
use outrigger::engine::offsets::Offsets;
use outrigger::payload::TopicPartition;
use proptest::prelude::*;

fn identity() -> Identity {
    Identity::new("cluster", &TopicPartition { topic: "topic".into(), partition: 0 }, 1)
}

/// What the next owner starts with.
fn handed_over(offsets: &Offsets<()>) -> Offsets<()> {
    let commit = offsets.commit().unwrap();
    let metadata = ledger::encode(identity(), commit, offsets.settled());
    assert!(metadata.len() < 4096);
    Offsets::new(Some(commit), ledger::decode(identity(), commit, metadata.as_bytes()).unwrap().settled)
}

#[derive(Clone, Debug)]
enum Step {
    Read,
    Settle(prop::sample::Index),
    HandOver,
}

proptest! {
    #![proptest_config(crate::config(400))]

    #[test]
    fn it_agrees_with_a_naive_model(
        log in prop::collection::btree_set(0..400_i64, 1..150),
        steps in prop::collection::vec(prop_oneof![8 => Just(Step::Read), 6 => any::<prop::sample::Index>().prop_map(Step::Settle), 1 => Just(Step::HandOver)], 0..600),
    ) {
        let mut offsets = Offsets::new(Some(0), Vec::new());
        let (mut unsettled, mut pending) = (log.clone(), BTreeSet::new());
        for step in steps {
            match step {
                Step::Read => match log.range(offsets.position().unwrap()..).next() {
                    None => offsets.advance(400),
                    Some(&offset) => {
                        prop_assert_eq!(offsets.read(offset), unsettled.contains(&offset));
                        if unsettled.contains(&offset) {
                            offsets.hold(offset, ());
                            pending.insert(offset);
                        }
                    }
                },
                Step::Settle(index) if !pending.is_empty() => {
                    let offset = *pending.iter().nth(index.index(pending.len())).unwrap();
                    offsets.settle(offset);
                    pending.remove(&offset);
                    unsettled.remove(&offset);
                }
                Step::Settle(_) => {}
                Step::HandOver => (offsets, pending) = (handed_over(&offsets), BTreeSet::new()),
            }
            let commit = offsets.commit().unwrap();
            prop_assert_eq!(log.range(commit..).next(), unsettled.first(), "the first record from the commit on is the lowest unsettled");
            prop_assert!(pending.first().is_none_or(|&first| first == commit));
            prop_assert!(offsets.pending().map(|(offset, ())| offset).eq(pending.iter().copied()));
        }
    }
}

proptest! {
    #![proptest_config(crate::config(24))]

    #[test]
    fn whatever_settles_after_the_ledger_was_full_it_still_fits(seed: u64, gap in prop::sample::select(vec![1, 3, 100, 1 << 30]), keep_one_in in 1..6_u8) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut offsets, mut next, mut pending) = (Offsets::new(Some(0), Vec::new()), 0, Vec::new());
        while !offsets.ledger_is_full(false) {
            offsets.read(next);
            offsets.hold(next, ());
            if random.u8(..keep_one_in) == 0 { pending.push(next) } else { offsets.settle(next) }
            next += random.i64(1..=gap);
        }
        prop_assert!(pending.len() > 300);
        for _ in 0..4 {
            prop_assert!(handed_over(&offsets).settled().eq(offsets.settled()));
            pending.extract_if(.., |_| random.u8(..3) == 0).for_each(|offset| offsets.settle(offset));
        }
    }
}
