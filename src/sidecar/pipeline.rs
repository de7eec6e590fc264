//! The one way through: records from the consumer into the engine, its actions out, their outcomes back in.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, Sleep};

use super::jobs::Jobs;
use super::reading::Assignment;
use super::selection::Selection;
use super::steering::{Change, Steering, make_changes};
use super::{blocking, notices, setup};
use crate::app::{Answered, App, Replaying, Workers};
use crate::config::Settings;
use crate::engine::{Action, Commit, CommitResult, Engine, MessageId, Time};
use crate::kafka::{self, Connector, Consumer, Position, Rebalance};
use crate::payload::{AssemblyError, Whole};
use crate::telemetry::{Metrics, may_log, summarise_repeats};

/// The loop turns at least this often, which keeps the group's poll interval.
const TICK: Duration = Duration::from_secs(1);
/// Bytes read in one turn before the workers have theirs.
const TURN_BYTES: usize = 1 << 20;
/// How long reading waits for the disk. After that, records that need the spill are left to Kafka.
const DISK_PATIENCE: Duration = Duration::from_secs(2);

pub(super) enum Event {
    /// One of the consumer's queues is no longer empty, or the disk has caught up a little.
    Wake,
    /// This consumer has made its changes.
    Steered(Arc<Consumer>, anyhow::Result<()>),
    Answered(Answered),
    Assembled(Vec<(MessageId, Result<Whole, AssemblyError>)>),
    DeadLettered(MessageId, Result<(), String>),
}

impl From<Answered> for Event {
    fn from(answered: Answered) -> Self {
        Self::Answered(answered)
    }
}

pub(super) struct Pipeline {
    pub engine: Engine,
    pub app: Arc<App>,
    pub jobs: Arc<Jobs>,
    pub metrics: Metrics,
    pub assignment: Assignment,
    /// For the owner to answer, in order.
    pub rebalances: VecDeque<Rebalance>,
    /// The time of this turn.
    pub now: Time,
    pub(super) consumer: Option<Arc<Consumer>>,
    pub(super) steering: Steering,
    /// A change that the consumer could not make, for the owner to judge.
    pub(super) steering_failure: Option<anyhow::Error>,
    /// Since when records have waited for the disk.
    pub(super) disk_behind_since: Option<Time>,
    records_waiting: bool,
    control_waiting: bool,
    workers: Workers<Event>,
    sender: UnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
    started: Instant,
    next_tick: Time,
    timer: Pin<Box<Sleep>>,
}

impl Pipeline {
    pub fn new(settings: &Settings, connector: &Arc<Connector>, selection: Selection) -> anyhow::Result<Self> {
        let replaying = match selection {
            Selection::All => Replaying::No,
            Selection::Stretch { .. } => Replaying::Run(format!("{:016x}", fastrand::u64(..))),
            Selection::DeadLetters { .. } => Replaying::DeadLetters,
        };
        let is_replay = replaying != Replaying::No;
        let app = Arc::new(App::new(settings, replaying)?);
        let (sender, events) = unbounded_channel();
        Ok(Self {
            engine: Engine::new(setup::rules(settings, app.targets.len(), is_replay), fastrand::u64(..)),
            jobs: Arc::new(Jobs::new(settings, connector, selection, sender.clone())),
            workers: Workers::new(app.clone(), sender.clone()),
            app,
            metrics: Metrics::new()?,
            assignment: Assignment::default(),
            rebalances: VecDeque::new(),
            now: Time::ZERO,
            consumer: None,
            steering: Steering::default(),
            steering_failure: None,
            disk_behind_since: None,
            records_waiting: false,
            control_waiting: false,
            sender,
            events,
            started: Instant::now(),
            next_tick: Time::ZERO,
            timer: Box::pin(tokio::time::sleep(TICK)),
        })
    }

    /// For a new consumer to call when it has something.
    pub fn waker(&self) -> impl Fn() + Send + Sync + use<> {
        let sender = self.sender.clone();
        move || drop(sender.send(Event::Wake))
    }

    pub fn set_consumer(&mut self, consumer: Option<Arc<Consumer>>) {
        self.engine.handle_commit(|_| CommitResult::Refused, self.now);
        (self.consumer, self.assignment) = (consumer, Assignment::default());
        (self.records_waiting, self.control_waiting) = (true, true);
        (self.steering, self.steering_failure) = (Steering::default(), None);
        self.rebalances.clear();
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
        if std::mem::take(&mut self.control_waiting) {
            while let Some(event) = self.consumer.as_ref().and_then(|consumer| consumer.poll_control()) {
                self.handle_kafka(event)?;
            }
        }
        self.disk_behind_since.take_if(|_| !self.jobs.assembler.store.is_behind());
        let mut read = 0;
        loop {
            while read < TURN_BYTES && self.can_read() {
                match self.consumer.as_ref().and_then(|consumer| consumer.poll_records(Duration::ZERO)) {
                    Some(event) => read += self.handle_kafka(event)?,
                    None => {
                        self.records_waiting = false;
                        self.engine.handle_idle(self.now);
                    }
                }
            }
            while let Some(action) = self.engine.poll_action(self.now) {
                self.act(action);
            }
            if read >= TURN_BYTES || !self.can_read() {
                return Ok(());
            }
        }
    }

    fn can_read(&self) -> bool {
        let waits_for_disk = self.disk_behind_since.is_some_and(|since| self.now < since + DISK_PATIENCE);
        self.records_waiting && self.steering.is_settled() && !waits_for_disk && self.engine.wants_records()
    }

    fn steer(&mut self) {
        if let Some(changes) = self.steering.begin()
            && let Some(consumer) = self.consumer.clone()
        {
            let sender = self.sender.clone();
            tokio::spawn(blocking(move || {
                let result = make_changes(&consumer, changes);
                let _ended = sender.send(Event::Steered(consumer, result));
            }));
        }
    }

    /// Waits for something to happen, and tells the engine. It may be cancelled.
    pub async fn wait(&mut self) {
        self.steer();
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
            Event::Wake => (self.records_waiting, self.control_waiting) = (true, true),
            Event::Steered(consumer, result) => {
                if self.consumer.as_ref().is_some_and(|current| Arc::ptr_eq(current, &consumer)) {
                    self.steering.finish();
                    self.steering_failure = result.err();
                }
            }
            Event::Answered(answered) => {
                self.workers.release(&answered);
                self.metrics.answered(&answered.answer, self.now - answered.request.sent_at);
                self.engine.handle_answer(answered.request, &answered.answer, self.now);
            }
            Event::Assembled(results) => {
                results.into_iter().for_each(|(id, result)| self.engine.handle_assembled(id, result, self.now));
            }
            Event::DeadLettered(id, result) => self.engine.handle_dead_letter(id, result, self.now),
        }
    }

    /// Gives the bytes that it read.
    fn handle_kafka(&mut self, event: kafka::Event) -> anyhow::Result<usize> {
        match event {
            kafka::Event::Record(fetched) => return Ok(self.take_record(&fetched)),
            kafka::Event::End(end) => self.take_end(&end),
            kafka::Event::Rebalance(rebalance) => self.rebalances.push_back(rebalance),
            kafka::Event::Committed(refused) => self.handle_commit(&refused),
            kafka::Event::Trouble(error) if may_log("kafka: consumer") => tracing::error!("kafka: {error}"),
            kafka::Event::Trouble(_) => {}
            kafka::Event::Fatal(error) => anyhow::bail!("fatal Kafka error: {error}"),
        }
        Ok(0)
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Send(request) => self.workers.send(request),
            Action::Assemble(messages) => self.jobs.assemble(messages),
            Action::DeadLetter(letter) => self.jobs.dead_letter(*letter),
            Action::Commit(commits) => self.commit(&commits),
            Action::Pause(id) => self.set_paused(id, true),
            Action::Resume(id) => self.set_paused(id, false),
            Action::Seek(id, place) => {
                if let Some(origin) = self.assignment.origin(id) {
                    self.steering.push(Change::Seek(origin.clone(), place));
                }
            }
            Action::Notify(notice) => notices::log(&notice, &self.app),
        }
    }

    fn commit(&mut self, commits: &[Commit]) {
        let result = match &self.consumer {
            _ if matches!(self.jobs.selection, Selection::Stretch { .. }) => CommitResult::Accepted,
            Some(consumer) if !consumer.assignment_lost() => {
                match consumer
                    .commit(commits.iter().map(|commit| (&*commit.origin, commit.bookmark, &*commit.metadata)))
                {
                    Ok(()) => return,
                    Err(_) => CommitResult::Refused,
                }
            }
            // The revoke that follows says which partitions are lost; it need not be all.
            _ => CommitResult::Refused,
        };
        self.engine.handle_commit(|_| result, self.now);
    }

    fn handle_commit(&mut self, refused: &[(Position, CommitResult)]) {
        if let Some((Position { origin, error: Some(error), .. }, result)) = refused.first() {
            match result {
                CommitResult::MetadataTooLarge => {
                    tracing::warn!(%origin, "the broker refuses the ledger (offset.metadata.max.bytes); a restart may repeat more");
                }
                _ if error.is_group_in_use() => tracing::debug!(%origin, %error, "a commit met a rebalance"),
                _ if may_log("commit refused") => {
                    tracing::warn!(%origin, %error, "a commit was refused; it will be made again")
                }
                _ => {}
            }
        }
        let refused: std::collections::HashMap<_, _> =
            refused.iter().map(|(position, result)| (&position.origin, *result)).collect();
        self.engine.handle_commit(|origin| refused.get(origin).copied().unwrap_or(CommitResult::Accepted), self.now);
    }
}
