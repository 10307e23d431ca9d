//! The config file's `[mute]` table, which hides one kind of finding for some subjects.

use serde::{Deserialize, Serialize};

use super::Kind;
use crate::glob::Glob;
use crate::key::{Naming, escape};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mute {
    pub kind: Kind,
    pub subject: Glob,
}

impl Mute {
    /// Masks the glob as `naming` masks a key. It then still matches the masked subject, and a
    /// secret in it does not reach whoever fetches a snapshot.
    pub(super) fn shown(&self, naming: &Naming) -> Self {
        let text = self.subject.as_str();
        let masked = naming.key(text.as_bytes());
        // Findings show servers and scripts unmasked.
        let is_key = match self.kind {
            Kind::UpstreamStalled | Kind::SkewedNode => false,
            Kind::SlowCommand => !text.trim_end_matches('*').bytes().all(|b| b.is_ascii_hexdigit()),
            _ => true,
        };
        if is_key && masked != escape(text.as_bytes()) {
            Self { kind: self.kind, subject: Glob::new(&masked) }
        } else {
            self.clone()
        }
    }

    /// A subject that was copied from a finding matches even if it holds `[` or `\`.
    pub(super) fn covers(&self, kind: Kind, subject: &str) -> bool {
        self.kind == kind
            && (self.subject.as_str() == subject || self.subject.matches(subject.as_bytes()))
    }
}
