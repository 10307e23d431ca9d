//! Made-up requests, for `[[test]]` and `keyweir explain`.
//!
//! A case goes through the rules one by one, without the index, and gets a reason for each result.
//! It counts nothing and spends no rate.

use std::sync::Arc;

use super::conditions::{Condition, subjects};
use super::diagnostic::time_text;
use super::scripts::ScriptPattern;
use super::{Definition, RequestContext, Stage, TtlEdit, UnknownIdentity};
use crate::client::Client;
use crate::clock::Moment;
use crate::command::{Bounds, Command};
use crate::glob::Glob;
use crate::key::escape;
use crate::resp::OwnedRequest;

#[derive(Clone, Debug)]
pub struct Case {
    pub request: OwnedRequest,
    pub client: Arc<Client>,
    pub db: u32,
    /// The length of each of the request's keys; for KEYS, the number of keys.
    pub elements: Option<u64>,
    /// Stands for an argument too large to write out.
    pub value_size: Option<u64>,
    /// Whether every rate is used up.
    pub over_rate: bool,
}

/// What the rules do to a case.
#[derive(Clone, Debug, Default)]
pub struct Explanation<'a> {
    /// The rules that the case reached, in order.
    pub steps: Vec<Step<'a>>,
    /// The enforced rules that matched and did not end the search: `delay` and `ttl`.
    pub added_rules: Vec<&'a Definition>,
    /// The enforced rule that ended the search.
    pub deciding_rule: Option<&'a Definition>,
}

#[derive(Clone, Debug)]
pub struct Step<'a> {
    pub rule: &'a Definition,
    pub result: StepResult,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepResult {
    NoMatch,
    /// All else holds, but the case gives no size.
    UnknownSize,
    /// All else holds, but the case is within the rate.
    WithinRate,
    Match,
}

impl Case {
    /// Goes through the rules as the proxy would now.
    pub fn explain<'a>(&self, rules: &'a [Definition]) -> Explanation<'a> {
        self.explain_with(rules, Moment::now(), Definition::takes_effect)
    }

    /// The same at another time, and with another idea of which rules are enforced.
    pub(super) fn explain_with<'a>(
        &self,
        rules: &'a [Definition],
        now: Moment,
        is_enforced: impl Fn(&Definition) -> bool,
    ) -> Explanation<'a> {
        let (context, mut seen) =
            (RequestContext { now, ..self.context() }, Explanation::default());
        for rule in rules {
            let has_edit = seen.added_rules.iter().any(|added| added.action.edits_ttl());
            let (result, reason) = match has_edit && rule.action.edits_ttl() {
                true => (StepResult::NoMatch, "a `ttl` rule above it has matched".to_owned()),
                false => self.examine(rule, &context),
            };
            seen.steps.push(Step { rule, result, reason });
            if result != StepResult::Match || !is_enforced(rule) {
                continue;
            }
            if rule.action.ends_search() {
                seen.deciding_rule = Some(rule);
                break;
            }
            seen.added_rules.push(rule);
        }
        if seen.deciding_rule.is_some_and(|rule| rule.action.refuses()) {
            seen.added_rules.clear();
        }
        seen
    }

    /// What Redis would get if this `ttl` rule edited the case. With jitter, that is one sample.
    pub fn edited_by(&self, rule: &Definition) -> Option<String> {
        let RequestContext { command, request, .. } = self.context();
        let mut words: Vec<_> =
            (0..request.count()).flat_map(|at| request.arg(at)).map(quoted).collect();
        match rule.ttl.edit(command, &request)? {
            TtlEdit::AppendPx(millis) => words.push(format!("PX {millis}")),
            TtlEdit::AppendKeepTtl => words.push("KEEPTTL".to_owned()),
            TtlEdit::Replace { index, ttl } => words[index] = ttl.to_string(),
            TtlEdit::ExpireEachKey => {
                let ttls = rule.default_ttls(request);
                let expires: String = ttls
                    .map(|(key, millis)| format!("PEXPIRE {} {millis}; ", quoted(key)))
                    .collect();
                return Some(format!("MULTI; {}; {expires}EXEC", words.join(" ")));
            }
        }
        Some(words.join(" "))
    }

    pub(super) fn context(&self) -> RequestContext<'_> {
        let size = usize::try_from(self.value_size.unwrap_or(0)).unwrap_or(usize::MAX);
        let request = self.request.view().with_arg_of(size);
        let command = Command::of(&request);
        let measure =
            self.elements.and_then(|count| command.measure(&request, |_| Bounds::exactly(count)));
        RequestContext {
            now: Moment::default(),
            command,
            request,
            client: &self.client,
            db: self.db,
            unknown: UnknownIdentity::default(),
            elements: measure.map(|bounds| bounds.low),
            logged_in: true,
            stage: Stage::Whole,
        }
    }

    fn examine(&self, rule: &Definition, context: &RequestContext) -> (StepResult, String) {
        if let Some(condition) = rule.conditions.failed_condition(context) {
            return (StepResult::NoMatch, why_not(rule, condition, context));
        }
        let mut reasons = why(rule, context);
        if rule.action.edits_ttl() {
            let Some(edited) = self.edited_by(rule) else {
                return (
                    StepResult::NoMatch,
                    "it leaves a write of this form unchanged".to_owned(),
                );
            };
            if rule.dry_run {
                reasons.push(format!("Redis would get {edited}"));
            }
        }
        match (rule.elements_over, context.elements) {
            (None, _) => {}
            (Some(limit), None) => {
                return (StepResult::UnknownSize, format!("it would match above {limit} elements"));
            }
            (Some(limit), Some(found)) if found <= limit => {
                return (StepResult::NoMatch, format!("{found} elements are not over {limit}"));
            }
            (Some(limit), Some(found)) => {
                reasons.push(format!("{found} elements are over {limit}"))
            }
        }
        match rule.rate_over {
            Some((rate, _)) if self.over_rate => reasons.push(format!("the rate is over {rate}")),
            Some((rate, _)) => {
                return (StepResult::WithinRate, format!("it would match above {rate}"));
            }
            None => {}
        }
        (StepResult::Match, reasons.join("; "))
    }
}

fn command_name(context: &RequestContext) -> String {
    match context.request.arg(0) {
        Some(name) if !context.command.is_known() => escape(&name.to_ascii_uppercase()),
        _ => context.command.to_string(),
    }
}

/// An argument as one word, the way `redis-cli` would take it.
fn quoted(arg: &[u8]) -> String {
    let text = escape(arg);
    let is_one_word = !text.is_empty() && !text.contains([' ', '"', '\'', '\\', ';']);
    if is_one_word { text } else { format!("\"{}\"", text.replace('"', "\\\"")) }
}

fn list<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

fn globs(globs: &[Glob]) -> String {
    list(&globs.iter().map(|glob| format!("{glob:?}")).collect::<Vec<_>>())
}

/// The conditions that hold, other than size and rate.
fn why(rule: &Definition, context: &RequestContext) -> Vec<String> {
    let (when, client) = (&rule.conditions, context.client);
    let matched = |what, name: &[u8], among: &[Glob]| {
        let glob = among.iter().find(|glob| glob.matches(name))?;
        Some(format!("{what} \"{}\" matches {glob:?}", escape(name)))
    };
    let largest = context.request.largest_arg();
    let reasons = [
        Some(format!("it covers {}", command_name(context))),
        rule.conditions
            .matching_keys(context)
            .next()
            .and_then(|key| matched("key", key, &when.keys)),
        when.matching_script(context)
            .map(|script| format!("the script matches {:?}", script.as_str())),
        when.value_over.map(|limit| format!("{largest} bytes are over {limit}")),
        client
            .address
            .filter(|_| !when.client_addresses.is_empty())
            .map(|ip| format!("it covers {ip}")),
        (!when.databases.is_empty()).then(|| format!("it covers database {}", context.db)),
        matched("user", &client.user, &when.users),
        matched("client name", &client.name, &when.client_names),
    ];
    reasons.into_iter().flatten().collect()
}

fn why_not(rule: &Definition, condition: Condition, context: &RequestContext) -> String {
    let (when, client) = (&rule.conditions, context.client);
    let unmatched =
        |what, name, among| format!("{what} \"{}\" does not match {}", escape(name), globs(among));
    match condition {
        Condition::Expires => {
            format!("it expired at {}", time_text(when.expires.unwrap_or_default()))
        }
        Condition::Scripts => {
            let patterns: Vec<_> = when.scripts.iter().map(ScriptPattern::as_str).collect();
            match context.command.script(&context.request) {
                Some(script) => {
                    format!("script {} is not among {}", escape(script.as_bytes()), list(&patterns))
                }
                None => "the command names no script".to_owned(),
            }
        }
        Condition::Commands
            if when.commands.has(context.command)
                && context.command.accepts(context.request.count()) =>
        {
            format!("it covers {} only with one key", command_name(context))
        }
        Condition::Commands if when.commands.has(context.command) => {
            "the number of arguments is wrong, which Redis will say".to_owned()
        }
        Condition::Commands => format!("it does not cover {}", command_name(context)),
        Condition::Keys => {
            let is_unmatched = |key: &&[u8]| !when.keys.iter().any(|glob| glob.matches(key));
            match subjects(context).find(is_unmatched) {
                Some(key) => unmatched("key", key, &when.keys),
                None => format!("no key matches {}", globs(&when.keys)),
            }
        }
        Condition::ValueOver => {
            format!("no argument is over {} bytes", when.value_over.unwrap_or_default())
        }
        Condition::ClientAddresses => {
            format!("the client's address is not in {}", list(&when.client_addresses))
        }
        Condition::Databases => {
            format!("database {} is not among {}", context.db, list(&when.databases))
        }
        Condition::Users => unmatched("user", &client.user, &when.users),
        Condition::ClientNames => unmatched("client name", &client.name, &when.client_names),
    }
}
