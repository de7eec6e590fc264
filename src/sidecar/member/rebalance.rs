//! Answers to the group's rebalances, one at a time. The loop goes on turning while one waits.

use super::{Done, Member, Phase};
use crate::config::{Assignor, Protocol};
use crate::engine::PartitionId;
use crate::kafka::{self, Rebalance};
use crate::payload::Origin;
use crate::sidecar::group;
use crate::sidecar::reading::Start;
use crate::sidecar::steering::Change;

/// The rebalance that is being answered.
pub(super) enum Answering {
    Assign,
    Revoke(Vec<Origin>, Vec<PartitionId>),
}

impl Member {
    /// Takes a rebalance one step further if it can. True if it did.
    pub(super) fn answer_rebalance(&mut self) -> bool {
        let pipeline = &mut self.pipeline;
        if let Some(Answering::Revoke(origins, ids)) = &mut self.answering {
            while ids.pop_if(|id| !pipeline.engine.owns(*id)).is_some() {}
            if !ids.is_empty() {
                return false;
            }
            pipeline.unassign(std::mem::take(origins));
            self.answering = None;
            return true;
        }
        let Some(rebalance) = pipeline.rebalances.pop_front_if(|_| self.answering.is_none()) else { return false };
        let Some(consumer) = pipeline.consumer.clone() else { return false };
        self.answering = Some(match rebalance {
            Rebalance::Assign(origins) => {
                self.tasks.spawn(async move {
                    let look_up = move |client: &kafka::Client| match group::look_up(client, &origins) {
                        Err(error) if error.is_denied() => Ok(Done::Forbidden(origins.clone())),
                        starts => starts.map(Done::LookedUp),
                    };
                    group::ask("cannot read the group's commits", &consumer, look_up).await
                });
                Answering::Assign
            }
            Rebalance::Revoke(origins) => {
                let ids: Vec<_> = origins.iter().filter_map(|origin| pipeline.assignment.id(origin)).collect();
                let lost = consumer.assignment_lost();
                pipeline.metrics.rebalances[1 + usize::from(lost)] += 1;
                if lost {
                    tracing::warn!(partitions = %list(&origins), "partitions lost; what settled since the last commit will be repeated");
                    pipeline.engine.lose(&ids);
                } else {
                    tracing::info!(partitions = %list(&origins), "partitions revoked");
                    pipeline.engine.revoke(&ids, pipeline.now);
                }
                let kafka = &self.settings.kafka;
                let revokes_all = kafka.protocol == Protocol::Classic && kafka.assignor != Assignor::CooperativeSticky;
                if lost || revokes_all {
                    self.joining_since = Some(pipeline.now);
                }
                Answering::Revoke(origins, ids)
            }
        });
        true
    }

    /// Answers an assignment that will not be read, and joins again with the topics that can be.
    pub(super) fn decline_assignment(&mut self, origins: Vec<Origin>) {
        self.answering = None;
        self.rejoins |= self.phase == Phase::Consuming;
        self.pipeline.steering.push(Change::Assign(origins.into_iter().map(|origin| (origin, None)).collect()));
    }

    pub(super) fn take_assignment(&mut self, starts: Vec<Start>) {
        if self.phase != Phase::Consuming {
            return self.decline_assignment(starts.into_iter().map(|start| start.origin).collect());
        }
        self.answering = None;
        tracing::info!(partitions = %list(starts.iter().map(|start| &start.origin)), "partitions assigned");
        self.pipeline.metrics.rebalances[0] += u64::from(!starts.is_empty());
        self.joining_since = None;
        self.survey.due = self.pipeline.now;
        self.pipeline.assign(starts);
    }
}

/// A log line names at most this many partitions.
fn list<'a>(origins: impl IntoIterator<Item = &'a Origin>) -> String {
    let mut origins = origins.into_iter();
    let shown = origins.by_ref().take(32).map(ToString::to_string).collect::<Vec<_>>().join(" ");
    match origins.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
