//! Kafka: the only user of rdkafka, and the only `unsafe`.
//!
//! It goes through `rdkafka::bindings`, because the safe wrappers panic on header names and commit metadata that are
//! not UTF-8, hide the result of an asynchronous commit, and cannot tell a topic's id.
#![allow(unsafe_code)]

mod client;
mod connector;
mod consumer;
mod embedded;
mod fetched;
mod native;
mod oauth;
mod process;
mod producer;
mod properties;
mod queries;
mod reread;

pub use client::Client;
pub use connector::{Change, Connector};
pub use consumer::{Consumer, Event, Rebalance};
pub use embedded::EmbeddedBroker;
pub use fetched::Fetched;
pub use native::{Error, Position};
pub use process::{exit, tune_allocator};
pub use producer::{Producer, Sending};
pub use properties::check_properties;
pub use queries::{At, Topic};
pub use reread::Rereader;
