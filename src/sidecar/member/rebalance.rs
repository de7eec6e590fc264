//! Answers to the group's rebalances, one at a time. The loop goes on turning while one waits.

use super::{Answering, Done, Member, Phase};
use crate::config::{Assignor, Protocol};
use crate::kafka::{self, Rebalance};
use crate::payload::TopicPartition;
use crate::sidecar::assignment::Start;
use crate::sidecar::group;
use crate::sidecar::steering::Change;
use crate::telemetry::Rebalanced;

impl Member {
    /// Takes a rebalance one step further if it can. True if it did.
    pub(super) fn answer_rebalance(&mut self) -> bool {
        let pipeline = &mut self.pipeline;
        if let Some(Answering::Revoke(topic_partitions, ids)) = &mut self.answering {
            while ids.pop_if(|id| !pipeline.engine.owns(*id)).is_some() {}
            if !ids.is_empty() {
                return false;
            }
            pipeline.reader.unassign(std::mem::take(topic_partitions));
            pipeline.change(Change::Release);
            self.answering = None;
            return true;
        }
        if self.answering.is_some() {
            return false;
        }
        let Some(rebalance) = pipeline.next_rebalance() else { return false };
        let Some(consumer) = pipeline.consumer().cloned() else { return false };
        self.answering = Some(match rebalance {
            Rebalance::Assign(topic_partitions) => {
                self.tasks.spawn(async move {
                    let look_up = move |client: &kafka::Client| match group::look_up(client, &topic_partitions) {
                        Err(error) if error.is_denied() => Ok(Done::Forbidden),
                        starts => starts.map(Done::LookedUp),
                    };
                    group::ask("cannot read the group's commits", &consumer, look_up).await
                });
                Answering::Assign
            }
            Rebalance::Revoke(topic_partitions) => {
                let ids: Vec<_> = topic_partitions
                    .iter()
                    .filter_map(|topic_partition| pipeline.reader.assignment().id(topic_partition))
                    .collect();
                let lost = consumer.assignment_lost();
                pipeline.metrics.rebalanced(if lost { Rebalanced::Lost } else { Rebalanced::Revoked });
                if lost {
                    tracing::warn!(partitions = %list(&topic_partitions), "partitions lost; what settled since the last commit will be repeated");
                    pipeline.engine.lose(&ids, pipeline.now());
                } else {
                    tracing::info!(partitions = %list(&topic_partitions), "partitions revoked");
                    pipeline.engine.revoke(&ids, pipeline.now());
                }
                let kafka = &self.settings.kafka;
                let revokes_all = kafka.protocol == Protocol::Classic && kafka.assignor != Assignor::CooperativeSticky;
                self.awaits_second_round = kafka.protocol == Protocol::Classic && !revokes_all && !lost;
                if lost || revokes_all {
                    self.joining_since = Some(pipeline.now());
                }
                Answering::Revoke(topic_partitions, ids)
            }
        });
        true
    }

    /// Answers an assignment that will not be read, and joins again with the topics that can be.
    pub(super) fn decline_assignment(&mut self) {
        self.answering = None;
        self.rejoins |= self.phase == Phase::Consuming;
        self.pipeline.change(Change::Accept);
    }

    pub(super) fn take_assignment(&mut self, starts: Vec<Start>) {
        if self.phase != Phase::Consuming {
            return self.decline_assignment();
        }
        self.answering = None;
        tracing::info!(partitions = %list(starts.iter().map(|start| &start.topic_partition)), "partitions assigned");
        if !starts.is_empty() {
            self.pipeline.metrics.rebalanced(Rebalanced::Assigned);
        }
        self.joining_since = None;
        self.survey.ask_again_at(self.pipeline.now());
        self.pipeline.change(Change::Accept);
        self.pipeline.reader.assign(starts, &mut self.pipeline.engine);
        if !std::mem::take(&mut self.awaits_second_round) {
            self.pipeline.engine.finish_rebalance();
        }
    }
}

/// A log line names at most this many partitions.
fn list<'a>(topic_partitions: impl IntoIterator<Item = &'a TopicPartition>) -> String {
    let mut topic_partitions = topic_partitions.into_iter();
    let shown = topic_partitions.by_ref().take(32).map(ToString::to_string).collect::<Vec<_>>().join(" ");
    match topic_partitions.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
