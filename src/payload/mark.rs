//! The stored form of what has become of dead letters: a *mark*, in the letters' own partition.
//!
//! It lies behind the letters that it speaks of, so retention never removes it before them.

use super::dead_letter::Label;
use super::record::{MessageId, Record};
use super::split::borrow;

const STATE: &str = "dead-letter-mark";
const GROUP: &str = "dead-letter-mark-group";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No mark speaks of it.
    Open,
    Replayed,
    Retired,
}

impl State {
    pub const ALL: [Self; 3] = [Self::Open, Self::Replayed, Self::Retired];

    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Replayed => "replayed",
            Self::Retired => "retired",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name().as_bytes() == name)
    }
}

/// The message that a letter is of. Its timestamp tells it from one with the same id in a topic that was made again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject {
    pub id: MessageId,
    pub timestamp: Option<i64>,
}

impl Subject {
    pub fn of(label: &Label) -> Self {
        Self { id: label.topic_partition.at(label.offset), timestamp: label.timestamp }
    }

    fn parse(text: &str) -> Option<Self> {
        let (id, timestamp) = text.rsplit_once('/')?;
        Some(Self { id: id.parse().ok()?, timestamp: Some(timestamp.parse().ok()?).filter(|&millis| millis >= 0) })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Mark {
    pub group: String,
    pub state: State,
    pub subjects: Vec<Subject>,
}

impl Mark {
    /// As many records as it takes to keep each value near this size.
    pub fn records(&self, size: usize) -> impl Iterator<Item = Record> {
        let text = |Subject { id, timestamp }: &Subject| format!("{id}/{}", timestamp.unwrap_or(-1));
        let longest = self.subjects.iter().map(|subject| text(subject).len() + 3).max().unwrap_or(1);
        let headers = [(STATE, self.state.name().to_owned()), (GROUP, self.group.clone())];
        self.subjects.chunks((size / longest).max(1)).map(move |subjects| {
            let value = serde_json::Value::from_iter(subjects.iter().map(text)).to_string();
            Record::new(None, Some(value.as_bytes()), borrow(&headers))
        })
    }

    /// `None` if this is no mark. A dead letter may have a mark's headers among its own, so look for a label first.
    pub fn parse(record: &Record) -> Option<Self> {
        let (state, group) =
            (State::named(record.header(STATE)?)?, String::from_utf8_lossy(record.header(GROUP)?).into());
        let texts: Vec<String> = serde_json::from_slice(record.value()?).ok()?;
        Some(Self { group, state, subjects: texts.iter().filter_map(|text| Subject::parse(text)).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stored format: this must keep its meaning in every later version.
    #[test]
    fn it_is_written_as_documented_in_records_that_fit() {
        let subject = |id: &str, timestamp| Subject { id: id.parse().unwrap(), timestamp };
        let subjects = vec![subject("orders/0/42", Some(1234)), subject("orders/1/7", None)];
        let mark = Mark { group: "billing".into(), state: State::Retired, subjects };
        let headers = [("dead-letter-mark", "retired".to_owned()), ("dead-letter-mark-group", "billing".into())];
        let stored = Record::new(None, Some(br#"["orders/0/42/1234","orders/1/7/-1"]"#), borrow(&headers));
        assert_eq!(mark.records(100).collect::<Vec<_>>(), std::slice::from_ref(&stored));
        assert_eq!(mark.records(20).count(), 2);
        assert_eq!(Mark::parse(&stored), Some(mark));
    }
}
