//! Who and what is behind a finding or a row of a ranking. The field names are a promise to users.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::stats::{self, Caller};

/// A client. Its connections count as one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Who {
    pub name: Option<String>,
    pub user: Option<String>,
    pub library: Option<String>,
    pub address: Option<String>,
    /// The program and its script, for a client on the proxy's host.
    pub process: Option<String>,
    pub pid: Option<u32>,
    /// In `top` and `report`, the host or pod of the proxy that a local client is connected to.
    pub host: Option<String>,
    /// True if this is not one client, but all those that did not fit in the table.
    pub others: bool,
}

/// A client behind a key, a group or a finding. Lists of them have the busiest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientShare {
    #[serde(flatten)]
    pub who: Who,
    pub requests: Option<u64>,
}

/// A command behind a key, a group or a client. Lists of them have the busiest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CommandShare {
    pub command: String,
    pub requests: u64,
}

impl From<&stats::ClientIdentity> for Who {
    fn from(who: &stats::ClientIdentity) -> Self {
        let told = |text: &String| Some(text).filter(|text| !text.is_empty()).cloned();
        Self {
            name: told(&who.name),
            user: told(&who.user),
            library: told(&who.library),
            address: who.address.map(|address| address.to_string()),
            process: told(&who.process),
            pid: who.pid,
            host: told(&who.host),
            others: who.others,
        }
    }
}

impl ClientShare {
    pub fn list<'a>(callers: impl IntoIterator<Item = &'a Caller>) -> Vec<Self> {
        sums(callers, |caller| &*caller.client)
            .map(|(who, requests)| Self { who: who.into(), requests: Some(requests) })
            .collect()
    }
}

impl CommandShare {
    pub fn list(callers: &[Caller]) -> Vec<Self> {
        sums(callers, |caller| caller.command.name())
            .map(|(command, requests)| Self { command: command.to_owned(), requests })
            .collect()
    }
}

/// The requests for each distinct `part`, the most first. There are only a few callers.
fn sums<'a, P: PartialEq>(
    callers: impl IntoIterator<Item = &'a Caller>,
    part: impl Fn(&'a Caller) -> P,
) -> impl Iterator<Item = (P, u64)> {
    let mut sums: Vec<(P, u64)> = Vec::new();
    for caller in callers {
        match sums.iter_mut().find(|(known, _)| *known == part(caller)) {
            Some((_, sum)) => *sum = sum.saturating_add(caller.requests),
            None => sums.push((part(caller), caller.requests)),
        }
    }
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    sums.into_iter()
}
