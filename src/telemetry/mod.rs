//! Logs, metrics, spans and progress bars.

mod log;
mod metrics;
mod otlp;
mod progress;
mod stderr;

pub use log::{init_log, may_log, summarise_repeats};
pub use metrics::{Lookups, Metrics, Rebalanced, Snapshot, State};
pub use otlp::{flush_spans, start_spans, tracer};
pub use progress::progress_bar;
pub use stderr::{Stderr, start_log_writer};
