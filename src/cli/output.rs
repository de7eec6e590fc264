//! Standard output.

use std::io::{self, Write};

#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(super) struct OutputClosed;

/// Prints a line; `println!` would panic on a closed pipe.
pub(super) fn say(line: impl std::fmt::Display) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{line}")
        .map_err(|error| if error.kind() == io::ErrorKind::BrokenPipe { OutputClosed.into() } else { error.into() })
}
