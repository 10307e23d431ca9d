//! What people and scripts are shown: the rows of the API, of the page and of every report.
//!
//! A figure that is not known is `None`, never zero. Every name is already escaped, and masked
//! where it has to be, so it holds no control character; a view still treats it as text.

mod filter;
mod rows;
mod rules;
mod sources;
mod tables;

use serde::Serialize;

pub use filter::Filter;
pub use rows::{
    BigKey, CacheResults, Client, Command, Group, Heavy, HotKey, Keyspace, Load, Proxy, Remainder,
    Rule, RuleExample, Script, Traffic, Unanswered,
};
pub use sources::{ProxySnapshot, Sources};
pub use tables::Tables;

use crate::advice::{self, Context};
pub use crate::advice::{ClientShare, CommandShare, Finding, Who};
use crate::clock::Moment;
pub use crate::history::Event;
use crate::history::Past;
use crate::incident;
pub use crate::incident::Incident;
use crate::stats::{Snapshot, Thresholds};

/// Everything that is known about one window of time. Each list has its first rank first.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Overview {
    /// Whether any key name may be shown masked or as its group.
    pub masked: bool,
    /// The moment that was asked for, if this is about the past.
    pub at: Option<Moment>,
    /// The window that the rankings cover. A survey sees no traffic.
    pub traffic: Option<Traffic>,
    /// What a survey walked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keyspace: Option<Keyspace>,
    pub findings: Vec<Finding>,
    /// Those of the last day, or in the past those of the window.
    pub incidents: Vec<Incident>,
    /// For the same time as `incidents`, the newest first.
    pub events: Vec<Event>,
    pub hot_keys: Vec<HotKey>,
    pub hot_keys_by_bytes: Vec<HotKey>,
    pub hot_keys_by_time: Vec<HotKey>,
    pub big_keys: Vec<BigKey>,
    pub big_keys_by_elements: Vec<BigKey>,
    pub groups: Vec<Group>,
    pub groups_by_time: Vec<Group>,
    /// The most time first.
    pub scripts: Vec<Script>,
    /// In the policy's order.
    pub rules: Vec<Rule>,
    pub commands: Vec<Command>,
    pub clients: Vec<Client>,
    /// Newest first.
    pub heavy: Vec<Heavy>,
    /// Traffic over time, oldest first.
    pub series: Vec<Traffic>,
    /// Empty for a log or a survey.
    pub proxies: Vec<Proxy>,
    pub unanswered: Vec<Unanswered>,
    /// Sentences on what is missing or partial, for a view to show as they are.
    pub notes: Vec<String>,
}

impl Overview {
    /// With at most `limit` rows in each ranking. `masked`, `rules` and `proxies` are the caller's.
    pub fn new(snapshot: &Snapshot, thresholds: &Thresholds, limit: usize) -> Self {
        let findings = advice::findings_in(snapshot, thresholds, &Context::default());
        Self::from_tables(Tables::new(snapshot, limit), findings)
    }

    /// A past that was read from a data directory, so that no proxy is known.
    pub fn of_past(past: Past, at: Moment, limit: usize) -> Self {
        let Past { counts, masked, incidents, events, notes, .. } = past;
        let findings = incident::findings_of(&incidents, counts.span);
        let snapshot = Snapshot { window: counts, ..Snapshot::default() };
        let tables = Tables::new(&snapshot, limit);
        let (incidents, events) = (tables.select(&incidents), tables.select(&events));
        Self {
            masked,
            at: Some(at),
            incidents,
            events,
            notes,
            ..Self::from_tables(tables, findings)
        }
    }

    /// The findings are never cut to the tables' limit, because each may be the one that matters.
    pub fn from_tables(tables: Tables, findings: Vec<Finding>) -> Self {
        Self {
            traffic: Some(tables.traffic()),
            findings,
            hot_keys: tables.hot_keys_by_requests(),
            hot_keys_by_bytes: tables.hot_keys_by_bytes(),
            hot_keys_by_time: tables.hot_keys_by_time(),
            big_keys: tables.big_keys_by_bytes(),
            big_keys_by_elements: tables.big_keys_by_elements(),
            groups: tables.groups(),
            groups_by_time: tables.groups_by_time(),
            scripts: tables.scripts(),
            commands: tables.commands(),
            clients: tables.clients(),
            heavy: tables.heavy(),
            series: tables.series(),
            ..Self::default()
        }
    }
}
