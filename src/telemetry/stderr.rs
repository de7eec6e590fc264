//! Standard error behind a queue. A pipe that nobody reads would otherwise stop whichever thread logs next.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::lock;

/// Bytes of lines that may wait. As many again may be being written.
const CAPACITY: usize = 1 << 20;
/// How long the last lines may take at the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

struct Queue {
    lines: Vec<u8>,
    has_writer: bool,
    is_writing: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: Vec::new(), has_writer: false, is_writing: false });
static CHANGED: Condvar = Condvar::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Each write is one whole line. Until `start_log_writer`, it is written at once.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = lock(&QUEUE);
        if !queue.has_writer {
            drop(queue);
            write_patiently(line);
        } else if queue.lines.len() + line.len() > CAPACITY {
            DROPPED.fetch_add(1, Relaxed);
        } else {
            queue.lines.extend_from_slice(line);
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    /// Waits a moment for the lines that are queued.
    fn flush(&mut self) -> io::Result<()> {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
        drop(CHANGED.wait_timeout_while(lock(&QUEUE), FLUSH_TIMEOUT, is_busy));
        Ok(())
    }
}

/// From now on no line waits for standard error: what finds the queue full is dropped and counted.
pub fn start_log_writer() -> io::Result<()> {
    std::thread::Builder::new().name("log".into()).spawn(write_for_ever)?;
    lock(&QUEUE).has_writer = true;
    Ok(())
}

pub(super) fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

fn write_for_ever() {
    let mut reported = 0;
    loop {
        let is_empty = |queue: &mut Queue| queue.lines.is_empty();
        let mut queue = CHANGED.wait_while(lock(&QUEUE), is_empty).unwrap_or_else(PoisonError::into_inner);
        let lines = std::mem::take(&mut queue.lines);
        queue.is_writing = true;
        drop(queue);
        write_patiently(&lines);
        let dropped = dropped_lines();
        if dropped > reported {
            tracing::warn!(lines = dropped - reported, "standard error was full, and log lines were dropped");
            reported = dropped;
        }
        lock(&QUEUE).is_writing = false;
        CHANGED.notify_all();
    }
}

/// A parent such as Node hands down a pipe that does not block, and refuses writes while it is full.
fn write_patiently(mut bytes: &[u8]) {
    let mut stderr = io::stderr().lock();
    while !bytes.is_empty() {
        match stderr.write(bytes) {
            Ok(written @ 1..) => bytes = &bytes[written..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(10)),
            // It is closed, and nobody is left to tell.
            Ok(0) | Err(_) => return,
        }
    }
}
