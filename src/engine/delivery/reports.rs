//! A message as operators see it, in the log and in `status`.

use super::messages::{Entry, State, Step};
use crate::engine::events::{Failure, Happened, Notice};
use crate::engine::ids::Time;
use crate::engine::status::Oldest;
use crate::payload::Content;

pub(super) fn notice(entry: &Entry, happened: Happened) -> Notice {
    let (content, history) = (&entry.message().content, entry.history());
    let chunk_offsets = match (happened, content) {
        (Happened::Discarded(_), Content::Parts(content)) if content.parts.len() > 1 => {
            content.parts.iter().map(|part| part.offset).collect()
        }
        _ => Vec::new(),
    };
    let is_of_write = matches!(happened, Happened::DeadLetterFailed | Happened::ReplyFailed);
    let error = if is_of_write { history.write_error() } else { history.last_error() };
    Notice::Message {
        happened,
        topic_partition: entry.message().topic_partition.clone(),
        offset: content.coordinates().0,
        chunk_offsets,
        attempts: history.attempts(),
        error: error.cloned().unwrap_or_default(),
    }
}

/// `outage` is the latest failure of its endpoint's outage, which is then what holds it up.
pub(super) fn oldest(entry: &Entry, offset: i64, outage: Option<&Failure>, now: Time) -> Oldest {
    let history = entry.history();
    let state = match entry.state() {
        State::Behind | State::BehindReply => "behind_its_lane",
        _ if entry.replies().is_some() => "replying",
        State::Queued(Step::Decode | Step::Send) | State::Parked => "waiting",
        State::Running(Step::Decode) => "assembling",
        State::Running(Step::Send) => "in_flight",
        State::Waiting { .. } => "backoff",
        State::AwaitingLookup => "awaiting_schema",
        State::Undecided => "awaiting_verdict",
        State::Queued(Step::Produce) | State::Running(Step::Produce) => "dead_lettering",
    };
    let last_error = history.write_error().or(outage.map(|failure| &failure.summary)).or(history.last_error()).cloned();
    Oldest { offset, age: now - entry.message().read_at, state, attempts: history.attempts(), last_error }
}

/// For an endpoint with nothing queued, from all of its messages: what the most telling of them is waiting for.
pub(super) fn why_none_is_ready<'a>(entries: impl Iterator<Item = &'a Entry>) -> &'static str {
    let reason = |entry: &Entry| match entry.state() {
        State::AwaitingLookup => Some((4, "schemas")),
        State::Queued(Step::Decode) | State::Running(Step::Decode) => Some((3, "decoding")),
        State::Behind => Some((2, "order")),
        State::Waiting { .. } => Some((1, "backoff")),
        _ => None,
    };
    entries.filter_map(reason).max().map_or("no_records", |(_, reason)| reason)
}
