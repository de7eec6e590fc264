//! What the pipeline's tasks and threads tell its loop.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use crate::app::Answered;
use crate::engine::{Answer, NotDecoded, Request, Ticket, Written};
use crate::kafka::{self, Consumer};
use crate::payload::Whole;

/// What is fixed when a fetcher is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Model {
    pub fetch_size: u64,
    /// The generation of the credentials.
    pub credentials: u64,
}

pub(super) enum Event {
    /// One of a consumer's queues is no longer empty, or the disk has caught up a little.
    Wake,
    /// This consumer has made its changes.
    Steered(Arc<Consumer>, anyhow::Result<()>),
    FetcherMade(Model, Result<Arc<Consumer>, kafka::Error>),
    Decoded(Vec<(Ticket, Result<Whole, NotDecoded>)>),
    /// The lookup of a schema, by its number.
    LookupEnded(u64),
    Answered(Answered),
    /// An answer whose replies have been encoded.
    Encoded(Request, Answer),
    /// The same, if they have to wait; with the reason.
    NotEncoded(Request, Answer, Arc<str>),
    Written(Written),
    Produced(Ticket, Result<(), String>),
}

impl From<Answered> for Event {
    fn from(answered: Answered) -> Self {
        Self::Answered(answered)
    }
}

/// For a consumer or the disk to call when it has something.
pub(super) fn waker(events: &UnboundedSender<Event>) -> impl Fn() + Send + Sync + use<> {
    let events = events.clone();
    move || drop(events.send(Event::Wake))
}
