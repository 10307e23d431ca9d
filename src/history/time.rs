//! Reads a moment in the past as people write it: `03:00`, `2027-01-15 03:00` or `2h ago`.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::clock::Moment;
use crate::units::Period;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    r#"{0:?} is not a time; write one such as "03:00", "2027-01-15 03:00", "2027-01-15T03:00:00Z" or "2h ago""#
)]
pub struct BadTime(String);

/// A time without an offset is in `zone`, unless it ends in `UTC`. A time of day means the latest
/// such time up to `now`.
pub fn parse_time(text: &str, now: Moment, zone: &TimeZone) -> Result<Moment, BadTime> {
    let words = Vec::from_iter(text.split_whitespace()).join(" ").to_ascii_uppercase();
    read(&words, now, zone).ok_or_else(|| BadTime(text.to_owned()))
}

fn read(text: &str, now: Moment, zone: &TimeZone) -> Option<Moment> {
    if text == "NOW" {
        return Some(now);
    }
    if let Some(period) = text.strip_suffix("AGO") {
        return Some(now - period.parse::<Period>().ok()?.0);
    }
    let timestamp = match text.strip_suffix("UTC").or(text.strip_suffix('Z')) {
        Some(rest) => civil(rest.trim_end(), now, &TimeZone::UTC)?,
        None => text.parse().ok().or_else(|| civil(text, now, zone))?,
    };
    timestamp.as_microsecond().try_into().ok().map(Moment)
}

fn civil(text: &str, now: Moment, zone: &TimeZone) -> Option<Timestamp> {
    // The parsers would take a bare number for a time, a date for its midnight, and would ignore an
    // offset.
    let (_, after_hours) = text.split_once(':')?;
    if after_hours.contains(['+', '-']) {
        return None;
    }
    let (date, time) = text.rsplit_once([' ', 'T']).unwrap_or(("", text));
    let padding = if time.find(':') == Some(1) { "0" } else { "" };
    let time: Time = format!("{padding}{time}").parse().ok()?;
    let now = Timestamp::from_microsecond(now.0.try_into().ok()?).ok()?;
    let today = zone.to_datetime(now).date().to_datetime(time);
    let yesterday = today.checked_sub(1.day()).ok()?;
    let meant = match date {
        "" if zone.to_timestamp(today).ok()? > now => yesterday,
        "" | "TODAY" => today,
        "YESTERDAY" => yesterday,
        // The parser of dates would ignore a time after the date.
        date if date.contains(':') => return None,
        date => DateTime::from_parts(date.parse().ok()?, time),
    };
    zone.to_timestamp(meant).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, BadTime> {
        // 2027-01-15T08:00:00Z, which is 10:00 in this zone.
        let (now, zone) = (Moment(1_800_000_000_000_000), TimeZone::fixed(jiff::tz::offset(2)));
        parse_time(text, now, &zone).map(|moment| moment.to_string())
    }

    #[test]
    fn each_way_to_write_a_time_is_read() {
        for (text, time) in [
            ("03:00", "15T01:00:00"),
            (" 3:00:30 ", "15T01:00:30"),
            ("23:00", "14T21:00:00"),
            ("03:00 utc", "15T03:00:00"),
            ("09:00Z", "14T09:00:00"),
            ("yesterday 03:00", "14T01:00:00"),
            ("2027-01-10 03:00", "10T01:00:00"),
            ("2027-01-10  03:00:05 UTC", "10T03:00:05"),
            ("2027-01-10t03:00:00z", "10T03:00:00"),
            ("2027-01-10T03:00:00.5-01:00", "10T04:00:00"),
            ("2h ago", "15T06:00:00"),
            ("1 hour 30 minutes AGO", "15T06:30:00"),
            ("now", "15T08:00:00"),
        ] {
            assert_eq!(parse(text), Ok(format!("2027-01-{time}Z")), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in
            ["", "3", "0300", "2h", "25:00", "3:00 pm", "2027-01-10", "03:00+01:00", "1/2 3:00"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
