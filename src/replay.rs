//! What makes a replay unlike ordinary consuming. It is otherwise the same pipeline, reading outside the group up to a
//! fixed end: a message that fails is reported, in place of becoming a dead letter.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::payload::dead_letter::{Label, Rest};
use crate::payload::{Record, Reread, SchemaLabel, TopicPartition};

#[derive(Clone, Debug)]
pub enum Replay {
    /// The messages whose last record passes the filter.
    Stretch { filter: Filter, run_id: String },
    /// Dead letters, as the records that they were.
    DeadLetters {
        /// The partition and offset of each of their records in the dead-letter topic.
        places: Arc<BTreeSet<(i32, i64)>>,
        /// Stands in for the only one.
        mended: Option<Mended>,
    },
}

/// A dead letter with another body.
#[derive(Clone, Debug)]
pub struct Mended {
    pub record: Record,
    /// That of the letter's own body.
    pub schema: Option<Arc<SchemaLabel>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// Milliseconds since the epoch.
    pub times: Range<i64>,
    /// Any of these, or any at all if there are none.
    pub keys: Vec<Vec<u8>>,
    pub offset: Option<i64>,
}

impl Filter {
    pub const ANY: Self = Self { times: i64::MIN..i64::MAX, keys: Vec::new(), offset: None };

    pub fn admits(&self, record: &Record) -> bool {
        self.times.contains(&record.timestamp.unwrap_or(0))
            && (self.keys.is_empty() || self.keys.iter().any(|key| record.key() == Some(key)))
            && self.offset.is_none_or(|offset| offset == record.offset)
    }
}

/// A record as the app should see it.
#[derive(Default)]
pub struct View {
    pub record: Record,
    /// Where it lay before it became a dead letter.
    pub original_place: Option<Arc<TopicPartition>>,
    /// The replay does not ask for it.
    pub is_passed_over: bool,
    /// What it lacks, if it is a cut dead letter.
    pub rest: Option<Rest>,
}

impl View {
    /// Outside a replay, every record is seen as it is.
    pub fn of(replay: Option<&Replay>, source: &TopicPartition, record: Record) -> Self {
        match replay {
            None => Self { record, ..Self::default() },
            Some(Replay::Stretch { filter, .. }) => {
                Self { is_passed_over: !filter.admits(&record), record, ..Self::default() }
            }
            Some(Replay::DeadLetters { places, mended }) => {
                let is_wanted = places.contains(&(source.partition, record.offset));
                let Some((label, original)) = is_wanted.then(|| Label::detach(&record)).flatten() else {
                    return Self { is_passed_over: true, ..Self::default() };
                };
                let (record, rest) = mended.clone().map_or((original, label.rest), |mended| (mended.record, None));
                Self { record, original_place: Some(Arc::new(label.topic_partition)), is_passed_over: false, rest }
            }
        }
    }

    /// The record at this offset, as the app should see it and with all of its value.
    pub fn reread(
        replay: Option<&Replay>,
        source: &TopicPartition,
        offset: i64,
        reread: &mut Reread,
    ) -> io::Result<Option<Record>> {
        match reread(offset)?.map(|record| Self::of(replay, source, record)) {
            Some(Self { record, rest: Some(rest), .. }) => rest.join(&record, reread),
            view => Ok(view.map(|view| view.record)),
        }
    }
}

impl Replay {
    pub fn stretch(filter: Filter) -> Self {
        Self::Stretch { filter, run_id: format!("{:016x}", fastrand::u64(..)) }
    }

    pub fn mended(&self) -> Option<&Mended> {
        if let Self::DeadLetters { mended, .. } = self { mended.as_ref() } else { None }
    }

    /// What is added to each message's id. The app may have taken a stretch before, and would pass over ids that it knows.
    /// It has not taken dead letters, so they keep theirs.
    pub fn id_suffix(&self) -> Option<&str> {
        match self {
            Self::Stretch { run_id, .. } => Some(run_id),
            Self::DeadLetters { .. } => None,
        }
    }
}
