//! The one way through: records from the consumer into the engine, its actions out, their outcomes back in.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{Instant, Sleep};

use super::event::Event;
use super::jobs::Jobs;
use super::reading::Reader;
use super::{notices, setup};
use crate::app::{App, Workers};
use crate::config::Settings;
use crate::engine::{Action, Commit, CommitResult, Engine, Time};
use crate::intake::Intake;
use crate::kafka::{self, Connector, Consumer, Position, Rebalance};
use crate::replay::Replay;
use crate::telemetry::{Metrics, may_log, summarise_repeats};

/// The loop turns at least this often, which keeps the group's poll interval.
const TICK: Duration = Duration::from_secs(1);
/// Bytes read in one turn before the workers have theirs. With few, records are still in the CPU's cache when they are sent.
const TURN_BYTES: usize = 256 << 10;
/// What each record counts for in a turn, beside its bytes.
const RECORD_COST: usize = 256;

pub(super) struct Pipeline {
    pub engine: Engine,
    pub reader: Reader,
    pub app: Arc<App>,
    pub jobs: Arc<Jobs>,
    pub metrics: Metrics,
    /// For the owner to answer, in order.
    rebalances: VecDeque<Rebalance>,
    /// The time of this turn.
    now: Time,
    /// Whether the consumer's queue of records, and that of all else, may have something.
    records_waiting: bool,
    control_waiting: bool,
    workers: Workers<Event>,
    events: UnboundedReceiver<Event>,
    started: Instant,
    next_tick: Time,
    timer: Pin<Box<Sleep>>,
}

impl Pipeline {
    pub fn new(settings: &Settings, connector: &Arc<Connector>, replay: Option<&Replay>) -> anyhow::Result<Self> {
        let app = Arc::new(App::new(settings, replay)?);
        let (sender, events) = unbounded_channel();
        let jobs = Arc::new(Jobs::new(settings, connector, replay.cloned(), sender.clone()));
        let intake = Intake { routes: app.routes.clone(), assembler: jobs.assembler.clone(), replay: replay.cloned() };
        Ok(Self {
            engine: Engine::new(setup::rules(settings, app.targets.len(), replay), fastrand::u64(..)),
            reader: Reader::new(intake, sender.clone()),
            jobs,
            workers: Workers::new(app.clone(), sender),
            app,
            metrics: Metrics::new()?,
            rebalances: VecDeque::new(),
            now: Time::ZERO,
            records_waiting: false,
            control_waiting: false,
            events,
            started: Instant::now(),
            next_tick: Time::ZERO,
            timer: Box::pin(tokio::time::sleep(TICK)),
        })
    }

    pub fn set_consumer(&mut self, consumer: Option<Arc<Consumer>>) {
        self.engine.handle_commit(|_| CommitResult::Refused, self.now);
        self.reader.set_consumer(consumer);
        self.rebalances.clear();
        self.wake();
    }

    fn wake(&mut self) {
        self.records_waiting = true;
        self.control_waiting = true;
    }

    pub fn next_rebalance(&mut self) -> Option<Rebalance> {
        self.rebalances.pop_front()
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn instant(&self) -> std::time::Instant {
        (self.started + self.now).into_std()
    }

    /// Does all that can be done now. `wait` follows.
    pub fn turn(&mut self) -> anyhow::Result<()> {
        self.now = self.started.elapsed();
        // A turn that comes a little early serves as the tick, which spares an idle sidecar a wake-up.
        if self.now + TICK / 2 >= self.next_tick {
            self.next_tick = self.now + TICK;
            self.control_waiting = true;
            summarise_repeats();
        }
        let Some(consumer) = self.reader.consumer().cloned() else {
            self.records_waiting = false;
            self.act_on_all();
            return Ok(());
        };
        if std::mem::take(&mut self.control_waiting) {
            while let Some(event) = consumer.poll_control() {
                self.handle_kafka(event)?;
            }
        }
        self.reader.look_at_disk();
        let mut read = 0;
        loop {
            while read < TURN_BYTES && self.can_read() {
                match consumer.poll_records(Duration::ZERO) {
                    Some(event) => read += self.handle_kafka(event)?,
                    None => {
                        self.records_waiting = false;
                        self.engine.handle_idle(self.now);
                    }
                }
            }
            self.act_on_all();
            if read >= TURN_BYTES || !self.can_read() {
                return Ok(());
            }
        }
    }

    fn can_read(&self) -> bool {
        self.records_waiting && self.reader.is_ready(self.now) && self.engine.wants_records()
    }

    /// Waits for something to happen, and tells the engine. It may be cancelled.
    pub async fn wait(&mut self) {
        self.reader.steer();
        let mut event = None;
        if self.can_read() {
            tokio::task::yield_now().await;
        } else {
            let deadline =
                self.started + self.engine.poll_timeout().map_or(self.next_tick, |time| time.min(self.next_tick));
            if self.timer.deadline() != deadline {
                self.timer.as_mut().reset(deadline);
            }
            event = poll_fn(|context| match self.events.poll_recv(context) {
                Poll::Pending => self.timer.as_mut().poll(context).map(|()| None),
                event => event,
            })
            .await;
        }
        self.now = self.started.elapsed();
        while let Some(next) = event.take().or_else(|| self.events.try_recv().ok()) {
            self.handle(next);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Wake => self.wake(),
            Event::Steered(consumer, result) => self.reader.steered(&consumer, result),
            Event::Answered(answered) => {
                self.workers.release(&answered);
                self.metrics.answered(&answered.answer, self.now - answered.request.sent_at);
                self.engine.handle_answer(answered.request, &answered.answer, self.now);
            }
            Event::Decoded(results) => {
                results.into_iter().for_each(|(ticket, result)| self.engine.handle_decoded(ticket, result, self.now));
            }
            Event::Produced(ticket, result) => self.engine.handle_produced(ticket, result, self.now),
        }
    }

    /// Gives the bytes that it read.
    fn handle_kafka(&mut self, event: kafka::Event) -> anyhow::Result<usize> {
        match event {
            kafka::Event::Record(fetched) => {
                return Ok(RECORD_COST + self.reader.take_record(&fetched, &mut self.engine, self.now));
            }
            kafka::Event::End(end) => self.reader.take_end(&end, &mut self.engine, self.now),
            kafka::Event::Rebalance(rebalance) => self.rebalances.push_back(rebalance),
            kafka::Event::Committed(refused) => self.handle_commit(&refused),
            kafka::Event::Trouble(error) if may_log("kafka: consumer") => tracing::error!("kafka: {error}"),
            kafka::Event::Trouble(_) => {}
            kafka::Event::Fatal(error) => anyhow::bail!("fatal Kafka error: {error}"),
        }
        Ok(0)
    }

    fn act_on_all(&mut self) {
        while let Some(action) = self.engine.poll_action(self.now) {
            self.act(action);
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Send(request) => self.workers.send(request),
            Action::Decode(messages) => self.jobs.decode(messages),
            Action::Produce(letter) => self.jobs.dead_letter(*letter),
            Action::Commit(commits) => self.commit(&commits),
            Action::Pause(id) => self.reader.set_paused(id, true),
            Action::Resume(id) => self.reader.set_paused(id, false),
            Action::Seek(id, place) => self.reader.seek(id, place),
            Action::Notify(notice) => notices::log(&notice, &self.app),
        }
    }

    fn commit(&mut self, commits: &[Commit]) {
        let offsets = commits.iter().map(|commit| (&*commit.topic_partition, commit.bookmark, &*commit.metadata));
        // When an assignment is lost, the revoke that follows says which partitions are; it need not be all.
        let consumer = self.reader.consumer().filter(|consumer| !consumer.assignment_lost());
        if consumer.is_none_or(|consumer| consumer.commit(offsets).is_err()) {
            self.engine.handle_commit(|_| CommitResult::Refused, self.now);
        }
    }

    fn handle_commit(&mut self, refused: &[(Position, CommitResult)]) {
        if let Some((Position { topic_partition, error: Some(error), .. }, result)) = refused.first() {
            match result {
                CommitResult::MetadataTooLarge => {
                    tracing::warn!(%topic_partition, "the broker refuses the ledger (offset.metadata.max.bytes); a restart may repeat more");
                }
                _ if error.is_group_in_use() => tracing::debug!(%topic_partition, %error, "a commit met a rebalance"),
                _ if may_log("commit refused") => {
                    tracing::warn!(%topic_partition, %error, "a commit was refused; it will be made again")
                }
                _ => {}
            }
        }
        let refused: std::collections::HashMap<_, _> =
            refused.iter().map(|(position, result)| (&position.topic_partition, *result)).collect();
        self.engine.handle_commit(
            |topic_partition| refused.get(topic_partition).copied().unwrap_or(CommitResult::Accepted),
            self.now,
        );
    }
}
