//! The stored form of a dead letter: the original record, then eight headers of ours.

use super::record::{Record, TopicPartition, decimal};
use super::split::borrow;

pub const MAX_DETAIL: usize = 512;

const NAMES: [&str; 8] = [
    "dead-letter-reason",
    "dead-letter-detail",
    "dead-letter-topic",
    "dead-letter-partition",
    "dead-letter-offset",
    "dead-letter-timestamp",
    "dead-letter-group",
    "dead-letter-attempts",
];

/// What all dead letters of one message say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub reason: String,
    pub detail: String,
    pub topic_partition: TopicPartition,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub group: String,
    pub attempts: u32,
}

impl Label {
    /// The headers that follow the record's own.
    pub fn headers(&self) -> Record {
        let values = [
            self.reason.clone(),
            self.detail[..self.detail.floor_char_boundary(MAX_DETAIL)].into(),
            self.topic_partition.topic.to_string(),
            self.topic_partition.partition.to_string(),
            self.offset.to_string(),
            self.timestamp.unwrap_or(-1).to_string(),
            self.group.clone(),
            self.attempts.to_string(),
        ];
        let ours: Vec<_> = NAMES.into_iter().zip(values).collect();
        Record::new(None, None, borrow(&ours))
    }

    /// The label and the original record under its original coordinates; `None` if this is no dead letter.
    pub fn detach(letter: &Record) -> Option<(Self, Record)> {
        let [reason, detail, topic, partition, offset, timestamp, group, attempts] =
            NAMES.map(|name| letter.header(name));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let label = Self {
            reason: text(reason?),
            detail: text(detail.unwrap_or_default()),
            topic_partition: TopicPartition { topic: text(topic?).into(), partition: decimal(partition?)? },
            offset: decimal(offset?)?,
            timestamp: timestamp.and_then(decimal).filter(|&timestamp| timestamp >= 0),
            group: text(group?),
            attempts: attempts.and_then(decimal).unwrap_or(0),
        };
        // Only the last of each name is ours: the original may have been a dead letter itself.
        let mut headers: Vec<_> = letter.headers().collect();
        for name in NAMES {
            if let Some(position) = headers.iter().rposition(|header| header.0 == name.as_bytes()) {
                headers.remove(position);
            }
        }
        let original = Record::new(letter.key(), letter.value(), headers.into_iter()).at(label.offset, label.timestamp);
        Some((label, original))
    }
}
