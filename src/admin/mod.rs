//! The admin port, which only reads, and the control socket, which changes state.

mod control;
mod endpoints;
mod status;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};

pub use control::{Order, send_order};
pub use endpoints::{Serving, serve};
pub use status::{Status, fetch_status};

use crate::lock;
use crate::telemetry::Snapshot;

pub enum Command {
    Snapshot(oneshot::Sender<Snapshot>),
    Order(Order, oneshot::Sender<Result<(), String>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    None,
    Begun,
    Over,
}

/// When the sidecar's loop last turned, which it does at least once a second.
#[derive(Clone)]
pub struct Pulse(Arc<Mutex<Instant>>);

impl Pulse {
    pub fn starting_now() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn beat(&self, now: Instant) {
        *lock(&self.0) = now;
    }

    fn silence(&self) -> Duration {
        lock(&self.0).elapsed()
    }
}

/// The way to a running sidecar.
#[derive(Clone)]
pub struct Handle {
    pub commands: mpsc::UnboundedSender<Command>,
    pub drain: watch::Receiver<Drain>,
    pub pulse: Pulse,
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
