//! The ledger's format.

use std::ops::Range;

use outrigger::engine::ledger::{Identity, Retry, decode, encode, encode_with_retries};
use outrigger::payload::TopicPartition;
use proptest::prelude::*;

fn identity(cluster: &str, topic: &str, partition: i32, topic_id: u128) -> Identity {
    Identity::new(cluster, &TopicPartition { topic: topic.into(), partition }, topic_id)
}

fn own() -> Identity {
    identity("cluster", "orders", 3, 1)
}

fn ledgers(most_runs: usize) -> impl Strategy<Value = (i64, Vec<Range<i64>>)> {
    let run = || prop_oneof![1..4_i64, 1..100_000_i64, 1..1_i64 << 40];
    (0..1_i64 << 60, prop::collection::vec((run(), run()), 0..most_runs)).prop_map(|(offset, runs)| {
        let ranges = runs.into_iter().scan(offset, |end, (pending, settled)| {
            *end += pending + settled;
            Some(*end - settled..*end)
        });
        (offset, ranges.collect())
    })
}

/// A stored format: this text must keep its meaning in every later version.
#[test]
fn version_1_is_read_and_written_as_documented() {
    let text = "or1:9bbc7bc3:10:WAAGGoA:928a68bc";
    assert_eq!(encode(own(), 10, [12..13, 14..100_014].into_iter()), text);
    assert_eq!(decode(own(), 10, text.as_bytes()).unwrap().settled, [12..13, 14..100_014]);
}

/// Release 0.1.0 committed this on Kafka 4.4, with offsets 5 and 17 of 40 pending.
#[test]
fn a_ledger_that_the_first_release_wrote_is_read_and_written_alike() {
    let (own, text) = (
        identity("AM-Qfe84TQWmuhPL_U6RdA", "orders", 0, 0x4df6da70_90854acb_8b1661a0_cee2dcde),
        "or1:7db40964:5:i4W:bda6cc4c",
    );
    let ledger = decode(own, 5, text.as_bytes()).unwrap();
    assert!(!own.differs_from(ledger.topic) && ledger.retries.is_empty());
    assert_eq!(ledger.settled, [6..17, 18..40]);
    assert_eq!(encode_with_retries(own, 5, ledger.settled.into_iter(), 1_800_000_000, std::iter::empty()), text);
}

/// A stored format too.
#[test]
fn version_2_is_read_and_written_as_documented() {
    let (text, retry) =
        ("or2:9bbc7bc3:10:U:1800000000:RCgA4R:68af17c5", Retry { attempts: 3, waits: 4, due: 1_800_003_600 });
    assert_eq!(encode_with_retries(own(), 10, std::iter::once(12..13), 1_800_000_000, [(11, retry)].into_iter()), text);
    assert_eq!(decode(own(), 10, text.as_bytes()).unwrap().retries, [(11, retry)].into());
}

proptest! {
    #![proptest_config(crate::config(300))]

    #[test]
    fn retries_take_only_the_room_that_the_runs_leave(
        (offset, settled) in ledgers(400),
        retries in prop::collection::btree_map(0..1_i64 << 30, (0..20_u32, any::<u32>(), 0..3_000_000_u64), 0..400),
    ) {
        let date = 1_800_000_000;
        let retries: Vec<_> = retries.into_iter().map(|(at, (attempts, waits, due))| (offset + at, Retry { attempts, waits, due: date + due })).collect();
        let text = encode_with_retries(own(), offset, settled.iter().cloned(), date, retries.iter().copied());
        let read = decode(own(), offset, text.as_bytes()).unwrap();
        prop_assert_eq!(read.settled, decode(own(), offset, encode(own(), offset, settled.into_iter()).as_bytes()).unwrap().settled);
        let read: Vec<_> = read.retries.into_iter().collect();
        prop_assert!(text.len() < 4096 && retries.starts_with(&read) && (read == retries || text.len() > 3950));
    }

    #[test]
    fn it_is_read_back_or_cut_to_fit((offset, settled) in ledgers(1200)) {
        let text = encode(own(), offset, settled.iter().cloned());
        prop_assert!(text.len() < 4096 && text.bytes().all(|byte| byte.is_ascii_graphic()));
        let read = decode(own(), offset, text.as_bytes()).unwrap().settled;
        prop_assert!(settled.starts_with(&read) && (read == settled || text.len() > 3950));
    }

    #[test]
    fn it_speaks_only_of_its_own_offset_and_partition((offset, settled) in ledgers(10)) {
        let text = encode(own(), offset, settled.into_iter());
        prop_assert_eq!(decode(own(), offset + 1, text.as_bytes()), None);
        for other in [identity("mirror", "orders", 3, 1), identity("cluster", "refunds", 3, 1), identity("cluster", "orders", 4, 1)] {
            prop_assert_eq!(decode(other, offset, text.as_bytes()), None);
        }
        let made_again = identity("cluster", "orders", 3, 2);
        prop_assert!(made_again.differs_from(decode(made_again, offset, text.as_bytes()).unwrap().topic));
    }

    #[test]
    fn damage_is_noticed((offset, settled) in ledgers(10), place: prop::sample::Index, flip in 1..=255_u8) {
        let mut text = encode(own(), offset, settled.into_iter()).into_bytes();
        let place = place.index(text.len());
        prop_assert_eq!(decode(own(), offset, &text[..place]), None);
        text[place] ^= flip;
        prop_assert_eq!(decode(own(), offset, &text), None);
    }

    #[test]
    fn any_runs_under_a_right_checksum_give_rising_ranges_or_nothing(runs in "[A-Za-z0-9_-]{0,30}|A{0,14}[A-Za-z0-9_-]{0,30}", offset in 0..i64::MAX) {
        let text = format!("or1:00000000:{offset}:{runs}:");
        let text = format!("{text}{:08x}", crc32fast::hash(format!("cluster/orders/3/{text}").as_bytes()));
        let settled = decode(own(), offset, text.as_bytes()).map_or(Vec::new(), |ledger| ledger.settled);
        prop_assert!([offset].into_iter().chain(settled.iter().flat_map(|range| [range.start, range.end])).is_sorted_by(|a, b| a < b));
    }
}
