//! What a finding is. It is also a row of the API, so its field names are a promise to users.

use serde::{Deserialize, Serialize, Serializer};

use super::ClientShare;
use crate::clock::Moment;

macro_rules! kinds {
    ($($kind:ident $name:literal,)*) => {
        /// Findings of one severity are listed in this order. Those that delay every client come
        /// first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind { $(#[serde(rename = $name)] $kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];
            /// The names in the API, in the order of [`Kind::ALL`].
            pub const NAMES: &[&str] = &[$($name),*];
        }
    };
}

kinds! {
    UpstreamStalled "upstream-stalled",
    KeysCommand "keys-command",
    WholeRead "whole-collection-read",
    BigDelete "big-delete",
    SlowCommand "slow-command",
    ExternalStall "external-stall",
    MissFlood "miss-flood",
    Stampede "stampede",
    HotReads "hot-key-reads",
    HotWrites "hot-key-writes",
    HotBytes "hot-key-bytes",
    SkewedNode "skewed-node",
    Avalanche "expiry-avalanche",
    MissingTtl "missing-ttl",
    GrowingKey "growing-key",
    BigCollection "big-collection",
    BigString "big-string",
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// There is evidence that it does harm now.
    Critical,
    /// It did harm earlier in the window, or is likely to do harm.
    Warning,
    /// It is worth knowing, and does no harm yet.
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// The key, group, script, command or server.
    pub subject: String,
    pub db: Option<u32>,
    pub evidence: String,
    pub advice: String,
    /// A policy rule that would help, ready to paste.
    pub rule: Option<String>,
    /// The name of the enforced rule that already acts on these requests.
    pub handled_by: Option<String>,
    /// Sentences on what the policy does about it, and what still reaches Redis.
    pub handling: Option<String>,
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
            handled_by: None,
            handling: None,
            since: None,
            clients: Vec::new(),
        }
    }
}
