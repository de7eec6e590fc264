//! Bounds the work of encoding. Unions within unions are tried branch by branch, and defaults may hold defaults, so neither
//! the time nor the output follows from the input alone.

use super::fault::{Cause, Result};
use super::json::Json;
use super::limits::MAX_VALUE;

/// All is counted in bytes of JSON that are gone through. Each level of a value goes through all that is within it.
const FOR_ANY_INPUT: u64 = 128 << 20;
const FOR_EACH_BYTE: u64 = 64;
const COST_OF_VALUE: u64 = 16;

pub(super) struct Effort {
    input: u64,
    spent: u64,
}

impl Effort {
    pub fn for_input(json: Json) -> Self {
        Self { input: json.source().len() as u64, spent: 0 }
    }

    /// `written` is the output so far. It earns effort as the input does, since fields that are left out are written too.
    pub fn spend(&mut self, json: Json, written: usize) -> Result<()> {
        self.spent += COST_OF_VALUE + json.source().len() as u64;
        match written as u64 {
            written if written > MAX_VALUE => Err(Cause::TooLarge(MAX_VALUE).into()),
            written if self.spent > FOR_ANY_INPUT + FOR_EACH_BYTE * (self.input + written) => {
                Err(Cause::TooLaborious.into())
            }
            _ => Ok(()),
        }
    }
}
