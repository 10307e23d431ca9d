//! Figures and names as the terminal views show them.

use std::time::{Duration, SystemTime};

use crate::clock::Moment;
use crate::overview::Who;
use crate::units::{Count, Size};

/// Stands for a figure that the source could not give.
pub const UNKNOWN: &str = "unknown";

/// The text with each control character spelt out.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// `miss-flood` as `miss flood`.
pub fn words(identifier: &str) -> String {
    identifier.replace(['_', '-'], " ")
}

/// `config|set` as `CONFIG SET`.
pub fn command(name: &str) -> String {
    name.to_uppercase().replace('|', " ")
}

pub fn count(number: f64) -> String {
    Count(number.round() as u64).to_string()
}

pub fn bytes(number: f64) -> String {
    Size(number.round() as u64).to_string()
}

/// Keeps a small rate, or share, apart from none at all.
pub fn rate(number: f64) -> String {
    if number > 0.0 && number < 0.05 {
        "<0.1".to_owned()
    } else if number > 0.0 && number < 9.95 {
        format!("{number:.1}")
    } else {
        count(number)
    }
}

/// A share just below the whole is not rounded up to it.
pub fn percent(share: f64) -> String {
    if (0.99..1.0).contains(&share) {
        return format!("{:.1}%", (share * 100.0).min(99.9));
    }
    rate(share * 100.0) + "%"
}

pub fn latency(microseconds: f64) -> String {
    match microseconds {
        ..999.5 => format!("{microseconds:.0} µs"),
        ..999_500.0 => rate(microseconds / 1e3) + " ms",
        _ => rate(microseconds / 1e6) + " s",
    }
}

/// The two largest units, such as `2h 5m`. Less than a second is shown in milliseconds.
pub fn span(seconds: f64) -> String {
    if seconds > 0.0 && seconds < 0.9995 {
        return format!("{:.0}ms", (seconds * 1e3).max(1.0));
    }
    let whole = humantime::format_duration(Duration::from_secs(seconds.round() as u64));
    whole.to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// The date and the time of day, in UTC.
pub fn date_and_time(moment: Moment) -> (String, String) {
    // humantime cannot show a later year, and a log's clock can say anything.
    const END_OF_9999: u64 = 253_402_300_799;
    let since_epoch = Duration::from_secs((moment.0 / 1_000_000).min(END_OF_9999));
    let stamp = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_epoch).to_string();
    let (date, time) = stamp.trim_end_matches('Z').split_once('T').unwrap_or_default();
    (date.to_owned(), time.to_owned())
}

/// An estimate of Redis's time, such as `~5.0 s`.
pub fn redis_time(microseconds: f64) -> String {
    format!("~{}", latency(microseconds))
}

/// What tells a client from the others, the most telling first.
fn traits(who: &Who) -> Vec<String> {
    if who.others {
        return vec!["other clients".to_owned()];
    }
    let place = who.host.as_deref().or(who.address.as_deref()).unwrap_or("unix socket");
    let user = who.user.as_ref().filter(|user| *user != "default");
    let traits = [
        who.name.clone().or_else(|| who.process.clone()),
        Some(place.to_owned()),
        who.name.as_ref().and(who.process.clone()),
        who.pid.map(|pid| format!("pid {pid}")),
        user.map(|user| format!("user {user}")),
        who.library.clone(),
    ];
    traits.into_iter().flatten().collect()
}

/// A client's name, or else its program, or else where it is.
pub fn client_briefly(who: &Who) -> String {
    traits(who).into_iter().next().unwrap_or_default()
}

pub fn client(who: &Who) -> String {
    traits(who).join(", ")
}
