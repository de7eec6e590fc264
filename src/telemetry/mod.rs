//! Logs and metrics.

mod log;
mod metrics;
mod stderr;

pub use log::{init_log, may_log, summarise_repeats};
pub use metrics::{Metrics, Rebalanced, Snapshot, State};
pub use stderr::{Stderr, start_log_writer};
