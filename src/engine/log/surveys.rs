//! What follows from the brokers' word on the logs: a topic that was made again, and chunks that will not come.

use super::chunks::PartialId;
use crate::engine::events::{Happened, Notice};
use crate::engine::ids::{PartitionId, Time};
use crate::engine::rules::GiveUp;

use super::Log;

impl Log {
    pub fn note_topic_id(&mut self, id: PartitionId, topic_id: u128) {
        if self.being_read(id).is_some_and(|partition| partition.note_topic_id(topic_id)) {
            self.rewind(id, None, "the topic was deleted and made again");
        }
    }

    pub fn note_bounds(&mut self, id: PartitionId, start: Option<i64>, end: i64, now: Time) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.note_bounds(start, end);
            self.delay.note_end(id, end, now);
        }
    }

    pub fn doubt_log(&mut self, id: PartitionId) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.doubt();
        }
    }

    pub fn finish_survey(&mut self, is_fresh: impl Fn(PartitionId) -> bool, asked_at: Time) {
        let partitions = &self.partitions;
        let log_end = |id| partitions[id].log_end().filter(|_| is_fresh(id));
        let position =
            |id: PartitionId| Some(partitions[id].next_needed().filter(|_| !partitions[id].is_draining())?.offset);
        for partial in self.chunks.expired(asked_at, log_end, position) {
            self.expire(partial);
        }
    }

    fn expire(&mut self, partial: PartialId) {
        let kept = if self.rules.give_up == GiveUp::Never { self.chunks.keep_overdue(partial) } else { None };
        let Some((id, offset, defect)) = kept else { return self.end_partial(partial, None) };
        self.notices.push_back(Notice::Message {
            happened: Happened::Held,
            topic_partition: self.partitions[id].name().clone(),
            offset,
            chunk_offsets: Vec::new(),
            attempts: 0,
            error: defect.to_string().into(),
        });
    }
}
