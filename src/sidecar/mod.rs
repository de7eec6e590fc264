//! Owns the engine and wires the rest to it.

mod assignment;
mod dead_letters;
mod decoder;
mod event;
mod fetcher;
mod findings;
mod group;
mod member;
mod notices;
pub mod outside;
mod pipeline;
mod publish;
mod reading;
mod replies;
mod rereading;
mod setup;
mod signal;
mod steering;
mod survey;

pub use findings::{
    Finding, Verdict, examine_cluster, examine_registry, examine_sockets, examine_spill, examine_transactions,
};
pub use member::Member;
pub use publish::{Encoder, PublishError, Publisher};
pub use signal::stop_signal;
