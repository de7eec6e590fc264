//! The one way through: records from the consumer into the engine, its actions out, their outcomes back in.

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, UNIX_EPOCH};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, Sleep};

use super::dead_letters::DeadLetters;
use super::decoder::Decoder;
use super::event::{Event, waker};
use super::reading::{Reader, check};
use super::replies::{self, Committer, Replies};
use super::setup::Mode;
use super::steering::{Change, Steering};
use super::{notices, setup};
use crate::app::{Answered, App, Workers};
use crate::blocking::blocking;
use crate::config::Settings;
use crate::engine::{
    Action, Answer, Class, Commit, CommitResult, Dependency, Engine, Failure, NotDecoded, OutageStatus, Outcome,
    Request, Settlement, Ticket, Time, Write,
};
use crate::intake::Intake;
use crate::kafka::{self, Connector, Consumer, Position, Rebalance, epoch_millis};
use crate::payload::{TopicPartition, Whole};
use crate::registry::Registry;
use crate::telemetry::{Metrics, may_log, summarise_repeats};

/// The loop turns at least this often, which keeps the group's poll interval.
const TICK: Duration = Duration::from_secs(1);
const COMMIT_PATIENCE: Duration = Duration::from_secs(10);
/// Bytes read in one turn before the workers have theirs. With few, records are still in the CPU's cache when they are sent.
const TURN_BYTES: u64 = 256 << 10;

pub(super) struct Pipeline {
    pub engine: Engine,
    pub reader: Reader,
    pub app: Arc<App>,
    pub decoder: Arc<Decoder>,
    pub replies: Option<Arc<Replies>>,
    dead_letters: Arc<DeadLetters>,
    pub metrics: Metrics,
    /// The dead letters that the app has taken, for the owner to take away.
    pub replayed: Vec<Settlement>,
    /// In an inspection, each `Send` and `Produce`, for the owner to answer.
    pub kept: Option<Vec<Action>>,
    /// The group's member.
    member: Option<Steering>,
    /// When to warn that the open commit has had no answer.
    commit_overdue_at: Option<Time>,
    /// Why replies last had to wait for their encoding, and when.
    encoding_error: Option<(Arc<str>, Time)>,
    /// A change that a consumer could not make.
    failure: Option<anyhow::Error>,
    /// For the owner to answer, in order.
    rebalances: VecDeque<Rebalance>,
    /// The partitions that the open transaction commits.
    in_transaction: BTreeSet<Arc<TopicPartition>>,
    /// The time of this turn.
    now: Time,
    /// Whether a consumer may have something other than records.
    control_waiting: bool,
    workers: Workers<Event>,
    events: UnboundedReceiver<Event>,
    sender: UnboundedSender<Event>,
    started: Instant,
    next_tick: Time,
    timer: Pin<Box<Sleep>>,
}

impl Pipeline {
    pub fn new(settings: &Settings, connector: &Arc<Connector>, mode: Mode) -> anyhow::Result<Self> {
        let replay = mode.replay();
        let app = Arc::new(App::new(settings, replay)?);
        let (sender, events) = unbounded_channel();
        let decoder = Arc::new(Decoder::new(settings, connector, replay.cloned(), app.routes.clone(), sender.clone())?);
        let intake = Intake {
            routes: app.routes.clone(),
            assembler: decoder.assembler.clone(),
            transcoder: decoder.transcoder.clone(),
            replay: replay.cloned(),
        };
        let rules = setup::rules(settings, app.targets.len(), mode);
        let dead_letters = Arc::new(DeadLetters::new(settings, connector, decoder.rereading.clone()));
        let (store, max_size) = (decoder.assembler.store.clone(), settings.payload.max_size.0);
        Ok(Self {
            replies: Replies::new(settings, connector, &decoder, dead_letters.clone(), rules.exactly_once),
            dead_letters,
            engine: Engine::new(rules, fastrand::u64(..)),
            reader: Reader::new(settings, connector.clone(), intake, sender.clone()),
            decoder,
            workers: Workers::new(app.clone(), store, max_size, sender.clone()),
            sender,
            app,
            metrics: Metrics::new(settings.app.timeout.0)?,
            replayed: Vec::new(),
            kept: matches!(mode, Mode::Inspection(_)).then(Vec::new),
            member: None,
            commit_overdue_at: None,
            encoding_error: None,
            failure: None,
            rebalances: VecDeque::new(),
            in_transaction: BTreeSet::new(),
            now: Time::ZERO,
            control_waiting: false,
            events,
            started: Instant::now(),
            next_tick: Time::ZERO,
            timer: Box::pin(tokio::time::sleep(TICK)),
        })
    }

    /// Sets the group's member. There is a fetcher for as long as there is one.
    pub fn set_consumer(&mut self, consumer: Option<Arc<Consumer>>) {
        // A transaction outlives the member, and its end will be heard of.
        if !self.has_transactions() {
            self.engine.handle_commit(|_| CommitResult::Refused, self.now);
        }
        self.reader.reset(consumer.is_some());
        self.member = consumer.map(Steering::new);
        self.commit_overdue_at = None;
        self.failure = None;
        self.rebalances.clear();
        self.control_waiting = true;
    }

    fn has_transactions(&self) -> bool {
        self.replies.as_ref().is_some_and(|replies| replies.are_in_transactions())
    }

    pub fn consumer(&self) -> Option<&Arc<Consumer>> {
        self.member.as_ref().map(Steering::consumer)
    }

    /// For that consumer.
    pub fn change(&mut self, change: Change) {
        if let Some(member) = &mut self.member {
            member.push(change);
        }
    }

    pub fn registry(&self) -> Option<&Arc<Registry>> {
        self.decoder.transcoder.as_ref()?.registry.as_ref()
    }

    pub fn take_failure(&mut self) -> Option<anyhow::Error> {
        self.failure.take()
    }

    pub fn waker(&self) -> impl Fn() + Send + Sync + use<> {
        waker(&self.sender)
    }

    /// A partition that comes back waits for the end of our own transaction for it. Under KIP-848 a member that joins again may
    /// keep its id and epoch, so the group would still take that transaction's commit, after we had read the one before.
    pub fn next_rebalance(&mut self) -> Option<Rebalance> {
        self.rebalances.pop_front_if(|rebalance| match rebalance {
            Rebalance::Assign(assigned) => !assigned.iter().any(|name| self.in_transaction.contains(name)),
            Rebalance::Revoke(_) => true,
        })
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
            self.engine.set_date(UNIX_EPOCH.elapsed().unwrap_or_default(), self.started.elapsed());
            summarise_repeats();
            if self.commit_overdue_at.take_if(|time| self.now > *time).is_some() {
                tracing::warn!(
                    "a commit has had no answer for 10 s. Under kafka.protocol classic, it waits while another member \
                     finishes its requests for a rebalance"
                );
            }
        }
        if std::mem::take(&mut self.control_waiting) {
            for consumer in [self.consumer(), self.reader.fetcher.consumer()].map(Option::<&_>::cloned).iter().flatten()
            {
                while let Some(event) = consumer.poll_control(Duration::ZERO) {
                    self.handle_control(event)?;
                }
            }
        }
        self.reader.look_at_disk();
        let mut read = 0;
        loop {
            let mut has_run_dry = false;
            while read < TURN_BYTES && !has_run_dry && self.wants_records() {
                match self.reader.read(&mut self.engine, self.now)? {
                    Some(size) => read += size,
                    None => has_run_dry = true,
                }
            }
            if has_run_dry && !self.reader.prefetch.expects_more(self.now) {
                self.engine.handle_idle(self.now);
            }
            self.act_on_all();
            self.note_settlements();
            if read >= TURN_BYTES || !self.wants_records() || has_run_dry && !self.reader.prefetch.has_ready() {
                return Ok(());
            }
        }
    }

    fn note_settlements(&mut self) {
        let mut date = None;
        for settlement in self.engine.drain_settlements() {
            if let Some(timestamp) = settlement.timestamp {
                self.metrics.settled(*date.get_or_insert_with(epoch_millis) - timestamp);
            }
            if settlement.original_place.is_some() && settlement.outcome == Outcome::Delivered {
                self.replayed.push(settlement);
            }
        }
    }

    fn wants_records(&self) -> bool {
        self.reader.is_ready(self.now) && self.engine.wants_records()
    }

    /// Waits for something to happen, and tells the engine. It may be cancelled.
    pub async fn wait(&mut self) {
        self.reader.steer(&self.engine, self.now);
        self.member.iter_mut().for_each(|member| member.begin(&self.sender));
        let read_at = self.wants_records().then(|| self.reader.next_read_at(self.now)).flatten();
        let mut event = None;
        if read_at.is_some_and(|time| time <= self.now) {
            tokio::task::yield_now().await;
        } else {
            let deadline =
                self.started + read_at.into_iter().chain(self.engine.poll_timeout()).fold(self.next_tick, Time::min);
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
            Event::Wake => self.control_waiting = true,
            Event::Steered(consumer, result) => {
                let is_member = self.member.as_mut().is_some_and(|member| member.finish(&consumer));
                if is_member || self.reader.fetcher.steered(&consumer) {
                    self.failure = self.failure.take().or(result.err());
                }
            }
            Event::FetcherMade(model, made) => {
                self.reader.take_fetcher(model, made, &self.engine, self.now);
                self.control_waiting = true;
            }
            Event::Answered(answered) => self.handle_answered(answered),
            Event::Encoded(request, answer) => self.engine.handle_answer(request, &answer, self.now),
            Event::NotEncoded(request, answer, error) => self.handle_not_encoded(request, answer, error),
            Event::Written(written) => {
                self.in_transaction.clear();
                self.engine.handle_written(written, self.now);
            }
            Event::Decoded(results) => {
                results.into_iter().for_each(|(ticket, result)| self.handle_decoded(ticket, result))
            }
            Event::LookupEnded(lookup) => self.engine.handle_lookup_end(lookup, self.now),
            Event::Produced(ticket, result) => self.engine.handle_produced(ticket, result, self.now),
        }
    }

    fn handle_answered(&mut self, answered: Answered) {
        self.workers.release(&answered);
        let Answered { request, answer, status, .. } = answered;
        self.metrics.answered(&request, &answer, status, self.now);
        self.encode_replies(request, answer);
    }

    fn encode_replies(&mut self, mut request: Request, answer: Answer) {
        match self.replies.as_ref().map(|replies| replies.publisher()).filter(|it| it.encodes()).cloned() {
            None => self.engine.handle_answer(request, &answer, self.now),
            Some(publisher) => self.spawn(async move {
                match replies::encode(&publisher, &mut request, &answer).await {
                    Ok(answer) => Event::Encoded(request, answer),
                    Err(error) => Event::NotEncoded(request, answer, error),
                }
            }),
        }
    }

    fn handle_not_encoded(&mut self, request: Request, answer: Answer, error: Arc<str>) {
        if may_log("reply not encoded") {
            tracing::error!(%error, "replies wait, since they cannot be encoded (publish.schema)");
        }
        self.encoding_error = Some((error.clone(), self.now));
        if self.engine.awaits(&request) {
            self.encode_replies(request, answer);
        } else {
            self.engine.handle_answer(request, &Answer::Failed(Failure::new(Class::NotSent, error)), self.now);
        }
    }

    /// While replies wait for their schema. The engine only sees requests that take long.
    pub fn encoding_outage(&self) -> Option<OutageStatus> {
        let (latest, _) = self.encoding_error.clone().filter(|(_, seen_at)| self.now < *seen_at + 2 * TICK)?;
        let advice = "register the reply topic's schema, or mend the registry; replies then go on by themselves";
        Some(OutageStatus { of: Dependency::Replies, latest, advice })
    }

    fn spawn(&self, work: impl Future<Output = Event> + Send + 'static) {
        let events = self.sender.clone();
        // Once the loop has ended, there is no use for the result.
        tokio::spawn(async move { drop(events.send(work.await)) });
    }

    fn handle_decoded(&mut self, ticket: Ticket, result: Result<Whole, NotDecoded>) {
        let awaited = if let Err(NotDecoded::AwaitsLookup(lookup)) = result { Some(lookup) } else { None };
        self.engine.handle_decoded(ticket, result, self.now);
        // The news of its end may have overtaken this result.
        if let Some(lookup) = awaited.filter(|&lookup| !self.registry().is_some_and(|it| it.is_pending(lookup))) {
            self.engine.handle_lookup_end(lookup, self.now);
        }
    }

    fn handle_control(&mut self, event: kafka::Event) -> anyhow::Result<()> {
        match event {
            kafka::Event::Rebalance(rebalance) => self.rebalances.push_back(rebalance),
            kafka::Event::Committed(refused) => self.handle_commit(&refused),
            other => check(other)?,
        }
        Ok(())
    }

    fn act_on_all(&mut self) {
        while let Some(action) = self.engine.poll_action(self.now) {
            self.act(action);
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Send(_) | Action::Produce(_) if let Some(kept) = &mut self.kept => kept.push(action),
            Action::Send(request) => self.workers.send(request),
            Action::Decode(messages) => self.decoder.decode(messages),
            Action::Produce(letter) => {
                let (ticket, written) = (letter.ticket, self.dead_letters.clone().write(letter.into()));
                self.spawn(async move { Event::Produced(ticket, written.await) });
            }
            Action::Write(write) => self.write(write),
            Action::Commit(commits) => self.commit(&commits),
            Action::Pause(id) => self.reader.prefetch.set_stopped(id, true),
            Action::Resume(id) => self.reader.prefetch.set_stopped(id, false),
            Action::Seek(id) => self.reader.prefetch.seek(id),
            // What an inspection gives up is shown with its defect, and goes to no topic.
            Action::Notify(_) if self.kept.is_some() => {}
            Action::Notify(notice) => notices::log(&notice, &self.app),
        }
    }

    fn write(&mut self, write: Write) {
        let replies = self.replies.clone().expect("the engine writes only where a reply topic is set");
        // The broker does not check who owns a partition. It is the generation of this moment, in which the engine owns all
        // that it commits, that has the transaction refused if they move before it is made.
        let consumer = self.consumer().filter(|_| self.has_transactions());
        let committer = consumer.and_then(|consumer| {
            Some(Committer { consumer: Arc::downgrade(consumer), membership: consumer.membership()? })
        });
        self.in_transaction.extend(write.commits.iter().map(|commit| commit.topic_partition.clone()));
        self.spawn(blocking(move || Event::Written(replies.write(&write, committer))));
    }

    fn commit(&mut self, commits: &[Commit]) {
        let offsets = commits.iter().map(|commit| (&*commit.topic_partition, commit.bookmark, &*commit.metadata));
        // When an assignment is lost, the revoke that follows says which partitions are; it need not be all.
        let consumer = self.consumer().filter(|consumer| !consumer.assignment_lost());
        if consumer.is_none_or(|consumer| consumer.commit(offsets).is_err()) {
            return self.engine.handle_commit(|_| CommitResult::Refused, self.now);
        }
        self.commit_overdue_at = Some(self.now + COMMIT_PATIENCE);
    }

    fn handle_commit(&mut self, refused: &[(Position, CommitResult)]) {
        self.commit_overdue_at = None;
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
