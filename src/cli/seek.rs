//! `outrigger seek`.

use super::output::{counted, say, say_json, tell};
use super::table::{or_dash, table};
use super::times::{EARLIEST_MILLIS, parse_time};
use crate::config::Settings;
use crate::sidecar::outside::{Move, Seek, Target};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// earliest, latest, an offset, or a time: RFC 3339, milliseconds since the epoch, or a time ago such as 2h
    #[arg(long, value_name = "WHERE", value_parser = parse_target)]
    to: Target,
    /// Only this topic, in place of kafka.topics
    #[arg(long)]
    pub topic: Option<String>,
    /// Only this partition of it
    #[arg(long, requires = "topic")]
    partition: Option<i32>,
    /// Move the group. Without this, it only shows what that would do
    #[arg(long)]
    execute: bool,
    /// One line of JSON
    #[arg(long)]
    json: bool,
}

fn parse_target(text: &str) -> Result<Target, &'static str> {
    match (text, text.parse()) {
        ("earliest", _) => Ok(Target::Earliest),
        ("latest", _) => Ok(Target::Latest),
        (_, Ok(offset @ ..EARLIEST_MILLIS)) => Ok(Target::Offset(offset)),
        _ => parse_time(text).map(Target::Time).map_err(|_| {
            "expected earliest, latest, an offset, a time with its zone such as 2027-01-31T08:00:00Z, or a time ago such as 2h"
        }),
    }
}

pub(super) fn run(settings: &Settings, arguments: &Arguments) -> anyhow::Result<()> {
    let seek = Seek::open(settings)?;
    let members = seek.members()?;
    let running = format!(
        "the group is running; first stop its members, or run `outrigger drain` in each: {}",
        members.join(", ")
    );
    anyhow::ensure!(members.is_empty() || !arguments.execute, running);
    let moves = seek.plan(arguments.topic.as_deref(), arguments.partition, arguments.to)?;
    let (repeated, skipped) =
        (moves.iter().map(|it| it.repeated).sum::<i64>(), moves.iter().map(|it| it.skipped).sum::<i64>());
    let effect = format!("{} repeated and {skipped} skipped", counted(repeated as u64, "record"));
    if !arguments.json {
        say(as_table(&moves))?;
    }
    moves.iter().for_each(warn_of_chunks);
    if arguments.execute {
        tell(format_args!("moving the group {}: {effect}", settings.kafka.group));
        seek.execute(&moves)?;
    } else if !members.is_empty() {
        tell(running);
    }
    match (arguments.json, arguments.execute) {
        (false, true) => say("moved; `outrigger resume` or a start goes on from there"),
        (false, false) => say(format_args!("there would be {effect}; --execute moves the group")),
        (true, executed) => say_json(&serde_json::json!({
            "executed": executed, "repeated": repeated, "skipped": skipped, "members": members,
            "partitions": moves.iter().map(as_json).collect::<Vec<_>>(),
        })),
    }
}

fn warn_of_chunks(Move { topic_partition, splits_at, searched_to, .. }: &Move) {
    if let Some(offset) = splits_at {
        let id = topic_partition.at(*offset);
        tell(format_args!(
            "warning: this lands in the middle of a chunked message, at {id}; its later chunks will be orphans"
        ));
    } else if let Some(offset) = searched_to {
        let id = topic_partition.at(*offset);
        tell(format_args!("note: this splits no chunked message up to {id}; what follows was not searched"));
    }
}

fn as_table(moves: &[Move]) -> String {
    let rows = moves.iter().map(|Move { topic_partition: name, from, to, repeated, skipped, .. }| {
        let [partition, to, repeated, skipped] =
            [name.partition.into(), to.offset, *repeated, *skipped].map(|it| it.to_string());
        [name.topic.to_string(), partition, or_dash(*from), to, repeated, skipped]
    });
    table(["TOPIC", "PARTITION", "FROM", "TO", "REPEATED", "SKIPPED"], rows)
}

fn as_json(Move { topic_partition: name, from, to, repeated, skipped, splits_at, .. }: &Move) -> serde_json::Value {
    serde_json::json!({
        "topic": name.topic, "partition": name.partition, "from": from, "to": to.offset, "repeated": repeated,
        "skipped": skipped, "splits_message_at": splits_at.map(|offset| name.at(offset).to_string()),
    })
}
