//! Writes a policy rule that is ready to paste.
//!
//! A rule that could refuse a request is always a dry run: whether the app survives a refusal is
//! for its owner to say.

use siphasher::sip::SipHasher13;
use toml::Value;

use crate::command::Command;
use crate::stats::{Group, Key};

/// A rule's conditions, as lines of TOML.
pub(super) struct Rule {
    command: Command,
    glob: String,
    lines: String,
}

impl Rule {
    /// `None` for a command that a policy cannot name.
    pub fn on(command: Command) -> Option<Self> {
        let rule = Self { command, glob: String::new(), lines: String::new() };
        command.is_known().then(|| rule.with("commands", vec![command.to_string()]))
    }

    /// Falls back on the key's group where its name is hidden.
    pub fn key(self, key: &Key) -> Option<Self> {
        if key.hidden {
            return self.group(&key.group);
        }
        Some(self.keys(exact_glob(&key.name)))
    }

    pub fn group(self, name: &str) -> Option<Self> {
        (name != Group::OTHER).then(|| self.keys(group_glob(name)))
    }

    fn keys(self, glob: String) -> Self {
        Self { glob: glob.clone(), ..self.with("keys", vec![glob]) }
    }

    pub fn elements_over(self, elements: u64) -> Self {
        self.with("elements_over", i64::try_from(elements.max(1)).unwrap_or(i64::MAX))
    }

    pub fn rate_over(self, per_second: f64) -> Self {
        self.with("rate_over", format!("{}/s", round(per_second as u64)))
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.lines += &format!("{field} = {}\n", value.into());
        self
    }

    /// `purpose` starts the rule's name.
    pub fn block(self, purpose: &str) -> String {
        self.named(purpose, "block") + "dry_run = true\n"
    }

    pub fn finish(self, action: &str) -> String {
        self.named(action, action)
    }

    /// The name ends in a digest of the keys, so that rules can be pasted side by side.
    fn named(self, purpose: &str, action: &str) -> String {
        let digest = SipHasher13::new().hash(self.glob.as_bytes()) >> 48;
        let name = format!("{purpose}-{}-{digest:04x}", self.command.name().replace('|', "-"));
        format!("[[rule]]\nname = \"{name}\"\n{}action = \"{action}\"\n", self.lines)
    }
}

/// To the nearest of 1, 2, 5, 10, 20 and so on, so that a rule holds still while someone copies it.
/// The steps lie between round numbers, since steady traffic often wavers about one.
pub(super) fn round(number: u64) -> u64 {
    let unit = 10_u64.pow(number.max(1).ilog10());
    unit.saturating_mul(match number as f64 / unit as f64 {
        ..1.37 => 1,
        ..3.23 => 2,
        ..7.07 => 5,
        _ => 10,
    })
}

/// A glob for just this escaped name, but for a `?` in place of each byte that is not text.
fn exact_glob(name: &str) -> String {
    rewrite_escapes(name, r"\\", |text| {
        text.replace('*', r"\*").replace('?', r"\?").replace('[', r"\[")
    })
}

/// A glob that covers the group. Its name may be a glob already, or hold a bracket by chance, so
/// whatever is in doubt becomes a wildcard.
fn group_glob(name: &str) -> String {
    let name = match name.split_once('[') {
        Some((head, rest)) => {
            format!("{head}*{}", rest.rsplit_once(']').map_or("", |(_, end)| end))
        }
        None => name.to_owned(),
    };
    rewrite_escapes(&name, "*", str::to_owned)
}

fn rewrite_escapes(name: &str, backslash: &str, plain: fn(&str) -> String) -> String {
    let without_backslashes = |piece: &str| {
        let mut parts = piece.split(r"\x");
        let head = plain(parts.next().unwrap_or_default());
        parts.fold(head, |glob, part| glob + "?" + &plain(part.get(2..).unwrap_or_default()))
    };
    name.split(r"\\").map(without_backslashes).collect::<Vec<_>>().join(backslash)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::glob::Glob;
    use crate::key::escape;

    #[test]
    fn figures_hold_still_about_round_numbers() {
        for (about, rounded) in [(100, 100), (150, 200), (200, 200), (300, 200), (500, 500)] {
            assert_eq!([about * 96 / 100, about * 104 / 100].map(round), [rounded; 2]);
        }
        assert_eq!([0, 1].map(round), [1, 1]);
        assert!(round(u64::MAX) > u64::MAX / 2);
    }

    #[test]
    fn globs_match_the_names_they_were_made_from() {
        for name in [&b"a*b?[c]"[..], b"\\x41\\", b"\\\xff\n\"", "é[".as_bytes(), b"]a[b"] {
            for glob in [exact_glob(&escape(name)), group_glob(&escape(name))] {
                assert!(Glob::new(&glob).matches(name), "{glob}");
            }
        }
        assert!(!Glob::new(&exact_glob("a*")).matches(b"ab"));
        assert!(Glob::new(&group_glob("v[0-9]:*")).matches(b"v1:x"));
    }
}
