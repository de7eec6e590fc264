//! A consumer. Records come through one queue and everything else through another, so that back-pressure is only a
//! matter of not polling the first.
//!
//! librdkafka pauses all of a consumer's partitions until a rebalance is answered, and fixes its fetch sizes when it is
//! made. So the *member* holds the membership and commits, and never fetches; the *fetcher* only fetches.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as rd;

use super::client::Client;
use super::connector::Connector;
use super::fetched::Fetched;
use super::native::{Code, Error, List, NativeEvent, Owned, Position, Queue, c_string, millis, text};
use super::properties::{self, Kind};
use crate::engine::{Bookmark, CommitResult};
use crate::payload::TopicPartition;

/// A seek only waits for librdkafka's own main thread.
const SEEK_TIMEOUT: Duration = Duration::from_secs(10);
const LARGE_BATCH_HINT: &str =
    "; if it is in zstd and expands to over 100 MiB, raise receive.message.max.bytes in kafka.properties";

pub enum Event<'consumer> {
    Record(Fetched<'consumer>),
    /// Reading has reached the end of this partition's log.
    End(Position),
    /// The group waits until it is answered with `accept` or `release`.
    Rebalance(Rebalance),
    /// The partitions that were not committed, and why.
    Committed(Vec<(Position, CommitResult)>),
    /// librdkafka goes on trying.
    Trouble(Error),
    Fatal(Error),
}

#[derive(Debug)]
pub enum Rebalance {
    Assign(Vec<TopicPartition>),
    Revoke(Vec<TopicPartition>),
}

/// A member's id and generation at one moment. The group refuses a commit that is made in the name of an earlier one.
#[derive(Clone)]
pub struct Membership(pub(super) Arc<Owned<rd::rd_kafka_consumer_group_metadata_t>>);

type Wake = Box<dyn Fn() + Send + Sync>;

pub struct Consumer {
    records: Queue,
    control: Queue,
    pub client: Client,
    wake: Box<Wake>,
}

impl Consumer {
    /// `wake` is called, on any thread, when a queue stops being empty.
    pub fn member(connector: &Connector, wake: impl Fn() + Send + Sync + 'static) -> Result<Self, Error> {
        Self::new(connector.client(Kind::Member, &[], &[("group.id", connector.group())])?, Box::new(wake))
    }

    /// Asks each broker for `size` bytes at once, and fetches on until its queue holds that many, or `queue_records`.
    pub fn fetcher(
        connector: &Connector,
        size: u64,
        queue_records: u64,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let sizes = properties::of_fetcher(connector.kafka(), size, queue_records);
        let sizes: Vec<_> = sizes.iter().map(|(name, value)| (*name, &**value)).collect();
        Self::new(connector.client(Kind::Reader, &sizes, &[("group.id", connector.group())])?, Box::new(wake))
    }

    /// For a group whose membership serves as a lock. While one member leaves a revoke unanswered, no other is assigned
    /// anything, for up to a day.
    pub fn lock_holder(connector: &Connector, group: &str) -> Result<Self, Error> {
        let defaults = [("session.timeout.ms", "10000"), ("heartbeat.interval.ms", "1000")];
        let fixed =
            [("group.id", group), ("partition.assignment.strategy", "range"), ("max.poll.interval.ms", "86400000")];
        Self::new(connector.client(Kind::Reader, &defaults, &fixed)?, Box::new(|| ()))
    }

    /// Joins no group, but can read and commit the offsets of this one.
    pub fn reader(connector: &Connector, group: &str, wake: impl Fn() + Send + Sync + 'static) -> Result<Self, Error> {
        // A reader seeks often, and a seek waits for the fetch that is out.
        Self::new(
            connector.client(Kind::Reader, &[("fetch.wait.max.ms", "20")], &[("group.id", group)])?,
            Box::new(wake),
        )
    }

    /// One in the settings' group, for those who block on it and need no waking.
    pub fn plain_reader(connector: &Connector) -> Result<Self, Error> {
        Self::reader(connector, connector.group(), || ())
    }

    fn new(client: Client, wake: Wake) -> Result<Self, Error> {
        unsafe extern "C" fn call(_: *mut rd::rd_kafka_t, wake: *mut c_void) {
            // SAFETY: the consumer takes the callback off its queues before it drops `wake`.
            unsafe { (*wake.cast::<Wake>())() }
        }
        // SAFETY: both getters give a reference of our own, and the queues are declared, and so dropped, before the client.
        let (records, control) =
            unsafe { (client.queue(rd::rd_kafka_queue_new)?, client.queue(rd::rd_kafka_queue_get_consumer)?) };
        let consumer = Self { records, control, client, wake: Box::new(wake) };
        // SAFETY: the handle and the queues are valid, and `wake` keeps its address.
        unsafe {
            Error::check(rd::rd_kafka_poll_set_consumer(consumer.client.ptr()))?;
            for queue in [&consumer.records, &consumer.control] {
                rd::rd_kafka_queue_cb_event_enable(
                    queue.ptr(),
                    Some(call),
                    (&raw const *consumer.wake).cast_mut().cast(),
                );
            }
        }
        Ok(consumer)
    }

    /// Takes names only. librdkafka's own patterns differ by group protocol, and take in the brokers' internal topics.
    pub fn subscribe(&self, topics: impl IntoIterator<Item = Arc<str>>) -> Result<(), Error> {
        let topics: Vec<_> = topics.into_iter().map(|topic| TopicPartition { topic, partition: -1 }).collect();
        // SAFETY: the list is copied.
        Error::check(unsafe {
            match topics.is_empty() {
                true => rd::rd_kafka_unsubscribe(self.client.ptr()),
                false => rd::rd_kafka_subscribe(self.client.ptr(), List::of_partitions(&topics)?.ptr()),
            }
        })
    }

    pub fn poll_records(&self, timeout: Duration) -> Option<Event<'_>> {
        self.poll(&self.records, timeout)
    }

    /// How many times `poll_records` may have something now.
    pub fn queued(&self) -> usize {
        self.records.len()
    }

    /// Must be called within every `max.poll.interval.ms`.
    pub fn poll_control(&self, timeout: Duration) -> Option<Event<'_>> {
        self.poll(&self.control, timeout)
    }

    fn poll<'a>(&self, queue: &'a Queue, timeout: Duration) -> Option<Event<'a>> {
        loop {
            let event = queue.poll(timeout)?;
            // SAFETY: the event is valid.
            let event = match unsafe { rd::rd_kafka_event_type(event.ptr()) } {
                rd::RD_KAFKA_EVENT_FETCH => Fetched::of(event, queue).map(Event::Record),
                rd::RD_KAFKA_EVENT_REBALANCE => Some(rebalance(&event)),
                rd::RD_KAFKA_EVENT_OFFSET_COMMIT => Some(committed(&event)),
                rd::RD_KAFKA_EVENT_ERROR => self.error(&event),
                _ => None,
            };
            if event.is_some() {
                return event;
            }
        }
    }

    fn error(&self, event: &NativeEvent) -> Option<Event<'static>> {
        use Code::*;
        // SAFETY: the event is valid, and the entry is a copy.
        let (fatal, entry) = unsafe {
            let entry =
                Owned::new(rd::rd_kafka_event_topic_partition(event.ptr()), rd::rd_kafka_topic_partition_destroy);
            (rd::rd_kafka_event_error_is_fatal(event.ptr()) != 0, entry.map(|entry| Position::of(&*entry.ptr())))
        };
        let error = self.client.mask(event.check().err()?);
        Some(match (error.code, entry) {
            _ if fatal => Event::Fatal(self.client.fatal_error().unwrap_or(error)),
            (RD_KAFKA_RESP_ERR__PARTITION_EOF, entry) => Event::End(entry?),
            // librdkafka would read on past the batch, and the commit would follow.
            (
                RD_KAFKA_RESP_ERR__BAD_MSG | RD_KAFKA_RESP_ERR__BAD_COMPRESSION | RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED,
                Some(entry),
            ) => {
                let hint = if error.code == RD_KAFKA_RESP_ERR__BAD_COMPRESSION { LARGE_BATCH_HINT } else { "" };
                let text = format!("{} has a batch that cannot be read: {error}{hint}", entry.topic_partition);
                Event::Fatal(Error { text, ..error })
            }
            _ if error.is_logged() => return None,
            (RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL, _) => {
                let advice = "the group's members use another assignor or protocol; set kafka.assignor to theirs";
                Event::Trouble(Error { text: format!("{error}: {advice}"), ..error })
            }
            _ => Event::Trouble(error),
        })
    }

    /// Whether the group has given our partitions to others without waiting for us.
    pub fn assignment_lost(&self) -> bool {
        // SAFETY: the handle is valid.
        unsafe { rd::rd_kafka_assignment_lost(self.client.ptr()) != 0 }
    }

    /// `None` unless it is in its group with all that it was assigned. It waits a moment for librdkafka's main thread.
    pub fn membership(&self) -> Option<Membership> {
        // SAFETY: the copy is ours to destroy, and owns its strings.
        unsafe {
            let copy = rd::rd_kafka_consumer_group_metadata(self.client.ptr());
            let copy = Owned::new(copy, rd::rd_kafka_consumer_group_metadata_destroy)?;
            // A commit that names no member is taken from anyone.
            let is_member = rd::rd_kafka_consumer_group_metadata_generation_id(copy.ptr()) > 0
                && !text(rd::rd_kafka_consumer_group_metadata_member_id(copy.ptr())).is_empty();
            (is_member && !self.assignment_lost()).then(|| Membership(Arc::new(copy)))
        }
    }

    /// Whether every rebalance replaces the whole assignment.
    fn is_eager(&self) -> bool {
        // SAFETY: the name is static, or null after an error.
        unsafe {
            rd::rd_kafka_rebalance_protocol(self.client.ptr())
                .as_ref()
                .is_some_and(|name| CStr::from_ptr(name) == c"EAGER")
        }
    }

    /// Answers a rebalance that assigns. librdkafka keeps the group's assignment apart from what it fetches, which is nothing.
    pub fn accept(&self) -> Result<(), Error> {
        let nothing = List::of_partitions([])?;
        // SAFETY: the list is copied.
        unsafe {
            match self.is_eager() {
                true => Error::check(rd::rd_kafka_assign(self.client.ptr(), nothing.ptr())),
                false => Error::check_owned(rd::rd_kafka_incremental_assign(self.client.ptr(), nothing.ptr())),
            }
        }
    }

    /// Answers a rebalance that revokes.
    pub fn release(&self) -> Result<(), Error> {
        match self.is_eager() {
            // SAFETY: null stands for no assignment.
            true => Error::check(unsafe { rd::rd_kafka_assign(self.client.ptr(), null()) }),
            false => self.unassign(&[]),
        }
    }

    /// Reads each partition from its offset, or from the log's start. It is not for the member.
    pub fn assign(&self, partitions: &[(TopicPartition, Option<i64>)]) -> Result<(), Error> {
        let list = List::of(
            partitions
                .iter()
                .map(|(topic_partition, offset)| (topic_partition, or_start(offset.map(Bookmark::at)), "")),
        )?;
        // SAFETY: the list is copied, and each partition's queue is a reference to destroy.
        unsafe {
            // This waits for librdkafka's main thread, where the stop of an earlier assignment would undo the forwarding.
            rd::rd_kafka_rebalance_protocol(self.client.ptr());
            for (topic_partition, _) in partitions {
                let queue = rd::rd_kafka_queue_get_partition(
                    self.client.ptr(),
                    c_string(&topic_partition.topic)?.as_ptr(),
                    topic_partition.partition,
                );
                rd::rd_kafka_queue_forward(Owned::made(queue, rd::rd_kafka_queue_destroy)?.ptr(), self.records.ptr());
            }
            if !partitions.is_empty() {
                self.client.learn_leaders();
            }
            Error::check_owned(rd::rd_kafka_incremental_assign(self.client.ptr(), list.ptr()))
        }
    }

    pub fn unassign(&self, partitions: &[TopicPartition]) -> Result<(), Error> {
        let list = List::of_partitions(partitions)?;
        // SAFETY: the list is copied.
        unsafe { Error::check_owned(rd::rd_kafka_incremental_unassign(self.client.ptr(), list.ptr())) }
    }

    /// A pause throws away the partition's prefetch, and outlives its assignment.
    pub fn set_paused(&self, topic_partition: &TopicPartition, paused: bool) -> Result<(), Error> {
        let change = if paused { rd::rd_kafka_pause_partitions } else { rd::rd_kafka_resume_partitions };
        // SAFETY: the list is only used during the call.
        Error::check(unsafe { change(self.client.ptr(), List::of_partitions([topic_partition])?.ptr()) })
    }

    /// No record fetched before this returns is polled after it. With a leader epoch, librdkafka asks the leader whether
    /// the log has been cut back since, and if so reads on from the cut.
    pub fn seek(&self, topic_partition: &TopicPartition, place: Option<Bookmark>) -> Result<(), Error> {
        let list = List::of([(topic_partition, or_start(place), "")])?;
        // SAFETY: the list is only used during the call.
        unsafe {
            Error::check_owned(rd::rd_kafka_seek_partitions(self.client.ptr(), list.ptr(), millis(SEEK_TIMEOUT)))?
        };
        list.positions().into_iter().find_map(|position| position.error).map_or(Ok(()), Err)
    }

    /// The answer comes as `Event::Committed`.
    pub fn commit<'a>(
        &self,
        commits: impl IntoIterator<Item = (&'a TopicPartition, Bookmark, &'a str)>,
    ) -> Result<(), Error> {
        // SAFETY: the list is copied.
        Error::check(unsafe {
            rd::rd_kafka_commit_queue(self.client.ptr(), List::of(commits)?.ptr(), self.control.ptr(), None, null_mut())
        })
    }

    /// The log's start and end, as the last fetch gave them.
    pub fn log_bounds(&self, topic_partition: &TopicPartition) -> Option<Range<i64>> {
        let (topic, mut low, mut high) = (c_string(&topic_partition.topic).ok()?, -1, -1);
        // SAFETY: this only reads librdkafka's cache.
        unsafe {
            rd::rd_kafka_get_watermark_offsets(
                self.client.ptr(),
                topic.as_ptr(),
                topic_partition.partition,
                &raw mut low,
                &raw mut high,
            )
        };
        (high >= 0).then_some(low..high)
    }

    /// Begins to leave the group; the last revoke comes as an event.
    pub fn close(&self) -> Result<(), Error> {
        // SAFETY: the handle and the queue are valid.
        unsafe { Error::check_owned(rd::rd_kafka_consumer_close_queue(self.client.ptr(), self.control.ptr())) }
    }

    pub fn is_closed(&self) -> bool {
        // SAFETY: the handle is valid.
        unsafe { rd::rd_kafka_consumer_closed(self.client.ptr()) == 1 }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        for queue in [&self.records, &self.control] {
            // SAFETY: this takes the queue's lock, under which the callback runs.
            unsafe { rd::rd_kafka_queue_cb_event_enable(queue.ptr(), None, null_mut()) };
        }
    }
}

fn or_start(place: Option<Bookmark>) -> Bookmark {
    place.unwrap_or(Bookmark::at(rd::RD_KAFKA_OFFSET_BEGINNING.into()))
}

fn positions(event: &NativeEvent) -> Vec<Position> {
    // SAFETY: the event owns its list.
    unsafe { Position::all_of(rd::rd_kafka_event_topic_partition_list(event.ptr())) }
}

fn rebalance(event: &NativeEvent) -> Event<'static> {
    let topic_partitions = positions(event).into_iter().map(|position| position.topic_partition).collect();
    Event::Rebalance(match event.check() {
        Err(error) if error.code == Code::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(topic_partitions),
        _ => Rebalance::Revoke(topic_partitions),
    })
}

fn committed(event: &NativeEvent) -> Event<'static> {
    let whole = event.check().err();
    let refused = positions(event).into_iter().filter_map(|mut position| {
        position.error = position.error.or_else(|| whole.clone());
        let result = match position.error.as_ref()? {
            error if error.is_metadata_too_large() => CommitResult::MetadataTooLarge,
            error if error.is_missing_topic() || error.is_denied() => CommitResult::Impossible,
            _ => CommitResult::Refused,
        };
        Some((position, result))
    });
    Event::Committed(refused.collect())
}
