//! The parts of the `outrigger` binary. They are public for its tests, and are no stable API.
//!
//! Imports point down only: `cli`, then `sidecar`, then `prefetch`, `intake` and `transcoder`, then the adapters (`kafka`, `app`,
//! `admin`, `registry`), which do not import each other, then `net`, `telemetry`, `config` and `replay`, then `engine` and `schema`,
//! then `payload`.

// Each of these can panic: on an input, or on a closed pipe.
#![warn(clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)]

pub mod admin;
pub mod app;
mod blocking;
pub mod cli;
pub mod config;
pub mod engine;
pub mod intake;
pub mod kafka;
pub mod net;
pub mod payload;
pub mod prefetch;
pub mod registry;
pub mod replay;
pub mod schema;
pub mod sidecar;
pub mod telemetry;
pub mod transcoder;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock here guards state that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Someone else's text on one line, so that it cannot move a terminal's cursor or forge a line of a log.
fn tame(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The start of such a text.
fn excerpt(text: &str, max_bytes: usize) -> String {
    tame(&text[..text.floor_char_boundary(max_bytes)])
}
