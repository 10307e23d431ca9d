//! The small parts of rows: who and what is behind them, and percentiles.

use std::cmp::Reverse;

use super::rows::{ClientShare, CommandShare, Percentiles, Who};
use crate::stats::{self, Caller, Distribution};

impl From<&stats::Who> for Who {
    fn from(who: &stats::Who) -> Self {
        let told = |text: &String| Some(text).filter(|text| !text.is_empty()).cloned();
        Self {
            name: told(&who.name),
            user: told(&who.user),
            library: told(&who.library),
            address: who.address.map(|address| address.to_string()),
        }
    }
}

pub(super) fn share(who: &stats::Who, requests: u64) -> ClientShare {
    ClientShare { who: who.into(), requests: Some(requests) }
}

pub(super) fn clients(callers: &[Caller]) -> Vec<ClientShare> {
    sums(callers, |caller| &caller.client).map(|(who, requests)| share(who, requests)).collect()
}

pub(super) fn commands(callers: &[Caller]) -> Vec<CommandShare> {
    sums(callers, |caller| caller.command.name())
        .map(|(command, requests)| CommandShare { command: command.to_owned(), requests })
        .collect()
}

/// The requests for each distinct `part`, the most first. There are only a few callers.
fn sums<'a, P: PartialEq>(
    callers: &'a [Caller],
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

pub(super) fn percentiles(values: &Distribution) -> Option<Percentiles> {
    Some(Percentiles {
        p50: values.quantile(0.5)?,
        p90: values.quantile(0.9)?,
        p99: values.quantile(0.99)?,
        p999: values.quantile(0.999)?,
        max: values.max,
    })
}
