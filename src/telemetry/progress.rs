//! How far a command has got.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// For work on this many records. It shows only on a terminal, and goes when it is dropped.
pub fn progress_bar(what: &'static str, records: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} records, {eta} left");
    let bar = ProgressBar::new(records).with_message(what).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(300));
    }
    bar
}
