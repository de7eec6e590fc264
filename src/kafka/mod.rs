//! Kafka: the only user of rdkafka, and the only `unsafe`.
//!
//! It goes through `rdkafka::bindings`, because the safe wrappers panic on header names and commit metadata that are
//! not UTF-8, hide the result of an asynchronous commit, and cannot tell a topic's id.
#![allow(unsafe_code)]

mod callbacks;
mod checks;
mod client;
mod connector;
mod consumer;
mod embedded;
mod fetched;
mod groups;
mod link;
mod login_pace;
mod native;
mod offsets;
mod process;
mod producer;
mod properties;
mod queries;
mod reread;
mod secrets;
mod sign_in;
mod topics;
mod transactor;
mod trouble;
mod window;

pub use checks::{Uses, check_settings};
pub use client::Client;
pub use connector::{Change, Connector};
pub use consumer::{Consumer, Event, Membership, Rebalance};
pub use embedded::EmbeddedBroker;
pub use fetched::Fetched;
pub use native::{Error, Position};
pub use offsets::At;
pub use process::{exit, ignore_file_size_signal, tune_allocator, use_keytab};
pub use producer::{Producer, Sending, epoch_millis};
pub use properties::{fixed_fetch_size, session_timeout, topic_refresh_interval};
pub use reread::Rereader;
pub use topics::{Subscription, Topic, TopicConfig};
pub use transactor::Transactor;
