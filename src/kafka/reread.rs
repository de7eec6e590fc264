//! Fetches single records again, for chunks that found no room in the spill.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::connector::Connector;
use super::consumer::{Consumer, Event};
use super::native::Error;
use crate::engine::Bookmark;
use crate::lock;
use crate::payload::{Record, TopicPartition};

const TIMEOUT: Duration = Duration::from_secs(20);
/// Reading through this many records costs less than a seek.
const READ_THROUGH: i64 = 4;

pub struct Rereader {
    connector: Arc<Connector>,
    /// A consumer between two uses, with the generation of its credentials.
    spare: Mutex<Option<(u64, Consumer)>>,
}

impl Rereader {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, spare: Mutex::default() }
    }

    /// It connects only if it is used.
    pub fn open<'a>(&'a self, topic_partition: &'a TopicPartition) -> Cursor<'a> {
        Cursor { rereader: self, topic_partition, consumer: None, position: None }
    }
}

pub struct Cursor<'a> {
    rereader: &'a Rereader,
    topic_partition: &'a TopicPartition,
    consumer: Option<(u64, Consumer)>,
    /// Where the consumer reads next, once it is assigned.
    position: Option<i64>,
}

impl Cursor<'_> {
    /// Blocks. `None` if the log no longer holds that offset.
    pub fn read(&mut self, offset: i64) -> io::Result<Option<Record>> {
        self.fetch(offset).map_err(|error| {
            self.consumer = None;
            self.position = None;
            io::Error::other(format!("cannot read offset {offset} from Kafka again: {error}"))
        })
    }

    fn connect(&self) -> Result<(u64, Consumer), Error> {
        let Rereader { connector, spare } = self.rereader;
        let generation = connector.generation();
        let spare = lock(spare).take().filter(|spare| spare.0 == generation);
        spare.map_or_else(|| Ok((generation, Consumer::plain_reader(connector)?)), Ok)
    }

    fn fetch(&mut self, offset: i64) -> Result<Option<Record>, Error> {
        let connected = self.consumer.take().map_or_else(|| self.connect(), Ok)?;
        let (_, consumer) = self.consumer.insert(connected);
        match self.position {
            None => consumer.assign(&[(self.topic_partition.clone(), Some(offset))])?,
            Some(position) if (position..=position + READ_THROUGH).contains(&offset) => {}
            Some(_) => consumer.seek(self.topic_partition, Some(Bookmark::at(offset)))?,
        }
        let deadline = Instant::now() + TIMEOUT;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match consumer.poll_records(left) {
                Some(Event::Record(fetched)) if fetched.offset() >= offset => {
                    self.position = Some(fetched.offset() + 1);
                    return Ok((fetched.offset() == offset).then(|| fetched.copy().0));
                }
                Some(Event::End(end)) if end.offset > offset => {
                    self.position = Some(end.offset);
                    return Ok(None);
                }
                Some(Event::Fatal(error) | Event::Trouble(error)) => return Err(error),
                _ => {}
            }
        }
        Err(Error::new("no answer in time"))
    }
}

impl Drop for Cursor<'_> {
    fn drop(&mut self) {
        let unassigned = self
            .consumer
            .take()
            .filter(|(_, consumer)| consumer.unassign(std::slice::from_ref(self.topic_partition)).is_ok());
        if let Some(spare) = unassigned {
            while spare.1.poll_control(Duration::ZERO).or_else(|| spare.1.poll_records(Duration::ZERO)).is_some() {}
            *lock(&self.rereader.spare) = Some(spare);
        }
    }
}
