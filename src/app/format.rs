//! What a format is: a way to make a request of parcels, and to read a 2xx to it.

use std::io;
use std::sync::Arc;

use bytes::BufMut;
use hyper::HeaderMap;

use super::headers::{Headers, escape};
use super::replies::{Destinations, Success};
use super::routes::Routes;
use crate::engine::{Answer, Failure, Parcel};
use crate::net::{Outbound, Received};
use crate::payload::Reply;

/// The defaults suit a format that sends one message a request, and takes any 2xx as done.
pub(super) trait Format: Send + Sync {
    /// Writes the request's headers and gives its body. It blocks only if `blocks` says so.
    fn request(&self, parcels: &[Parcel], headers: &mut Headers) -> io::Result<Outbound>;

    /// Whether making the request would keep other work waiting.
    fn blocks(&self, _parcels: &[Parcel]) -> bool {
        false
    }

    /// How much of a 2xx's body `read_success` needs.
    fn answer_size(&self, _parcels: &[Parcel]) -> usize {
        0
    }

    fn read_success(&self, _parcels: &[Parcel], _reply: &Received) -> Answer {
        Answer::Done
    }

    /// The same where replies are wanted, which it gives to their parcels. It blocks only for a body that has a store.
    fn read_replies(&self, parcels: &mut [Parcel], headers: &HeaderMap, success: Success) -> Answer;
}

/// For a format with one message a request, and at most one reply to it.
pub(super) fn answer_with(parcel: &mut Parcel, reply: Result<Option<Reply>, Failure>) -> Answer {
    match reply {
        Ok(reply) => {
            parcel.replies = reply.map(|reply| Arc::from([reply]));
            Answer::Done
        }
        Err(failure) => Answer::Failed(failure),
    }
}

/// What every format needs beside the parcels.
pub(super) struct Context {
    pub routes: Arc<Routes>,
    pub destinations: Arc<Destinations>,
    pub id_suffix: Option<String>,
}

impl Context {
    pub fn ids(&self, parcels: &[Parcel]) -> Vec<String> {
        let id = |parcel| {
            let mut id = Vec::new();
            self.write_id(parcel, &mut id);
            String::from_utf8_lossy(&id).into()
        };
        parcels.iter().map(id).collect()
    }

    /// `topic/partition/offset/timestamp`, which needs no escaping in a header or in JSON.
    pub fn write_id(&self, parcel: &Parcel, buffer: &mut impl BufMut) {
        let record = &parcel.message.head;
        // A dead letter's label may name any text as its topic.
        for piece in parcel.topic_partition.topic.split('\\') {
            escape(piece.as_bytes(), buffer);
        }
        for number in [parcel.topic_partition.partition.into(), record.offset, record.timestamp.unwrap_or(-1)] {
            buffer.put_u8(b'/');
            buffer.put_slice(itoa::Buffer::new().format(number).as_bytes());
        }
        if let Some(suffix) = &self.id_suffix {
            buffer.put_u8(b'/');
            buffer.put_slice(suffix.as_bytes());
        }
    }
}
