//! Times and keys as operators give them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::{SystemTime, UNIX_EPOCH};

use super::message::keys_typed_as;
use crate::replay::Filter;

/// A smaller number is no time in milliseconds since 1973.
pub(super) const EARLIEST_MILLIS: i64 = 100_000_000_000;

pub(super) fn filter(since: Option<i64>, until: Option<i64>, key: Option<OsString>) -> anyhow::Result<Filter> {
    let times = since.unwrap_or(i64::MIN)..until.unwrap_or(i64::MAX);
    anyhow::ensure!(times.start <= times.end, "--until is before --since");
    Ok(Filter { times, keys: key.map(|key| keys_typed_as(key.into_vec())).unwrap_or_default(), offset: None })
}

/// Milliseconds since the epoch.
pub(super) fn parse_time(text: &str) -> Result<i64, &'static str> {
    let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?)?.duration_since(UNIX_EPOCH).ok();
    match text.parse::<i64>() {
        // Taken as milliseconds, such a number would replay the whole topic.
        Ok(1..EARLIEST_MILLIS) => Err("this looks like seconds; give milliseconds since the epoch"),
        Ok(millis) => Ok(millis),
        Err(_) => (text.parse::<jiff::Timestamp>().ok().map(jiff::Timestamp::as_millisecond))
            .or_else(|| ago().map(|time| time.as_millis() as i64))
            .ok_or("expected a time with its zone, such as 2027-01-31T08:00:00Z, milliseconds since the epoch, or a time ago such as 2h"),
    }
}
