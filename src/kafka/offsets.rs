//! Questions to the partitions' leaders about their logs. All of them block.

use std::collections::HashMap;

use rdkafka::bindings as rd;
use rdkafka::bindings::rd_kafka_IsolationLevel_t::*;
use rdkafka::bindings::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTOFFSETS;

use super::client::Client;
use super::native::{Error, List, Position, c_string, millis, open};
use super::queries::{TIMEOUT, array};
use super::topics::Topic;
use crate::engine::Bookmark;
use crate::lock;
use crate::payload::TopicPartition;

/// A place in a partition's log.
#[derive(Clone, Copy, Debug)]
pub enum At {
    Start,
    End,
    /// The end of what can be read: open transactions lie past it.
    StableEnd,
    /// The first record at or after these milliseconds since the epoch.
    Time(i64),
}

/// Partitions by whether their leaders answer.
#[derive(Debug, Default)]
pub struct Reach {
    pub reached: Vec<TopicPartition>,
    /// Each with the reason.
    pub unreached: Vec<(TopicPartition, Error)>,
}

impl Reach {
    /// Fails unless every leader answers.
    pub fn all(self) -> Result<Vec<TopicPartition>, Error> {
        self.unreached.into_iter().next().map_or(Ok(self.reached), |(_, error)| Err(error))
    }
}

impl Client {
    /// Sorts out which of these topics' partitions can be asked about. One that cannot would make the question wait for
    /// its whole timeout, and reconnect all that time.
    pub fn reach(&self, topics: &[Topic], is_wanted: impl Fn(&TopicPartition) -> bool) -> Reach {
        let (mut reach, mut tried) = (Reach::default(), HashMap::new());
        let partitions = topics.iter().flat_map(|topic| topic.topic_partitions().zip(&topic.leaders));
        for (topic_partition, leader) in partitions.filter(|(topic_partition, _)| is_wanted(topic_partition)) {
            let answer = match leader {
                Some(leader) => {
                    tried.entry(leader).or_insert_with(|| self.try_leader(*leader, &topic_partition)).clone()
                }
                None => Err(Error::new(format!("{topic_partition} has no leader"))),
            };
            match answer {
                Ok(()) => reach.reached.push(topic_partition),
                Err(error) => reach.unreached.push((topic_partition, error)),
            }
        }
        reach
    }

    /// Unlike an admin request, this one waits out the pauses between attempts to connect.
    fn try_leader(&self, leader: i32, topic_partition: &TopicPartition) -> Result<(), Error> {
        if lock(&self.context().answering).contains(&leader) {
            return Ok(());
        }
        let (topic, mut low, mut high) = (c_string(&topic_partition.topic)?, 0, 0);
        // SAFETY: the name and the two numbers are only used during the call.
        let answer = Error::check_number(unsafe {
            let (topic, timeout) = (topic.as_ptr(), millis(TIMEOUT));
            open::rd_kafka_query_watermark_offsets(
                self.ptr(),
                topic,
                topic_partition.partition,
                &raw mut low,
                &raw mut high,
                timeout,
            )
        });
        if let Some(error) = answer.err().filter(Error::is_silence) {
            let error = self.explain(error);
            return Err(Error {
                text: format!("broker {leader}, the leader of {topic_partition}, does not answer: {error}"),
                ..error
            });
        }
        lock(&self.context().answering).insert(leader);
        Ok(())
    }

    /// An offset is -1 where no record is as late as `At::Time` asks.
    fn offsets(&self, topic_partitions: &[TopicPartition], at: At) -> Result<Vec<Position>, Error> {
        let (spec, isolation) = match at {
            At::Start => (rd::RD_KAFKA_OFFSET_BEGINNING.into(), RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
            At::End => (rd::RD_KAFKA_OFFSET_END.into(), RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
            At::StableEnd => (rd::RD_KAFKA_OFFSET_END.into(), RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
            At::Time(millis) => (millis.max(0), RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
        };
        if topic_partitions.is_empty() {
            return Ok(Vec::new());
        }
        let list = List::of(topic_partitions.iter().map(|topic_partition| (topic_partition, Bookmark::at(spec), "")))?;
        // SAFETY: the request copies the list, and the event owns all that is read from it.
        let mut positions: Vec<_> = unsafe {
            let event = self.ask(RD_KAFKA_ADMIN_OP_LISTOFFSETS, None, |options, queue| {
                Error::check_owned(rd::rd_kafka_AdminOptions_set_isolation_level(options, isolation))?;
                rd::rd_kafka_ListOffsets(self.ptr(), list.ptr(), options, queue);
                Ok(())
            });
            let event = event.inspect_err(|_| lock(&self.context().answering).clear())?;
            let results = array(|len| rd::rd_kafka_ListOffsets_result_infos(event.ptr(), len)).iter();
            results.map(|&result| Position::of(&*rd::rd_kafka_ListOffsetsResultInfo_topic_partition(result))).collect()
        };
        // librdkafka reports no error for the partitions of a leader that did not answer.
        for position in positions.iter_mut().filter(|position| position.error.is_none() && position.offset < -1) {
            position.error = Some(Error::new(format!("the leader of {} does not answer", position.topic_partition)));
            lock(&self.context().answering).clear();
        }
        Ok(positions)
    }

    /// Leaves out the partitions that have no answer.
    pub fn known_offsets(&self, topic_partitions: &[TopicPartition], at: At) -> HashMap<TopicPartition, Bookmark> {
        let positions = self.offsets(topic_partitions, at).unwrap_or_default().into_iter();
        let known = positions.filter(|position| position.error.is_none() && position.offset >= 0);
        known.map(bookmark).collect()
    }

    /// Fails unless every partition has an answer.
    pub fn all_offsets(
        &self,
        topic_partitions: &[TopicPartition],
        at: At,
    ) -> Result<HashMap<TopicPartition, Bookmark>, Error> {
        let checked = |mut position: Position| position.error.take().map_or(Ok(bookmark(position)), Err);
        self.offsets(topic_partitions, at)?.into_iter().map(checked).collect()
    }
}

fn bookmark(Position { topic_partition, offset, leader_epoch, .. }: Position) -> (TopicPartition, Bookmark) {
    (topic_partition, Bookmark { offset, leader_epoch })
}
