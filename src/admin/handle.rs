//! The way from the admin thread to the sidecar's loop.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use crate::lock;
use crate::telemetry::Snapshot;

#[derive(Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Pause,
    Resume,
    Drain,
    Skip { topic: String, partition: i32, offset: i64, discard: bool },
}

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

    pub(super) fn silence(&self) -> Duration {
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

    pub(super) async fn wait_for(&self, state: impl Fn(Drain) -> bool) {
        // A sidecar that has stopped has drained.
        let _stopped = self.drain.clone().wait_for(|&drain| state(drain)).await.is_err();
    }
}
