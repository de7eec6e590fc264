//! `outrigger replay`, and what `dead-letters replay` shares with it.

use std::ffi::OsString;

use super::message::show_time;
use super::output::{say, say_json, tell};
use super::times::{filter, parse_time};
use crate::config::Settings;
use crate::kafka::epoch_millis;
use crate::sidecar::outside::{Summary, replay_stretch};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The topic to read
    #[arg(long)]
    topic: String,
    /// From this time on: RFC 3339, milliseconds since the epoch, or a time ago such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time, required_unless_present = "key")]
    since: Option<i64>,
    /// Up to, but not including, this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    /// Only the messages with this key
    #[arg(long)]
    key: Option<OsString>,
    /// The result as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(
    settings: &Settings,
    Arguments { topic, since, until, key, json }: Arguments,
) -> anyhow::Result<()> {
    let (mut filter, delay) = (filter(since, until, key)?, settings.workers.delay.0);
    if !delay.is_zero() {
        filter.times.end = filter.times.end.min(epoch_millis() - delay.as_millis() as i64);
    }
    let [from, to] = [(since, "its start"), (Some(filter.times.end).filter(|&end| end < i64::MAX), "its end")]
        .map(|(time, otherwise)| time.map_or(otherwise.into(), |time| show_time(Some(time))));
    let which = if filter.keys.is_empty() { "all keys" } else { "one key" };
    tell(format_args!("replaying {which} of {topic} from {from} to {to}"));
    tell_of_replies(settings);
    report(&replay_stretch(settings, &topic, filter).await?, json)
}

/// A replay is outside the group, so it has no commit to put into a transaction.
pub(super) fn tell_of_replies(settings: &Settings) {
    if !settings.reply_topics().is_empty() {
        tell(format_args!(
            "the app's replies are written too, at least once, beside any that these messages have had before"
        ));
    }
}

pub(super) fn report(&Summary { delivered, failed, replies, cut_short }: &Summary, json: bool) -> anyhow::Result<()> {
    let mut fields = serde_json::json!({"delivered": delivered, "failed": failed, "cut_short": cut_short});
    let mut line = format!("{delivered} delivered, {failed} failed");
    if let Some(replies) = replies {
        fields["replies"] = replies.into();
        line += &format!(", {replies} {} written", if replies == 1 { "reply" } else { "replies" });
    }
    if json { say_json(&fields) } else { say(line) }?;
    if let Some(why) = cut_short {
        anyhow::bail!("the replay did not reach its end: {why}");
    }
    anyhow::ensure!(failed == 0, "not every message was delivered");
    Ok(())
}
