//! Adds up snapshots as they arrive, and notes where the proxies differ.

use std::collections::{BTreeMap, BTreeSet};

use crate::net::Address;
use crate::overview::{Overview, Proxy, ProxySnapshot};

#[derive(Debug, Default)]
pub(super) struct Sum {
    /// The first snapshot, with the counts and rule matches of all others added.
    total: Option<ProxySnapshot>,
    /// By instance.
    proxies: BTreeMap<String, Proxy>,
    sample_names: BTreeSet<String>,
    thresholds_differ: bool,
}

impl Sum {
    pub fn add(&mut self, address: &Address, snapshot: ProxySnapshot) {
        // Also of a proxy that has been counted, so that it does not matter which address won.
        self.sample_names.insert(snapshot.sample_name.clone());
        if self.proxies.contains_key(&snapshot.instance) {
            return;
        }
        let proxy = Proxy { address: Some(address.to_string()), ..snapshot.proxy.clone() };
        self.proxies.insert(snapshot.instance.clone(), proxy);
        match &mut self.total {
            None => self.total = Some(snapshot),
            Some(total) => {
                self.thresholds_differ |= total.thresholds != snapshot.thresholds;
                total.counts.merge(&snapshot.counts);
                snapshot.rules.into_iter().for_each(|rule| rule.add_to(&mut total.rules));
            }
        }
    }

    /// Whether a key has the same name in every snapshot.
    pub fn names_agree(&self) -> bool {
        self.sample_names.len() <= 1
    }

    /// `None` if nothing was added.
    pub fn into_overview(self, limit: usize) -> Option<Overview> {
        let policies = BTreeSet::from_iter(self.proxies.values().map(|proxy| &proxy.policy_hash));
        let differences = [
            (
                !self.names_agree(),
                "The proxies differ in key_names or mask_secret, so one key may be listed under \
                 several names, each with a part of its traffic.",
            ),
            (policies.len() > 1, "The proxies do not all have the same policy."),
            (self.thresholds_differ, "The proxies' thresholds differ; findings use one of them."),
        ];
        let notes =
            differences.iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_string());
        let mut proxies = Vec::from_iter(self.proxies.into_values());
        proxies.sort_by(|a, b| a.address.cmp(&b.address));
        Some(Overview { proxies, notes: notes.collect(), ..self.total?.overview(limit) })
    }
}
