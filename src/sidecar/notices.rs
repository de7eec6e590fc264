//! The engine's notices as log lines that say what to do.

use tracing::{error, info, warn};

use crate::app::App;
use crate::engine::{Fate, Notice};
use crate::telemetry::repeating;

pub(super) fn log(notice: &Notice, app: &App) {
    match notice {
        Notice::Message { fate, origin, offset, attempts, error } => {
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
            // What a replay could not deliver is its result, so none of that is left out.
            if *fate != Fate::SetAside && !repeating(what) {
                return;
            }
            match fate {
                Fate::Held | Fate::DeadLetterFailed => error!(topic, partition, offset, attempts, error, "{what}"),
                _ => warn!(topic, partition, offset, attempts, reason, error, "{what}"),
            }
        }
        Notice::OutageBegan { endpoint, error } if repeating("outage began") => {
            error!(url = %app.targets[*endpoint].url, %error, "outage: the app is down or turns everything away; records wait until a probe succeeds");
        }
        Notice::OutageEnded { endpoint } if repeating("outage ended") => {
            info!(url = %app.targets[*endpoint].url, "the outage is over")
        }
        Notice::Rewound { origin, why } if repeating("partition read again") => {
            warn!(%origin, "reading the partition again: {why}")
        }
        Notice::DrainCutShort { origin, open, committed } if repeating("drain cut short") => {
            warn!(%origin, open, committed, "the drain did not finish within drain.timeout; the next owner may repeat some records");
        }
        _ => {}
    }
}
