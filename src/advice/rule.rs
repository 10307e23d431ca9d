//! Writes a policy rule that is ready to paste.
//!
//! An offered rule must be safe to paste at 3 a.m. So one that could refuse a request is always a
//! dry run, and so is one that covers more keys than its finding. No rule refuses the commands of a
//! job queue, because a worker that gets an error may lose its job.

use std::fmt;

use siphasher::sip::SipHasher13;
use toml::Value;

use super::workloads::{has_queue_name, is_queue_command};
use crate::command::Command;
use crate::stats::{Group, Key};

/// This much of a script's SHA-1 tells it from the others.
const SHA_PREFIX: usize = 12;

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// The start of the name, such as `cool-get`.
    stem: String,
    action: &'static str,
    commands: Option<Command>,
    scripts: Option<String>,
    keys: Option<String>,
    /// Whether `keys` matches more than the finding is about.
    is_wide: bool,
    /// The other conditions, as lines of TOML.
    lines: String,
}

impl Rule {
    /// A `scan` or `unlink` rule.
    pub fn rewrite(action: &'static str, command: Command) -> Self {
        Self { commands: Some(command), ..Self::new(action, command.name(), action) }
    }

    /// `None` for a command that a policy cannot name, or must not refuse.
    pub fn block(purpose: &str, command: Command) -> Option<Self> {
        let rule = Self { commands: Some(command), ..Self::new(purpose, command.name(), "block") };
        (command.is_known() && !is_queue_command(command)).then_some(rule)
    }

    /// `script` is a SHA-1 or the name of a function. `None` for a name that had to be masked.
    pub fn block_script(purpose: &str, script: &str) -> Option<Self> {
        let is_sha = script.len() == 40 && script.bytes().all(|byte| byte.is_ascii_hexdigit());
        let name = if is_sha { &script[..SHA_PREFIX] } else { script };
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let rule = Self { scripts: Some(name.to_owned()), ..Self::new(purpose, "script", "block") };
        (is_plain && !name.is_empty()).then_some(rule)
    }

    fn new(purpose: &str, what: &str, action: &'static str) -> Self {
        let (stem, lines) = (format!("{purpose}-{what}").replace(['|', '.'], "-"), String::new());
        Self { stem, action, commands: None, scripts: None, keys: None, is_wide: false, lines }
    }

    /// Limits the rule to one key. Where the key's name is hidden, it covers the key's group.
    pub fn key(self, key: &Key) -> Option<Self> {
        if key.hidden {
            return self.whole_group(&key.group);
        }
        Self { is_wide: key.name.contains(r"\x"), ..self }.keys(exact_glob(&key.name))
    }

    /// Limits the rule to the group that its finding is about.
    pub fn group(self, name: &str) -> Option<Self> {
        let glob = group_glob(name);
        // A glob such as `*:*` matches nearly every key.
        let is_selective = name != Group::OTHER && glob.contains(char::is_alphanumeric);
        let is_wide = self.is_wide || glob != name;
        Self { is_wide, ..self }.keys(glob).filter(|_| is_selective)
    }

    /// Covers a group, although the finding is about only some of its keys.
    pub fn whole_group(self, name: &str) -> Option<Self> {
        Self { is_wide: true, ..self }.group(name)
    }

    fn keys(self, glob: String) -> Option<Self> {
        let refuses_queue = self.refuses() && has_queue_name(&glob);
        (!refuses_queue).then_some(Self { keys: Some(glob), ..self })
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

    pub fn refuses(&self) -> bool {
        self.action == "block"
    }

    /// The name ends in a digest of the keys or the script, so that rules can be pasted side by side.
    pub fn name(&self) -> String {
        let subject = self.keys.as_ref().or(self.scripts.as_ref()).map_or("", String::as_str);
        format!("{}-{:04x}", self.stem, SipHasher13::new().hash(subject.as_bytes()) >> 48)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "[[rule]]\nname = \"{}\"", self.name())?;
        if self.is_wide {
            writeln!(out, "# This rule is wider than the finding: it covers all keys that match.")?;
        }
        let command = self.commands.map(|command| command.to_string());
        for (field, item) in
            [("commands", &command), ("scripts", &self.scripts), ("keys", &self.keys)]
        {
            if let Some(item) = item {
                writeln!(out, "{field} = {}", Value::from(vec![item.as_str()]))?;
            }
        }
        writeln!(out, "{}action = \"{}\"", self.lines, self.action)?;
        if self.refuses() || self.is_wide {
            writeln!(out, "dry_run = true")?;
        }
        Ok(())
    }
}

/// Rounds to 1, 2, 5, 10, 20 and so on, so that a rule does not change while someone copies it. The
/// boundaries are not round numbers, because steady traffic often varies around a round number.
pub(super) fn round(number: u64) -> u64 {
    let unit = 10_u64.pow(number.max(1).ilog10());
    unit.saturating_mul(match number as f64 / unit as f64 {
        ..1.37 => 1,
        ..3.23 => 2,
        ..7.07 => 5,
        _ => 10,
    })
}

/// A glob that matches this escaped name. Each byte that is not text becomes a `?`.
fn exact_glob(name: &str) -> String {
    rewrite_escapes(name, r"\\", |text| {
        text.replace('*', r"\*").replace('?', r"\?").replace('[', r"\[")
    })
}

/// A glob that covers the group. A bracket in its name may be part of a glob or part of the keys, so
/// brackets and backslashes become wildcards, which match in both cases.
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
