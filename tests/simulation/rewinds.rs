//! Logs that lose their end, which takes an unclean election on a real cluster.

use std::time::Duration;

use outrigger::engine::ledger::{self, Identity};
use outrigger::engine::{Action, Arrival, Bookmark, Engine, PartitionId, Route, Shape, Wanted};
use outrigger::payload::{Origin, Record};

const NOW: Duration = Duration::ZERO;

/// An engine that inherits offset 10 as pending, and 11 to 4,999 as settled.
fn heir() -> (Engine, PartitionId) {
    let mut engine = Engine::new(crate::plan::rules(&mut fastrand::Rng::with_seed(1)), 1);
    let origin = Origin { topic: "topic".into(), partition: 0 };
    let identity = Identity::new("cluster", &origin, 7);
    let metadata = ledger::encode(identity, 10, std::iter::once(11..5000));
    let (id, start) = engine.assign(origin, identity, Some((Bookmark::at(10), metadata.as_bytes())));
    assert_eq!(start, Some(10));
    (engine, id)
}

fn read(engine: &mut Engine, id: PartitionId, offset: i64) {
    let (shape, route) = (Shape::Plain(Record::default().at(offset, None)), Some(Route::default()));
    engine.handle_record(
        id,
        Arrival {
            offset,
            timestamp: None,
            leader_epoch: None,
            origin: None,
            key: None,
            route,
            wanted: Wanted::Yes,
            shape,
        },
        NOW,
    );
}

fn seeks(engine: &mut Engine) -> Vec<Option<i64>> {
    let actions = std::iter::from_fn(|| engine.poll_action(NOW));
    actions
        .filter_map(
            |action| if let Action::Seek(_, offset) = action { Some(offset.map(|place| place.offset)) } else { None },
        )
        .collect()
}

fn pending(engine: &Engine) -> usize {
    engine.partitions(NOW).map(|partition| partition.pending).sum()
}

#[test]
fn a_log_that_ends_inside_the_ledger_discards_it() {
    let (mut engine, id) = heir();
    (10..100).for_each(|offset| read(&mut engine, id, offset));
    assert_eq!(pending(&engine), 1);
    engine.handle_end(id, 100);
    assert_eq!(seeks(&mut engine), [Some(10)]);
    (10..101).for_each(|offset| read(&mut engine, id, offset));
    assert_eq!(pending(&engine), 91);
}

#[test]
fn a_jump_back_goes_on_from_the_lowest_pending_offset() {
    let (mut engine, id) = heir();
    [10, 5000, 5001, 5002, 5001].into_iter().for_each(|offset| read(&mut engine, id, offset));
    assert_eq!(seeks(&mut engine), [Some(10)]);
}
