//! The `json` format: many messages in one request, and an answer that may name those that failed, and hold replies.

mod batch;
mod check;
mod failed_list;
mod reply_list;

use std::io;
use std::sync::Mutex;

use hyper::header::{CONTENT_TYPE, HeaderValue};

pub use check::is_json_body;

use hyper::HeaderMap;

use super::format::{Context, Format};
use super::headers::Headers;
use super::replies::Success;
use crate::engine::{Answer, Parcel};
use crate::lock;
use crate::net::{Outbound, Received};
use crate::payload::{BLOCK, Body};

/// Room for each record's entry in the answer's `failed` list.
const ROOM_FOR_ENTRY: usize = 8 << 10;
const ROOM_FOR_REST: usize = 1 << 20;

pub(super) struct Json(pub Context);

impl Format for Json {
    fn request(&self, parcels: &[Parcel], headers: &mut Headers) -> io::Result<Outbound> {
        headers.add(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        batch::encode(&self.0, parcels)
    }

    fn blocks(&self, parcels: &[Parcel]) -> bool {
        parcels.iter().any(|parcel| !matches!(&parcel.message.body, Body::Memory(bytes) if bytes.len() <= BLOCK))
    }

    fn answer_size(&self, parcels: &[Parcel]) -> usize {
        ROOM_FOR_ENTRY * parcels.len() + ROOM_FOR_REST
    }

    fn read_success(&self, parcels: &[Parcel], received: &Received) -> Answer {
        failed_list::outcome(received, || self.0.ids(parcels))
    }

    fn read_replies(&self, parcels: &mut [Parcel], headers: &HeaderMap, success: Success) -> Answer {
        // An answer is read in memory whole, so large ones take turns.
        static LARGE: Mutex<()> = Mutex::new(());
        let _alone = success.store.is_some().then(|| lock(&LARGE));
        reply_list::read(&self.0, parcels, headers, success)
    }
}
