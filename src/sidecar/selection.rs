//! Which of a topic's records are meant for the app: all of them, or those that a replay asks for.

use std::ops::Range;
use std::sync::Arc;

use crate::engine::Wanted;
use crate::payload::dead_letter::Label;
use crate::payload::{Origin, Record};

#[derive(Clone, Debug)]
pub struct Filter {
    /// Milliseconds since the epoch.
    pub times: Range<i64>,
    pub reason: Option<String>,
}

impl Filter {
    pub(super) fn admits(&self, letter: &Record, label: &Label) -> bool {
        self.times.contains(&letter.timestamp.unwrap_or(0))
            && self.reason.as_ref().is_none_or(|reason| *reason == label.reason)
    }
}

#[derive(Clone, Debug)]
pub enum Selection {
    All,
    /// The messages of a topic whose last record has a timestamp in this range.
    Stretch {
        topic: String,
        times: Range<i64>,
    },
    /// This group's dead letters, as the records that they were.
    DeadLetters {
        topic: String,
        group: String,
        filter: Filter,
    },
}

impl Selection {
    /// The record as the app should see it, where it lay if elsewhere, and whether it is wanted.
    pub(super) fn view(&self, record: Record) -> (Record, Option<Arc<Origin>>, Wanted) {
        match self {
            Self::All => (record, None, Wanted::Yes),
            Self::Stretch { times, .. } => {
                let wanted = if times.contains(&record.timestamp.unwrap_or(0)) { Wanted::Yes } else { Wanted::No };
                (record, None, wanted)
            }
            Self::DeadLetters { group, filter, .. } => {
                match Label::detach(&record).filter(|(label, _)| label.group == *group) {
                    None => (Record::default(), None, Wanted::No),
                    Some((label, original)) => {
                        let wanted = if filter.admits(&record, &label) { Wanted::Yes } else { Wanted::NotNow };
                        (original, Some(Arc::new(label.origin)), wanted)
                    }
                }
            }
        }
    }
}
