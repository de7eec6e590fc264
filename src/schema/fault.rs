//! Why a value does not go to or from JSON.

use std::fmt;
use std::io;

use super::limits::MAX_DEPTH;

pub type Result<T> = std::result::Result<T, Fault>;

/// It is boxed, so that the result of each small step fits a register.
#[derive(Debug)]
pub struct Fault(Box<Cause>);

#[derive(Debug)]
pub enum Cause {
    /// The value does not fit its schema. In decoding, neither text quotes it.
    Mismatch { path: String, what: String },
    /// What is made of it would pass this many bytes.
    TooLarge(u64),
    /// Encoding it would take too long.
    TooLaborious,
    /// There is nowhere to put the output.
    Output(io::Error),
}

impl Fault {
    #[cold]
    pub fn new(what: impl Into<String>) -> Self {
        Cause::Mismatch { path: String::new(), what: what.into() }.into()
    }

    #[cold]
    pub(super) fn expected(what: &str) -> Self {
        Self::new(format!("expected {what}"))
    }

    pub fn cause(self) -> Cause {
        *self.0
    }

    pub(super) fn is_mismatch(&self) -> bool {
        matches!(*self.0, Cause::Mismatch { .. })
    }

    #[cold]
    pub(super) fn in_field(self, name: &str) -> Self {
        self.within(format_args!(".{}", &name[..name.floor_char_boundary(64)]))
    }

    #[cold]
    pub(super) fn in_item(self, index: usize) -> Self {
        self.within(format_args!("[{index}]"))
    }

    fn within(mut self, step: fmt::Arguments) -> Self {
        if let Cause::Mismatch { path, .. } = &mut *self.0 {
            path.insert_str(0, &step.to_string());
        }
        self
    }
}

/// The depth of what lies within a value at this one.
pub(super) fn deeper(depth: usize) -> Result<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Fault::new(format!("it nests over {MAX_DEPTH} deep"))) }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self(Box::new(cause))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST_PATH: usize = 200;
        match &*self.0 {
            Cause::Mismatch { path, what } if path.len() > LONGEST_PATH => {
                write!(f, "$...{}: {what}", &path[path.ceil_char_boundary(path.len() - LONGEST_PATH)..])
            }
            Cause::Mismatch { path, what } => write!(f, "${path}: {what}"),
            Cause::TooLarge(limit) => write!(f, "it would come to over {limit} bytes"),
            Cause::TooLaborious => {
                f.write_str("it has too many levels, or too many unions within unions, for its size")
            }
            Cause::Output(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Fault {}
