//! Reads records from Kafka again, for messages whose bytes found no room here.

use std::sync::Arc;

use crate::kafka::{Connector, Rereader};
use crate::payload::{Reread, TopicPartition};
use crate::replay::{Replay, View};

pub(super) struct Rereading {
    rereader: Rereader,
    replay: Option<Replay>,
}

impl Rereading {
    pub fn new(connector: Arc<Connector>, replay: Option<Replay>) -> Self {
        Self { rereader: Rereader::new(connector), replay }
    }

    /// Gives `work` a way to read this partition. That blocks.
    pub fn of<T>(&self, source: &TopicPartition, work: impl FnOnce(&mut Reread) -> T) -> T {
        let mut cursor = self.rereader.open(source);
        work(&mut |offset| View::reread(self.replay.as_ref(), source, offset, &mut |offset| cursor.read(offset)))
    }
}
