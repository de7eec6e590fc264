//! Dates and times as RFC 3339 text, both ways. A year past its four digits has a sign, as in ISO 8601.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::fault::{Fault, Result};
use super::json::Output;

const DAY: i64 = 86_400;
/// The calendar repeats after 400 years, so any moment can be moved into the years that the library knows.
const ERA_YEARS: i64 = 400;
const ERA_SECONDS: i64 = 146_097 * DAY;
pub(super) const NANOS: i128 = 1_000_000_000;

/// What a number counts. `digits` are those after the seconds: 3 for milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) enum Clock {
    Days,
    /// MySQL's may be negative, or pass 24 hours.
    TimeOfDay {
        digits: u32,
    },
    Instant {
        digits: u32,
    },
    /// A date and time with no zone.
    Local {
        digits: u32,
    },
}

impl Clock {
    pub fn write(self, number: i64, out: &mut Output) {
        out.byte(b'"');
        match self {
            Self::Days => drop(write_date(number * DAY, out)),
            Self::TimeOfDay { digits } => {
                let (size, unit) = (number.unsigned_abs(), 10_u64.pow(digits));
                out.raw(if number < 0 { "-" } else { "" });
                write_time(size / unit, size % unit, digits, out);
            }
            Self::Instant { digits } | Self::Local { digits } => {
                let unit = 10_i64.pow(digits);
                write_moment(number.div_euclid(unit), number.rem_euclid(unit) as u64, digits, out);
                out.raw(if matches!(self, Self::Instant { .. }) { "Z" } else { "" });
            }
        }
        out.byte(b'"');
    }

    pub fn read(self, text: &str) -> Result<i128> {
        let (nanos, example) = match self {
            Self::Days => (read_moment(&format!("{text}T00:00:00Z"), true), "a date, such as 2027-01-31"),
            Self::TimeOfDay { .. } => (read_time(text), "a time, such as 08:00:00"),
            Self::Instant { .. } => (read_moment(text, true), "a time with its zone, such as 2027-01-31T08:00:00Z"),
            Self::Local { .. } => (read_moment(text, false), "a time with no zone, such as 2027-01-31T08:00:00"),
        };
        let unit = match self {
            Self::Days => i128::from(DAY) * NANOS,
            Self::TimeOfDay { digits } | Self::Instant { digits } | Self::Local { digits } => 10_i128.pow(9 - digits),
        };
        let nanos = nanos.ok_or_else(|| Fault::expected(example))?;
        if nanos % unit == 0 { Ok(nanos / unit) } else { Err(Fault::new("it has more digits than the schema keeps")) }
    }
}

/// Gives the seconds into that day.
fn write_date(seconds: i64, out: &mut Output) -> u64 {
    let in_first_era = Timestamp::from_second(seconds.rem_euclid(ERA_SECONDS)).unwrap_or_default();
    let date = Offset::UTC.to_datetime(in_first_era).date();
    match i64::from(date.year()) + seconds.div_euclid(ERA_SECONDS) * ERA_YEARS {
        year @ 0..=9999 => out.digits(year as u64, 4),
        year => out.raw(format!("{year:+07}")),
    }
    for number in [date.month(), date.day()] {
        out.byte(b'-');
        out.digits(number as u64, 2);
    }
    seconds.rem_euclid(DAY) as u64
}

fn write_time(seconds: u64, fraction: u64, digits: u32, out: &mut Output) {
    match seconds / 3600 {
        hours @ ..100 => out.digits(hours, 2),
        hours => out.integer(hours),
    }
    for number in [seconds / 60 % 60, seconds % 60] {
        out.byte(b':');
        out.digits(number, 2);
    }
    write_fraction(fraction, digits, out);
}

pub(super) fn write_fraction(fraction: u64, digits: u32, out: &mut Output) {
    if digits > 0 {
        out.byte(b'.');
        out.digits(fraction, digits as usize);
    }
}

pub(super) fn write_moment(seconds: i64, fraction: u64, digits: u32, out: &mut Output) {
    let into_day = write_date(seconds, out);
    out.byte(b'T');
    write_time(into_day, fraction, digits, out);
}

/// Nanoseconds since the epoch.
fn read_moment(text: &str, has_zone: bool) -> Option<i128> {
    let (year, rest) = text.split_at(1 + text.get(1..)?.find('-')?);
    let year = i64::from(year.parse::<i32>().ok().filter(|_| year.len() >= 4)?);
    let moved = format!("{}{rest}", 2000 + year.rem_euclid(ERA_YEARS));
    let moment = match (moved.parse::<Timestamp>(), has_zone) {
        (Ok(moment), true) => moment,
        (Err(_), false) => Offset::UTC.to_timestamp(moved.parse::<DateTime>().ok()?).ok()?,
        _ => return None,
    };
    let eras = year.div_euclid(ERA_YEARS) - 2000 / ERA_YEARS;
    Some(moment.as_nanosecond() + i128::from(eras) * i128::from(ERA_SECONDS) * NANOS)
}

fn read_time(text: &str) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |text| (-1, text));
    let (hours, rest) = text.split_once(':')?;
    let within_hour = read_moment(&format!("1970-01-01T00:{rest}"), false)?;
    Some(sign * (i128::from(hours.parse::<u64>().ok()?) * 3600 * NANOS + within_hour))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::json::written;

    #[test]
    fn every_number_has_a_text_that_gives_it_back() {
        for (clock, number, text) in [
            (Clock::Days, -1, "1969-12-31"),
            (Clock::Days, i32::MIN.into(), "-5877641-06-23"),
            (Clock::TimeOfDay { digits: 3 }, 45_296_780, "12:34:56.780"),
            (Clock::TimeOfDay { digits: 6 }, -3_020_399_000_000, "-838:59:59.000000"),
            (Clock::Instant { digits: 6 }, -1, "1969-12-31T23:59:59.999999Z"),
            (Clock::Instant { digits: 3 }, i64::MAX, "+292278994-08-17T07:12:55.807Z"),
            (Clock::Local { digits: 9 }, i64::MIN, "1677-09-21T00:12:43.145224192"),
        ] {
            let json = written(|out| {
                clock.write(number, out);
                Ok(())
            });
            assert_eq!(json.unwrap(), format!("\"{text}\"").as_bytes());
            assert_eq!(clock.read(text).unwrap(), number.into());
        }
    }

    #[test]
    fn no_digit_and_no_zone_is_dropped() {
        let (instant, local) = (Clock::Instant { digits: 3 }, Clock::Local { digits: 3 });
        assert_eq!(instant.read("1970-01-01T01:00:00+01:00").unwrap(), 0);
        assert!(instant.read("1970-01-01T00:00:00.0001Z").is_err() && instant.read("1970-01-01T00:00:00").is_err());
        assert!(local.read("1970-01-01T00:00:00+01:00").is_err() && Clock::Days.read("1970-02-30").is_err());
    }
}
