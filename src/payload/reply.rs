//! A message that the app has answered with.

use std::sync::Arc;

use super::body::Body;
use super::record::Record;

/// What a reply takes beside its bytes, here and in Kafka's client.
const OVERHEAD: u64 = 256;

#[derive(Clone, Debug)]
pub struct Reply {
    pub topic: Arc<str>,
    /// The key and headers. Its value only tells whether it is a tombstone.
    pub head: Record,
    pub body: Body,
    /// Which message or branch of the topic's schema is meant, if the app says.
    pub schema_name: Option<String>,
}

impl Reply {
    pub fn size(&self) -> u64 {
        OVERHEAD + self.head.size() as u64 + self.body.size()
    }
}
