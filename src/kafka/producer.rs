//! The producer, for dead letters, replies and publishing. It is idempotent wherever the cluster lets it be.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdkafka::bindings as rd;
use tokio::sync::oneshot;

use super::connector::Connector;
use super::link::{Acks, Entry, Link, Written};
use super::native::{Error, c_string};
use super::properties::Kind;
use super::topics::TopicConfig;
use super::window::{Room, Window};
use crate::lock;
use crate::payload::Record;

const MAX_BATCH: u64 = 512 << 10;
const DESCRIPTION_LIFETIME: Duration = Duration::from_secs(10);

/// A topic whose limit cannot be read is not taken to have a lower one than this.
const LEAST_ASSUMED_LIMIT: u64 = 16 << 10;
/// For records that are queued together and then flushed.
pub(super) const GATHERING: (&str, &str) = ("linger.ms", "10");

/// What librdkafka fixes when a client is made, so that each needs a link of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Batching {
    /// The broker refuses a batch over the topic's limit, and librdkafka does not split one.
    size: u64,
    is_compressed: bool,
}

pub(super) fn batch_size_within(config: TopicConfig) -> u64 {
    1 << config.max_record_size.clamp(1, MAX_BATCH).ilog2()
}

impl Batching {
    fn within(config: TopicConfig) -> Self {
        Self { size: batch_size_within(config), is_compressed: false }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Idempotence {
    Untried,
    Works,
    Refused,
}

#[derive(Clone, Copy)]
struct Description {
    made_at: Instant,
    partitions: i32,
    config: TopicConfig,
    /// This user may not read the topic's settings.
    is_assumed: bool,
}

pub struct Producer {
    connector: Arc<Connector>,
    links: Mutex<HashMap<Batching, Arc<Link>>>,
    idempotence: Mutex<Idempotence>,
    described: Mutex<HashMap<String, Description>>,
    /// For topics that have refused what was within the assumed limit.
    lowered_limits: Mutex<HashMap<String, u64>>,
    window: Arc<Window>,
    keeps_order: bool,
}

impl Producer {
    /// It connects on first use.
    pub fn new(connector: Arc<Connector>) -> Arc<Self> {
        Self::of(connector, false)
    }

    /// One whose records are flushed together. After a failure it writes none of those behind, which would overtake.
    pub fn keeping_order(connector: Arc<Connector>) -> Arc<Self> {
        Self::of(connector, true)
    }

    fn of(connector: Arc<Connector>, keeps_order: bool) -> Arc<Self> {
        Arc::new(Self {
            connector,
            keeps_order,
            lowered_limits: Mutex::default(),
            links: Mutex::default(),
            idempotence: Mutex::new(Idempotence::Untried),
            described: Mutex::default(),
            window: Arc::default(),
        })
    }

    /// Begins to send records to a topic. Blocks.
    pub fn to(self: &Arc<Self>, topic: &str) -> Result<Sending, Error> {
        let description = self.known(topic).map_or_else(|| self.describe(topic), Ok)?;
        Sending::new(self.clone(), self.link(Batching::within(description.config))?, topic, description, true)
    }

    /// For a small message, on a thread that must not block. `None` unless the topic is known and the window has room.
    pub fn at_once_to(self: &Arc<Self>, topic: &str) -> Option<Sending> {
        let description = self.known(topic)?;
        let link = self.links.try_lock().ok()?.get(&Batching::within(description.config))?.clone();
        let is_ready = self.is_usable(&link) && *lock(&self.idempotence) != Idempotence::Untried;
        let has_room = self.window.has_room();
        (is_ready && has_room).then(|| Sending::new(self.clone(), link, topic, description, false).ok())?
    }

    pub fn forget(&self, topic: &str) {
        lock(&self.described).remove(topic);
    }

    /// After a failure, what is known of the topic may be outdated. True if this one has lowered a limit that was only
    /// assumed, so that the same records may work next time.
    pub fn learn_from(&self, topic: &str, error: &Error) -> bool {
        let known = lock(&self.described).remove(topic).filter(|known| known.is_assumed && error.is_too_large());
        let limit = known.map(|known| known.config.max_record_size / 2).filter(|&limit| limit >= LEAST_ASSUMED_LIMIT);
        limit.map(|limit| lock(&self.lowered_limits).insert(topic.into(), limit)).is_some()
    }

    fn known(&self, topic: &str) -> Option<Description> {
        lock(&self.described).get(topic).copied().filter(|known| known.made_at.elapsed() < DESCRIPTION_LIFETIME)
    }

    fn is_usable(&self, link: &Link) -> bool {
        link.generation == self.connector.generation() && link.client.fatal_error().is_none()
    }

    fn describe(&self, topic: &str) -> Result<Description, Error> {
        let client = &self.link(Batching::within(TopicConfig::ASSUMED))?.client;
        let partitions = client.topic(topic).inspect_err(|error| {
            if error.is_missing_topic() {
                self.forget(topic);
            }
        });
        let partitions = partitions?.require_write()?.leaders.len() as i32;
        let config = client.topic_configs(&[topic]).remove(topic);
        let mut assumed = TopicConfig::ASSUMED;
        assumed.max_record_size = lock(&self.lowered_limits).get(topic).copied().unwrap_or(assumed.max_record_size);
        let (made_at, is_assumed) = (Instant::now(), config.is_none());
        let description = Description { made_at, partitions, config: config.unwrap_or(assumed), is_assumed };
        let earlier = lock(&self.described).insert(topic.into(), description);
        if earlier.is_some_and(|earlier| earlier.partitions != partitions) {
            // librdkafka refuses a partition that it has not heard of yet.
            lock(&self.links).clear();
        }
        Ok(description)
    }

    fn link(&self, batching: Batching) -> Result<Arc<Link>, Error> {
        let generation = self.connector.generation();
        let mut links = lock(&self.links);
        match links.get(&batching) {
            Some(link) if self.is_usable(link) => return Ok(link.clone()),
            Some(link) if link.is_refused_idempotence() => self.give_up_idempotence(),
            _ => {}
        }
        let batch_size = batching.size.to_string();
        let mut fixed = vec![("batch.size", &*batch_size)];
        if batching.is_compressed {
            // Every broker and every consumer knows this codec. Event Hubs, for one, takes no other.
            fixed.push(("compression.codec", "gzip"));
        }
        if *lock(&self.idempotence) == Idempotence::Refused {
            // One request at a time still keeps the order.
            fixed.extend([("enable.idempotence", "false"), ("max.in.flight", "1")]);
        } else if self.keeps_order {
            fixed.push(("enable.gapless.guarantee", "true"));
        }
        let (defaults, acks) =
            if self.keeps_order { (&[GATHERING][..], Acks::Gathered) } else { (&[][..], Acks::AtOnce) };
        let link = Link::start(self.connector.client(Kind::Producer, defaults, &fixed)?, generation, acks)?;
        links.insert(batching, link.clone());
        Ok(link)
    }

    fn give_up_idempotence(&self) {
        if std::mem::replace(&mut *lock(&self.idempotence), Idempotence::Refused) != Idempotence::Refused {
            tracing::warn!(
                "the cluster allows no idempotent producer, so a write that is retried may be stored twice; \
                 before Kafka 2.8, grant IdempotentWrite on the cluster"
            );
        }
    }
}

/// The partition and offset of the last record, or the first failure.
type Acknowledged = Result<Option<(i32, i64)>, Error>;

/// Shared by the records of one sending; the last to be answered reports.
struct Tally {
    result: Mutex<Acknowledged>,
    /// Each with its record's label.
    failures: Mutex<Vec<(usize, Error)>>,
    done: Option<oneshot::Sender<Acknowledged>>,
}

impl Tally {
    fn note(&self, label: usize, written: Written) {
        if let Err(error) = &written {
            lock(&self.failures).push((label, error.clone()));
        }
        let mut result = lock(&self.result);
        if result.is_ok() {
            *result = written.map(Some);
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.done.take().map(|done| done.send(lock(&self.result).clone()));
    }
}

pub struct Sending {
    producer: Arc<Producer>,
    link: Arc<Link>,
    batching: Batching,
    topic: CString,
    partitions: i32,
    pub config: TopicConfig,
    /// `flush` gives it with the failures of the records that are sent from now on.
    pub label: usize,
    may_wait: bool,
    is_in_transaction: bool,
    /// Taken ahead for the next record.
    room: Option<Room>,
    tally: Arc<Tally>,
    receipt: oneshot::Receiver<Acknowledged>,
}

impl Sending {
    fn new(
        producer: Arc<Producer>,
        link: Arc<Link>,
        topic: &str,
        Description { partitions, config, .. }: Description,
        may_wait: bool,
    ) -> Result<Self, Error> {
        let (done, receipt) = oneshot::channel();
        let tally = Arc::new(Tally { result: Mutex::new(Ok(None)), failures: Mutex::default(), done: Some(done) });
        let (topic, batching) = (c_string(topic)?, Batching::within(config));
        Ok(Self {
            producer,
            link,
            batching,
            topic,
            partitions,
            config,
            label: 0,
            may_wait,
            is_in_transaction: false,
            room: None,
            tally,
            receipt,
        })
    }

    /// Has Kafka's batches compressed, for records that fit the topic in no other way. Call it before the first `send`.
    pub fn compress(&mut self) -> Result<(), Error> {
        self.batching.is_compressed = true;
        self.link = self.producer.link(self.batching)?;
        Ok(())
    }

    /// Call it before the first `send`.
    pub(super) fn join_transaction(&mut self, link: Arc<Link>) {
        self.link = link;
        self.is_in_transaction = true;
    }

    /// The partition that the Java client would choose for this key.
    pub fn partition_of(&self, key: &[u8]) -> i32 {
        // SAFETY: this partitioner only hashes the key.
        unsafe {
            rd::rd_kafka_msg_partitioner_murmur2(
                null(),
                key.as_ptr().cast(),
                key.len(),
                self.partitions.max(1),
                null_mut(),
                null_mut(),
            )
        }
    }

    /// Waits until the next record may go. Called before a record is loaded, it keeps large ones from waiting in memory.
    pub fn make_room(&mut self, record_size: usize) {
        if self.room.is_none() {
            self.room = Some(self.producer.window.take(record_size, self.may_wait));
        }
    }

    /// Queues a record with the headers of `more_headers` after its own. Fails at once if an earlier one has failed.
    pub fn send(
        &mut self,
        partition: i32,
        record: &Record,
        more_headers: &Record,
        timestamp: i64,
    ) -> Result<(), Error> {
        self.send_apart(partition, (record, value_of(record)), more_headers, timestamp)
    }

    /// The same for a record whose value lies apart from its key and headers.
    pub fn send_apart(
        &mut self,
        partition: i32,
        (head, value): (&Record, Option<Bytes>),
        more_headers: &Record,
        timestamp: i64,
    ) -> Result<(), Error> {
        self.make_room(head.size() - head.value_len() + value.as_ref().map_or(0, Bytes::len) + more_headers.size());
        let (room, tally, label) = (self.room.take(), self.tally.clone(), self.label);
        lock(&tally.result).clone()?;
        let entry = Entry { topic: &self.topic, partition, timestamp, head, value, more_headers };
        if !self.is_in_transaction && *lock(&self.producer.idempotence) == Idempotence::Untried {
            // Only a write shows whether the cluster allows idempotence. A refusal comes before anything is stored.
            let written = write_and_wait(&self.link, entry.clone());
            if !self.link.is_refused_idempotence() {
                tally.note(label, Ok(written?));
                *lock(&self.producer.idempotence) = Idempotence::Works;
                return Ok(());
            }
            self.producer.give_up_idempotence();
        }
        if self.may_wait && !self.is_in_transaction && self.link.is_refused_idempotence() {
            self.link = self.producer.link(self.batching)?;
        }
        self.link.produce(entry, move |written| {
            tally.note(label, written);
            drop(room);
        })
    }

    /// Blocks. Writes one record, and gives its offset.
    pub fn write_now(&self, partition: i32, record: &Record, timestamp: i64) -> Result<i64, Error> {
        let (value, more_headers) = (value_of(record), &Record::default());
        let entry = Entry { topic: &self.topic, partition, timestamp, head: record, value, more_headers };
        write_and_wait(&self.link, entry).map(|(_, offset)| offset)
    }

    /// Whether the brokers have refused any of its records.
    pub fn has_failed(&self) -> bool {
        lock(&self.tally.result).is_err()
    }

    /// Blocks until every record of its link has been answered, and gives its own failures with their labels.
    pub fn flush(&self) -> Vec<(usize, Error)> {
        while !self.link.flush(Duration::from_millis(20)) {
            // Those behind a record that has timed out must not be written after all.
            if self.has_failed() && !self.is_in_transaction {
                self.link.purge();
            }
        }
        std::mem::take(&mut lock(&self.tally.failures))
    }

    /// Waits until the broker has answered for every record.
    pub async fn acknowledged(self) -> Acknowledged {
        drop((self.tally, self.room));
        self.receipt.await.unwrap_or_else(|_| Err(stopped()))
    }
}

fn value_of(record: &Record) -> Option<Bytes> {
    record.value().map(|_| record.shared_value())
}

fn write_and_wait(link: &Link, entry: Entry) -> Written {
    let (report, answer) = mpsc::channel();
    link.produce(entry, move |written| drop(report.send(written)))?;
    answer.recv().unwrap_or_else(|_| Err(stopped()))
}

fn stopped() -> Error {
    Error::new("the producer has stopped")
}

/// The present time, as a record's timestamp.
pub fn epoch_millis() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
