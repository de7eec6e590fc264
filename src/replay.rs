//! What makes a replay unlike ordinary consuming. It is otherwise the same pipeline, reading outside the group up to a
//! fixed end: a message that fails is left pending, in place of becoming a dead letter.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::engine::Outcome;
use crate::payload::dead_letter::{Label, Rest};
use crate::payload::{Record, Reread, TopicPartition};

#[derive(Clone, Debug)]
pub enum Replay {
    /// The messages of a topic whose last record has a timestamp in this range.
    Stretch { topic: String, times: Range<i64>, run_id: String },
    /// This group's dead letters, as the records that they were.
    DeadLetters { topic: String, group: String, filter: Filter },
}

#[derive(Clone, Debug)]
pub struct Filter {
    /// Milliseconds since the epoch.
    pub times: Range<i64>,
    pub reason: Option<String>,
}

impl Filter {
    pub fn admits(&self, letter: &Record, label: &Label) -> bool {
        self.times.contains(&letter.timestamp.unwrap_or(0))
            && self.reason.as_ref().is_none_or(|reason| *reason == label.reason)
    }
}

/// A record as the app should see it.
pub struct View {
    pub record: Record,
    /// Where it lay before it became a dead letter.
    pub original_place: Option<Arc<TopicPartition>>,
    /// What becomes of it, if the replay does not ask for it.
    pub passed_over: Option<Outcome>,
    /// What it lacks, if it is a cut dead letter.
    pub rest: Option<Rest>,
}

impl View {
    /// Outside a replay, every record is seen as it is.
    pub fn of(replay: Option<&Replay>, record: Record) -> Self {
        let as_it_is = |record, passed_over| Self { record, original_place: None, passed_over, rest: None };
        match replay {
            None => as_it_is(record, None),
            Some(Replay::Stretch { times, .. }) => {
                let is_wanted = times.contains(&record.timestamp.unwrap_or(0));
                as_it_is(record, (!is_wanted).then_some(Outcome::Dropped))
            }
            Some(Replay::DeadLetters { group, filter, .. }) => {
                let Some((label, original)) = Label::detach(&record).filter(|(label, _)| label.group == *group) else {
                    return as_it_is(Record::default(), Some(Outcome::Dropped));
                };
                // A later replay with another filter must still find it.
                let passed_over = (!filter.admits(&record, &label)).then_some(Outcome::LeftPending);
                let original_place = Some(Arc::new(label.topic_partition));
                Self { record: original, original_place, passed_over, rest: label.rest }
            }
        }
    }

    /// The record at this offset, as the app should see it and with all of its value.
    pub fn reread(replay: Option<&Replay>, offset: i64, reread: &mut Reread) -> io::Result<Option<Record>> {
        match reread(offset)?.map(|record| Self::of(replay, record)) {
            Some(Self { record, rest: Some(rest), .. }) => rest.join(&record, reread),
            view => Ok(view.map(|view| view.record)),
        }
    }
}

impl Replay {
    pub fn stretch(topic: String, times: Range<i64>) -> Self {
        Self::Stretch { topic, times, run_id: format!("{:016x}", fastrand::u64(..)) }
    }

    /// What is added to each message's id. The app may have taken a stretch before, and would pass over ids that it knows.
    /// It has not taken dead letters, so they keep theirs.
    pub fn id_suffix(&self) -> Option<&str> {
        match self {
            Self::Stretch { run_id, .. } => Some(run_id),
            Self::DeadLetters { .. } => None,
        }
    }

    /// The group whose commits hold its progress, if it keeps any.
    pub fn progress_group(&self) -> Option<String> {
        match self {
            Self::Stretch { .. } => None,
            Self::DeadLetters { group, .. } => Some(format!("{group}.replay")),
        }
    }
}
