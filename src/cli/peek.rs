//! `outrigger peek`.

use std::ffi::OsString;
use std::ops::ControlFlow;

use super::message::{body_as_text, fields_of, lines_about, say_as_json};
use super::output::{say, tell};
use super::times::{filter, parse_time};
use crate::config::Settings;
use crate::payload::MessageId;
use crate::sidecar::outside::{Seen, peek, peek_one};

/// For a peek that asks for nothing in particular.
const DEFAULT_LIMIT: u64 = 10;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// One message, as TOPIC/PARTITION/OFFSET
    #[arg(conflicts_with_all = ["topic", "key", "since", "until", "limit"])]
    id: Option<MessageId>,
    /// The topic to read, in place of kafka.topics
    #[arg(long)]
    topic: Option<String>,
    /// Only the messages with this key
    #[arg(long)]
    key: Option<OsString>,
    /// From this time on: RFC 3339, milliseconds since the epoch, or a time ago such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Up to, but not including, this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    /// At most this many messages; 10 unless there is a key or a time
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// A line of JSON for each message
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn names_topic(&self) -> bool {
        self.id.is_some() || self.topic.is_some()
    }
}

pub(super) async fn run(settings: &Settings, arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { id, topic, key, since, until, limit, json } = arguments;
    if let Some(id) = id {
        return show(&peek_one(settings, &id).await?, json);
    }
    let has_key = key.is_some();
    let is_unfiltered = !has_key && since.is_none() && until.is_none();
    let (most, mut shown) = (limit.or(is_unfiltered.then_some(DEFAULT_LIMIT)), 0);
    peek(settings, topic.as_deref(), filter(since, until, key)?, |seen| {
        show(&seen, json)?;
        shown += 1;
        Ok(if Some(shown) == most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })
    .await?;
    if shown == 0 {
        let hint = "; --key goes by a framed key's stored bytes, as in %00%00%00%00%01%0E";
        tell(format_args!("no message was found{}", if has_key && settings.schemas.keys { hint } else { "" }));
    } else if limit.is_none() && Some(shown) == most {
        tell(format_args!("these are the first {shown}; --limit gives more"));
    }
    Ok(())
}

fn show(seen: &Seen, json: bool) -> anyhow::Result<()> {
    let head = &seen.message.head;
    let id = seen.topic_partition.at(head.offset);
    match json {
        true => say_as_json(fields_of(&id, head.timestamp, head.key()), seen),
        false => say(format_args!("{}\n{}\n", lines_about(&id, seen).join("\n"), body_as_text(&seen.message.body)?)),
    }
}
