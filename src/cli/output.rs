//! Standard output, and notes on standard error.

use std::fmt::Display;
use std::io::{self, Write};

use crate::tame;
use crate::telemetry::Stderr;

#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(super) struct OutputClosed;

/// `println!` would panic on a closed pipe.
pub(super) fn write_out(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let written = write(&mut out).and_then(|()| out.flush());
    written.map_err(|error| if error.kind() == io::ErrorKind::BrokenPipe { OutputClosed.into() } else { error.into() })
}

pub(super) fn say(line: impl Display) -> anyhow::Result<()> {
    write_out(|out| writeln!(out, "{line}"))
}

pub(super) fn say_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    write_out(|out| {
        serde_json::to_writer(TameJson::new(out), value)?;
        writeln!(out)
    })
}

/// A line for the operator that is no part of the result.
pub(super) fn tell(line: impl Display) {
    let _unheard = Stderr.write_all((tame(&line.to_string()) + "\n").as_bytes());
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Writes JSON with the same meaning, as one line with no control character. JSON allows line ends and tabs between its
/// values, and the controls from U+007F to U+009F in its strings.
pub(super) struct TameJson<'a> {
    out: &'a mut dyn Write,
    /// The last byte was the first of U+0080 to U+00BF, and has not been written.
    holds_lead: bool,
}

impl<'a> TameJson<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, holds_lead: false }
    }
}

impl Write for TameJson<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(&first) = bytes.first() else { return Ok(0) };
        match (std::mem::take(&mut self.holds_lead), first) {
            (true, 0x80..=0x9f) | (false, 0x7f) => write!(self.out, "\\u{first:04x}")?,
            (true, _) => self.out.write_all(&[0xc2, first])?,
            (false, 0xc2) => self.holds_lead = true,
            (false, ..0x20) => self.out.write_all(b" ")?,
            (false, _) => {
                let plain = bytes.iter().position(|byte| matches!(byte, ..0x20 | 0x7f | 0xc2)).unwrap_or(bytes.len());
                return self.out.write(&bytes[..plain]);
            }
        }
        Ok(1)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_meaning_and_loses_its_controls_wherever_it_is_cut() {
        let json = "{\r\n\t\"a\": \"\u{7f}\u{9b}£é\\n\"}";
        for size in [1, 100] {
            let mut written = Vec::new();
            let mut tame = TameJson::new(&mut written);
            json.as_bytes().chunks(size).for_each(|piece| tame.write_all(piece).unwrap());
            assert_eq!(String::from_utf8(written).unwrap(), r#"{   "a": "\u007f\u009b£é\n"}"#);
        }
    }
}
