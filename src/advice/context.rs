//! What findings need to know about a proxy besides its traffic.
//!
//! A [`Context`] travels with a snapshot and merges like one, so a fleet gets the same findings as
//! a single proxy. A recorded log has the default, which is empty.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::known_rule::KnownRule;
use super::{Kind, Mute};
use crate::clock::Moment;
use crate::key::Naming;
use crate::policy::PolicyReport;
use crate::stats::{Health, Key, merge_rows};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Context {
    pub(super) proxies: u64,
    /// One for each proxy whose Redis does not answer.
    pub(super) stalls: Vec<UpstreamStall>,
    /// In the order of the policy file.
    pub(super) rules: Vec<KnownRule>,
    mutes: Vec<Mute>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct UpstreamStall {
    pub upstream: String,
    pub since: Moment,
    pub lasted: Duration,
    pub requests_in_flight: u64,
}

impl Context {
    /// The state of a running proxy, with names as `naming` shows them.
    pub fn of_proxy(
        health: &Health,
        upstream: &str,
        policy: &PolicyReport,
        mutes: &[Mute],
        naming: &Naming,
    ) -> Self {
        let since = Moment(health.upstream_stalled_since.load(Relaxed));
        let stall = (since != Moment(0)).then(|| UpstreamStall {
            upstream: upstream.to_owned(),
            since,
            lasted: Moment::now().since(since),
            requests_in_flight: health.upstream_requests_in_flight.load(Relaxed),
        });
        let rules = policy.rules.iter().map(|rule| KnownRule::new(rule, naming)).collect();
        Self { proxies: 1, stalls: Vec::from_iter(stall), rules, ..Self::offline(mutes, naming) }
    }

    /// For a recorded log or a survey, where only the config file's mutes apply.
    pub fn offline(mutes: &[Mute], naming: &Naming) -> Self {
        Self { mutes: mutes.iter().map(|mute| mute.shown(naming)).collect(), ..Self::default() }
    }

    /// Adds another proxy of the fleet. A finding is muted if any proxy mutes it.
    pub fn merge(&mut self, other: &Self) {
        self.proxies = self.proxies.saturating_add(other.proxies);
        self.stalls.extend_from_slice(&other.stalls);
        merge_rows(&mut self.rules, &other.rules);
        if self.mutes != other.mutes {
            self.mutes.extend_from_slice(&other.mutes);
        }
    }

    /// As [`Context::mutes`], for a key or its group.
    pub fn mutes_key(&self, kind: Kind, key: &Key) -> bool {
        self.mutes(kind, &key.name) || self.mutes(kind, &key.group)
    }

    /// Whether the config file hides this kind of finding for this subject.
    pub fn mutes(&self, kind: Kind, subject: &str) -> bool {
        self.mutes.iter().any(|mute| mute.covers(kind, subject))
    }
}
