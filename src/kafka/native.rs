//! Owners for librdkafka's objects, and its errors.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::NonNull;
use std::time::Duration;

use rdkafka::bindings as rd;
pub(super) use rdkafka::types::RDKafkaRespErr as Code;

use super::trouble::is_refused_login;
use crate::engine::Bookmark;
use crate::payload::TopicPartition;

pub(super) const OK: Code = Code::RD_KAFKA_RESP_ERR_NO_ERROR;

/// The functions that can give a broker's error code, declared with a number in place of the enum, and one that
/// the bindings lack.
pub(super) mod open {
    use std::ffi::{c_char, c_int};

    use rdkafka::bindings::*;

    unsafe extern "C" {
        pub fn rd_kafka_conf_set_resolve_cb(
            conf: *mut rd_kafka_conf_t,
            resolve: unsafe extern "C" fn(
                *const c_char,
                *const c_char,
                *const libc::addrinfo,
                *mut *mut libc::addrinfo,
                *mut std::ffi::c_void,
            ) -> c_int,
        );
        pub fn rd_kafka_err2str(code: c_int) -> *const c_char;
        pub fn rd_kafka_error_code(error: *const rd_kafka_error_t) -> c_int;
        pub fn rd_kafka_event_error(event: *mut rd_kafka_event_t) -> c_int;
        pub fn rd_kafka_fatal_error(client: *mut rd_kafka_t, text: *mut c_char, len: usize) -> c_int;
        pub fn rd_kafka_ConfigResource_error(resource: *const rd_kafka_ConfigResource_t) -> c_int;
        pub fn rd_kafka_commit(
            client: *mut rd_kafka_t,
            list: *const rd_kafka_topic_partition_list_t,
            later: c_int,
        ) -> c_int;
        pub fn rd_kafka_committed(
            client: *mut rd_kafka_t,
            list: *mut rd_kafka_topic_partition_list_t,
            timeout: c_int,
        ) -> c_int;
        pub fn rd_kafka_query_watermark_offsets(
            client: *mut rd_kafka_t,
            topic: *const c_char,
            partition: i32,
            low: *mut i64,
            high: *mut i64,
            timeout: c_int,
        ) -> c_int;
        pub fn rd_kafka_metadata(
            client: *mut rd_kafka_t,
            all: c_int,
            only: *mut rd_kafka_topic_t,
            metadata: *mut *const rd_kafka_metadata,
            timeout: c_int,
        ) -> c_int;
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    pub(super) code: Code,
    pub(super) text: String,
}

impl Error {
    pub(super) fn new(text: impl Into<String>) -> Self {
        Self { code: Code::RD_KAFKA_RESP_ERR__FAIL, text: text.into() }
    }

    pub(super) fn unreadable(key: &str, path: &std::path::Path, error: &std::io::Error) -> Self {
        Self::new(format!("cannot read {key} ({}): {error}", path.display()))
    }

    pub(super) fn check(code: Code) -> Result<(), Self> {
        Self::check_number(code as c_int)
    }

    /// For a code from a broker, which the bindings' enum may lack.
    pub(super) fn check_number(code: c_int) -> Result<(), Self> {
        // SAFETY: it describes any number.
        Self::described(code, || unsafe { text(open::rd_kafka_err2str(code)) })
    }

    pub(super) fn described(code: c_int, text: impl FnOnce() -> String) -> Result<(), Self> {
        match Code::try_from(code).unwrap_or(Code::RD_KAFKA_RESP_ERR_UNKNOWN) {
            OK => Ok(()),
            code => Err(Self { code, text: text() }),
        }
    }

    /// # Safety
    /// `field` is valid.
    pub(super) unsafe fn check_field(field: *const Code) -> Result<(), Self> {
        // SAFETY: the enum is a C int.
        Self::check_number(unsafe { field.cast::<c_int>().read() })
    }

    /// # Safety
    /// `error` is null or valid.
    pub(super) unsafe fn check_borrowed(error: *const rd::rd_kafka_error_t) -> Result<(), Self> {
        // SAFETY: both accessors take null.
        let (code, mut words) = unsafe { (open::rd_kafka_error_code(error), text(rd::rd_kafka_error_string(error))) };
        // Where a broker gives no message, librdkafka ends its own with the colon.
        if let Err(by_code) = Self::check_number(code)
            && words.ends_with(": ")
        {
            words += &by_code.text;
        }
        Self::described(code, || words)
    }

    /// # Safety
    /// `error` is null, or valid and ours to destroy.
    pub(super) unsafe fn check_owned(error: *mut rd::rd_kafka_error_t) -> Result<(), Self> {
        // SAFETY: as the caller promises.
        unsafe {
            Owned::new(error, rd::rd_kafka_error_destroy).map_or(Ok(()), |error| Self::check_borrowed(error.ptr()))
        }
    }

    pub fn is_missing_topic(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART
                | RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC
                | RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION
                | RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_ID
        )
    }

    /// Whether librdkafka's log has told of it already.
    pub(super) fn is_logged(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            RD_KAFKA_RESP_ERR__TRANSPORT
                | RD_KAFKA_RESP_ERR__RESOLVE
                | RD_KAFKA_RESP_ERR__SSL
                | RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN
        ) || is_refused_login(&self.text)
    }

    pub fn is_too_large(&self) -> bool {
        matches!(self.code, Code::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE | Code::RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE)
    }

    /// The topic can never take such a record, as a compacted one cannot take one with no key.
    pub fn is_invalid_record(&self) -> bool {
        self.code == Code::RD_KAFKA_RESP_ERR_INVALID_RECORD
    }

    /// A record or a call has failed only because something else has: another record, the transaction or the producer.
    pub fn is_knock_on(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            RD_KAFKA_RESP_ERR__PURGE_QUEUE
                | RD_KAFKA_RESP_ERR__PURGE_INFLIGHT
                | RD_KAFKA_RESP_ERR__INVALID_DIFFERENT_RECORD
                | RD_KAFKA_RESP_ERR__GAPLESS_GUARANTEE
                | RD_KAFKA_RESP_ERR__STATE
                | RD_KAFKA_RESP_ERR__FATAL
                | RD_KAFKA_RESP_ERR__FENCED
                | RD_KAFKA_RESP_ERR_PRODUCER_FENCED
                | RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH
                | RD_KAFKA_RESP_ERR_INVALID_TXN_STATE
        )
    }

    pub(super) fn is_coordinator_away(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS
                | RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE
                | RD_KAFKA_RESP_ERR_NOT_COORDINATOR
        )
    }

    pub fn is_metadata_too_large(&self) -> bool {
        self.code == Code::RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE
    }

    pub fn is_denied(&self) -> bool {
        matches!(
            self.code,
            Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED | Code::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED
        )
    }

    /// The broker does not have what was asked for, as a Kafka-compatible service may not.
    pub fn is_unsupported(&self) -> bool {
        matches!(self.code, Code::RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE | Code::RD_KAFKA_RESP_ERR_UNSUPPORTED_VERSION)
    }

    /// No answer came, so the cause lies in the connection.
    pub fn is_silence(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            RD_KAFKA_RESP_ERR__TIMED_OUT
                | RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE
                | RD_KAFKA_RESP_ERR__TRANSPORT
                | RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN
                | RD_KAFKA_RESP_ERR__MSG_TIMED_OUT
        )
    }

    /// The group has members, so only they may commit.
    pub fn is_group_in_use(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID
                | RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION
                | RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS
                | RD_KAFKA_RESP_ERR_STALE_MEMBER_EPOCH
        )
    }
}

/// A librdkafka object, destroyed when dropped.
pub(super) struct Owned<T> {
    ptr: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

/// The objects that librdkafka's documentation lets any number of threads use at once.
pub(super) trait LocksItself {}
impl LocksItself for rd::rd_kafka_t {}
impl LocksItself for rd::rd_kafka_queue_t {}
/// It needs no lock, since it never changes.
impl LocksItself for rd::rd_kafka_consumer_group_metadata_t {}

// SAFETY: such an object belongs to no thread.
unsafe impl<T: LocksItself> Send for Owned<T> {}
// SAFETY: each call takes the object's own lock.
unsafe impl<T: LocksItself> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `ptr` is null, or valid and ours to pass to `destroy`.
    pub unsafe fn new(ptr: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(ptr).map(|ptr| Self { ptr, destroy })
    }

    /// # Safety
    /// As for `new`.
    pub unsafe fn made(ptr: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Result<Self, Error> {
        // SAFETY: as the caller promises.
        unsafe { Self::new(ptr, destroy) }.ok_or_else(|| Error::new("librdkafka could not make an object"))
    }

    pub fn ptr(&self) -> *mut T {
        self.ptr.as_ptr()
    }

    /// For when librdkafka has taken it over.
    pub fn release(self) {
        std::mem::forget(self);
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised this.
        unsafe { (self.destroy)(self.ptr()) }
    }
}

pub(super) type Queue = Owned<rd::rd_kafka_queue_t>;
pub(super) type NativeEvent = Owned<rd::rd_kafka_event_t>;

impl Queue {
    pub fn len(&self) -> usize {
        // SAFETY: the queue is valid.
        unsafe { rd::rd_kafka_queue_length(self.ptr()) }
    }

    pub fn poll(&self, timeout: Duration) -> Option<NativeEvent> {
        // SAFETY: the queue is valid, and the event is the caller's.
        unsafe { Owned::new(rd::rd_kafka_queue_poll(self.ptr(), millis(timeout)), rd::rd_kafka_event_destroy) }
    }
}

impl NativeEvent {
    pub fn check(&self) -> Result<(), Error> {
        // SAFETY: the event is valid.
        unsafe {
            Error::described(open::rd_kafka_event_error(self.ptr()), || {
                text(rd::rd_kafka_event_error_string(self.ptr()))
            })
        }
    }
}

/// An entry of a list of partitions.
#[derive(Clone, Debug)]
pub struct Position {
    pub topic_partition: TopicPartition,
    /// Negative if there is none.
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    pub metadata: Vec<u8>,
    pub error: Option<Error>,
}

impl Position {
    /// # Safety
    /// `entry` is valid.
    pub(super) unsafe fn of(entry: &rd::rd_kafka_topic_partition_t) -> Self {
        // SAFETY: the entry owns its topic and metadata.
        let (leader_epoch, topic, metadata, checked) = unsafe {
            (
                known_epoch(rd::rd_kafka_topic_partition_get_leader_epoch(entry)),
                text(entry.topic),
                slice(entry.metadata.cast::<u8>(), entry.metadata_size),
                Error::check_field(&raw const entry.err),
            )
        };
        let topic_partition = TopicPartition { topic: topic.into(), partition: entry.partition };
        Self { topic_partition, offset: entry.offset, leader_epoch, metadata: metadata.into(), error: checked.err() }
    }

    /// # Safety
    /// `list` is null or valid.
    pub(super) unsafe fn all_of(list: *const rd::rd_kafka_topic_partition_list_t) -> Vec<Self> {
        // SAFETY: the list owns `cnt` entries.
        unsafe {
            list.as_ref()
                .map_or(&[][..], |list| slice(list.elems, list.cnt as usize))
                .iter()
                .map(|entry| Self::of(entry))
                .collect()
        }
    }
}

pub(super) type List = Owned<rd::rd_kafka_topic_partition_list_t>;

impl List {
    pub fn of<'a>(entries: impl IntoIterator<Item = (&'a TopicPartition, Bookmark, &'a str)>) -> Result<Self, Error> {
        // SAFETY: the list copies each topic, and frees each entry's metadata with the allocator used here.
        unsafe {
            let list = Self::made(rd::rd_kafka_topic_partition_list_new(1), rd::rd_kafka_topic_partition_list_destroy)?;
            for (topic_partition, bookmark, metadata) in entries {
                let entry = &mut *rd::rd_kafka_topic_partition_list_add(
                    list.ptr(),
                    c_string(&topic_partition.topic)?.as_ptr(),
                    topic_partition.partition,
                );
                entry.offset = bookmark.offset;
                if let Some(epoch) = bookmark.leader_epoch {
                    rd::rd_kafka_topic_partition_set_leader_epoch(entry, epoch);
                }
                if !metadata.is_empty() {
                    entry.metadata = rd::rd_kafka_mem_malloc(std::ptr::null_mut(), metadata.len());
                    entry.metadata.cast::<u8>().copy_from_nonoverlapping(metadata.as_ptr(), metadata.len());
                    entry.metadata_size = metadata.len();
                }
            }
            Ok(list)
        }
    }

    pub fn of_partitions<'a>(topic_partitions: impl IntoIterator<Item = &'a TopicPartition>) -> Result<Self, Error> {
        Self::of(
            topic_partitions
                .into_iter()
                .map(|topic_partition| (topic_partition, Bookmark::at(rd::RD_KAFKA_OFFSET_INVALID.into()), "")),
        )
    }

    pub fn positions(&self) -> Vec<Position> {
        // SAFETY: the list is valid.
        unsafe { Position::all_of(self.ptr()) }
    }
}

/// Old message formats, and services that are not Kafka, have none.
pub(super) fn known_epoch(epoch: i32) -> Option<i32> {
    (epoch >= 0).then_some(epoch)
}

pub(super) fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::new("a name or value holds a NUL"))
}

/// # Safety
/// `text` is null or ends in a NUL.
pub(super) unsafe fn text(text: *const c_char) -> String {
    // SAFETY: as the caller promises.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}

/// # Safety
/// `start` is null, or has `len` items that live for `'a`.
pub(super) unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// Calls a function that writes its complaint into a buffer.
pub(super) fn with_message<T>(call: impl FnOnce(*mut c_char, usize) -> T) -> (T, String) {
    let mut buffer = [0_u8; 512];
    let result = call(buffer.as_mut_ptr().cast(), buffer.len());
    (result, CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into())
}

pub(super) fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
