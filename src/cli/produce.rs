//! `outrigger produce`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::output::{counted, say};
use crate::app::Span;
use crate::config::Settings;
use crate::kafka::Sending;
use crate::payload::{BLOCK, Body, PublishEncoding, Record, without_byte_order_mark};
use crate::sidecar::{Encoder, PublishError, Publisher};

/// A line is held in memory whole.
const MAX_LINE: u64 = 64 << 20;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The topic to write to; it must exist
    #[arg(long)]
    topic: String,
    /// The key of every message; without one, each goes to any partition
    #[arg(long)]
    key: Option<OsString>,
    /// In place of publish.encoding
    #[arg(long, ignore_case = true, value_parser = encodings())]
    encoding: Option<PublishEncoding>,
    /// Encode each message, which is JSON, with the topic's schema; in place of publish.schema
    #[arg(long)]
    schema: bool,
    /// The Protobuf message or the union's branch to encode it as
    #[arg(long, value_name = "NAME", requires = "schema")]
    schema_name: Option<String>,
    /// A record header; may be given many times
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// Send each line that is not empty as a message
    #[arg(long)]
    lines: bool,
    /// With --lines: each line is its key, this text, and its value
    #[arg(long, value_name = "TEXT", requires = "lines", conflicts_with = "key", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Each is one message; standard input if there are none, or for -
    files: Vec<PathBuf>,
}

fn encodings() -> impl TypedValueParser<Value = PublishEncoding> {
    let named = |name: String| PublishEncoding::all().find(|encoding| encoding.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(PublishEncoding::all().map(PublishEncoding::name))
        .map(move |name| named(name).unwrap_or(PublishEncoding::Auto))
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

pub(super) async fn run(mut settings: Settings, mut arguments: Arguments) -> anyhow::Result<()> {
    settings.publish.encoding = arguments.encoding.unwrap_or(settings.publish.encoding);
    settings.publish.schema |= arguments.schema;
    anyhow::ensure!(!arguments.schema || settings.schemas.are_set(), "--schema needs schemas.url or schemas.file");
    if arguments.files.is_empty() {
        arguments.files.push("-".into());
    }
    // A misspelt name is found before anything is sent.
    let sizes = arguments.files.iter().map(|path| size(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let publisher = Publisher::new(&settings)?;
    let encoder = publisher.encoder(&arguments.topic, arguments.schema_name.clone()).await?;
    let sending = publisher.to(&arguments.topic)?;
    let bar = progress_bar(sizes.into_iter().sum())?;
    let mut run = Run { arguments: &arguments, publisher, encoder, sending, bar, messages: 0, records: 0, bytes: 0 };
    let queued =
        arguments.files.iter().try_for_each(|path| run.send_file(path).with_context(|| path.display().to_string()));
    let acknowledged = run.sending.acknowledged().await;
    run.bar.finish_and_clear();
    acknowledged.context("Kafka did not take every record")?;
    queued.with_context(|| format!("stopped after {}", counted(run.messages, "message")))?;
    let (messages, records) = (counted(run.messages, "message"), counted(run.records, "record"));
    say(format_args!("sent {messages} ({}) in {records} to {}", HumanBytes(run.bytes), arguments.topic))
}

/// The size of a regular file; `None` for what can only be read as a stream.
fn size(path: &Path) -> anyhow::Result<Option<u64>> {
    let metadata = (path != "-")
        .then(|| path.metadata())
        .transpose()
        .with_context(|| format!("cannot open {}", path.display()))?;
    Ok(metadata.filter(|file| file.is_file() && file.len() > 0).map(|file| file.len()))
}

/// It shows only on a terminal.
fn progress_bar(total: Option<u64>) -> anyhow::Result<ProgressBar> {
    let template = if total.is_some() {
        "{spinner} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}"
    } else {
        "{spinner} {bytes} {bytes_per_sec}"
    };
    let bar =
        total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(ProgressStyle::with_template(template)?);
    if !bar.is_hidden() && (total.is_some() || !io::IsTerminal::is_terminal(&io::stdin())) {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    Ok(bar)
}

struct Run<'a> {
    arguments: &'a Arguments,
    publisher: Publisher,
    encoder: Option<Encoder>,
    sending: Sending,
    bar: ProgressBar,
    messages: u64,
    records: u64,
    bytes: u64,
}

impl Run<'_> {
    fn send_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let file = if path == "-" { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
        match (file, size(path)?) {
            (file, _) if self.arguments.lines => self.send_lines(&mut BufReader::with_capacity(BLOCK, file)),
            (file, Some(size)) => self.send(None, Body::of_file(file, size)),
            (mut stream, None) => self.send(None, self.publisher.collect(&mut stream)?),
        }
    }

    fn send_lines(&mut self, input: &mut dyn BufRead) -> anyhow::Result<()> {
        for number in 1_u64.. {
            let mut line = Vec::new();
            if input.take(MAX_LINE + 1).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            anyhow::ensure!(line.len() as u64 <= MAX_LINE, "line {number} is longer than 64 MiB; send it as a file");
            let line = Bytes::from(line);
            let text = if number == 1 { without_byte_order_mark(&line) } else { &line };
            let text = text.strip_suffix(b"\n").map_or(text, |text| text.strip_suffix(b"\r").unwrap_or(text));
            let (key, value) = match &self.arguments.key_separator {
                _ if text.is_empty() => continue,
                None => (None, text),
                Some(separator) => {
                    let at = memchr::memmem::find(text, separator.as_bytes())
                        .with_context(|| format!("line {number} has no key separator"))?;
                    (Some(&text[..at]), &text[at + separator.len()..])
                }
            };
            self.send(key, Body::Memory(line.slice_ref(value))).with_context(|| format!("line {number}"))?;
        }
        Ok(())
    }

    fn send(&mut self, key: Option<&[u8]>, body: Body) -> anyhow::Result<()> {
        let headers = self.arguments.headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        let mut head = Record::new(key.or(self.arguments.key.as_deref().map(OsStrExt::as_bytes)), Some(&[]), headers);
        let size = body.size();
        // It ends when the message is queued, since acknowledgements are waited for all at once.
        let span = Span::send(&self.arguments.topic, &mut head);
        let sent = Publisher::encode(self.encoder.as_ref(), head, body).and_then(|(head, body)| {
            self.publisher.send(&mut self.sending, head, body, |share| self.bar.inc((share * size as f64) as u64))
        });
        if let Some(span) = span {
            span.end_send(sent.as_ref().map(|_| None).map_err(PublishError::for_span));
        }
        self.records += sent?;
        self.messages += 1;
        self.bytes += size;
        Ok(())
    }
}
