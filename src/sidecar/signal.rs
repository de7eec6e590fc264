//! The signals that stop the process.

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
