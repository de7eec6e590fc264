//! The life of the sidecar: wait for the app, join, consume, drain, leave.

mod orders;
mod rebalance;
mod routine;
mod watching;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::assignment::Start;
use super::findings::{Finding, examine_cluster, examine_spill};
use super::group;
use super::pipeline::Pipeline;
use super::publish::Publisher;
use super::setup::Mode;
use super::steering::Change;
use super::survey::{GroupSize, Survey};
use crate::admin::{Command, Drain, Handle, Pulse};
use crate::blocking::blocking;
use crate::config::{Settings, StartFrom};
use crate::engine::{PartitionId, Time};
use crate::kafka::{self, Connector, Consumer, Producer, Subscription};
use crate::payload::TopicPartition;
use crate::telemetry::{Rebalanced, may_log};
use routine::Routine;

/// How often log ends, topic ids and credential files are looked at. Just under two ticks, so that it rides on one.
const SURVEY_INTERVAL: Duration = Duration::from_millis(1900);
const REJOIN_PAUSE: Duration = Duration::from_secs(1);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// No consumer.
    Out,
    Connecting,
    Preparing,
    Consuming,
    Draining,
    Leaving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Goal {
    Consume,
    Drain,
    Exit,
}

/// The rebalance that is being answered.
enum Answering {
    Assign,
    Revoke(Vec<TopicPartition>, Vec<PartitionId>),
}

/// What a task of the present consumer has found.
enum Done {
    Connected(Result<Consumer, kafka::Error>),
    Prepared(Subscription),
    LookedUp(Vec<Start>),
    /// The right to one of the partitions went while they were being assigned.
    Forbidden,
    Surveyed(Result<Box<Survey>, kafka::Error>),
    Listed(Result<Subscription, kafka::Error>),
    Examined,
    Left,
}

pub struct Member {
    settings: Arc<Settings>,
    connector: Arc<Connector>,
    pipeline: Pipeline,
    publisher: Arc<Publisher>,
    commands: mpsc::UnboundedReceiver<Command>,
    drain: watch::Sender<Drain>,
    phase: Phase,
    goal: Goal,
    pulse: Pulse,
    /// Set to drain and then join afresh, with a new consumer.
    rejoins: bool,
    /// No new consumer is made before this time.
    connect_at: Time,
    /// Gives a consumer with replaced certificates, if there are any.
    credentials_check: JoinSet<Option<Consumer>>,
    /// Made with replaced certificates, to take over after a drain.
    successor: Option<Consumer>,
    subscribed: BTreeSet<Arc<str>>,
    group_size: GroupSize,
    /// The topics whose trouble has been logged.
    unreadable: BTreeSet<Arc<str>>,
    /// The present consumer's; they end with it.
    tasks: JoinSet<Done>,
    answering: Option<Answering>,
    /// A cooperative rebalance takes two rounds: partitions are revoked in the first, and get their new owners in the second.
    awaits_second_round: bool,
    /// `None` while it is a member.
    joining_since: Option<Time>,
    survey: Routine,
    listing: Routine,
    next_credentials_check: Time,
    kafka_available: bool,
    /// While it prepares: whether only Kafka is still waited for.
    app_is_up: Arc<AtomicBool>,
    /// Only until it first joins: after that, a topic with no commits was made again, and is read from its start.
    starts_from_latest: bool,
}

impl Member {
    pub fn new(settings: Arc<Settings>) -> anyhow::Result<(Self, Handle)> {
        let connector = Connector::new(&settings);
        let mut pipeline = Pipeline::new(&settings, &connector, Mode::Member)?;
        if settings.workers.paused {
            pipeline.engine.pause();
        }
        let ((sender, commands), (drain, drain_watch)) = (mpsc::unbounded_channel(), watch::channel(Drain::None));
        let pulse = Pulse::starting_now();
        let member = Self {
            starts_from_latest: settings.kafka.start_from == StartFrom::Latest,
            publisher: Arc::new(Publisher::sharing(
                &settings,
                Producer::new(connector.clone()),
                pipeline.decoder.assembler.clone(),
                pipeline.decoder.transcoder.as_deref(),
            )),
            settings,
            connector,
            pipeline,
            commands,
            drain,
            phase: Phase::Out,
            goal: Goal::Consume,
            pulse: pulse.clone(),
            rejoins: false,
            connect_at: Time::ZERO,
            credentials_check: JoinSet::new(),
            successor: None,
            subscribed: BTreeSet::new(),
            group_size: GroupSize::default(),
            unreadable: BTreeSet::new(),
            tasks: JoinSet::new(),
            answering: None,
            awaits_second_round: false,
            joining_since: Some(Time::ZERO),
            survey: Routine::default(),
            listing: Routine::default(),
            next_credentials_check: SURVEY_INTERVAL,
            kafka_available: false,
            app_is_up: Arc::default(),
        };
        Ok((member, Handle { commands: sender, drain: drain_watch, pulse }))
    }

    pub fn publisher(&self) -> Arc<Publisher> {
        self.publisher.clone()
    }

    /// Runs until `stop` ends and the drain after it is over.
    pub async fn run(mut self, stop: impl Future<Output = ()> + Send + 'static) -> anyhow::Result<()> {
        let mut stop = tokio::spawn(stop);
        loop {
            match self.pipeline.turn() {
                Err(error) if error.downcast_ref().is_some_and(kafka::Error::is_denied) => self.start_afresh(&error),
                result => result?,
            }
            self.pulse.beat(self.pipeline.instant());
            // On the way out of the group, nothing more is read.
            if let Some(error) = self.pipeline.take_failure().filter(|_| self.phase == Phase::Consuming) {
                return Err(error);
            }
            if self.answer_rebalance() || self.advance() {
                continue;
            }
            if (self.phase, self.goal) == (Phase::Out, Goal::Exit) {
                return Ok(());
            }
            self.look_around();
            tokio::select! {
                biased;
                _ = &mut stop, if self.goal != Goal::Exit => self.aim(Goal::Exit),
                Some(command) = self.commands.recv() => self.obey(command),
                Some(done) = self.tasks.join_next() => self.finish(done?)?,
                Some(successor) = self.credentials_check.join_next() => self.take_successor(successor?),
                () = self.pipeline.wait() => {}
            }
        }
    }

    fn aim(&mut self, goal: Goal) {
        if self.goal != goal && self.goal != Goal::Exit {
            match goal {
                Goal::Consume => tracing::info!("joining again"),
                Goal::Drain => tracing::info!("draining"),
                Goal::Exit => tracing::info!("stopping"),
            }
            self.goal = goal;
            self.drain.send_replace(match (goal, self.phase) {
                (Goal::Consume, _) => Drain::None,
                (_, Phase::Out) => Drain::Over,
                _ => Drain::Begun,
            });
        }
    }

    /// Moves to the next phase if it is time. True if it did.
    fn advance(&mut self) -> bool {
        let stays = self.goal == Goal::Consume && !self.rejoins;
        let now = self.pipeline.now();
        match self.phase {
            Phase::Out if self.goal == Goal::Consume && now >= self.connect_at => self.connect(),
            Phase::Connecting | Phase::Preparing if !stays => self.disconnect(),
            Phase::Consuming if !stays => {
                let ids: Vec<_> = self.pipeline.reader.assignment().ids().collect();
                self.pipeline.engine.revoke(&ids, now);
                self.phase = Phase::Draining;
            }
            Phase::Draining if self.pipeline.engine.partitions(now).next().is_none() => self.leave(),
            _ => return false,
        }
        true
    }

    fn connect(&mut self) {
        let (connector, waker, successor) = (self.connector.clone(), self.pipeline.waker(), self.successor.take());
        self.tasks.spawn(blocking(move || {
            Done::Connected(successor.map_or_else(|| Consumer::member(&connector, waker), Ok))
        }));
        self.rejoins = false;
        self.phase = Phase::Connecting;
    }

    fn prepare(&mut self, consumer: Arc<Consumer>) {
        self.pipeline.set_consumer(Some(consumer.clone()));
        self.app_is_up = Arc::default();
        let (app, app_is_up) = (self.pipeline.app.clone(), self.app_is_up.clone());
        let prepared = group::prepare(self.settings.clone(), consumer.clone(), app, app_is_up, self.starts_from_latest);
        self.tasks.spawn(async { Done::Prepared(prepared.await) });
        if let Some(replies) = self.pipeline.replies.clone() {
            tokio::spawn(blocking(move || replies.start()));
        }
        let (settings, connector) = (self.settings.clone(), self.connector.clone());
        self.tasks.spawn(async move {
            let for_spill = settings.clone();
            blocking(move || examine_spill(&for_spill)).await.log();
            let examine = move |client: &kafka::Client| examine_cluster(&settings, &connector, client);
            group::ask("cannot reach Kafka", &consumer, examine).await.iter().for_each(Finding::log);
            Done::Examined
        });
        self.phase = Phase::Preparing;
    }

    fn leave(&mut self) {
        let Some(consumer) = self.pipeline.consumer().cloned() else { return self.disconnect() };
        self.pipeline.change(Change::Close);
        self.tasks.spawn(async move {
            let began = std::time::Instant::now();
            while !consumer.is_closed() && began.elapsed() < LEAVE_TIMEOUT {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            Done::Left
        });
        self.phase = Phase::Leaving;
    }

    /// Under KIP-848 librdkafka gives up for good when the group is forbidden, though the right may be back in a moment.
    fn start_afresh(&mut self, error: &anyhow::Error) {
        if may_log("group forbidden") {
            tracing::error!("{error:#}; joining again once this user may read the group");
        }
        let ids: Vec<_> = self.pipeline.reader.assignment().ids().collect();
        if !ids.is_empty() {
            self.pipeline.metrics.rebalanced(Rebalanced::Lost);
        }
        self.pipeline.engine.lose(&ids, self.pipeline.now());
        self.disconnect();
        self.connect_at = self.pipeline.now() + REJOIN_PAUSE;
    }

    fn disconnect(&mut self) {
        self.pipeline.set_consumer(None);
        self.tasks = JoinSet::new();
        self.answering = None;
        self.awaits_second_round = false;
        self.survey = Routine::default();
        self.listing = Routine::default();
        self.subscribed.clear();
        self.phase = Phase::Out;
        self.joining_since = Some(self.pipeline.now());
        if self.goal != Goal::Consume {
            tracing::info!("drained, and out of the group");
            self.drain.send_replace(Drain::Over);
        }
    }

    fn finish(&mut self, done: Done) -> anyhow::Result<()> {
        match done {
            Done::Connected(consumer) => self.prepare(Arc::new(consumer.context("cannot make the Kafka consumer")?)),
            Done::Prepared(subscription) => {
                tracing::info!(group = self.settings.kafka.group, "the app is up; joining the group");
                self.phase = Phase::Consuming;
                self.joining_since = Some(self.pipeline.now());
                self.starts_from_latest = false;
                // The findings of the start name these.
                self.unreadable = subscription.unreadable.iter().map(|(name, _)| name.clone()).collect();
                self.take_listing(Ok(subscription));
            }
            Done::LookedUp(starts) => self.take_assignment(starts),
            Done::Forbidden => self.decline_assignment(),
            Done::Surveyed(survey) => self.take_survey(survey.map(|survey| *survey)),
            Done::Listed(subscription) => self.take_listing(subscription),
            Done::Examined => {}
            Done::Left => self.disconnect(),
        }
        Ok(())
    }
}
