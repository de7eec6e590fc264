//! What the pipeline's tasks and threads tell its loop.

use std::sync::Arc;

use crate::app::Answered;
use crate::engine::Ticket;
use crate::kafka::Consumer;
use crate::payload::{AssemblyError, Whole};

pub(super) enum Event {
    /// One of the consumer's queues is no longer empty, or the disk has caught up a little.
    Wake,
    /// This consumer has made its changes.
    Steered(Arc<Consumer>, anyhow::Result<()>),
    Decoded(Vec<(Ticket, Result<Whole, AssemblyError>)>),
    Answered(Answered),
    Produced(Ticket, Result<(), String>),
}

impl From<Answered> for Event {
    fn from(answered: Answered) -> Self {
        Self::Answered(answered)
    }
}
