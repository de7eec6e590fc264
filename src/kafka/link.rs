//! One librdkafka producer, with the thread that takes its acknowledgements.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use rdkafka::bindings as rd;
use rdkafka::bindings::rd_kafka_vtype_t::*;

use super::client::Client;
use super::native::{Code, Error, Owned, Queue, millis};
use crate::payload::Record;
use crate::telemetry::may_log;

/// The partition and offset of a record that the broker has.
pub(super) type Written = Result<(i32, i64), Error>;

const MANY_DUE: usize = 64;
const ACK_GATHERING: Duration = Duration::from_millis(2);

/// How a link takes its acknowledgements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Acks {
    AtOnce,
    /// For records that are flushed together. Each partition's would wake their thread anew, so while many are due, they
    /// gather for a moment.
    Gathered,
}

pub(super) struct Link {
    queue: Queue,
    pub client: Client,
    /// That of the credentials that it was made with.
    pub generation: u64,
    unanswered: AtomicUsize,
}

/// A record to write, with any headers that follow its own.
#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub topic: &'a CStr,
    pub partition: i32,
    pub timestamp: i64,
    /// Its key and headers.
    pub head: &'a Record,
    pub value: Option<Bytes>,
    pub more_headers: &'a Record,
}

/// What goes with a record through librdkafka.
struct Passenger {
    /// librdkafka reads the value where it lies.
    _value: Option<Bytes>,
    report: Box<dyn FnOnce(Written) + Send>,
}

type Memory = rd::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1;

fn memory(bytes: Option<&[u8]>) -> Memory {
    Memory {
        ptr: bytes.map_or(null_mut(), |bytes| bytes.as_ptr().cast_mut().cast()),
        size: bytes.map_or(0, <[u8]>::len),
    }
}

impl Link {
    pub fn start(client: Client, generation: u64, acks: Acks) -> Result<Arc<Self>, Error> {
        // SAFETY: the getter gives a reference of our own, and the queue is declared, and so dropped, before the client.
        let queue = unsafe { client.queue(rd::rd_kafka_queue_get_main) }?;
        let link = Arc::new(Self { queue, client, generation, unanswered: AtomicUsize::new(0) });
        let served = link.clone();
        let thread = std::thread::Builder::new().name("acks".into());
        thread.spawn(move || served.serve(acks)).map_err(|error| Error::new(error.to_string()))?;
        Ok(link)
    }

    /// Before Kafka 2.8 an idempotent producer needs a right on the whole cluster, and some services have none at all.
    pub fn is_refused_idempotence(&self) -> bool {
        self.client.fatal_error().is_some_and(|error| {
            error.code == Code::RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED || error.is_unsupported()
        })
    }

    /// Queues a record. Unless that fails, `report` hears the broker's answer, on another thread.
    pub fn produce(&self, mut entry: Entry, report: impl FnOnce(Written) + Send + 'static) -> Result<(), Error> {
        let value = memory(entry.value.as_deref());
        let passenger = Box::into_raw(Box::new(Passenger { _value: entry.value.take(), report: Box::new(report) }));
        self.unanswered.fetch_add(1, Relaxed);
        self.queue_entry(entry, value, passenger).inspect_err(|_| {
            // SAFETY: a record that was refused is never reported, so the box is still ours.
            drop(unsafe { Box::from_raw(passenger) });
            self.unanswered.fetch_sub(1, Relaxed);
        })
    }

    fn queue_entry(&self, entry: Entry, value: Memory, passenger: *mut Passenger) -> Result<(), Error> {
        use rd::rd_kafka_vu_s__bindgen_ty_1 as Value;
        let Entry { topic, partition, timestamp, head, more_headers, .. } = entry;
        let all_headers = head.headers().chain(more_headers.headers());
        // SAFETY: the key and each header are copied, and the passenger keeps the value's bytes in place until the record
        // is reported. A record that is accepted owns its headers.
        unsafe {
            let headers =
                Owned::made(rd::rd_kafka_headers_new(all_headers.clone().count()), rd::rd_kafka_headers_destroy)?;
            for (name, value) in all_headers {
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
                (RD_KAFKA_VTYPE_TOPIC, Value { cstr: topic.as_ptr() }),
                (RD_KAFKA_VTYPE_PARTITION, Value { i32_: partition }),
                (RD_KAFKA_VTYPE_KEY, Value { mem: memory(head.key()) }),
                (RD_KAFKA_VTYPE_VALUE, Value { mem: value }),
                (RD_KAFKA_VTYPE_TIMESTAMP, Value { i64_: timestamp }),
                (RD_KAFKA_VTYPE_OPAQUE, Value { ptr: passenger.cast() }),
                (RD_KAFKA_VTYPE_HEADERS, Value { headers: headers.ptr() }),
            ];
            let arguments = arguments.map(|(vtype, u)| rd::rd_kafka_vu_t { vtype, u });
            Error::check_owned(rd::rd_kafka_produceva(self.client.ptr(), arguments.as_ptr(), arguments.len()))?;
            headers.release();
        }
        Ok(())
    }

    /// Sends what is queued without lingering. True if all of it is answered within this time.
    pub fn flush(&self, timeout: Duration) -> bool {
        // SAFETY: the handle is valid.
        Error::check(unsafe { rd::rd_kafka_flush(self.client.ptr(), millis(timeout)) }).is_ok()
    }

    /// Fails the records that have not been answered.
    pub fn purge(&self) {
        // SAFETY: the handle is valid.
        unsafe { rd::rd_kafka_purge(self.client.ptr(), rd::RD_KAFKA_PURGE_F_QUEUE | rd::RD_KAFKA_PURGE_F_INFLIGHT) };
    }

    /// Takes acknowledgements until nobody else holds this link and none is due.
    fn serve(self: Arc<Self>, acks: Acks) {
        while Arc::strong_count(&self) > 1 || self.unanswered.load(Relaxed) > 0 {
            let Some(event) = self.queue.poll(Duration::from_secs(5)) else { continue };
            let mut answered = 0;
            // SAFETY: the event owns its messages.
            while let Some(message) = unsafe { rd::rd_kafka_event_message_next(event.ptr()).as_ref() } {
                // SAFETY: a message is reported once, and its opaque pointer is the box that `produce` made.
                let (passenger, checked) = unsafe {
                    (Box::from_raw(message._private.cast::<Passenger>()), Error::check_field(&raw const message.err))
                };
                let Passenger { _value: value, report } = *passenger;
                // Its room is given back with the report, so its memory goes first.
                drop(value);
                report(checked.map(|()| (message.partition, message.offset)).map_err(|error| self.explain(error)));
                answered += 1;
            }
            let due = self.unanswered.fetch_sub(answered, Relaxed) - answered;
            if acks == Acks::Gathered && due > MANY_DUE && self.queue.len() == 0 {
                std::thread::sleep(ACK_GATHERING);
            }
            if let Err(error) = event.check()
                && answered == 0
                && !error.is_logged()
                && may_log("the Kafka producer has met an error")
            {
                tracing::warn!("kafka: {}", self.client.mask(error));
            }
        }
    }

    /// After a fatal error, the records that were queued say only that they were purged.
    fn explain(&self, error: Error) -> Error {
        self.client.fatal_error().filter(|_| error.is_knock_on()).unwrap_or_else(|| self.client.explain(error))
    }
}
