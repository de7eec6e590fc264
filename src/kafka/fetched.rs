//! A record while it still lies in librdkafka's fetch buffer.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::{null, null_mut};

use rdkafka::bindings as rd;

use super::native::{Code, NativeEvent, OK, Queue, known_epoch, slice};
use crate::payload::{Header, Record};

/// Keeping one pins its whole fetch, so it is copied and dropped at once.
pub struct Fetched<'consumer> {
    message: *const rd::rd_kafka_message_t,
    _event: NativeEvent,
    /// The event must be destroyed before the client that it came from.
    _queue: PhantomData<&'consumer Queue>,
}

impl<'consumer> Fetched<'consumer> {
    pub(super) fn of(event: NativeEvent, _from: &'consumer Queue) -> Option<Self> {
        // SAFETY: the event is valid, and owns its message.
        let message = unsafe { rd::rd_kafka_event_message_next(event.ptr()) };
        (!message.is_null()).then_some(Self { message, _event: event, _queue: PhantomData })
    }

    fn message(&self) -> &rd::rd_kafka_message_t {
        // SAFETY: it lives as long as the event.
        unsafe { &*self.message }
    }

    pub fn topic(&self) -> &[u8] {
        // SAFETY: a fetched message holds a reference to its topic.
        unsafe { CStr::from_ptr(rd::rd_kafka_topic_name(self.message().rkt)) }.to_bytes()
    }

    pub fn partition(&self) -> i32 {
        self.message().partition
    }

    pub fn offset(&self) -> i64 {
        self.message().offset
    }

    pub fn broker(&self) -> i32 {
        // SAFETY: the message is valid.
        unsafe { rd::rd_kafka_message_broker_id(self.message) }
    }

    pub fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is valid.
        known_epoch(unsafe { rd::rd_kafka_message_leader_epoch(self.message) })
    }

    /// The record, and whether its headers could be read: librdkafka takes at most 100,000.
    pub fn copy(&self) -> (Record, bool) {
        let message = self.message();
        let mut headers = null_mut();
        // SAFETY: the key, value and headers all live as long as the message.
        unsafe {
            let bytes = |start: *const u8, len| (!start.is_null()).then(|| slice(start, len));
            let code = rd::rd_kafka_message_headers(message, &raw mut headers);
            let count = if code == OK { rd::rd_kafka_header_cnt(headers) } else { 0 };
            let header = |index| -> Header {
                let (mut name, mut value, mut len) = (null(), null(), 0);
                rd::rd_kafka_header_get_all(headers, index, &raw mut name, &raw mut value, &raw mut len);
                (CStr::from_ptr(name).to_bytes(), bytes(value.cast(), len))
            };
            let (key, value) = (bytes(message.key.cast(), message.key_len), bytes(message.payload.cast(), message.len));
            let timestamp =
                Some(rd::rd_kafka_message_timestamp(message, null_mut())).filter(|&timestamp| timestamp >= 0);
            let record = Record::new(key, value, (0..count).map(header)).at(message.offset, timestamp);
            (record, code == OK || code == Code::RD_KAFKA_RESP_ERR__NOENT)
        }
    }
}
