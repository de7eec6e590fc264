//! One write's records on their way to their topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::outcomes::Outcomes;
use crate::app::Span;
use crate::engine::{DeadLetter, Output, PartitionId, Product, Unwritten, Write, Written};
use crate::kafka::{self, Sending};
use crate::payload::{Outgoing, Reply};
use crate::sidecar::dead_letters::DeadLetters;
use crate::sidecar::publish::{PublishError, Publisher};

/// Something that is ready to be queued.
enum Packed<'a> {
    Reply(Outgoing),
    DeadLetter(&'a DeadLetter),
}

/// A partition and its topic. Dead letters all stand under partition 0, and find their own as they are queued.
type Destination<'a> = (i32, &'a str);

pub(super) struct Load<'a> {
    pub write: &'a Write,
    publisher: &'a Publisher,
    dead_letters: &'a DeadLetters,
    sendings: BTreeMap<&'a str, Result<Sending, kafka::Error>>,
    /// What is not yet queued, each with its output's place. Queued a partition at a time, each of Kafka's batches is made of
    /// records that lie together in memory.
    packed: BTreeMap<Destination<'a>, Vec<(usize, Packed<'a>)>>,
    spans: Vec<(usize, Span)>,
    pub outcomes: Outcomes,
    /// Whether `queue` has been called.
    has_queued: bool,
    error: Option<Arc<str>>,
}

impl<'a> Load<'a> {
    pub fn new(publisher: &'a Publisher, dead_letters: &'a DeadLetters, write: &'a Write) -> Self {
        Self {
            write,
            publisher,
            dead_letters,
            sendings: BTreeMap::new(),
            packed: BTreeMap::new(),
            spans: Vec::new(),
            outcomes: Outcomes::default(),
            has_queued: false,
            error: None,
        }
    }

    /// Before `pack`: the others are written without this partition's outputs.
    pub fn leave_out(&mut self, partition: PartitionId, why: &str) {
        let places = self.write.outputs.iter().enumerate().filter(|(_, output)| output.partition == partition);
        places.for_each(|(place, _)| self.outcomes.leave_out(place, why));
    }

    /// Does all that comes before the first record is sent, which for a large reply takes a while. False if any output fails,
    /// so that none overtakes it.
    pub fn pack(&mut self) -> bool {
        for (place, output) in self.write.outputs.iter().enumerate() {
            let packed = match &output.product {
                _ if self.outcomes.is_left_out(place) => continue,
                Product::Replies(replies) => replies.iter().try_for_each(|reply| self.pack_reply(place, reply)),
                Product::DeadLetter(letter) => self.sending(&self.dead_letters.topic).map(drop).map(|()| {
                    self.packed
                        .entry((0, &self.dead_letters.topic))
                        .or_default()
                        .push((place, Packed::DeadLetter(letter)));
                }),
            };
            if let Err(failure) = packed {
                self.outcomes.note(place, failure);
            }
        }
        self.outcomes.is_sound()
    }

    fn sending(&mut self, topic: &'a str) -> Result<&mut Sending, Unwritten> {
        let sending = self.sendings.entry(topic).or_insert_with(|| self.publisher.producer.to(topic));
        sending.as_mut().map_err(|error| Unwritten::Failed(error.to_string().into()))
    }

    fn pack_reply(&mut self, place: usize, Reply { topic, head, body, .. }: &'a Reply) -> Result<(), Unwritten> {
        let (publisher, mut head) = (self.publisher, head.clone());
        if let Some(span) = Span::send(topic, &mut head) {
            self.spans.push((place, span));
        }
        let sending = self.sending(topic)?;
        if sending.config.compacted && head.key().is_none() {
            return Err(Unwritten::Refused(format!("it has no key, and the topic {topic} is compacted").into()));
        }
        let packed = publisher.pack(sending, head, body.clone());
        let packed = packed.map(|outgoing| (Publisher::partition_for(sending, &outgoing), outgoing));
        let (partition, outgoing) = packed.map_err(|error| self.blame(topic, error))?;
        self.packed.entry((partition, topic)).or_default().push((place, Packed::Reply(outgoing)));
        Ok(())
    }

    fn blame(&mut self, topic: &str, error: PublishError) -> Unwritten {
        let why = format!("{topic}: {error}").into();
        match error {
            PublishError::Kafka(error) if error.is_knock_on() => {
                self.error.get_or_insert(why);
                Unwritten::Interrupted
            }
            PublishError::Kafka(error) if self.publisher.producer.learn_from(topic, &error) => Unwritten::Interrupted,
            error if error.is_passing() => Unwritten::Failed(why),
            _ => Unwritten::Refused(why),
        }
    }

    pub fn sendings(&mut self) -> Vec<&mut Sending> {
        self.sendings.values_mut().flatten().collect()
    }

    /// Hands the records to Kafka's client, up to the first that fails.
    pub fn queue(&mut self) {
        self.has_queued = true;
        for (destination, records) in std::mem::take(&mut self.packed) {
            for (place, packed) in records {
                let queued = if self.outcomes.is_sound() {
                    self.queue_one(destination, place, packed)
                } else {
                    Err(Unwritten::Interrupted)
                };
                if let Err(failure) = queued {
                    self.outcomes.note(place, failure);
                }
            }
        }
    }

    fn queue_one(
        &mut self,
        (partition, topic): Destination<'a>,
        place: usize,
        packed: Packed,
    ) -> Result<(), Unwritten> {
        let dead_letters = self.dead_letters;
        let sending = self.sending(topic)?;
        sending.label = place;
        let queued = match packed {
            Packed::Reply(outgoing) => Publisher::queue(sending, partition, &outgoing, drop).map(drop),
            Packed::DeadLetter(letter) => dead_letters.queue_in_transaction(sending, letter).map_err(|error| {
                error.downcast().map_or_else(|error| std::io::Error::other(error).into(), PublishError::Kafka)
            }),
        };
        match queued {
            Ok(()) => Ok(()),
            // A sending that has had a failure gives it again for each later record.
            Err(_) if sending.has_failed() => Err(Unwritten::Interrupted),
            Err(error) => Err(self.blame(topic, error)),
        }
    }

    /// Waits for the brokers' answers.
    pub fn flush(&mut self) {
        let of_topic =
            |(&topic, sending): (&&'a str, &Result<Sending, _>)| Some((topic, sending.as_ref().ok()?.flush()));
        for (topic, failures) in self.sendings.iter().filter_map(of_topic).collect::<Vec<_>>() {
            // Records fail by the batch, and each kind of failure is to be learnt from once.
            let mut blamed = BTreeMap::new();
            for (place, error) in failures {
                let failure =
                    blamed.entry(error.to_string()).or_insert_with(|| self.blame(topic, error.into())).clone();
                self.outcomes.note(place, failure);
            }
        }
    }

    /// An aborted transaction does not say which topic has gone, so the next write asks about each.
    pub fn forget_topics(&self) {
        self.sendings.keys().for_each(|topic| self.publisher.producer.forget(topic));
    }

    pub fn into_written(self) -> Written {
        self.into_written_if(|_| true)
    }

    /// Only the outputs of the partitions that `is_committed` count as written.
    pub fn into_written_if(self, is_committed: impl Fn(PartitionId) -> bool) -> Written {
        let error = self.error.filter(|_| !self.outcomes.has_culprit());
        let result = |(place, output): (usize, &Output)| {
            self.outcomes.result(place, self.has_queued && is_committed(output.partition))
        };
        let outputs: Vec<_> = self.write.outputs.iter().enumerate().map(result).collect();
        for (place, span) in self.spans {
            span.end_send(outputs[place].as_ref().map(|()| None).map_err(|failure| match failure {
                Unwritten::Refused(why) | Unwritten::Failed(why) => why.to_string(),
                Unwritten::Interrupted => "it will be written again".into(),
            }));
        }
        Written { outputs, commits: Vec::new(), error }
    }
}
