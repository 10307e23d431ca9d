//! Reads and runs one `[[test]]`.

use std::ops::Range;
use std::sync::Arc;

use super::table::{Table, choice, flag, number, parsed, text};
use crate::client::Client;
use crate::clock::Moment;
use crate::policy::commands::Selector;
use crate::policy::diagnostic::{Diagnostics, Problem};
use crate::policy::{Action, Case, Definition, Explanation, StepResult};
use crate::resp::{OwnedRequest, split_inline};
use crate::units::Size;

pub(super) const FIELDS: &[&str] = &[
    "name",
    "command",
    "db",
    "user",
    "client_name",
    "client_address",
    "elements",
    "value_size",
    "over_rate",
    "expect",
    "rule",
    "if_enforced",
];

pub(super) const EXPECTATIONS: [(&str, Action); 10] = [
    ("forward", Action::Allow),
    ("allow", Action::Allow),
    ("block", Action::Block),
    ("scan", Action::Scan),
    ("unlink", Action::Unlink),
    ("coalesce", Action::Coalesce),
    ("cache", Action::Cache),
    ("delay", Action::Delay),
    ("lease", Action::Lease),
    ("ttl", Action::Ttl),
];

pub(super) struct Test {
    name: Option<String>,
    case: Case,
    expect: Action,
    rule: Option<String>,
    /// Whether the expected rule may be a dry run.
    if_enforced: bool,
    span: Range<usize>,
}

/// Returns `None` only after it has reported an error.
pub(super) fn read(mut table: Table, rules: &[Definition]) -> Option<Test> {
    table.require("command", r#""KEYS user:*""#);
    table.require("expect", r#""block""#);
    let request = table.one("command", |line| request(line, rules));
    let expect = table.one("expect", |text| choice("expectation", text, &EXPECTATIONS));
    let names: Vec<_> = rules.iter().map(|rule| rule.name.as_str()).collect();
    let known = |name: &str| {
        if names.contains(&name) { text(name) } else { Err(Problem::unknown("rule", name, &names)) }
    };
    let (name, rule) = (table.one("name", text), table.one("rule", known));
    let mut client = Client::new(table.one("client_address", parsed));
    client.user = table.one("user", text).map_or(client.user, String::into_bytes);
    client.name = table.one("client_name", text).unwrap_or_default().into_bytes();
    let case = Case {
        client: Arc::new(client),
        db: table.one("db", number).unwrap_or(0),
        elements: table.one("elements", number),
        value_size: table.one("value_size", parsed).map(|Size(bytes)| bytes),
        over_rate: table.one("over_rate", flag).unwrap_or(false),
        request: request?,
    };
    let if_enforced = table.one("if_enforced", flag).unwrap_or(false);
    Some(Test { name, case, expect: expect?, rule, if_enforced, span: table.span("command") })
}

/// A misspelt command would pass any test that expects it to be forwarded.
fn request(line: &str, rules: &[Definition]) -> Result<OwnedRequest, Problem> {
    let args = split_inline(line.as_bytes()).map_err(Problem::new)?;
    let request = OwnedRequest::new(&args);
    if !rules.iter().any(|rule| rule.conditions.commands.unlisted(&request.view()).is_some()) {
        let name = String::from_utf8_lossy(request.view().arg(0).unwrap_or_default());
        Selector::parse(&name)?;
    }
    Ok(request)
}

impl Test {
    /// A test describes the policy with no rule expired and no `dry_run` at its top.
    ///
    /// Neither going back to a dry run nor the passing of time may stop a reload. So a test that
    /// would hold with a dry run enforced, or with a rule expired, gives only a warning.
    pub fn run(&self, rules: &[Definition], found: &mut Diagnostics) {
        let explain = |is_enforced: fn(&Definition) -> bool| {
            self.case.explain_with(rules, Moment::default(), is_enforced)
        };
        let seen = explain(|rule| !rule.own_dry_run);
        let dry_run = self.meeting_rule(&seen, |rule| rule.own_dry_run);
        if self.is_met(&seen) || self.if_enforced && dry_run.is_some() {
            return;
        }
        let label = self.name.as_ref().map_or("test".to_owned(), |name| format!("test {name:?}"));
        let after_expiry = explain(|rule| !rule.own_dry_run && rule.expires().is_none());
        let caveat = if let Some(rule) = dry_run {
            Some(format!("will pass only when rule '{}' is no longer a dry run", rule.name))
        } else if self.is_met(&explain(Definition::takes_effect)) {
            Some("passes only while the file is a dry run".to_owned())
        } else if self.is_met(&after_expiry)
            || self
                .meeting_rule(&after_expiry, |rule| rule.own_dry_run || rule.expires().is_some())
                .is_some()
        {
            (seen.added_rules.iter().copied().chain(seen.deciding_rule))
                .find(|rule| rule.expires().is_some())
                .map(|rule| format!("passes only when rule '{}' has expired", rule.name))
        } else {
            None
        };
        if let Some(caveat) = caveat {
            return found.warning(self.span.clone(), Problem::new(format!("{label} {caveat}")));
        }
        let outcome = |action, rule: Option<&str>| {
            let word = EXPECTATIONS
                .iter()
                .find(|(_, meant)| *meant == action)
                .map_or("", |(word, _)| word);
            rule.map_or(word.to_owned(), |rule| format!("{word} by rule '{rule}'"))
        };
        let got = seen
            .added_rules
            .first()
            .copied()
            .filter(|_| self.expect.exempts())
            .or(seen.deciding_rule);
        let mut problem = Problem::new(format!(
            "{label} failed: expected {}, got {}",
            outcome(self.expect, self.rule.as_deref()),
            outcome(
                got.map_or(Action::Allow, |rule| rule.action),
                got.map(|rule| rule.name.as_str())
            ),
        ));
        let hint =
            seen.steps.iter().filter(|step| step.rule.action == self.expect).find_map(|step| {
                let field = match step.result {
                    StepResult::UnknownSize => "`elements`",
                    StepResult::WithinRate => "`over_rate = true`",
                    StepResult::NoMatch | StepResult::Match => return None,
                };
                Some(format!(
                    "rule '{}' did not match, but {}: give the test {field}",
                    step.rule.name, step.reason
                ))
            });
        problem =
            problem.help(hint.unwrap_or("`keyweir explain` shows why, rule by rule".to_owned()));
        found.error(self.span.clone(), problem);
    }

    /// The first rule that matched but was not enforced, and that would meet the test if it were.
    fn meeting_rule<'a>(
        &self,
        seen: &Explanation<'a>,
        is_skipped: fn(&Definition) -> bool,
    ) -> Option<&'a Definition> {
        let matched = seen.steps.iter().filter(|step| step.result == StepResult::Match);
        matched.map(|step| step.rule).find(|rule| is_skipped(rule) && self.expects(rule))
    }

    /// `forward` without a `rule` promises that the request is neither held nor edited.
    fn is_met(&self, seen: &Explanation) -> bool {
        if self.expect.exempts() && self.rule.is_none() {
            return seen.added_rules.is_empty()
                && seen.deciding_rule.is_none_or(|rule| self.expects(rule));
        }
        seen.added_rules.iter().chain(&seen.deciding_rule).any(|rule| self.expects(rule))
    }

    fn expects(&self, rule: &Definition) -> bool {
        rule.action == self.expect && self.rule.as_ref().is_none_or(|name| *name == rule.name)
    }
}
