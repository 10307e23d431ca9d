//! Adds up snapshots as they arrive, and notes where the proxies differ.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::fetch::TIMEOUT;
use crate::clock::Moment;
use crate::incident;
use crate::net::Address;
use crate::overview::{Event, Proxy, ProxySnapshot};
use crate::stats::merge_rows;

#[derive(Debug, Default)]
pub(super) struct Sum {
    /// The first snapshot, with the counts and rule matches of all others added.
    total: Option<ProxySnapshot>,
    /// By instance.
    proxies: BTreeMap<String, Proxy>,
    sample_names: BTreeSet<String>,
    /// Each proxy's own events and notes, with its name.
    events: Vec<(String, Event)>,
    notes: Vec<(String, String)>,
    thresholds_differ: bool,
    /// How many microseconds each snapshot's end was ahead of this machine's clock.
    clock_leads: BTreeSet<i128>,
}

impl Sum {
    pub fn add(&mut self, address: &Address, mut snapshot: ProxySnapshot) {
        // Also of a proxy that has been counted, so that it does not matter which address won.
        self.sample_names.insert(snapshot.sample_name.clone());
        if self.proxies.contains_key(&snapshot.instance) {
            return;
        }
        if snapshot.at.is_none() {
            let end = snapshot.counts.window.span.last;
            self.clock_leads.insert(i128::from(end.0) - i128::from(Moment::now().0));
        }
        if let Some(host) = &snapshot.proxy.host {
            snapshot.counts.set_host(host);
            snapshot.incidents.iter_mut().for_each(|incident| incident.set_host(host));
        }
        self.events.extend(snapshot.events.drain(..).map(|event| (address.to_string(), event)));
        self.notes.extend(snapshot.notes.drain(..).map(|note| (address.to_string(), note)));
        let proxy = Proxy { address: Some(address.to_string()), ..snapshot.proxy.clone() };
        self.proxies.insert(snapshot.instance.clone(), proxy);
        match &mut self.total {
            None => self.total = Some(snapshot),
            Some(total) => {
                self.thresholds_differ |= total.thresholds != snapshot.thresholds;
                total.counts.merge(&snapshot.counts);
                total.context.merge(&snapshot.context);
                merge_rows(&mut total.rules, &snapshot.rules);
                total.incidents.append(&mut snapshot.incidents);
                incident::merge(&mut total.incidents);
            }
        }
    }

    /// Whether a key has the same name in every snapshot.
    pub fn names_agree(&self) -> bool {
        self.sample_names.len() <= 1
    }

    /// Whether they differ by more than slow answers explain.
    fn clocks_differ(&self) -> bool {
        let leads = self.clock_leads.first().zip(self.clock_leads.last());
        leads.is_some_and(|(least, most)| most.abs_diff(*least) > 2 * TIMEOUT.as_micros())
    }

    /// The total, and the proxies that it is of. `None` if nothing was added.
    pub fn finish(self) -> Option<(ProxySnapshot, Vec<Proxy>)> {
        let policies = BTreeSet::from_iter(self.proxies.values().map(|proxy| &proxy.policy_hash));
        let differences = [
            (
                !self.names_agree(),
                "The proxies differ in key_names or mask_secret, so one key may be listed under \
                 several names, each with a part of its traffic.",
            ),
            (
                self.clocks_differ(),
                "The proxies' clocks differ, so the real rates are higher, and findings may be missing. \
                 Correct the clocks and restart those proxies, or ask one proxy at a time.",
            ),
            (policies.len() > 1, "The proxies do not all have the same policy."),
            (
                self.thresholds_differ,
                "The proxies' thresholds differ. The findings use those of one proxy.",
            ),
        ];
        let notes =
            differences.iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_string());
        let is_fleet = self.proxies.len() > 1;
        let signed =
            |proxy: String, text: String| if is_fleet { format!("{proxy}: {text}") } else { text };
        let notes = notes.chain(self.notes.into_iter().map(|(proxy, note)| signed(proxy, note)));
        let events = self
            .events
            .into_iter()
            .map(|(proxy, event)| Event { text: signed(proxy, event.text), ..event });
        let mut total =
            ProxySnapshot { notes: notes.collect(), events: events.collect(), ..self.total? };
        total.events.sort_by_key(|event| Reverse(event.at));

        let mut proxies = Vec::from_iter(self.proxies.into_values());
        proxies.sort_by(|a, b| a.address.cmp(&b.address));
        Some((total, proxies))
    }
}
