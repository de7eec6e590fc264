//! `outrigger dead-letters`.

use clap::builder::PossibleValuesParser;

use super::output::say;
use super::replay::{deliver, parse_time, times};
use super::table::tame;
use crate::config::{Problems, Settings};
use crate::payload::Reason;
use crate::payload::dead_letter::Label;
use crate::replay::{Filter, Replay};
use crate::sidecar::list_dead_letters;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a line for each message
    List {
        #[command(flatten)]
        filter: Arguments,
        /// Each line as JSON
        #[arg(long)]
        json: bool,
    },
    /// Deliver them to the app again; what fails stays for the next replay
    Replay(Arguments),
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Dead-lettered at or after this time: RFC 3339, milliseconds since the epoch, or a time ago such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Dead-lettered before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    /// Only those with this reason
    #[arg(long, value_parser = PossibleValuesParser::new(Reason::ALL.map(Reason::name)))]
    reason: Option<String>,
}

impl Arguments {
    fn filter(self) -> anyhow::Result<Filter> {
        Ok(Filter { times: times(self.since, self.until)?, reason: self.reason })
    }
}

pub(super) async fn run(settings: &Settings, command: Command) -> anyhow::Result<()> {
    let Some(topic) = settings.dead_letter.topic.clone() else {
        let mut problems = Problems::default();
        problems.add("dead_letter.topic", "is required");
        return Err(problems.into());
    };
    match command {
        Command::List { filter, json } => list_dead_letters(settings, &topic, &filter.filter()?, |label, at| {
            say(if json { as_json(label, at) } else { as_text(label, at) })
        }),
        Command::Replay(filter) => {
            deliver(
                settings,
                Replay::DeadLetters { topic, group: settings.kafka.group.clone(), filter: filter.filter()? },
            )
            .await
        }
    }
}

fn as_json(label: &Label, dead_lettered_at: i64) -> String {
    let Label { topic_partition, offset, timestamp, reason, detail, attempts, .. } = label;
    let line = serde_json::json!({
        "topic": topic_partition.topic, "partition": topic_partition.partition, "offset": offset, "timestamp": timestamp,
        "reason": reason, "detail": detail, "attempts": attempts, "dead_lettered_at": dead_lettered_at,
    });
    line.to_string()
}

fn as_text(label: &Label, dead_lettered_at: i64) -> String {
    let Label { topic_partition, offset, reason, detail, attempts, .. } = label;
    let at = jiff::Timestamp::from_millisecond(dead_lettered_at).unwrap_or_default();
    tame(&format!("{at:.3}  {topic_partition}/{offset}  {reason}  attempts={attempts}  {detail}"))
}
