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
mod pipeline;
mod publish;
mod reading;
mod replay;
mod setup;
mod steering;
mod survey;

pub use findings::{Finding, Verdict, examine_cluster, examine_sockets, examine_spill};
pub use member::Member;
pub use publish::{PublishError, Publisher};
pub use replay::{Summary, list_dead_letters, replay};

use tokio::signal::unix::{SignalKind, signal};

/// Ends at SIGTERM or SIGINT, from the moment of this call.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
