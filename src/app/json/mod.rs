//! The `json` format: many messages in one request, and an answer that may name those that failed.

mod batch;
mod check;
mod failed_list;

use std::io;

use hyper::header::{CONTENT_TYPE, HeaderValue};

pub use check::is_json_body;

use super::format::{Context, Format};
use super::headers::Headers;
use crate::engine::{Answer, Parcel};
use crate::net::{Outbound, Reply};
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

    fn read_success(&self, parcels: &[Parcel], reply: &Reply) -> Answer {
        failed_list::outcome(reply, || self.0.ids(parcels))
    }
}
