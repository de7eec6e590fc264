//! Owns the engine and wires the rest to it.

mod assignment;
mod blocking;
mod event;
mod fetcher;
mod findings;
mod group;
mod jobs;
mod member;
mod notices;
pub mod outside;
mod pipeline;
mod publish;
mod reading;
mod setup;
mod signal;
mod steering;
mod survey;

pub use findings::{Finding, Verdict, examine_cluster, examine_registry, examine_sockets, examine_spill};
pub use member::Member;
pub use publish::{Encoder, PublishError, Publisher};
pub use signal::stop_signal;
