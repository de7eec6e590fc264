//! The prefetch as a whole, between a client that fetches as librdkafka does and an engine that is stopped by hand.

use std::collections::BTreeMap;

use super::*;
use crate::engine::Rules;
use crate::engine::ledger::Identity;
use crate::intake::Incoming;
use crate::payload::{Record, TopicPartition};

const FETCH: u64 = 10_000;
/// On a shelf each takes 1,192 bytes.
const VALUE: [u8; 1000] = [0; 1000];

struct Run {
    prefetch: Prefetch,
    engine: Engine,
    ids: Vec<PartitionId>,
    positions: BTreeMap<PartitionId, i64>,
    /// The partitions of which the broker has more.
    backlogs: Vec<PartitionId>,
    now: Time,
}

impl Run {
    fn new(partitions: i32, room: u64) -> Self {
        let (mut prefetch, mut engine) = (Prefetch::with_room(room, Some(FETCH)), Engine::new(Rules::default(), 1));
        let assign = |partition| {
            let name = TopicPartition { topic: "orders".into(), partition };
            let id = engine.assign(name.clone(), Identity::new("", &name, 0), None);
            prefetch.add(id);
            id
        };
        let ids = (0..partitions).map(assign).collect();
        Self { prefetch, engine, ids, positions: BTreeMap::new(), backlogs: Vec::new(), now: Time::ZERO }
    }

    /// Brings this many records of one partition, and gives what the client is told then.
    fn refill(&mut self, partition: usize, count: usize) -> Vec<Steer> {
        let id = self.ids[partition];
        let position = self.positions.entry(id).or_default();
        let next = || {
            let record = Record::new(None, Some(&VALUE), std::iter::empty()).at(*position, None);
            *position += 1;
            Some((id, Item::Record(Incoming { record, leader_epoch: Some(3), is_readable: true }), 1))
        };
        self.prefetch.refill(
            std::iter::from_fn(next).take(count),
            |id| self.backlogs.contains(&id).then_some(i64::MAX),
            self.now,
        );
        self.steers()
    }

    fn steers(&mut self) -> Vec<Steer> {
        let mut steers = Vec::new();
        self.prefetch.steer(&self.engine, |steer| steers.push(steer));
        self.prefetch.check_invariants();
        steers
    }

    /// The partition and offset of all that the engine is offered.
    fn take_all(&mut self) -> Vec<(usize, i64)> {
        let taken = std::iter::from_fn(|| self.prefetch.take(&mut self.engine, self.now));
        taken
            .map(|(id, item)| (self.ids.iter().position(|&own| own == id).unwrap(), item.record().unwrap().offset))
            .collect()
    }
}

#[test]
fn partitions_are_offered_in_turn_and_a_stopped_one_is_passed_over() {
    let mut run = Run::new(3, 1 << 20);
    (0..3).for_each(|partition| assert_eq!(run.refill(partition, 2), []));
    run.prefetch.set_stopped(run.ids[1], true);
    assert_eq!(run.take_all(), [(0, 0), (2, 0), (0, 1), (2, 1)]);
}

#[test]
fn nothing_is_taken_from_the_client_while_every_partition_is_stopped() {
    let mut run = Run::new(1, 1 << 20);
    run.prefetch.set_stopped(run.ids[0], true);
    assert_eq!(run.prefetch.refill_at(), None);
}

#[test]
fn a_slow_partition_holds_up_a_refill_for_a_moment_and_is_then_paused_with_all_its_records_kept() {
    let mut run = Run::new(2, 1 << 20);
    let slow = run.ids[0];
    run.prefetch.set_stopped(slow, true);
    assert_eq!((run.refill(0, 10), run.prefetch.refill_at()), (vec![], Some(PATIENCE)));
    run.now = PATIENCE;
    assert_eq!((run.refill(0, 10), run.prefetch.refill_at()), (vec![Steer::Pause(slow)], Some(Time::ZERO)));
    run.prefetch.set_stopped(slow, false);
    assert_eq!(run.steers(), []);
    assert_eq!(run.take_all().len(), 20);
    assert!(matches!(run.steers()[..], [Steer::Resume(_), Steer::Seek(..)]));
}

#[test]
fn behind_a_slow_engine_a_backlog_is_paused_so_that_the_others_are_fetched_and_is_resumed_before_it_runs_dry() {
    let mut run = Run::new(2, 1 << 20);
    let greedy = run.ids[0];
    run.backlogs.push(greedy);
    assert_eq!((run.refill(0, 11), run.prefetch.refill_at()), (vec![], None));
    run.prefetch.take(&mut run.engine, run.now);
    assert_eq!(run.prefetch.refill_at(), Some(SLOW_AFTER));
    run.now = SLOW_AFTER;
    assert_eq!(run.refill(0, 10), [Steer::Pause(greedy)]);
    let taken = std::iter::from_fn(|| run.steers().is_empty().then(|| run.prefetch.take(&mut run.engine, run.now)));
    assert_eq!(taken.count(), 15);
}

#[test]
fn when_the_shelves_overflow_the_longest_is_cut_and_the_others_are_left_alone() {
    let mut run = Run::new(4, 100_000);
    (0..3).for_each(|partition| run.prefetch.set_stopped(run.ids[partition], true));
    [(0, 4), (1, 41), (2, 39)].into_iter().for_each(|(partition, count)| drop(run.refill(partition, count)));
    run.refill(3, 0);
    (0..3).for_each(|partition| run.prefetch.set_stopped(run.ids[partition], false));
    let taken = run.take_all();
    assert_eq!([0, 1, 2].map(|partition| taken.iter().filter(|(own, _)| *own == partition).count()), [4, 10, 39]);
}

#[test]
fn a_seek_empties_the_shelf_and_no_refill_may_come_before_it_is_made() {
    let mut run = Run::new(1, 1 << 20);
    run.refill(0, 5);
    run.prefetch.seek(run.ids[0]);
    assert!(!run.prefetch.has_ready() && run.prefetch.needs_steering());
    assert_eq!(run.steers(), [Steer::Seek(run.ids[0], None)]);
}

#[test]
fn a_new_client_fetches_from_where_the_shelf_ends_and_the_engine_hears_of_it_there() {
    let mut run = Run::new(1, 1 << 20);
    run.refill(0, 2);
    run.prefetch.start_again(FETCH, run.now);
    let next = run.prefetch.next_to_fetch(run.ids[0], &run.engine);
    assert_eq!(next, Some(Bookmark { offset: 2, leader_epoch: Some(3) }));
    let items: Vec<_> = std::iter::from_fn(|| Some(run.prefetch.take(&mut run.engine, run.now)?.1)).collect();
    assert!(matches!(items[..], [Item::Record(_), Item::Record(_), Item::NewClient]));
}
