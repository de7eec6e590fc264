//! `outrigger dead-letters`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Map, Value, json};

use super::message::{as_text, body_as_text, fields_of, lines_about, say_as_json, show_time};
use super::output::{counted, say, say_json, tell, write_out};
use super::replay::{report, tell_of_replies};
use super::times::{filter, parse_time};
use crate::config::{Problems, Settings};
use crate::payload::dead_letter::Label;
use crate::payload::mark::State;
use crate::payload::{MessageId, Reason, Record, without_byte_order_mark};
use crate::sidecar::outside::{DeadLetters, Letter, Selection, replay_letters};
use crate::tame;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Each line as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a line for each message, with its state
    List(Filters),
    /// Print one's body as the app would get it, and the rest on standard error
    Show {
        /// TOPIC/PARTITION/OFFSET, as `list` gives it
        id: MessageId,
    },
    /// Deliver the open ones to the app again; what fails stays open
    Replay(Replay),
    /// Mark them as dealt with, so that no replay sends them
    Retire {
        /// TOPIC/PARTITION/OFFSET, as `list` gives it
        #[arg(required = true, value_name = "ID")]
        ids: Vec<MessageId>,
    },
}

#[derive(clap::Args)]
pub(super) struct Replay {
    /// Only these, as TOPIC/PARTITION/OFFSET
    #[arg(value_name = "ID")]
    ids: Vec<MessageId>,
    #[command(flatten)]
    filters: Filters,
    /// Send this file, or standard input for -, in place of the one letter's body
    #[arg(long, value_name = "FILE", requires = "ids")]
    body: Option<PathBuf>,
    /// Only list what would be sent
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(super) struct Filters {
    /// Dead-lettered at or after this time: RFC 3339, milliseconds since the epoch, or a time ago such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Dead-lettered before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    /// Only those with this reason
    #[arg(long, value_parser = PossibleValuesParser::new(Reason::ALL.map(Reason::name)))]
    reason: Option<String>,
    /// Only those with this key
    #[arg(long)]
    key: Option<OsString>,
    /// Only those in this state
    #[arg(long, value_parser = states())]
    state: Option<State>,
}

fn states() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(State::ALL.map(State::name))
        .map(|name| State::named(name.as_bytes()).unwrap_or(State::Open))
}

impl Filters {
    fn selection(self, ids: Vec<MessageId>) -> anyhow::Result<Selection> {
        Ok(Selection { filter: filter(self.since, self.until, self.key)?, reason: self.reason, ..Selection::of(ids) })
    }
}

pub(super) async fn run(settings: &Settings, Arguments { command, json }: Arguments) -> anyhow::Result<()> {
    let Some(name) = settings.dead_letter.topic.clone() else {
        let mut problems = Problems::default();
        problems.add("dead_letter.topic", "is required");
        return Err(problems.into());
    };
    let mut topic = DeadLetters::open(settings, name)?;
    match command {
        Command::List(filters) => {
            let state = filters.state;
            let mut letters = topic.find(&filters.selection(Vec::new())?).await?;
            letters.retain(|letter| state.is_none_or(|state| letter.state == state));
            list(&topic, &letters, json)
        }
        Command::Show { id } => show(&topic, id, json).await,
        Command::Replay(arguments) => replay(settings, &mut topic, arguments, json).await,
        Command::Retire { ids } => {
            topic.lock()?;
            let letters = topic.find(&Selection::of(ids)).await?;
            let count = counted(letters.len() as u64, "letter");
            tell(format_args!("retiring {count}"));
            topic.retire(&letters).await?;
            let ids: Vec<_> = letters.iter().map(|letter| letter.subject.id.to_string()).collect();
            if json { say_json(&json!({"retired": ids})) } else { say(tame(&format!("retired {}", ids.join(" ")))) }
        }
    }
}

fn list(topic: &DeadLetters, letters: &[Letter], json: bool) -> anyhow::Result<()> {
    topic.describe(letters, |letter, label, record| match json {
        true => say_json(&fields(letter, label, record)),
        false => say(line(letter, label, record)),
    })
}

fn fields(
    letter: &Letter,
    Label { timestamp, reason, detail, attempts, .. }: &Label,
    record: &Record,
) -> Map<String, Value> {
    let own = [
        ("state", json!(letter.state.name())),
        ("reason", json!(reason)),
        ("detail", json!(detail)),
        ("attempts", json!(attempts)),
        ("dead_lettered_at", json!(record.timestamp.unwrap_or(0))),
    ];
    let mut fields = fields_of(&letter.subject.id, *timestamp, record.key());
    fields.extend(own.map(|(name, value)| (name.into(), value)));
    fields
}

fn line(letter: &Letter, Label { reason, detail, attempts, .. }: &Label, record: &Record) -> String {
    let (at, id, state, key) =
        (show_time(record.timestamp), &letter.subject.id, letter.state.name(), as_text(record.key()));
    tame(&format!("{at}  {id}  {state}  {reason}  attempts={attempts}  key={key}  {detail}"))
}

async fn show(topic: &DeadLetters<'_>, id: MessageId, json: bool) -> anyhow::Result<()> {
    // Of several with one id, from a topic that was made again, the last is the newest.
    let letter = topic.find(&Selection::of([id.clone()])).await?.pop().context("there is no such dead letter")?;
    let seen = topic.show(&letter).await?;
    topic.describe(std::slice::from_ref(&letter), |letter, label, record| {
        if json {
            return say_as_json(fields(letter, label, record), &seen);
        }
        std::iter::once(line(letter, label, record)).chain(lines_about(&id, &seen)).for_each(tell);
        match std::io::stdout().is_terminal() {
            true => say(body_as_text(&seen.message.body)?),
            false => write_out(|out| std::io::copy(&mut seen.message.body.reader(), out).map(drop)),
        }
    })
}

fn read_body(path: &Path, most: u64) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    let file = std::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path });
    file.and_then(|file| file.take(most + 1).read_to_end(&mut body))
        .with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(body.len() as u64 <= most, "{} is larger than payload.max_size, or than 1 GiB", path.display());
    // It is what a failed command in a pipe leaves.
    anyhow::ensure!(!body.is_empty(), "{} is empty, so nothing was sent", path.display());
    Ok(without_byte_order_mark(&body).into())
}

async fn replay(settings: &Settings, topic: &mut DeadLetters<'_>, arguments: Replay, json: bool) -> anyhow::Result<()> {
    let Replay { ids, filters, body, dry_run } = arguments;
    anyhow::ensure!(body.is_none() || ids.len() == 1, "--body stands in for the body of one letter, so give one id");
    let body = body.map(|path| read_body(&path, settings.payload.max_size.0.min(1 << 30))).transpose()?;
    let (state, selection) = (filters.state.unwrap_or(State::Open), filters.selection(ids)?);
    if !dry_run {
        topic.lock()?;
    }
    let mut letters = topic.find(&selection).await?;
    let is_named = !selection.ids.is_empty();
    let wanted: BTreeSet<_> =
        letters.iter().filter(|it| is_named && it.state == state).map(|it| &it.subject.id).collect();
    if let Some(other) = letters.iter().find(|letter| is_named && !wanted.contains(&letter.subject.id)) {
        let (id, its_state) = (&other.subject.id, other.state.name());
        anyhow::bail!("{id} is {its_state}, so nothing was sent; `--state {its_state}` sends it all the same");
    }
    letters.retain(|letter| letter.state == state);
    if !is_named && selection.reason.is_none() {
        let skipped = letters.extract_if(.., |letter| letter.was_skipped).count() as u64;
        if skipped > 0 {
            tell(format_args!(
                "leaving out {} that an operator skipped; name any to send it",
                counted(skipped, "letter")
            ));
        }
    }
    if body.is_some() {
        letters.drain(..letters.len().saturating_sub(1));
    }
    let count = counted(letters.len() as u64, "letter");
    if dry_run {
        tell(format_args!("this would replay {count}"));
        return list(topic, &letters, json);
    }
    tell(format_args!("replaying {count}{}", if body.is_some() { " with another body" } else { "" }));
    tell_of_replies(settings);
    let summary = replay_letters(topic, &letters, body.as_deref()).await?;
    let dropped = (letters.len() as u64).saturating_sub(summary.delivered + summary.failed);
    if dropped > 0 && summary.cut_short.is_none() {
        tell(format_args!("a route drops {}; what is dropped stays open", counted(dropped, "letter")));
    }
    report(&summary, json)
}
