//! The engine's notices as log lines that say what to do.

use tracing::{error, info, warn};

use crate::app::App;
use crate::engine::{Fate, Notice};
use crate::telemetry::may_log;

pub(super) fn log(notice: &Notice, app: &App) {
    match notice {
        Notice::Message { fate, origin, offset, chunk_offsets, attempts, error } => {
            let (what, reason) = match fate {
                Fate::Retried => ("a message failed and will be tried again", None),
                Fate::Held => {
                    ("a message is held, and holds the commit: mend the app, set dead_letter.topic, or skip it", None)
                }
                Fate::DeadLettered(reason) => ("a message went to the dead-letter topic", Some(reason.name())),
                Fate::DeadLetterFailed => ("a dead letter was not written; the commit holds until it is", None),
                Fate::Discarded(reason) => ("a message was settled without being delivered", Some(reason.name())),
                Fate::SetAside => ("a message failed in this replay", None),
            };
            let (topic, partition, error) =
                (&*origin.topic, origin.partition, Some(&**error).filter(|error| !error.is_empty()));
            // Nothing else tells of these records, so none of their lines is left out.
            if !matches!(fate, Fate::SetAside | Fate::Discarded(_)) && !may_log(what) {
                return;
            }
            let chunks = (!chunk_offsets.is_empty()).then(|| spans(chunk_offsets));
            match fate {
                Fate::Held | Fate::DeadLetterFailed => error!(topic, partition, offset, attempts, error, "{what}"),
                _ => warn!(topic, partition, offset, chunks, attempts, reason, error, "{what}"),
            }
        }
        Notice::OutageBegan { endpoint, error } if may_log("outage began") => {
            error!(url = %app.name(*endpoint), %error, "outage: the app is down or turns everything away; records wait until a probe succeeds");
        }
        Notice::OutageEnded { endpoint } if may_log("outage ended") => {
            info!(url = %app.name(*endpoint), "the outage is over")
        }
        Notice::Rewound { origin, why } if may_log("partition read again") => {
            warn!(%origin, "reading the partition again: {why}")
        }
        Notice::DrainCutShort { origin, open, committed } if may_log("drain cut short") => {
            warn!(%origin, open, committed, "the drain did not finish within drain.timeout; the next owner may repeat some records");
        }
        _ => {}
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
