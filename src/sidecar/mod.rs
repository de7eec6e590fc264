//! Owns the engine and wires the rest to it.

mod findings;
mod group;
mod jobs;
mod member;
mod notices;
mod pipeline;
mod publish;
mod reading;
mod replay;
mod selection;
mod setup;
mod steering;
mod survey;

pub use findings::{Finding, Verdict, examine_cluster, examine_spill};
pub use member::Member;
pub use publish::{PublishError, Publisher};
pub use replay::{Summary, list_dead_letters, replay};
pub use selection::{Filter, Selection};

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

/// Runs work that blocks on a thread where that holds nothing up.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task.
        Err(_) => std::future::pending().await,
    }
}

fn epoch_millis() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
