//! From a record to an `Arrival`: its route, whether it is a chunk, and whether its bytes stay in the buffer.
//! The sidecar and the simulation both use it.

use std::sync::Arc;

use crate::app::{KnownSchema, Routes};
use crate::engine::{Arrival, Engine, Envelope, KeyHash, Route, Shape};
use crate::payload::{Assembler, Defect, Part, Reason, Record, TopicPartition};
use crate::replay::{Replay, View};
use crate::transcoder::Transcoder;

/// A record as Kafka's client gives it.
pub struct Incoming {
    pub record: Record,
    pub leader_epoch: Option<i32>,
    /// False if it has more headers than the client can read.
    pub is_readable: bool,
}

pub struct Intake {
    pub routes: Arc<Routes>,
    pub assembler: Arc<Assembler>,
    pub transcoder: Option<Arc<Transcoder>>,
    pub replay: Option<Replay>,
}

impl Intake {
    /// `store` is given each part whose bytes are not the buffer's to hold: every chunk, and what the buffer has no room for.
    pub fn arrival(
        &self,
        source: &TopicPartition,
        incoming: Incoming,
        engine: &Engine,
        store: impl FnOnce(&mut Part),
    ) -> Arrival {
        let Incoming { record, leader_epoch, is_readable } = incoming;
        let offset = record.offset;
        let View { record, original_place, is_passed_over, rest } = View::of(self.replay.as_ref(), source, record);
        let place @ TopicPartition { topic, partition } = original_place.as_deref().unwrap_or(source);
        let format = &self.assembler.format;
        let chunk = match is_readable {
            true => format.parse(&record),
            false => Err(Defect::new(Reason::TooLarge, "its headers are too many to read")),
        };
        let is_whole = matches!(chunk, Ok(None)) && rest.is_none() && self.assembler.is_plain(&record);
        let schema = || match &self.transcoder {
            Some(transcoder) if is_whole && !is_passed_over => transcoder.schema_at_hand(topic, &record),
            Some(_) => KnownSchema::NotYet,
            None => KnownSchema::Is(None),
        };
        let (key, route) = (record.key().map(KeyHash::of), self.routes.route(topic, &record, schema));
        let has_schema = |(transcoder, route): (&Arc<Transcoder>, Route)| transcoder.applies(&record, route);
        let is_plain = is_whole && !self.transcoder.as_ref().zip(route).is_some_and(has_schema);
        if route.is_none() && !is_passed_over {
            tracing::debug!(
                id = %place.at(record.offset),
                topic = &**topic,
                partition,
                offset = record.offset,
                "a route drops a record"
            );
        }
        let has_room = engine.has_room_for(record.size()) || is_passed_over;
        let part = |record, prefix, is_for_store| {
            let mut part = Part::new(offset, record, prefix);
            match &rest {
                Some(rest) => part.continue_in_kafka(rest.size, rest.crc32),
                None if is_for_store => store(&mut part),
                None => {}
            }
            part
        };
        let shape = match chunk {
            Ok(None) if has_room && is_plain => Shape::Plain(record),
            Ok(Some(mut chunk)) => {
                // Dead letters of many partitions meet in one, and all of a message's share their coordinates.
                if let Some(place) = &original_place {
                    let coordinates = (Arc::as_ref(place), format.ids_repeat().then_some(record.offset));
                    chunk.id.extend(format!("{coordinates:?}").bytes());
                }
                Shape::Chunk(part(record, chunk.prefix, true), chunk)
            }
            single => Shape::Single(part(record, 0, !has_room), single.err()),
        };
        Arrival { offset, leader_epoch, envelope: Envelope { original_place, key, route, is_passed_over }, shape }
    }
}
