//! What a finding is. It is also a row of the API, so its field names are a promise to users.

use serde::{Serialize, Serializer};

use super::ClientShare;
use crate::clock::Moment;
use crate::stats::{Caller, Key};

/// In the order in which findings of one severity are listed: those that hold up everyone first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    KeysCommand,
    WholeRead,
    BigDelete,
    MissFlood,
    Stampede,
    HotReads,
    HotWrites,
    HotBytes,
    SkewedNode,
    Avalanche,
    MissingTtl,
    GrowingKey,
    BigCollection,
    BigString,
}

impl Kind {
    /// The name in the API.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::KeysCommand => "keys-command",
            Self::WholeRead => "whole-collection-read",
            Self::BigDelete => "big-delete",
            Self::MissFlood => "miss-flood",
            Self::Stampede => "stampede",
            Self::HotReads => "hot-key-reads",
            Self::HotWrites => "hot-key-writes",
            Self::HotBytes => "hot-key-bytes",
            Self::SkewedNode => "skewed-node",
            Self::Avalanche => "expiry-avalanche",
            Self::MissingTtl => "missing-ttl",
            Self::GrowingKey => "growing-key",
            Self::BigCollection => "big-collection",
            Self::BigString => "big-string",
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// It hurts now.
    Critical,
    /// It hurt earlier in the window, or it will.
    Warning,
    /// A hazard that does no harm yet.
    Notice,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::Warning => "warning",
            Self::Notice => "notice",
        }
    }
}

impl Serialize for Severity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Something worth acting on.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// The key, group, command or node.
    pub subject: String,
    pub db: Option<u32>,
    pub evidence: String,
    pub advice: String,
    /// A policy rule that would help, ready to paste.
    pub rule: Option<String>,
    pub since: Option<Moment>,
    pub clients: Vec<ClientShare>,
}

impl Finding {
    /// A warning, with no rule and no client yet.
    pub fn new(kind: Kind, subject: &str, evidence: String, advice: &str) -> Self {
        Self {
            kind,
            severity: Severity::Warning,
            subject: subject.to_owned(),
            db: None,
            evidence,
            advice: advice.to_owned(),
            rule: None,
            since: None,
            clients: Vec::new(),
        }
    }

    pub(super) fn about(kind: Kind, key: &Key, evidence: String, advice: &str) -> Self {
        Self { db: Some(key.db), ..Self::new(kind, &key.name, evidence, advice) }
    }

    /// Says who is behind it, and since when.
    pub(super) fn by<'a>(
        self,
        callers: impl IntoIterator<Item = &'a Caller>,
        since: Moment,
    ) -> Self {
        Self { clients: ClientShare::list(callers), since: Some(since), ..self }
    }
}
