//! Log lines go to standard error. One that repeats is shown a few times, then counted.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tracing::Level;

use crate::config::{Log, LogFormat, LogLevel};
use crate::lock;

const WINDOW: Duration = Duration::from_secs(10);
const SHOWN_IN_WINDOW: u64 = 3;

/// For each kind of line, when its window began and how often it has come since.
static REPEATS: Mutex<BTreeMap<String, (Instant, u64)>> = Mutex::new(BTreeMap::new());

pub fn init_log(settings: &Log) {
    let level = match settings.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    let builder = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(|| super::stderr::Stderr)
        .log_internal_errors(false);
    match settings.format.unwrap_or(if std::io::stderr().is_terminal() { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Text => builder.init(),
        LogFormat::Json => builder.json().flatten_event(true).init(),
    }
}

/// Counts a line of this kind, and says whether to show it.
pub fn may_log(kind: &str) -> bool {
    let mut repeats = lock(&REPEATS);
    let (_, count) = repeats.entry(kind.into()).or_insert_with(|| (Instant::now(), 0));
    *count += 1;
    *count <= SHOWN_IN_WINDOW
}

/// Ends the windows that are over, saying what each held back. Call it every second or so.
pub fn summarise_repeats() {
    lock(&REPEATS).retain(|kind, (since, count)| {
        let over = since.elapsed() >= WINDOW;
        if over && *count > SHOWN_IN_WINDOW {
            tracing::warn!(more = *count - SHOWN_IN_WINDOW, seconds = since.elapsed().as_secs(), "repeated: {kind}");
        }
        !over
    });
}
