//! A finding as a detector returns it, before it is merged with others and compared with the policy.

use std::sync::Arc;

use super::interval::sum;
use super::rule::Rule;
use super::{ClientShare, Finding, Kind, Severity};
use crate::clock::Moment;
use crate::command::Command;
use crate::stats::{Breakdown, Caller, ClientIdentity, Key, KeyTraffic, Span};

/// A longer list of clients names nobody in particular.
const MOST_CLIENTS: usize = 4;
/// A rule that acts on only one request in this many does not handle the finding. It is probably
/// about another command.
const NEGLIGIBLE: u64 = 100;

const FOR_LEASED_KEY: &str = "This needs no action. The key needs a lease rule against its stampede, and \
    a key cannot have both a lease rule and a cache rule.";

pub(super) struct Candidate {
    pub finding: Finding,
    /// The key that the finding is about, if it is about one.
    pub key: Option<Key>,
    /// The group that the finding is about, if it is about no single key.
    pub group: Option<Arc<str>>,
    pub script: Option<Arc<str>>,
    /// The command behind most of it.
    pub command: Option<Command>,
    pub rule: Option<Rule>,
    pub outcome: Outcome,
    /// The finding is about a hot key that has done no harm in the window.
    pub is_harmless: bool,
}

/// What keyweir did with the requests behind a finding.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Outcome {
    #[default]
    Forwarded,
    /// A rule refused some or all of them.
    Refused { refused: u64, requests: u64, seen: Span },
    /// A `cache` or `coalesce` rule answered some or all of them.
    Cached { cached: u64, requests: u64, seen: Span },
    /// They are runs of a command that a `scan` rule can answer.
    Scannable { scanned: u64, forwarded: u64 },
}

impl Outcome {
    /// For a finding about the reads of one key.
    pub fn of_reads(traffic: &KeyTraffic, seen: Span) -> Self {
        let KeyTraffic { cached, refused, requests, .. } = *traffic;
        if cached > refused.max(requests / NEGLIGIBLE) {
            Self::Cached { cached, requests, seen }
        } else {
            Self::of(traffic, seen)
        }
    }

    pub fn of(traffic: &KeyTraffic, seen: Span) -> Self {
        let KeyTraffic { refused, requests, .. } = *traffic;
        if refused > requests / NEGLIGIBLE {
            Self::Refused { refused, requests, seen }
        } else {
            Self::Forwarded
        }
    }
}

impl From<Finding> for Candidate {
    fn from(finding: Finding) -> Self {
        let (key, group, script, command, rule, outcome) = Default::default();
        Self { finding, key, group, script, command, rule, outcome, is_harmless: false }
    }
}

impl Candidate {
    /// A warning, with no rule and no client yet.
    pub fn new(kind: Kind, subject: &str, evidence: String, advice: &str) -> Self {
        Finding::new(kind, subject, evidence, advice).into()
    }

    pub fn about(kind: Kind, key: &Key, evidence: String, advice: &str) -> Self {
        let finding =
            Finding { db: Some(key.db), ..Finding::new(kind, &key.name, evidence, advice) };
        Self { key: Some(key.clone()), ..finding.into() }
    }

    /// For a key that needs a lease, because a GET cannot be both leased and cached. Withdraws the rule
    /// of a harmless hot key, and returns whether it did.
    pub fn give_way_to_lease(&mut self) -> bool {
        let gives_way =
            self.finding.kind == Kind::HotReads && self.is_harmless && self.rule.is_some();
        if gives_way {
            self.rule = None;
            FOR_LEASED_KEY.clone_into(&mut self.finding.advice);
        }
        gives_way
    }

    pub fn into_finding(self) -> Finding {
        Finding { rule: self.rule.map(|rule| rule.to_string()), ..self.finding }
    }

    pub fn rated(mut self, severity: Severity, since: Moment) -> Self {
        (self.finding.severity, self.finding.since) = (severity, Some(since));
        self
    }

    /// Names the clients that stand out among `callers`, which are the known part of `requests`.
    pub fn sent_by(self, callers: &[Caller], requests: u64) -> Self {
        self.with_clients(callers, &Breakdown::new(callers, requests, None))
    }

    /// Names the clients that stand out in `breakdown`, or says that none does.
    pub fn with_clients(mut self, callers: &[Caller], breakdown: &Breakdown) -> Self {
        let mut named = breakdown.named.clone();
        let count = breakdown.other_clients.unwrap_or(0).saturating_add(named.len() as u64);
        if named.len() > MOST_CLIENTS {
            let equal_share = sum(named.iter().map(|(_, requests)| *requests)) / count;
            named.retain(|(_, requests)| requests / 2 >= equal_share.max(1));
        }
        let is_named = |caller: &&Caller| named.iter().any(|(client, _)| *client == caller.client);
        self.finding.clients = ClientShare::list(callers.iter().filter(is_named));
        if named.is_empty() && !callers.is_empty() {
            self.finding.evidence += &match count {
                0 | 1 => " No single client stands out.".to_owned(),
                _ => format!(" No single client stands out among about {count}."),
            };
            self.finding.clients.extend(common_app(callers));
        }
        self
    }
}

/// The app that all `callers` belong to, as when they are the worker processes of one web server.
/// Its share is unknown, because only a few of its processes are tracked.
fn common_app(callers: &[Caller]) -> Option<ClientShare> {
    let app = |caller: &Caller| ClientIdentity {
        address: None,
        pid: None,
        host: String::new(),
        ..(*caller.client).clone()
    };
    let (first, others) = callers.split_first()?;
    let common = app(first);
    let has_name = !(common.name.is_empty() && common.process.is_empty());
    let several = others.iter().any(|caller| caller.client != first.client);
    if !(has_name && several && others.iter().all(|caller| app(caller) == common)) {
        return None;
    }
    let share = ClientShare::list([&Caller { client: Arc::new(common), ..first.clone() }]).pop()?;
    Some(ClientShare { requests: None, ..share })
}
