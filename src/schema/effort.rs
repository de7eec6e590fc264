//! Bounds the work of encoding. Unions within unions are tried branch by branch, and defaults may hold defaults, so neither
//! the time nor the output follows from the input alone.

use super::fault::{Cause, Result};
use super::json::Json;

/// The most bytes that a schema decodes or encodes at once. Both sides of that are in memory whole.
pub const MAX_VALUE: u64 = 64 << 20;

pub(super) struct Effort {
    /// In bytes of JSON that may still be gone through.
    left: u64,
}

impl Effort {
    /// Each level of a value goes through all that is within it, so this allows for a small one that is deep.
    pub fn for_input(json: Json) -> Self {
        Self { left: (128 << 20) + 64 * json.source().len() as u64 }
    }

    pub fn spend(&mut self, json: Json, written: usize) -> Result<()> {
        const EACH_VALUE: u64 = 16;
        self.left = self.left.saturating_sub(EACH_VALUE + json.source().len() as u64);
        match (self.left, written as u64) {
            (0, _) => Err(Cause::TooLaborious.into()),
            (_, ..=MAX_VALUE) => Ok(()),
            _ => Err(Cause::TooLarge(MAX_VALUE).into()),
        }
    }
}
