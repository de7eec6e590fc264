//! A thread for the disk's work, so that whoever reads records never waits for a write or a close.

use std::sync::LazyLock;
use std::sync::mpsc::{Sender, channel};

type Job = Box<dyn FnOnce() + Send>;

static JOBS: LazyLock<Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = channel::<Job>();
    let thread = std::thread::Builder::new().name("disk".into());
    // Without the thread nobody receives, and `run` does the work itself.
    let _unstarted = thread.spawn(move || jobs.into_iter().for_each(|job| job()));
    sender
});

/// Jobs run one at a time, in order.
pub(super) fn run(job: impl FnOnce() + Send + 'static) {
    if let Err(unsent) = JOBS.send(Box::new(job)) {
        unsent.0();
    }
}
