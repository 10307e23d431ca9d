//! Writes a policy rule that is ready to paste.
//!
//! An offered rule must be safe to paste at 3 a.m. So one that could refuse a request is a dry run
//! and expires after a day. One that covers more keys than its finding is a dry run too. No rule
//! refuses the commands of a job queue, because a worker that gets an error may lose its job.

use std::fmt;
use std::time::Duration;

use siphasher::sip::SipHasher13;
use toml::Value;

use super::globs::{exact_glob, group_glob};
use super::workloads::{has_queue_name, is_queue_command};
use crate::clock::Moment;
use crate::command::Command;
use crate::policy::Action;
use crate::stats::Key;
use crate::units::{Count, Period};

/// This much of a script's SHA-1 tells it from the others.
const SHA_PREFIX: usize = 12;
/// The most letters of a key or a function that go into a rule's name.
const LONGEST_SUBJECT: usize = 40;
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// The first word of the name, such as `cache`.
    purpose: &'static str,
    pub action: Action,
    /// The command that the finding is about. See [`Rule::names_command`].
    pub command: Option<Command>,
    pub script: Option<String>,
    pub keys: Option<String>,
    pub client_name: Option<String>,
    pub elements_over: Option<u64>,
    pub value_over: Option<u64>,
    /// Requests a second through all proxies, and the value of `rate_per`.
    pub rate: Option<(f64, &'static str)>,
    /// The rate that the rule gets if it has to cover a whole group. It then picks the hot keys.
    rate_for_group: Option<f64>,
    /// The field that belongs to the action, such as `max_age`, and its value.
    setting: Option<(&'static str, String)>,
    /// Whether `keys` matches more than the finding is about.
    pub is_wide: bool,
    has_digest_in_name: bool,
}

impl Rule {
    /// A `scan` or `unlink` rule.
    pub fn rewrite(action: Action, command: Command) -> Self {
        Self::new(action.as_str(), action, Some(command))
    }

    /// `None` for a command that a policy cannot name, or must not refuse.
    pub fn block(purpose: &'static str, command: Command) -> Option<Self> {
        let may_refuse = command.is_known() && !is_queue_command(command);
        may_refuse.then(|| Self::new(purpose, Action::Block, Some(command)))
    }

    /// `script` is a SHA-1 or the name of a function. `None` for a name that had to be masked.
    pub fn block_script(purpose: &'static str, command: Command, script: &str) -> Option<Self> {
        let is_sha = script.len() == 40 && script.bytes().all(|byte| byte.is_ascii_hexdigit());
        let name = if is_sha { &script[..SHA_PREFIX] } else { script };
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let rule = Self { script: Some(name.to_owned()), ..Self::block(purpose, command)? };
        (is_plain && !name.is_empty()).then_some(rule)
    }

    /// Slows the command down to a rate. `None` as for [`Rule::block`], because a request is refused
    /// if its wait would be too long.
    pub fn delay(command: Command, per_second: f64, rate_per: &'static str) -> Option<Self> {
        Some(Self::block("delay", command)?.limited_to(per_second, rate_per))
    }

    /// Makes a `block` rule let a rate through. The requests beyond it wait, unless the rate is so
    /// low that they would wait too long.
    pub fn limited_to(self, per_second: f64, rate_per: &'static str) -> Self {
        let rule = Self { rate: Some((per_second, rate_per)), ..self };
        if per_second < 1.0 {
            return rule;
        }
        Self { purpose: "delay", action: Action::Delay, ..rule }
    }

    /// A `cache` or `coalesce` rule, for a key that is hot from `hot_from` reads a second on. `None`
    /// if the action cannot answer the command.
    pub fn share_reads(action: Action, command: Command, hot_from: f64) -> Option<Self> {
        let setting = (action == Action::Cache).then(|| ("max_age", "1s".to_owned()));
        let rule = Self::new(action.as_str(), action, Some(command));
        action.applies_to(command).then_some(Self {
            setting,
            rate_for_group: Some(hot_from),
            ..rule
        })
    }

    pub fn lease(max_wait: Duration) -> Self {
        let setting = Some(("max_wait", Period(max_wait).to_string()));
        Self { setting, ..Self::new("lease", Action::Lease, Command::named("get")) }
    }

    pub fn default_ttl(ttl: Duration) -> Self {
        let setting = Some(("default_ttl", Period(ttl).to_string()));
        Self { setting, ..Self::new("expire", Action::Ttl, Command::named("set")) }
    }

    pub fn jitter(percent: u64) -> Self {
        let setting = Some(("jitter", format!("{percent}%")));
        Self { setting, ..Self::new("jitter", Action::Ttl, Command::named("set")) }
    }

    fn new(purpose: &'static str, action: Action, command: Option<Command>) -> Self {
        Self {
            purpose,
            action,
            command,
            script: None,
            keys: None,
            client_name: None,
            elements_over: None,
            value_over: None,
            rate: None,
            rate_for_group: None,
            setting: None,
            is_wide: false,
            has_digest_in_name: false,
        }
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
        let glob = group_glob(name)?;
        let rate = self.rate.or(self.rate_for_group.map(|rate| (rate, "key")));
        Self { is_wide: self.is_wide || glob != name, rate, ..self }.keys(glob)
    }

    /// Covers a group, although the finding is about only some of its keys.
    pub fn whole_group(self, name: &str) -> Option<Self> {
        Self { is_wide: true, ..self }.group(name)
    }

    fn keys(self, glob: String) -> Option<Self> {
        let refuses_queue = self.can_refuse() && has_queue_name(&glob);
        (!refuses_queue).then_some(Self { keys: Some(glob), ..self })
    }

    /// Limits the rule to one client, unless its name is masked or escaped and would match nobody.
    pub fn client(self, name: Option<&str>) -> Self {
        let name = name.filter(|name| !name.contains(['#', '\\', '[', '*', '?']));
        Self { client_name: name.map(str::to_owned), ..self }
    }

    pub fn elements_over(self, elements: u64) -> Self {
        Self { elements_over: Some(elements.clamp(1, u64::from(u32::MAX))), ..self }
    }

    pub fn value_over(self, bytes: u64) -> Self {
        Self { value_over: Some(bytes), ..self }
    }

    /// Each proxy counts a rate by itself, so each gets its share of the fleet's.
    pub fn for_each_of(self, proxies: u64) -> Self {
        let share = |rate: f64| (rate / proxies.max(1) as f64).max(rate.min(1.0));
        Self { rate: self.rate.map(|(rate, per)| (share(rate), per)), ..self }
    }

    pub fn can_refuse(&self) -> bool {
        matches!(self.action, Action::Block | Action::Delay)
    }

    /// Whether the rule has `commands`. The other rules cover all that their action applies to.
    fn names_command(&self) -> bool {
        self.script.is_none()
            && matches!(self.action, Action::Block | Action::Delay | Action::Scan | Action::Unlink)
    }

    /// Equal for two rules that are one cure, even if their figures differ.
    pub fn digest(&self) -> u64 {
        let command = self.command.filter(|_| self.names_command()).map(Command::name);
        let identity = (self.purpose, command, &self.script, &self.keys, &self.client_name);
        SipHasher13::new().hash(format!("{identity:?}").as_bytes())
    }

    /// For when another rule already has the plain name.
    pub fn with_digest_in_name(self) -> Self {
        Self { has_digest_in_name: true, ..self }
    }

    /// Such as `cache-product-42`. If that leaves out part of the key, a short digest follows.
    pub fn name(&self) -> String {
        let subject = self.keys.as_deref().or(self.script.as_deref()).unwrap_or_default();
        let command = self.command.filter(|_| self.names_command()).map_or("", Command::name);
        let start = String::from_iter(subject.chars().take(LONGEST_SUBJECT));
        let words = [self.purpose, command, &start].map(str::to_ascii_lowercase).join("-");
        let words = words.split(|letter: char| !letter.is_ascii_alphanumeric());
        let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
        let is_kept = |letter: char| letter.is_ascii_alphanumeric() || ":-_.*{}".contains(letter);
        if self.has_digest_in_name || start != subject || !subject.chars().all(is_kept) {
            return format!("{name}-{:04x}", self.digest() >> 48);
        }
        name
    }

    /// Whether a finding offers the rule as a dry run.
    pub fn starts_as_dry_run(&self) -> bool {
        self.can_refuse() || self.is_wide
    }

    /// The `[[rule]]` table.
    pub fn to_toml(&self, dry_run: bool) -> String {
        let list = |item: &str| Value::from(vec![item]).to_string();
        let text = |text: &str| Value::from(text).to_string();
        let command = self.command.filter(|_| self.names_command());
        let rate = self.rate.map(|(rate, _)| match rate as u64 {
            0 => "1/m".to_owned(),
            rate => format!("{}/s", round(rate)),
        });
        let (setting, value) = self.setting.clone().unzip();
        let fields = [
            ("commands", command.map(|command| list(&command.to_string()))),
            ("scripts", self.script.as_deref().map(list)),
            ("keys", self.keys.as_deref().map(list)),
            ("client_names", self.client_name.as_deref().map(list)),
            ("elements_over", self.elements_over.map(|elements| elements.to_string())),
            ("value_over", self.value_over.map(|bytes| text(&bytes.to_string()))),
            ("rate_over", rate.as_deref().map(text)),
            ("rate_per", self.rate.map(|(_, per)| text(per))),
            ("action", Some(text(self.action.as_str()))),
            (setting.unwrap_or_default(), value.as_deref().map(text)),
            ("expires", self.can_refuse().then(|| tomorrow().to_string())),
            ("dry_run", dry_run.then(|| "true".to_owned())),
        ];
        let mut table = format!("[[rule]]\nname = \"{}\"\n", self.name());
        if self.is_wide {
            table += "# This rule is wider than the finding: it covers all keys that match.\n";
        }
        if let Some(keys) = self.elements_over.filter(|_| self.action == Action::Scan) {
            table += &format!(
                "# This rule acts only if the database has over {} keys (see DBSIZE).\n\
                 # To scan a smaller database too, delete the elements_over line.\n",
                Count(keys)
            );
        }
        table + &toml_lines(fields)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.to_toml(self.starts_as_dry_run()))
    }
}

/// A line for each field that has a value.
pub(super) fn toml_lines<'a>(
    fields: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> String {
    fields
        .into_iter()
        .filter_map(|(field, value)| Some(format!("{field} = {}\n", value?)))
        .collect()
}

/// A day from now, even for an old log. It is a whole hour, so that a rule does not change while
/// someone copies it.
fn tomorrow() -> Moment {
    (Moment::now() + HOUR * 24 + HOUR / 2).floor(HOUR)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_hold_still_about_round_numbers() {
        for (about, rounded) in [(100, 100), (150, 200), (200, 200), (300, 200), (500, 500)] {
            assert_eq!([about * 96 / 100, about * 104 / 100].map(round), [rounded; 2]);
        }
        assert_eq!([0, 1].map(round), [1, 1]);
        assert!(round(u64::MAX) > u64::MAX / 2);
    }
}
