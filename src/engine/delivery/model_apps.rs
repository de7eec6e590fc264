//! How busy the delivery keeps model apps, with the default settings and an endless backlog, on a virtual clock.

use std::collections::BTreeMap;
use std::time::Duration;

use slotmap::SlotMap;

use super::Delivery;
use crate::engine::events::{Action, Answer, Class, Failure, Request};
use crate::engine::handoff::{Demand, Message};
use crate::engine::ids::Time;
use crate::engine::rules::{Ordering, Rules};
use crate::engine::timers::Timers;

const SECONDS: f64 = 120.0;
const WORKERS: f64 = 64.0;

/// What a model app knows when a request comes.
struct Arrival {
    record: usize,
    now: f64,
    /// Requests that it has taken and not yet answered.
    busy: usize,
}

#[derive(Default)]
struct Outcome {
    taken: f64,
    refused: f64,
    /// The sum of the times that it spent on the requests that it took.
    seconds: f64,
}

/// `app` gives the seconds after which it answers with a success, or `None` for a 429 at once.
fn run(mut app: impl FnMut(Arrival) -> Option<f64>) -> Outcome {
    let mut delivery = Delivery::new(Rules { ordering: Ordering::None, ..Rules::default() }, 1);
    let (partition, mut tickets) = (SlotMap::with_key().insert(()), SlotMap::with_key());
    delivery.add_partition(partition, Message::sample(partition, "", 0).topic_partition);
    let mut open: BTreeMap<(Time, u64), (Request, Answer)> = BTreeMap::new();
    let (mut now, mut timers, mut outcome) = (Time::ZERO, Timers::default(), Outcome::default());
    while now.as_secs_f64() < SECONDS {
        while delivery.is_hungry() && delivery.untried(0) < 100 {
            delivery.admit(tickets.insert(tickets.len()), Message::sample(partition, "", 1), None, now);
        }
        timers.start_poll(now);
        match delivery.poll_action(false, &mut timers) {
            Some(Action::Send(request)) => {
                let busy = open.values().filter(|(_, answer)| matches!(answer, Answer::Done)).count();
                let seconds = app(Arrival { record: tickets[request.parcels[0].ticket], now: now.as_secs_f64(), busy });
                outcome.taken += f64::from(seconds.is_some());
                outcome.refused += f64::from(seconds.is_none());
                outcome.seconds += seconds.unwrap_or(0.0);
                let answer = seconds.map_or(Answer::Failed(Failure::new(Class::Later(None), "429")), |_| Answer::Done);
                open.insert(
                    (now + Duration::from_secs_f64(seconds.unwrap_or(0.001)), request.sequence),
                    (request, answer),
                );
            }
            Some(_) => {}
            None => {
                now = open.keys().next().map(|(time, _)| *time).into_iter().chain(timers.next_wake()).min().unwrap();
                if let Some(due) = open.first_entry().filter(|entry| entry.key().0 == now) {
                    let (request, answer) = due.remove();
                    delivery.answered(request, &answer, now);
                }
            }
        }
    }
    outcome
}

#[track_caller]
fn assert_busy(outcome: &Outcome, workers: f64, least: f64) {
    let busy = outcome.seconds / SECONDS / workers;
    assert!(busy >= least, "the app is busy for {busy:.2} of the time, and not {least}");
}

#[test]
fn records_that_are_always_refused_slow_no_others() {
    for one_in in [100, 20] {
        assert_busy(&run(|arrival| (arrival.record % one_in != 0).then_some(0.2)), WORKERS, 0.95);
    }
}

#[test]
fn refusals_at_random_are_no_overload() {
    for (share, least) in [(0.05, 0.95), (0.1, 0.9), (0.15, 0.9), (0.3, 0.9), (0.5, 0.9)] {
        let mut random = fastrand::Rng::with_seed(1);
        assert_busy(&run(|_| (random.f64() >= share).then_some(0.2)), WORKERS, least);
    }
}

#[test]
fn runs_of_slow_records_are_no_queue() {
    assert_busy(&run(|arrival| Some(if arrival.record / 300 % 2 == 0 { 0.01 } else { 1.0 })), WORKERS, 0.9);
}

#[test]
fn an_app_that_refuses_what_it_has_no_room_for_is_kept_full_and_seldom_refuses() {
    for capacity in [1, 2, 6, 40] {
        let outcome = run(|arrival| (arrival.busy < capacity).then_some(0.2));
        assert_busy(&outcome, capacity as f64, 0.9);
        let refused = outcome.refused / (outcome.taken + outcome.refused);
        assert!(
            refused < if capacity == 1 { 0.25 } else { 0.1 },
            "{refused} of its requests are refused at {capacity}"
        );
    }
}

#[test]
fn an_app_that_loses_most_of_its_capacity_is_not_taken_for_one_that_refuses_at_random() {
    let outcome = run(|arrival| (arrival.busy < if arrival.now < 2.0 { 64 } else { 6 }).then_some(0.2));
    assert!(outcome.refused / (outcome.taken + outcome.refused) < 0.15, "{} refusals", outcome.refused);
}

#[test]
fn an_app_that_gains_capacity_is_given_more() {
    let outcome = run(|arrival| (arrival.busy < if arrival.now < 10.0 { 4 } else { 64 }).then_some(0.2));
    assert_busy(&outcome, WORKERS, 0.8);
}

#[test]
fn an_app_with_a_queue_is_kept_full_and_its_queue_short() {
    let mut free_at = [0.0_f64; 4];
    let outcome = run(|arrival| {
        let worker = free_at.iter_mut().min_by(|one, other| one.total_cmp(other)).unwrap();
        *worker = worker.max(arrival.now) + 0.2;
        Some(*worker - arrival.now)
    });
    let mean_wait = outcome.seconds / outcome.taken - 0.2;
    assert!(outcome.taken * 0.2 / SECONDS / 4.0 > 0.99 && mean_wait < 0.4, "{mean_wait} s in its queue");
}
