//! Logs and metrics.

mod log;
mod metrics;

pub use log::{init_log, repeating, summarise_repeats};
pub use metrics::{Metrics, Snapshot, State};
