//! Answers to the group's rebalances, one at a time. The loop goes on turning while one waits.

use super::{Done, Member, Phase};
use crate::engine::PartitionId;
use crate::kafka::{self, Consumer, Rebalance};
use crate::payload::Origin;
use crate::sidecar::group;
use crate::sidecar::reading::Start;

/// The rebalance that is being answered.
pub(super) enum Answering {
    Assign,
    Revoke(Vec<Origin>, Vec<PartitionId>),
}

impl Member {
    /// Takes a rebalance one step further if it can. True if it did.
    pub(super) fn answer_rebalance(&mut self) -> anyhow::Result<bool> {
        let pipeline = &mut self.pipeline;
        if let Some(Answering::Revoke(origins, ids)) = &mut self.answering {
            while ids.pop_if(|id| !pipeline.engine.owns(*id)).is_some() {}
            if !ids.is_empty() {
                return Ok(false);
            }
            pipeline
                .unassign(origins)
                .or_else(|error| if self.phase == Phase::Consuming { Err(error) } else { Ok(()) })?;
            self.answering = None;
            return Ok(true);
        }
        let Some(rebalance) = pipeline.rebalances.pop_front_if(|_| self.answering.is_none()) else { return Ok(false) };
        let Some(consumer) = pipeline.consumer.clone() else { return Ok(false) };
        self.answering = Some(match rebalance {
            Rebalance::Assign(origins) => {
                self.tasks.spawn(async move {
                    let look_up = move |client: &kafka::Client| group::look_up(client, &origins);
                    Done::LookedUp(group::ask("cannot read the group's commits", &consumer, look_up).await)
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
                if lost || consumer.is_eager() {
                    self.joining_since = Some(pipeline.now);
                }
                Answering::Revoke(origins, ids)
            }
        });
        Ok(true)
    }

    pub(super) fn take_assignment(&mut self, consumer: &Consumer, starts: Vec<Start>) -> anyhow::Result<()> {
        self.answering = None;
        if self.phase != Phase::Consuming {
            // The group waits for an answer, though these partitions will not be read.
            let offsets: Vec<_> =
                starts.into_iter().map(|start| (start.origin, start.committed.map(|commit| commit.0))).collect();
            let _leaving = consumer.assign(&offsets);
            return Ok(());
        }
        tracing::info!(partitions = %list(starts.iter().map(|start| &start.origin)), "partitions assigned");
        self.pipeline.metrics.rebalances[0] += u64::from(!starts.is_empty());
        (self.joining_since, self.next_survey) = (None, self.pipeline.now);
        self.pipeline.assign(starts)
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
