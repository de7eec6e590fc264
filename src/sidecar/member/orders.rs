//! What operators and scrapers ask of the sidecar.

use std::sync::atomic::Ordering::Relaxed;

use super::{Goal, Member, Phase};
use crate::admin::{Command, Order};
use crate::engine::{Dependency, EndpointStatus, OutageStatus};
use crate::payload::TopicPartition;
use crate::sidecar::notices::dependency_name;
use crate::sidecar::pipeline::Pipeline;
use crate::telemetry::{Snapshot, State};

impl Member {
    pub(super) fn obey(&mut self, command: Command) {
        // Whoever asked may have hung up.
        let _heard = match command {
            Command::Snapshot(reply) => reply.send(self.snapshot()).is_ok(),
            Command::Order(order, reply) => reply.send(self.carry_out(order)).is_ok(),
        };
    }

    fn carry_out(&mut self, order: Order) -> Result<(), String> {
        tracing::info!(?order, "an operator's order");
        match order {
            Order::Pause => self.pipeline.engine.pause(),
            Order::Drain => self.aim(Goal::Drain),
            Order::Resume => {
                // One who ends a drain may not know of an outage, and so does not vouch for the app.
                if self.goal == Goal::Consume || self.pipeline.engine.is_paused() {
                    self.pipeline.engine.resume(self.pipeline.now());
                }
                self.aim(Goal::Consume);
            }
            Order::Skip { topic, partition, offset, discard } => {
                self.pipeline.engine.skip(
                    &TopicPartition { topic: topic.into(), partition },
                    offset,
                    discard,
                    self.pipeline.now(),
                )?;
            }
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Snapshot {
        let Pipeline { engine, app, decoder, metrics, reader, .. } = &self.pipeline;
        let state = match self.phase {
            Phase::Out if self.goal != Goal::Consume => State::Drained,
            Phase::Preparing if self.app_is_up.load(Relaxed) => State::Joining,
            Phase::Out | Phase::Connecting | Phase::Preparing => State::WaitingForApp,
            Phase::Draining | Phase::Leaving => State::Draining,
            Phase::Consuming if self.joining_since.is_some() => State::Joining,
            Phase::Consuming if engine.is_paused() => State::Paused,
            Phase::Consuming => State::Running,
        };
        let seen = |status: EndpointStatus| EndpointStatus {
            available: status.available && state != State::WaitingForApp,
            ..status
        };
        let registry = self.pipeline.registry();
        let registry_outage = registry.and_then(|registry| registry.trouble()).map(|(latest, _)| OutageStatus {
            of: Dependency::Registry,
            latest,
            advice: "mend the registry, its URL or its login; records of new schemas then go on by themselves",
        });
        let outages = engine.outages().into_iter().chain(registry_outage).chain(self.pipeline.encoding_outage());
        let unanswered = self.pipeline.consumer().filter(|_| !self.kafka_available);
        Snapshot {
            group: self.settings.kafka.group.clone(),
            state,
            paused: engine.is_paused(),
            joined: self.joining_since.is_none(),
            kafka_available: self.kafka_available,
            kafka_trouble: unanswered.and_then(|consumer| consumer.client.cause_of_silence()),
            apps: (0..app.targets.len()).map(|endpoint| app.name(endpoint)).zip(engine.endpoints().map(seen)).collect(),
            partitions: engine.partitions(self.pipeline.now()).collect(),
            counts: engine.counts(),
            outages: outages.map(|outage| (dependency_name(&outage.of, app), outage)).collect(),
            lookups: registry.map(|registry| registry.counts()).unwrap_or_default(),
            expired_records: reader.expired_records(),
            metrics: metrics.snapshot(),
            partial_messages: engine.partial_messages(),
            buffered_bytes: engine.buffered_bytes(),
            spilled_bytes: decoder.assembler.store.spilled_bytes(),
            published_messages: self.publisher.published(),
        }
    }
}
