//! `publish.schema`: from JSON to the value that a topic's schema asks for.

use std::sync::Arc;

use crate::config::Settings;
use crate::payload::{Body, Record};
use crate::registry::{LookupError, Registry};
use crate::schema::{Cause, Fault, Framing, MAX_VALUE, Schema, Side};

/// Where each topic's schema comes from.
pub(super) enum Encoders {
    Registry(Arc<Registry>, Framing),
    File(Arc<Schema>),
}

/// For one topic.
#[derive(Clone)]
pub struct Encoder {
    schema: Arc<Schema>,
    framing: Framing,
    /// Which message or branch of the schema is meant, if the sender says.
    name: Option<String>,
}

impl Encoders {
    pub fn new(settings: &Settings, registry: Option<Arc<Registry>>, file: Option<Arc<Schema>>) -> Option<Self> {
        let of_registry = registry.map(|registry| Self::Registry(registry, settings.schemas.framing()));
        of_registry.or(file.map(Self::File)).filter(|_| settings.publish.schema)
    }

    pub async fn of(&self, topic: &str, name: Option<String>) -> Result<Encoder, LookupError> {
        Ok(match self {
            Self::Registry(registry, framing) => {
                Encoder { schema: registry.latest(topic).await?, framing: *framing, name }
            }
            // Its values are bare, so any framing will do.
            Self::File(schema) => Encoder { schema: schema.clone(), framing: Framing::Confluent, name },
        })
    }
}

impl Encoder {
    /// A tombstone stays as it is. Blocks if the body is not in memory.
    pub(super) fn encode(&self, head: Record, body: Body) -> Result<(Record, Body), Fault> {
        if head.value().is_none() {
            return Ok((head, body));
        }
        if head.header("content-encoding").is_some() {
            return Err(Fault::new("it must come as plain JSON, with no content-encoding"));
        }
        if body.size() > MAX_VALUE {
            return Err(Cause::TooLarge(MAX_VALUE).into());
        }
        let value = self.schema.encode(&body.to_bytes().map_err(Cause::Output)?, self.name.as_deref(), self.framing)?;
        // It is JSON no more, and a header would win over its own framing.
        let headers =
            head.headers().filter(|(name, _)| !name.eq_ignore_ascii_case(b"content-type") && !Side::Value.owns(name));
        Ok((Record::new(head.key(), head.value(), headers), Body::Memory(value.into())))
    }
}
