//! Does a connection's I/O, in the task that makes its requests.
//!
//! That task is woken for much else, and hyper takes a while to find that it has nothing to do. So hyper gets a waker of
//! its own, and is polled only when that has been woken.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel, Ordering::Release};
use std::task::{Context, Wake, Waker};

use atomic_waker::AtomicWaker;

struct Bell {
    has_rung: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Release);
        self.task.wake();
    }
}

pub(super) struct Driver<F> {
    /// `None` once it has ended.
    connection: Option<Pin<Box<F>>>,
    bell: Arc<Bell>,
    waker: Waker,
}

impl<F: Future> Driver<F> {
    pub fn new(connection: F) -> Self {
        let bell = Arc::new(Bell { has_rung: AtomicBool::new(true), task: AtomicWaker::new() });
        Self { connection: Some(Box::pin(connection)), waker: bell.clone().into(), bell }
    }

    /// Does what can be done now. The task is woken when there is more.
    pub fn drive(&mut self, context: &Context<'_>) {
        self.bell.task.register(context.waker());
        if self.bell.has_rung.swap(false, AcqRel) {
            let mut context = Context::from_waker(&self.waker);
            self.connection.take_if(|connection| connection.as_mut().poll(&mut context).is_ready());
        }
    }

    /// For a task that is about to give it work and then `drive` it, and so need not be woken for that.
    pub fn expect_work(&self) {
        self.bell.task.take();
    }

    pub fn hang_up(&mut self) {
        self.connection = None;
    }

    pub fn has_ended(&self) -> bool {
        self.connection.is_none()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::sync::atomic::Ordering::Relaxed;
    use std::task::Poll;

    use super::*;

    #[test]
    fn it_polls_only_after_a_wake_which_reaches_the_task_unless_that_expects_it() {
        let polls = RefCell::new(Vec::new());
        let mut driver = Driver::new(std::future::poll_fn(|context| {
            polls.borrow_mut().push(context.waker().clone());
            Poll::<()>::Pending
        }));
        let task = Arc::new(Bell { has_rung: AtomicBool::new(false), task: AtomicWaker::new() });
        let waker = Waker::from(task.clone());
        let context = Context::from_waker(&waker);
        let seen = || (polls.borrow().len(), task.has_rung.swap(false, Relaxed));

        driver.drive(&context);
        driver.drive(&context);
        assert_eq!(seen(), (1, false));

        polls.borrow()[0].wake_by_ref();
        driver.drive(&context);
        assert_eq!(seen(), (2, true));

        driver.expect_work();
        polls.borrow()[1].wake_by_ref();
        driver.drive(&context);
        assert_eq!(seen(), (3, false));
    }
}
