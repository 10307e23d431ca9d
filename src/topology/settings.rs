//! The `[cluster]` table of the config file. It serves Sentinel too.

use std::fmt;

use serde::Deserialize;

use super::endpoint::canonical_host;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Off where the servers already announce addresses that lead through a proxy.
    pub translate: bool,
    pub ports: Ports,
    pub advertise: Option<Host>,
}

impl Default for Settings {
    fn default() -> Self {
        // Wide, so that two nodes seldom want one port, and below the kernel's ephemeral ports.
        Self { translate: true, ports: Ports { first: 21_000, last: 25_999 }, advertise: None }
    }
}

/// The local ports that nodes may get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Ports {
    first: u16,
    last: u16,
}

impl Ports {
    /// Every port once, starting at the one that `hash` picks.
    pub(super) fn starting_at(self, hash: u64) -> impl Iterator<Item = u16> {
        let all = self.first..=self.last;
        let start = self.first + (hash % all.len() as u64) as u16;
        (start..=self.last).chain(self.first..start)
    }
}

impl TryFrom<String> for Ports {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = |digits: &str| digits.trim().parse::<u16>().ok().filter(|port| *port > 0);
        match text.split_once('-').and_then(|(first, last)| number(first).zip(number(last))) {
            Some((first, last)) if first <= last => Ok(Self { first, last }),
            _ => Err("expected a range of ports from low to high, such as \"21000-25999\""),
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.first, self.last)
    }
}

/// A host name or IP address.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Host(String);

impl TryFrom<String> for Host {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        canonical_host(text.trim())
            .map(Self)
            .ok_or("expected a host name or IP address, with no port")
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
