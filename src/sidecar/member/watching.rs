//! What the member looks at now and then: the logs' ends, the topics, and the credentials' files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Done, Member, Phase, SURVEY_INTERVAL};
use crate::blocking::blocking;
use crate::kafka::{self, Connector, Consumer, Subscription, topic_refresh_interval};
use crate::sidecar::steering::Change;
use crate::sidecar::survey::Survey;
use crate::telemetry::may_log;

const JOIN_PATIENCE: Duration = Duration::from_secs(60);

impl Member {
    pub(super) fn look_around(&mut self) {
        let now = self.pipeline.now();
        if now >= self.next_credentials_check && self.credentials_check.is_empty() {
            self.next_credentials_check = now + self.survey_interval();
            self.check_credentials();
        }
        let Some(consumer) = self.pipeline.consumer() else { return };
        if self.phase == Phase::Consuming && self.listing.begin(now) {
            let (consumer, settings) = (consumer.clone(), self.settings.clone());
            self.tasks.spawn(blocking(move || Done::Listed(consumer.client.subscription(&settings.kafka.topics))));
        }
        if self.survey.begin(now) {
            self.survey.ask_again_at(now + self.survey_interval());
            let (consumer, survey) = (consumer.clone(), Survey::of(&self.pipeline.engine, now));
            let group = self.settings.workers.group_rate_limit.map(|_| self.settings.kafka.group.clone());
            self.tasks
                .spawn(blocking(move || Done::Surveyed(survey.make(&consumer.client, group.as_deref()).map(Box::new))));
            let waited_long = self.joining_since.is_some_and(|since| now > since + JOIN_PATIENCE);
            if self.phase == Phase::Consuming && waited_long && may_log("not in the group") {
                tracing::error!("still not in the group; `outrigger check --connect` may say why");
            }
        }
    }

    /// While no record comes, the fetch itself shows that the logs' ends have not moved.
    fn survey_interval(&self) -> Duration {
        let engine = &self.pipeline.engine;
        let is_quiet = engine.idle_since().is_some_and(|since| self.pipeline.now() > since + SURVEY_INTERVAL)
            && engine.is_idle()
            && engine.partial_messages() == 0;
        SURVEY_INTERVAL * if is_quiet && !engine.is_paused() { 2 } else { 1 }
    }

    pub(super) fn take_survey(&mut self, survey: Result<Survey, kafka::Error>) {
        self.survey.finish();
        match &survey {
            Ok(survey) => {
                let now = self.pipeline.now();
                survey.tell(&mut self.pipeline.engine, now);
                self.group_size.assigned = survey.group_partitions.unwrap_or(self.group_size.assigned);
                self.pipeline.engine.set_group_partitions(self.group_size.partitions());
                if survey.misses_a_topic() {
                    self.listing.ask_again_at(self.pipeline.now());
                }
            }
            Err(error) if self.kafka_available => tracing::error!(%error, "Kafka does not answer"),
            Err(_) => {}
        }
        self.kafka_available = survey.is_ok();
    }

    pub(super) fn take_listing(&mut self, subscription: Result<Subscription, kafka::Error>) {
        self.listing.finish();
        self.listing.ask_again_at(self.pipeline.now() + topic_refresh_interval(&self.settings.kafka));
        let (Ok(subscription), Phase::Consuming) = (subscription, self.phase) else { return };
        let mut unreadable = BTreeSet::new();
        for (topic, error) in &subscription.unreadable {
            if !self.unreadable.contains(topic) {
                tracing::error!("topic {topic}: {error}");
            }
            unreadable.insert(topic.clone());
        }
        self.unreadable = unreadable;
        self.group_size.subscribed = subscription.topic_partitions().len();
        self.pipeline.engine.set_group_partitions(self.group_size.partitions());
        let names = subscription.names();
        self.pipeline.engine.forget_topics(|topic| names.contains(topic));
        self.pipeline.metrics.forget_topics(|topic| names.contains(topic));
        if names != self.subscribed {
            if names.is_empty() {
                self.joining_since = Some(self.pipeline.now());
            }
            self.subscribed = names.clone();
            self.pipeline.change(Change::Subscribe(names));
        }
    }

    fn check_credentials(&mut self) {
        if !self.connector.has_files() {
            return;
        }
        let (connector, consumer) = (self.connector.clone(), self.pipeline.consumer().cloned());
        let (has_successor, waker) = (self.successor.is_some(), self.pipeline.waker());
        self.credentials_check.spawn(blocking(move || renew(&connector, consumer, has_successor, waker)));
    }

    pub(super) fn take_successor(&mut self, successor: Option<Consumer>) {
        if successor.is_some() {
            self.successor = successor;
            self.rejoins = true;
        }
    }
}

/// Blocks. Takes up replaced credentials, and gives a new consumer if they need one.
fn renew(
    connector: &Connector,
    consumer: Option<Arc<Consumer>>,
    has_successor: bool,
    waker: impl Fn() + Send + Sync + 'static,
) -> Option<Consumer> {
    let change = connector.look_for_change();
    if change.password {
        match consumer.map_or(Ok(()), |consumer| connector.reload_password(&consumer.client)) {
            Ok(()) => {
                tracing::info!("using the replaced password");
                connector.renew_clients();
            }
            Err(error) => tracing::error!(%error, "cannot use the replaced password"),
        }
    }
    // librdkafka reads certificates only when a client is made.
    if !(change.certificates || change.password && has_successor) {
        return None;
    }
    match Consumer::member(connector, waker) {
        Ok(successor) => {
            tracing::info!("the certificates were replaced; draining, then joining with the new ones");
            connector.renew_clients();
            Some(successor)
        }
        Err(error) => {
            tracing::error!(%error, "cannot use the replaced certificates; going on with the old ones");
            None
        }
    }
}
