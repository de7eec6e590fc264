//! The admin port, which only reads, and the control socket, which changes state.

mod control;
mod endpoints;
mod status;

use tokio::sync::{mpsc, oneshot, watch};

pub use control::{Order, send_order};
pub use endpoints::serve;
pub use status::{Status, fetch_status};

use crate::telemetry::Snapshot;

pub enum Command {
    /// Answered by the sidecar's own loop, which shows that it turns.
    Ping(oneshot::Sender<()>),
    Snapshot(oneshot::Sender<Snapshot>),
    Order(Order, oneshot::Sender<Result<(), String>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    None,
    Begun,
    Over,
}

/// The way to a running sidecar.
#[derive(Clone)]
pub struct Handle {
    pub commands: mpsc::UnboundedSender<Command>,
    pub drain: watch::Receiver<Drain>,
}

impl Handle {
    /// `None` if the sidecar has stopped.
    pub async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).ok()?;
        answer.await.ok()
    }

    async fn wait_for(&self, state: impl Fn(Drain) -> bool) {
        // A sidecar that has stopped has drained.
        let _stopped = self.drain.clone().wait_for(|&drain| state(drain)).await.is_err();
    }
}
