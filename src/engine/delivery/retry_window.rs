//! How many retries may be open at once.
//!
//! Some records always hang, so a retry's timeout must not lower the working limit for everyone. But an app that is only
//! overloaded would never catch up under retries that ignore it. So retries have a limit of their own, which a timeout
//! halves and each success raises by one.

/// After this many timeouts in a row with one retry open, no queue in the app is left to blame: the records hang.
const PATIENCE: u32 = 8;

pub(super) struct RetryWindow {
    ceiling: usize,
    current: usize,
    /// Requests before this one were sent under a wider window, so their timeouts are no news.
    first_sequence: u64,
    timeouts_alone: u32,
}

impl RetryWindow {
    pub fn new(ceiling: usize) -> Self {
        Self { ceiling, current: ceiling, first_sequence: 0, timeouts_alone: 0 }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    pub fn note_success(&mut self) {
        self.current = (self.current + 1).min(self.ceiling);
        self.timeouts_alone = 0;
    }

    pub fn note_timeout(&mut self, sequence: u64, others_open: usize, next_sequence: u64) {
        if sequence < self.first_sequence {
            return;
        }
        self.first_sequence = next_sequence;
        self.timeouts_alone = if self.current == 1 { self.timeouts_alone + 1 } else { 0 };
        if self.timeouts_alone == PATIENCE {
            self.current = self.ceiling;
            self.timeouts_alone = 0;
        } else {
            self.current = self.current.min(others_open + 1).div_ceil(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_that_come_together_halve_it_once() {
        let mut window = RetryWindow::new(48);
        (0..16).for_each(|sequence| window.note_timeout(sequence, 15, 16));
        assert_eq!(window.get(), 8);
        window.note_success();
        assert_eq!(window.get(), 9);
    }

    #[test]
    fn it_opens_again_for_records_that_hang_even_alone() {
        let mut window = RetryWindow::new(48);
        (0..8).for_each(|sequence| window.note_timeout(sequence, 0, sequence + 1));
        assert_eq!(window.get(), 1);
        window.note_timeout(8, 0, 9);
        assert_eq!(window.get(), 48);
    }
}
