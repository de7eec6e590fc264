//! The delivery as a whole, against an app that answers at once, and a broker that is slower to take dead letters.

use slotmap::SlotMap;

use super::*;
use crate::engine::events::{Answer, Class, Failure, Request};
use crate::engine::rules::Ordering;

struct Run {
    delivery: Delivery,
    partition: PartitionId,
    tickets: SlotMap<Ticket, usize>,
    now: Time,
    delivered: Vec<usize>,
    dead: Vec<usize>,
    requests: usize,
    /// Messages with keys of their own, which are read only when the delivery wants them.
    backlog: usize,
}

impl Run {
    /// Messages are known by their place in `keys`.
    fn new(rules: Rules, keys: impl IntoIterator<Item = usize>) -> Self {
        let (mut delivery, partition) = (Delivery::new(rules, 1), SlotMap::with_key().insert(()));
        delivery.add_partition(partition, Message::sample(partition, "", 0).topic_partition);
        let (tickets, delivered, dead) = (SlotMap::with_key(), Vec::new(), Vec::new());
        let mut run = Self { delivery, partition, tickets, now: Time::ZERO, delivered, dead, requests: 0, backlog: 0 };
        keys.into_iter().for_each(|key| run.add(key));
        run
    }

    fn add(&mut self, key: usize) {
        let ticket = self.tickets.insert(self.tickets.len());
        self.delivery.admit(ticket, Message::sample(self.partition, &key.to_string(), 1), None, self.now);
    }

    /// `app` gives a message's failure, if any. A batch fails as a whole.
    fn for_seconds(&mut self, seconds: u64, mut app: impl FnMut(usize) -> Option<Class>) {
        let (end, mut timers, mut open) = (self.now + Time::from_secs(seconds), Timers::default(), VecDeque::new());
        let mut writing = VecDeque::new();
        while self.now < end {
            while self.backlog > 0 && self.delivery.is_hungry() {
                self.backlog -= 1;
                self.add(self.tickets.len());
            }
            timers.start_poll(self.now);
            match self.delivery.poll_action(false, &mut timers) {
                Some(Action::Send(request)) => open.push_back(request),
                Some(Action::Produce(letter)) => {
                    self.dead.push(self.tickets[letter.ticket]);
                    writing.push_back(letter.ticket);
                }
                Some(_) => {}
                None if let Some(request) = open.pop_front() => self.answer(request, &mut app),
                None if let Some(ticket) = writing.pop_front() => self.delivery.produced(ticket, Ok(()), self.now),
                None => self.now = timers.next_wake().unwrap_or(end),
            }
            // It walks every message.
            if self.tickets.len() < 1000 {
                self.delivery.check_invariants(|_| true);
            }
        }
    }

    fn answer(&mut self, request: Request, app: impl FnMut(usize) -> Option<Class>) {
        let numbers: Vec<_> = request.parcels.iter().map(|parcel| self.tickets[parcel.ticket]).collect();
        let failure = numbers.iter().copied().find_map(app).map(|class| Failure::new(class, format!("{class:?}")));
        if failure.is_none() {
            self.delivered.extend(numbers);
        }
        self.requests += 1;
        self.delivery.answered(request, &failure.map_or(Answer::Done, Answer::Failed), self.now);
    }
}

fn rejecting(is_bad: impl Fn(usize) -> bool) -> impl Fn(usize) -> Option<Class> {
    move |number| is_bad(number).then_some(Class::Rejected)
}

#[test]
fn a_lone_bad_record_is_a_dead_letter_at_once() {
    let mut run = Run::new(Rules::default(), [0]);
    run.for_seconds(1, rejecting(|_| true));
    assert_eq!((run.dead, run.requests), (vec![0], 1));
}

#[test]
fn a_bad_deploy_makes_no_dead_letters_and_its_end_delivers_everything() {
    let mut run = Run::new(Rules::default(), 0..100);
    run.for_seconds(600, rejecting(|_| true));
    assert_eq!((run.dead.len(), run.delivery.outages().len()), (0, 1));
    run.for_seconds(40, |_| None);
    assert_eq!((run.delivered.len(), run.delivery.outages().len()), (100, 0));
}

#[test]
fn an_app_that_comes_back_and_rejects_the_first_record_is_believed() {
    let mut run = Run::new(Rules::default(), [0; 5]);
    run.for_seconds(10, |_| Some(Class::Unreachable));
    run.for_seconds(6, rejecting(|number| number == 0));
    assert_eq!((run.dead, run.delivered), (vec![0], vec![1, 2, 3, 4]));
}

#[test]
fn the_allowance_digs_through_a_run_of_bad_records_in_every_lane() {
    let mut run = Run::new(Rules::default(), (0..700).map(|number| number % 100));
    run.for_seconds(60, rejecting(|number| number < 500));
    assert_eq!((run.dead.len(), run.delivered.len()), (500, 200));
}

#[test]
fn the_allowance_keeps_to_one_lane_before_an_outage_too() {
    let mut run = Run::new(Rules::default(), (0..30).map(|number| number % 3));
    run.for_seconds(60, rejecting(|number| number < 24));
    assert_eq!((run.dead.len(), run.delivered.len()), (24, 6));
}

#[test]
fn a_run_longer_than_the_allowance_waits_for_an_operator() {
    let mut run = Run::new(Rules { ordering: Ordering::Partition, ..Rules::default() }, 0..13);
    run.for_seconds(600, rejecting(|number| number < 12));
    assert_eq!((run.dead.len(), &*run.delivery.outages()[0].latest), (9, "Rejected"));
    run.delivery.resume(run.now);
    run.for_seconds(1, rejecting(|number| number < 12));
    assert_eq!((run.dead.len(), run.delivered), (12, vec![12]));
}

#[test]
fn ending_a_pause_vouches_for_nothing() {
    let mut run = Run::new(Rules::default(), 0..30);
    run.for_seconds(60, rejecting(|_| true));
    run.delivery.pause();
    run.delivery.resume(run.now);
    run.for_seconds(60, rejecting(|_| true));
    assert_eq!((run.dead.len(), run.delivery.outages().len()), (0, 1));
}

#[test]
fn bad_records_in_a_batch_are_found_by_halving() {
    let mut run = Run::new(Rules { batch_records: 100, ..Rules::default() }, 0..100);
    run.for_seconds(1, rejecting(|number| (40..60).contains(&number)));
    assert_eq!((run.dead.len(), run.delivered.len(), run.delivery.outages().len()), (20, 80, 0));
}

#[test]
fn a_run_of_bad_batches_early_in_a_backlog_is_no_outage_wherever_it_lies() {
    for first_bad in (500..1000).step_by(100) {
        let mut run = Run::new(Rules { batch_records: 100, ..Rules::default() }, 0..0);
        run.backlog = 3000;
        run.for_seconds(1, rejecting(|number| number == 0 || (first_bad..first_bad + 500).contains(&number)));
        assert_eq!((run.dead.len(), run.delivery.outages().len()), (501, 0), "from {first_bad}");
    }
}

#[test]
fn a_bad_deploy_in_the_middle_of_a_split_is_an_outage() {
    let mut run = Run::new(Rules { batch_records: 100, ..Rules::default() }, 0..100);
    let mut successes = 0;
    run.for_seconds(60, |number| {
        successes += usize::from(number >= 50);
        (number < 50 || successes > 20).then_some(Class::Rejected)
    });
    assert_eq!((run.dead.len(), run.delivery.outages().len()), (0, 1));
}

#[test]
fn a_rollback_is_no_witness_for_what_the_bad_deploy_rejected_while_batches_were_split() {
    let mut run = Run::new(Rules { batch_records: 100, ..Rules::default() }, 0..500);
    let mut requests = 0;
    run.for_seconds(60, |_| {
        requests += 1;
        (requests < 800).then_some(Class::Rejected)
    });
    run.for_seconds(600, |_| None);
    assert_eq!((run.dead.len(), run.delivered.len()), (0, 500));
}

#[test]
fn one_batch_that_fails_in_every_part_is_an_outage() {
    let mut run = Run::new(Rules { batch_records: 100, ..Rules::default() }, 0..90);
    run.for_seconds(1, |_| Some(Class::Failed));
    assert_eq!(run.delivery.outages().len(), 1);
}

#[test]
fn a_revoke_leaves_a_waiting_verdict_to_the_next_owner() {
    let mut run = Run::new(Rules { rate_limit: Some(0.1), ..Rules::default() }, 0..2);
    run.for_seconds(1, rejecting(|_| true));
    run.delivery.stop_sending(&[run.partition]);
    run.for_seconds(60, rejecting(|_| true));
    assert_eq!((run.dead.len(), run.requests), (0, 1));
}

#[test]
fn of_the_messages_that_were_open_at_a_crash_only_its_cause_is_blamed() {
    let mut run = Run::new(Rules { attempts: 3, ..Rules::default() }, 0..8);
    let mut answers = 0;
    run.for_seconds(60, |number| {
        answers += 1;
        (answers <= 8 || number == 3).then_some(Class::Broken)
    });
    assert_eq!((run.dead, run.delivered.len(), run.requests), (vec![3], 7, 8 + 7 + 3));
}

#[test]
fn an_earlier_owners_backoff_is_waited_out_unless_it_is_longer_than_any_of_ours() {
    for (stored, expected) in [(100, 100), (7200, 300)] {
        let mut run = Run::new(Rules::default(), []);
        let (ticket, tries) =
            (run.tickets.insert(0), Tries { attempts: 1, waits: 1, next_at: Time::from_secs(stored) });
        run.delivery.admit(ticket, Message::sample(run.partition, "key", 1), Some(tries), run.now);
        run.for_seconds(expected - 1, |_| panic!("it is sent too soon"));
        assert_eq!(run.now, Time::from_secs(expected));
        run.for_seconds(1, |_| None);
        assert_eq!(run.delivered, [0]);
    }
}

#[test]
fn probes_obey_the_backoff() {
    let ten_minutes = Duration::from_secs(600);
    let mut run = Run::new(Rules { backoff: ten_minutes, max_backoff: ten_minutes, ..Rules::default() }, 0..12);
    run.for_seconds(200, |_| Some(Class::Failed));
    assert_eq!(run.requests, 12);
}
