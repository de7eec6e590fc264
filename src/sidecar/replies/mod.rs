//! Carries out the engine's writes, off the loop: replies, and with `reply.exactly_once` whole transactions.

mod encoding;
mod load;
mod outcomes;
mod transaction;

use std::sync::{Arc, Mutex};

use super::dead_letters::DeadLetters;
use super::decoder::Decoder;
use super::publish::Publisher;
use crate::config::Settings;
use crate::engine::{Write, Written};
use crate::kafka::{Connector, Producer};
use crate::lock;
pub(super) use encoding::encode;
use load::Load;
pub(super) use transaction::Committer;
use transaction::Transactions;

pub(super) struct Replies {
    publisher: Arc<Publisher>,
    dead_letters: Arc<DeadLetters>,
    transactions: Option<Mutex<Transactions>>,
}

impl Replies {
    /// `None` if no reply topic is set.
    pub fn new(
        settings: &Settings,
        connector: &Arc<Connector>,
        decoder: &Decoder,
        dead_letters: Arc<DeadLetters>,
        exactly_once: bool,
    ) -> Option<Arc<Self>> {
        settings.reply_topics().first()?;
        let (producer, transcoder) = (Producer::keeping_order(connector.clone()), decoder.transcoder.as_deref());
        Some(Arc::new(Self {
            publisher: Arc::new(Publisher::sharing(settings, producer, decoder.assembler.clone(), transcoder)),
            dead_letters,
            transactions: exactly_once.then(|| Mutex::new(Transactions::new(connector.clone()))),
        }))
    }

    pub fn publisher(&self) -> &Arc<Publisher> {
        &self.publisher
    }

    pub fn are_in_transactions(&self) -> bool {
        self.transactions.is_some()
    }

    /// Blocks. Ends the transaction that a crash has left open, which would keep the group's commits from being read.
    pub fn start(&self) {
        if let Some(Err(error)) = self.transactions.as_ref().map(|transactions| lock(transactions).start()) {
            tracing::error!("reply.exactly_once: {error}");
        }
    }

    /// Blocks. A transaction needs a `committer`.
    pub fn write(&self, write: &Write, committer: Option<Committer>) -> Written {
        let mut load = Load::new(&self.publisher, &self.dead_letters, write);
        match (&self.transactions, committer) {
            (Some(transactions), Some(committer)) => lock(transactions).write(load, &committer),
            (Some(_), None) => Written::interrupted(write),
            (None, _) => {
                if load.pack() {
                    load.queue();
                    load.flush();
                }
                load.into_written()
            }
        }
    }
}
