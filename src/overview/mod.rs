//! What people and scripts are shown: the rows of the API, of the page and of every report.
//!
//! A figure that is not known is `None`, never zero. Every name is already escaped, and masked
//! where it has to be, so it holds no control character; a view still treats it as text.

mod rows;

use serde::{Deserialize, Serialize};

pub use rows::{
    BigKey, Client, ClientShare, Command, CommandShare, Finding, Group, Heavy, HotKey, Percentiles,
    Proxy, Rule, RuleExample, Traffic, Unanswered, Who,
};

/// Everything that is known about one window of time. Each list has its first rank first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// Whether any key name may be shown masked or as its group.
    pub masked: bool,
    /// The window that the rankings cover. A survey sees no traffic.
    pub traffic: Option<Traffic>,
    pub findings: Vec<Finding>,
    pub hot_keys: Vec<HotKey>,
    pub hot_keys_by_bytes: Vec<HotKey>,
    pub big_keys: Vec<BigKey>,
    pub big_keys_by_elements: Vec<BigKey>,
    pub groups: Vec<Group>,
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
