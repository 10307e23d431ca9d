//! Settings' values, each checked as it is read so that an error has its line.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::advice::{Kind, Mute};
use crate::glob::Glob;
use crate::key::Naming;
use crate::net::Address;
use crate::policy::glob_pitfall;
use crate::units::{Period, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    #[serde(alias = "warning")]
    #[value(alias = "warning")]
    Warn,
    Info,
    #[serde(alias = "trace")]
    #[value(alias = "trace")]
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "i64")]
pub struct Threads(pub usize);

#[derive(Debug, thiserror::Error)]
#[error("the number of threads must be from 1 to 256")]
pub struct BadThreads;

impl Default for Threads {
    fn default() -> Self {
        Self(1)
    }
}

impl TryFrom<i64> for Threads {
    type Error = BadThreads;

    fn try_from(count: i64) -> Result<Self, BadThreads> {
        usize::try_from(count).ok().filter(|n| (1..=256).contains(n)).map(Self).ok_or(BadThreads)
    }
}

impl FromStr for Threads {
    type Err = BadThreads;

    fn from_str(text: &str) -> Result<Self, BadThreads> {
        text.trim().parse::<i64>().or(Err(BadThreads))?.try_into()
    }
}

/// Shows neither in debug output nor in an error.
pub struct Secret(pub String);

impl Secret {
    /// Without the newline that `echo` leaves in one Kubernetes Secret and not in the next.
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("..")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input).or(Err(D::Error::custom("expected a quoted string")));
        let secret = Self::new(&text?);
        // A template that lost its value would leave fingerprints that anyone can compute.
        if secret.0.is_empty() {
            return Err(D::Error::custom(
                "the secret is empty: give it a value, or remove the line",
            ));
        }
        Ok(secret)
    }
}

/// An enum's variant, in any letter case.
pub fn lower_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    T::deserialize(StrDeserializer::new(&String::deserialize(input)?.to_lowercase()))
}

/// `groups` and `secret_keys` each get half of what every request can afford to be matched with.
pub fn globs<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Glob>, D::Error> {
    let (globs, most) = (one_or_many(input)?, Naming::MAX_GLOBS / 2);
    if globs.len() > most {
        return Err(D::Error::custom(format!("this list may hold at most {most} globs")));
    }
    Ok(globs)
}

/// For globs whose failure to match would go unnoticed. In `secret_keys`, such a glob would
/// publish the keys that it was meant to hide.
pub fn checked_globs<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Glob>, D::Error> {
    let globs = globs(input)?;
    match globs.iter().find_map(|glob| Some((glob, glob_pitfall(glob)?))) {
        None => Ok(globs),
        Some((glob, pitfall)) => Err(D::Error::custom(format!(
            "{glob:?} may not match what it seems to: {pitfall}. To match that character itself, \
             write `?` in its place"
        ))),
    }
}

/// The `[mute]` table. Each field is a kind of finding, and lists the subjects to leave out.
pub fn mutes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Mute>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Field(#[serde(deserialize_with = "kind")] Kind);
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Subjects(#[serde(deserialize_with = "checked_globs")] Vec<Glob>);

    struct Table;

    impl<'de> Visitor<'de> for Table {
        type Value = Vec<Mute>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str(r#"a [mute] table with lines such as miss-flood = ["denied:*"]"#)
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Vec<Mute>, A::Error> {
            let mut mutes = Vec::new();
            while let Some((Field(kind), Subjects(globs))) = fields.next_entry()? {
                mutes.extend(globs.into_iter().map(|subject| Mute { kind, subject }));
            }
            Ok(mutes)
        }
    }

    input.deserialize_map(Table)
}

/// In any letter case, and also with the underscores that the other settings have.
fn kind<'de, D: Deserializer<'de>>(input: D) -> Result<Kind, D::Error> {
    let written = String::deserialize(input)?;
    let name = written.to_lowercase().replace('_', "-");
    let kind = Kind::ALL.iter().find(|kind| kind.as_str() == name);
    kind.copied().ok_or_else(|| D::Error::unknown_field(&written, Kind::NAMES))
}

pub fn admin<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Address>, D::Error> {
    let texts: Vec<String> = one_or_many(input)?;
    texts.iter().map(|text| Address::admin(text).map_err(D::Error::custom)).collect()
}

/// Parses a flag into a `NonZero` type, whose own error speaks of Rust's types.
pub fn at_least_one<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.trim().parse().or(Err("expected a whole number, from 1 up"))
}

pub fn timeout<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    period_within(input, Duration::from_millis(1))
}

/// The kernel counts it in whole seconds.
pub fn keepalive<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    period_within(input, Duration::from_secs(1))
}

fn period_within<'de, D: Deserializer<'de>>(
    input: D,
    shortest: Duration,
) -> Result<Duration, D::Error> {
    let longest = Duration::from_secs(8 * 3600);
    within(Period::deserialize(input)?, Period(shortest)..=Period(longest)).map(|period| period.0)
}

pub fn size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    // A bare `256` was surely meant as megabytes.
    within(Size::deserialize(input)?, Size(1 << 10)..=Size(1 << 40)).map(Size::as_usize)
}

pub fn positive<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    NonZeroUsize::deserialize(input).map(NonZeroUsize::get)
}

pub fn page<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    within(u64::deserialize(input)?, 1..=1_000_000)
}

fn within<T: PartialOrd + fmt::Display, E: Error>(
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, E> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(E::custom(format!("{value} is not between {} and {}", range.start(), range.end())))
}

/// A list of strings, or one string in its place.
fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    struct Items<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a string or a list of strings")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
            T::deserialize(StrDeserializer::new(text)).map(|item| vec![item])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }
    }

    input.deserialize_any(Items(PhantomData))
}
