//! Writes what has become of dead letters.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;

use crate::blocking::blocking;
use crate::kafka::{Producer, epoch_millis};
use crate::payload::Record;
use crate::payload::mark::{Mark, State, Subject};

const LARGEST_MARK: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct Marks {
    pub producer: Arc<Producer>,
    pub topic: String,
    pub group: String,
}

impl Marks {
    /// Each subject comes with its letter's partition. It ends when the broker has them all.
    pub async fn write(self, state: State, subjects: Vec<(i32, Subject)>) -> anyhow::Result<()> {
        if subjects.is_empty() {
            return Ok(());
        }
        let mut by_partition: BTreeMap<_, Vec<_>> = BTreeMap::new();
        subjects.into_iter().for_each(|(partition, subject)| by_partition.entry(partition).or_default().push(subject));
        let queued = blocking(move || {
            let mut sending = self.producer.to(&self.topic)?;
            let size = LARGEST_MARK.min(sending.config.max_record_size / 2) as usize;
            for (partition, subjects) in by_partition {
                for record in (Mark { group: self.group.clone(), state, subjects }).records(size) {
                    sending.send(partition, &record, &Record::default(), epoch_millis())?;
                }
            }
            anyhow::Ok(sending)
        });
        let written = async { anyhow::Ok(queued.await?.acknowledged().await?) };
        written.await.map(drop).context("cannot write the letters' state to dead_letter.topic")
    }
}
