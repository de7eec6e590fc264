//! The life of the sidecar: wait for the app, join, consume, drain, leave.

mod orders;
mod rebalance;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::pipeline::Pipeline;
use super::publish::Publisher;
use super::reading::Start;
use super::selection::Selection;
use super::survey::{Survey, warn_of_topics};
use super::{blocking, group};
use crate::admin::{Command, Drain, Handle};
use crate::config::{Settings, StartFrom, TopicPattern};
use crate::engine::Time;
use crate::kafka::{self, Connector, Consumer};
use crate::telemetry::repeating;
use rebalance::Answering;

/// How often log ends, topic ids and credential files are looked at. Just under two ticks, so that it rides on one.
const SURVEY_INTERVAL: Duration = Duration::from_millis(1900);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
const JOIN_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// No consumer.
    Out,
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

enum Done {
    Prepared,
    LookedUp(Vec<Start>),
    Surveyed(Result<Survey, kafka::Error>),
    Warned,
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
    /// Made with replaced certificates, to take over after a drain.
    successor: Option<Consumer>,
    /// The present consumer's; they end with it.
    tasks: JoinSet<Done>,
    answering: Option<Answering>,
    /// `None` while it is a member.
    joining_since: Option<Time>,
    next_survey: Time,
    surveying: bool,
    kafka_available: bool,
    /// Only until it first joins: after that, a topic with no commits was made again, and is read from its start.
    starts_from_latest: bool,
}

impl Member {
    pub fn new(settings: Arc<Settings>) -> anyhow::Result<(Self, Handle)> {
        let connector = Connector::new(&settings);
        let mut pipeline = Pipeline::new(&settings, &connector, Selection::All)?;
        if settings.workers.paused {
            pipeline.engine.pause();
        }
        let ((sender, commands), (drain, drain_watch)) = (mpsc::unbounded_channel(), watch::channel(Drain::None));
        let member = Self {
            starts_from_latest: settings.kafka.start_from == StartFrom::Latest,
            publisher: Arc::new(Publisher::sharing(&settings, &connector, pipeline.jobs.assembler.clone())),
            settings,
            connector,
            pipeline,
            commands,
            drain,
            phase: Phase::Out,
            goal: Goal::Consume,
            successor: None,
            tasks: JoinSet::new(),
            answering: None,
            joining_since: Some(Time::ZERO),
            next_survey: Time::ZERO,
            surveying: false,
            kafka_available: false,
        };
        Ok((member, Handle { commands: sender, drain: drain_watch }))
    }

    pub fn publisher(&self) -> Arc<Publisher> {
        self.publisher.clone()
    }

    /// Runs until `stop` ends and the drain after it is over.
    pub async fn run(mut self, stop: impl Future<Output = ()> + Send + 'static) -> anyhow::Result<()> {
        let mut stop = tokio::spawn(stop);
        loop {
            self.pipeline.turn()?;
            if self.answer_rebalance()? || self.advance()? {
                continue;
            }
            if (self.phase, self.goal) == (Phase::Out, Goal::Exit) {
                return Ok(());
            }
            if self.pipeline.now >= self.next_survey {
                self.look_around();
            }
            tokio::select! {
                biased;
                _ = &mut stop, if self.goal != Goal::Exit => self.aim(Goal::Exit),
                Some(command) = self.commands.recv() => self.obey(command),
                Some(done) = self.tasks.join_next() => self.finish(done?)?,
                () = self.pipeline.wait() => {}
            }
        }
    }

    fn aim(&mut self, goal: Goal) {
        if self.goal != goal && self.goal != Goal::Exit {
            tracing::info!("{}", ["joining again", "draining", "stopping"][goal as usize]);
            self.goal = goal;
            self.drain.send_replace(match (goal, self.phase) {
                (Goal::Consume, _) => Drain::None,
                (_, Phase::Out) => Drain::Over,
                _ => Drain::Begun,
            });
        }
    }

    /// Moves to the next phase if it is time. True if it did.
    fn advance(&mut self) -> anyhow::Result<bool> {
        let stays = self.goal == Goal::Consume && self.successor.is_none();
        let now = self.pipeline.now;
        match self.phase {
            Phase::Out if self.goal == Goal::Consume => self.connect()?,
            Phase::Preparing if !stays => self.disconnect(),
            Phase::Consuming if !stays => {
                let ids: Vec<_> = self.pipeline.assignment.ids().collect();
                self.pipeline.engine.revoke(&ids, now);
                self.phase = Phase::Draining;
            }
            Phase::Draining if self.pipeline.engine.partitions(now).next().is_none() => self.leave(),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn connect(&mut self) -> anyhow::Result<()> {
        let consumer =
            self.successor.take().map_or_else(|| Consumer::member(&self.connector, self.pipeline.waker()), Ok);
        let consumer = Arc::new(consumer.context("cannot make the Kafka consumer")?);
        self.pipeline.set_consumer(Some(consumer.clone()));
        let prepared =
            group::prepare(self.settings.clone(), consumer.clone(), self.pipeline.app.clone(), self.starts_from_latest);
        self.tasks.spawn(async {
            prepared.await;
            Done::Prepared
        });
        let settings = self.settings.clone();
        self.tasks.spawn(async move {
            group::ask("cannot reach Kafka", &consumer, move |client| warn_of_topics(&settings, client)).await;
            Done::Warned
        });
        self.phase = Phase::Preparing;
        Ok(())
    }

    fn leave(&mut self) {
        let Some(consumer) = self.pipeline.consumer.clone().filter(|consumer| consumer.close().is_ok()) else {
            return self.disconnect();
        };
        self.tasks.spawn(async move {
            let began = std::time::Instant::now();
            while !consumer.is_closed() && began.elapsed() < LEAVE_TIMEOUT {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            Done::Left
        });
        self.phase = Phase::Leaving;
    }

    fn disconnect(&mut self) {
        self.pipeline.set_consumer(None);
        (self.tasks, self.answering, self.surveying) = (JoinSet::new(), None, false);
        (self.phase, self.joining_since) = (Phase::Out, Some(self.pipeline.now));
        if self.goal != Goal::Consume {
            tracing::info!("drained, and out of the group");
            self.drain.send_replace(Drain::Over);
        }
    }

    fn finish(&mut self, done: Done) -> anyhow::Result<()> {
        let (now, Some(consumer)) = (self.pipeline.now, self.pipeline.consumer.clone()) else { return Ok(()) };
        match done {
            Done::Prepared => {
                consumer
                    .subscribe(self.settings.kafka.topics.iter().map(TopicPattern::subscription))
                    .context("cannot subscribe to kafka.topics")?;
                tracing::info!(group = self.settings.kafka.group, "the app is up; joining the group");
                (self.phase, self.joining_since, self.starts_from_latest) = (Phase::Consuming, Some(now), false);
            }
            Done::LookedUp(starts) => self.take_assignment(&consumer, starts)?,
            Done::Surveyed(survey) => {
                match (&survey, self.kafka_available) {
                    (Ok(survey), _) => survey.tell(&mut self.pipeline.engine, now),
                    (Err(error), true) => tracing::error!(%error, "Kafka does not answer"),
                    (Err(_), false) => {}
                }
                (self.surveying, self.kafka_available) = (false, survey.is_ok());
            }
            Done::Warned => {}
            Done::Left => self.disconnect(),
        }
        Ok(())
    }

    fn look_around(&mut self) {
        let now = self.pipeline.now;
        // While no record comes, the fetch itself shows that the logs' ends have not moved.
        let engine = &self.pipeline.engine;
        let quiet = engine.idle_since().is_some_and(|since| now > since + SURVEY_INTERVAL)
            && engine.is_idle()
            && engine.partial_messages() == 0;
        self.next_survey = now + SURVEY_INTERVAL * if quiet && !engine.is_paused() { 2 } else { 1 };
        let change = self.connector.look_for_change();
        let consumer = self.pipeline.consumer.clone();
        if change.password {
            match consumer.as_ref().map_or(Ok(()), |consumer| consumer.client.reload_password(&self.connector)) {
                Ok(()) => {
                    tracing::info!("using the replaced password");
                    self.connector.renew_clients();
                }
                Err(error) => tracing::error!(%error, "cannot use the replaced password"),
            }
        }
        // librdkafka reads certificates only when a client is made.
        if change.certificates || change.password && self.successor.is_some() {
            match Consumer::member(&self.connector, self.pipeline.waker()) {
                Ok(successor) => {
                    tracing::info!("the certificates were replaced; draining, then joining with the new ones");
                    self.successor = Some(successor);
                    self.connector.renew_clients();
                }
                Err(error) => {
                    tracing::error!(%error, "cannot use the replaced certificates; going on with the old ones")
                }
            }
        }
        let waited_long = self.joining_since.is_some_and(|since| now > since + JOIN_PATIENCE);
        if self.phase == Phase::Consuming && waited_long && repeating("not in the group") {
            tracing::error!(
                "still not in the group; `outrigger check --connect` may say why (kafka.protocol: consumer needs Kafka 4)"
            );
        }
        if let Some(consumer) = consumer
            && !std::mem::replace(&mut self.surveying, true)
        {
            let survey = Survey::of(&self.pipeline.engine, now);
            self.tasks.spawn(blocking(move || Done::Surveyed(survey.make(&consumer.client))));
        }
    }
}
