//! Sizes, durations and counts as people write and read them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A number of bytes. Reads redis.conf's units (`1k` is 1,000 and `1kb` is 1,024) in any letter
/// case, and shows as `1.5 MiB`. In a file it is a string or a plain number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(r#"{0:?} is not a size; write one such as "512", "10kb" or "1.5mb""#)]
pub struct BadSize(String);

impl Size {
    pub fn as_usize(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl FromStr for Size {
    type Err = BadSize;

    fn from_str(text: &str) -> Result<Self, BadSize> {
        let bad = || BadSize(text.to_owned());
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit: u64 = match unit.trim().to_ascii_lowercase().as_str() {
            "" | "b" | "byte" | "bytes" => 1,
            "k" => 1_000,
            "m" => 1_000_000,
            "g" => 1_000_000_000,
            "kb" | "kib" => 1 << 10,
            "mb" | "mib" => 1 << 20,
            "gb" | "gib" => 1 << 30,
            _ => return Err(bad()),
        };
        let number: f64 = number.trim().parse().map_err(|_| bad())?;
        let bytes = number * unit as f64;
        // "10.000" is ten thousand in much of the world, and there is no part of a byte.
        let is_sound = (0.0..u64::MAX as f64).contains(&bytes) && (unit > 1 || !text.contains('.'));
        if is_sound { Ok(Self(bytes as u64)) } else { Err(bad()) }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut number, mut unit) = (self.0 as f64, "B");
        for larger in ["KiB", "MiB", "GiB", "TiB"] {
            if number >= 1023.5 {
                (number, unit) = (number / 1024.0, larger);
            }
        }
        let rounded = if number < 100.0 { (number * 10.0).round() / 10.0 } else { number.round() };
        formatter.pad(&format!("{rounded} {unit}"))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(Text("a size such as \"10kb\""))?
            .parse()
            .map_err(de::Error::custom)
    }
}

/// A duration with its unit, such as `250ms`, `30s` or `1m 30s`. Only `0` needs none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(r#"{0:?} is not a duration; write one with its unit, such as "250ms", "30s" or "5m""#)]
pub struct BadPeriod(String);

impl FromStr for Period {
    type Err = BadPeriod;

    fn from_str(text: &str) -> Result<Self, BadPeriod> {
        // In lower case, because humantime would read `5M` as five months.
        let duration = humantime::parse_duration(&text.trim().to_ascii_lowercase());
        duration.map(Self).map_err(|_| BadPeriod(text.to_owned()))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&humantime::format_duration(self.0).to_string())
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(Text("a duration such as \"30s\""))?
            .parse()
            .map_err(de::Error::custom)
    }
}

/// Takes a string or an integer as text, so that both get the same parser and the same errors.
struct Text(&'static str);

impl de::Visitor<'_> for Text {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

/// Shows as `1,234,567`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count(pub u64);

impl fmt::Display for Count {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&indicatif::HumanCount(self.0).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_redis_conf() {
        for (text, bytes) in [
            ("512", 512),
            ("1k", 1000),
            ("1kb", 1024),
            ("1mb", 1 << 20),
            (" 1 MB ", 1 << 20),
            ("1\u{a0}MiB", 1 << 20),
            ("1.5mb", 3 << 19),
            ("2G", 2_000_000_000),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["", "mb", "-1", "1,5mb", "10.000", "1e3", "nan", "1 mbit", "99999999999999gb"]
        {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_show_in_the_nearest_unit() {
        let shown = [0, 1023, 1024, 1536, 500_000, (1 << 20) - 1].map(|n| Size(n).to_string());
        assert_eq!(shown, ["0 B", "1023 B", "1 KiB", "1.5 KiB", "488 KiB", "1 MiB"]);
    }

    #[test]
    fn periods_need_a_unit() {
        assert_eq!("5M".parse(), Ok(Period(Duration::from_secs(300))));
        assert_eq!("1.5 s".parse(), Ok(Period(Duration::from_millis(1500))));
        assert_eq!("0".parse(), Ok(Period(Duration::ZERO)));
        assert!("30".parse::<Period>().is_err());
    }
}
