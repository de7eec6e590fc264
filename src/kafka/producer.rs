//! The idempotent producer, for dead letters and for publishing.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::bindings as rd;
use rdkafka::bindings::rd_kafka_vtype_t::*;
use tokio::sync::oneshot;

use super::client::{Client, Kind};
use super::connector::Connector;
use super::native::{Error, Owned, Queue, c_string};
use super::queries::TopicLimits;
use crate::lock;
use crate::payload::Record;
use crate::telemetry::repeating;

/// Bytes sent and not yet acknowledged; one larger record may go alone.
const WINDOW: usize = 8 << 20;
const RECORD_OVERHEAD: usize = 256;
const MAX_BATCH: u64 = 512 << 10;
const DESCRIPTION_LIFETIME: Duration = Duration::from_secs(10);
/// For a user who may not read the topic's settings: just under the broker's default.
const ASSUMED_LIMITS: TopicLimits = TopicLimits { max_record_size: 1_000_000, compacted: false };

fn batch_size(limits: TopicLimits) -> u64 {
    1 << limits.max_record_size.clamp(1, MAX_BATCH).ilog2()
}

pub struct Producer {
    connector: Arc<Connector>,
    compression: &'static str,
    /// By batch size: the broker refuses a batch over the topic's limit, and librdkafka does not split one.
    links: Mutex<HashMap<u64, Arc<Link>>>,
    described: Mutex<HashMap<String, (Instant, i32, TopicLimits)>>,
}

struct Link {
    queue: Queue,
    client: Client,
    generation: u64,
    unacknowledged: Mutex<usize>,
    acknowledged: Condvar,
}

impl Producer {
    /// It connects on first use. `compression` is Kafka's own, of whole batches.
    pub fn new(connector: Arc<Connector>, compression: &'static str) -> Self {
        Self { connector, compression, links: Mutex::default(), described: Mutex::default() }
    }

    /// Begins to send records to a topic. Blocks.
    pub fn to(&self, topic: &str) -> Result<Sending, Error> {
        let (partitions, limits) = self.known(topic).map_or_else(|| self.describe(topic), Ok)?;
        Sending::new(self.link(batch_size(limits))?, topic, partitions, limits, true)
    }

    /// For a small message, on a thread that must not block. `None` unless the topic is known and the window has room.
    pub fn at_once_to(&self, topic: &str) -> Option<Sending> {
        let (partitions, limits) = self.known(topic)?;
        let link = self.usable(self.links.try_lock().ok()?.get(&batch_size(limits)))?;
        let has_room = *lock(&link.unacknowledged) < WINDOW;
        Sending::new(has_room.then_some(link)?, topic, partitions, limits, false).ok()
    }

    fn known(&self, topic: &str) -> Option<(i32, TopicLimits)> {
        let (described_at, partitions, limits) = *lock(&self.described).get(topic)?;
        (described_at.elapsed() < DESCRIPTION_LIFETIME).then_some((partitions, limits))
    }

    fn usable(&self, link: Option<&Arc<Link>>) -> Option<Arc<Link>> {
        link.filter(|link| link.generation == self.connector.generation() && link.client.fatal_error().is_none())
            .cloned()
    }

    fn describe(&self, topic: &str) -> Result<(i32, TopicLimits), Error> {
        let client = &self.link(MAX_BATCH)?.client;
        let partitions = client.topic(topic)?.partitions;
        if lock(&self.described).get(topic).is_some_and(|known| known.1 != partitions) {
            // librdkafka refuses a partition that it has not heard of yet.
            lock(&self.links).clear();
        }
        let limits = client.topic_limits(topic).unwrap_or_else(|error| {
            tracing::debug!(topic, %error, "cannot read the topic's limit; assuming the broker's default");
            ASSUMED_LIMITS
        });
        lock(&self.described).insert(topic.into(), (Instant::now(), partitions, limits));
        Ok((partitions, limits))
    }

    fn link(&self, batch_size: u64) -> Result<Arc<Link>, Error> {
        let generation = self.connector.generation();
        let mut links = lock(&self.links);
        if let Some(link) = self.usable(links.get(&batch_size)) {
            return Ok(link);
        }
        let defaults = [("linger.ms", "1"), ("delivery.timeout.ms", "30000"), ("compression.codec", self.compression)];
        // The broker is the judge of a record's size, and the window bounds the queue.
        let fixed = [
            ("batch.size", &*batch_size.to_string()),
            ("message.max.bytes", "1000000000"),
            ("queue.buffering.max.messages", "0"),
        ];
        let client = self.connector.client(Kind::Producer, &defaults, &fixed)?;
        let queue = client.queue(rd::rd_kafka_queue_get_main)?;
        let link =
            Arc::new(Link { queue, client, generation, unacknowledged: Mutex::new(0), acknowledged: Condvar::new() });
        let served = link.clone();
        let thread = std::thread::Builder::new().name("acks".into());
        thread.spawn(move || served.serve()).map_err(|error| Error::new(error.to_string()))?;
        links.insert(batch_size, link.clone());
        Ok(link)
    }
}

impl Link {
    /// Takes acknowledgements until nobody else holds this link and none is due.
    fn serve(self: Arc<Self>) {
        while Arc::strong_count(&self) > 1 || *lock(&self.unacknowledged) > 0 {
            let Some(event) = self.queue.poll(Duration::from_secs(5)) else { continue };
            let mut freed = 0;
            // SAFETY: the event owns its messages, and each one's opaque pointer is the box that `send` made.
            while let Some(message) = unsafe { rd::rd_kafka_event_message_next(event.ptr()).as_ref() } {
                // SAFETY: as above; a message is reported once.
                let (tally, size) = *unsafe { Box::from_raw(message._private.cast::<(Arc<Tally>, usize)>()) };
                let mut result = lock(&tally.result);
                if result.is_ok() {
                    // SAFETY: the message is valid.
                    *result = unsafe { Error::check_field(&raw const message.err) }
                        .map(|()| Some((message.partition, message.offset)))
                        .map_err(|error| self.client.explain(error));
                }
                freed += size;
            }
            self.free(freed);
            if let Some(error) =
                event.check().err().filter(|error| freed == 0 && !error.is_logged() && repeating("kafka: producer"))
            {
                tracing::warn!("kafka: {}", self.client.mask(error));
            }
        }
    }

    fn free(&self, size: usize) {
        *lock(&self.unacknowledged) -= size;
        self.acknowledged.notify_all();
    }
}

/// The partition and offset of the last record, or the first failure.
type Acknowledged = Result<Option<(i32, i64)>, Error>;

/// Shared by the records of one sending; the last to be answered reports.
struct Tally {
    result: Mutex<Acknowledged>,
    done: Option<oneshot::Sender<Acknowledged>>,
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.done.take().map(|done| done.send(lock(&self.result).clone()));
    }
}

pub struct Sending {
    link: Arc<Link>,
    topic: CString,
    partitions: i32,
    pub limits: TopicLimits,
    may_wait: bool,
    tally: Arc<Tally>,
    receipt: oneshot::Receiver<Acknowledged>,
}

impl Sending {
    fn new(link: Arc<Link>, topic: &str, partitions: i32, limits: TopicLimits, may_wait: bool) -> Result<Self, Error> {
        let (done, receipt) = oneshot::channel();
        let tally = Arc::new(Tally { result: Mutex::new(Ok(None)), done: Some(done) });
        Ok(Self { link, topic: c_string(topic)?, partitions, limits, may_wait, tally, receipt })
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

    /// Queues a record, waiting for room. Fails at once if an earlier one has failed.
    pub fn send(&self, partition: i32, record: &Record, timestamp: i64) -> Result<(), Error> {
        lock(&self.tally.result).clone()?;
        let (link, size) = (&self.link, record.size() + RECORD_OVERHEAD);
        let is_full = |queued: &mut usize| self.may_wait && *queued > 0 && *queued + size > WINDOW;
        *link.acknowledged.wait_while(lock(&link.unacknowledged), is_full).unwrap_or_else(PoisonError::into_inner) +=
            size;
        let opaque = Box::into_raw(Box::new((self.tally.clone(), size)));
        let sent = self.produce(partition, record, timestamp, opaque.cast());
        if sent.is_err() {
            // SAFETY: a record that was refused is never reported, so the box is still ours.
            drop(unsafe { Box::from_raw(opaque) });
            link.free(size);
        }
        sent
    }

    fn produce(
        &self,
        partition: i32,
        record: &Record,
        timestamp: i64,
        opaque: *mut std::ffi::c_void,
    ) -> Result<(), Error> {
        use rd::rd_kafka_vu_s__bindgen_ty_1 as Value;
        let memory = |bytes: Option<&[u8]>| rd::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 {
            ptr: bytes.map_or(null_mut(), |bytes| bytes.as_ptr().cast_mut().cast()),
            size: bytes.map_or(0, <[u8]>::len),
        };
        // SAFETY: the key, the value and each header are copied. A record that is accepted owns its headers.
        unsafe {
            let headers =
                Owned::made(rd::rd_kafka_headers_new(record.headers().count()), rd::rd_kafka_headers_destroy)?;
            for (name, value) in record.headers() {
                let value = memory(value);
                Error::check(rd::rd_kafka_header_add(
                    headers.ptr(),
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value.ptr,
                    value.size as isize,
                ))?;
            }
            let arguments = [
                (RD_KAFKA_VTYPE_TOPIC, Value { cstr: self.topic.as_ptr() }),
                (RD_KAFKA_VTYPE_PARTITION, Value { i32_: partition }),
                (RD_KAFKA_VTYPE_MSGFLAGS, Value { i: rd::RD_KAFKA_MSG_F_COPY }),
                (RD_KAFKA_VTYPE_KEY, Value { mem: memory(record.key()) }),
                (RD_KAFKA_VTYPE_VALUE, Value { mem: memory(record.value()) }),
                (RD_KAFKA_VTYPE_TIMESTAMP, Value { i64_: timestamp }),
                (RD_KAFKA_VTYPE_OPAQUE, Value { ptr: opaque }),
                (RD_KAFKA_VTYPE_HEADERS, Value { headers: headers.ptr() }),
            ];
            let arguments = arguments.map(|(vtype, u)| rd::rd_kafka_vu_t { vtype, u });
            Error::check_owned(rd::rd_kafka_produceva(self.link.client.ptr(), arguments.as_ptr(), arguments.len()))?;
            headers.release();
        }
        Ok(())
    }

    /// Waits until the broker has answered for every record.
    pub async fn acknowledged(self) -> Acknowledged {
        drop(self.tally);
        self.receipt.await.unwrap_or_else(|_| Err(Error::new("the producer has stopped")))
    }
}
