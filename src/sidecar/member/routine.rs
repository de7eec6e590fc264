//! A question that is asked again and again, but never twice at once.

use crate::engine::Time;

#[derive(Default)]
pub(super) struct Routine {
    due: Time,
    is_out: bool,
}

impl Routine {
    /// True if it is time to ask.
    pub fn begin(&mut self, now: Time) -> bool {
        let begins = !self.is_out && now >= self.due;
        self.is_out |= begins;
        begins
    }

    pub fn finish(&mut self) {
        self.is_out = false;
    }

    pub fn ask_again_at(&mut self, time: Time) {
        self.due = time;
    }
}
