//! `outrigger replay`, and what `dead-letters replay` shares with it.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::ensure;

use super::output::say;
use crate::config::Settings;
use crate::kafka::epoch_millis;
use crate::replay::Replay;
use crate::sidecar::{self, stop_signal};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The topic to read
    #[arg(long)]
    topic: String,
    /// From this time on: RFC 3339, milliseconds since the epoch, or a time ago such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: i64,
    /// Up to, but not including, this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
}

pub(super) async fn run(settings: &Settings, Arguments { topic, since, until }: Arguments) -> anyhow::Result<()> {
    let mut times = times(Some(since), until)?;
    let delay = settings.workers.delay.0;
    if !delay.is_zero() {
        times.end = times.end.min(epoch_millis() - delay.as_millis() as i64);
    }
    deliver(settings, Replay::stretch(topic, times)).await
}

pub(super) async fn deliver(settings: &Settings, replay: Replay) -> anyhow::Result<()> {
    let summary = sidecar::replay(settings, replay, stop_signal()?).await?;
    say(format_args!("{} delivered, {} failed", summary.delivered, summary.failed))?;
    if let Some(why) = summary.cut_short {
        anyhow::bail!("the replay did not reach its end: {why}");
    }
    ensure!(summary.failed == 0, "not every message was delivered");
    Ok(())
}

pub(super) fn times(since: Option<i64>, until: Option<i64>) -> anyhow::Result<Range<i64>> {
    let times = since.unwrap_or(i64::MIN)..until.unwrap_or(i64::MAX);
    ensure!(times.start <= times.end, "--until is before --since");
    Ok(times)
}

/// Milliseconds since the epoch.
pub(super) fn parse_time(text: &str) -> Result<i64, &'static str> {
    let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?)?.duration_since(UNIX_EPOCH).ok();
    match text.parse::<i64>() {
        // Taken as milliseconds, such a number would replay the whole topic.
        Ok(1..100_000_000_000) => Err("this looks like seconds; give milliseconds since the epoch"),
        Ok(millis) => Ok(millis),
        Err(_) => (text.parse::<jiff::Timestamp>().ok().map(jiff::Timestamp::as_millisecond))
            .or_else(|| ago().map(|time| time.as_millis() as i64))
            .ok_or("expected a time with its zone, such as 2027-01-31T08:00:00Z, milliseconds since the epoch, or a time ago such as 2h"),
    }
}
