//! The engine's notices as log lines that say what to do.

use tracing::{error, info, warn};

use crate::app::App;
use crate::engine::{Dependency, Happened, Notice, OutageStatus};
use crate::telemetry::may_log;

pub(super) fn log(notice: &Notice, app: &App) {
    match notice {
        Notice::Message { happened, topic_partition, offset, chunk_offsets, attempts, error } => {
            let (what, reason) = match happened {
                Happened::Retried => ("a message failed and will be tried again", None),
                Happened::Held => {
                    ("a message is held, and holds the commit: mend the app, set dead_letter.topic, or skip it", None)
                }
                Happened::DeadLettered(reason) => ("a message went to the dead-letter topic", Some(reason.name())),
                Happened::DeadLetterFailed => ("a dead letter was not written; the commit holds until it is", None),
                Happened::ReplyFailed => ("a reply was not written; the commit holds until it is", None),
                Happened::Discarded(reason) => ("a message was settled without being delivered", Some(reason.name())),
                Happened::FailedInReplay => ("a message failed in this replay", None),
            };
            let (topic, partition, error) =
                (&*topic_partition.topic, topic_partition.partition, Some(&**error).filter(|error| !error.is_empty()));
            // Nothing else tells of these records, so none of their lines is left out.
            if !matches!(happened, Happened::FailedInReplay | Happened::Discarded(_)) && !may_log(what) {
                return;
            }
            let id = topic_partition.at(*offset);
            let chunks = (!chunk_offsets.is_empty()).then(|| spans(chunk_offsets));
            match happened {
                Happened::Held | Happened::DeadLetterFailed | Happened::ReplyFailed => {
                    error!(%id, topic, partition, offset, attempts, error, "{what}")
                }
                _ => warn!(%id, topic, partition, offset, chunks, attempts, reason, error, "{what}"),
            }
        }
        Notice::Outage(OutageStatus { of, latest, advice }) if may_log("outage") => {
            error!(of = %dependency_name(of, app), error = %latest, "outage: records wait until one gets through; {advice}");
        }
        Notice::OutageEnded(of) if may_log("outage ended") => {
            info!(of = %dependency_name(of, app), "the outage is over")
        }
        Notice::TooManyPartials(topic_partition) if may_log("too many partial messages") => {
            error!(%topic_partition, "too many messages lack chunks, so this partition waits: raise buffer.size, set dead_letter.topic, or skip them");
        }
        Notice::Rewound { topic_partition, why } if may_log("partition read again") => {
            warn!(%topic_partition, "reading the partition again: {why}")
        }
        Notice::DrainCutShort { topic_partition, open, committed } if may_log("drain cut short") => {
            warn!(%topic_partition, open, committed, "the drain did not finish within drain.timeout; the next owner may repeat some records");
        }
        _ => {}
    }
}

pub(super) fn dependency_name(dependency: &Dependency, app: &App) -> String {
    match dependency {
        Dependency::App(endpoint) => format!("app {}", app.name(*endpoint)),
        Dependency::Codec(topic) => format!("topic {topic}"),
        Dependency::Registry => "the schema registry".into(),
        Dependency::Replies => "replies".into(),
    }
}

/// Such as `4-7 9`.
fn spans(offsets: &[i64]) -> String {
    let mut offsets = offsets.to_vec();
    offsets.sort_unstable();
    let span = |run: &[i64]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(i64::to_string).collect(),
    };
    offsets.chunk_by(|before, after| before + 1 == *after).map(span).collect::<Vec<_>>().join(" ")
}
