//! A rule in force: its definition, together with its rate bucket and its counters.
//!
//! A reload makes new rules. Each takes over the bucket and the counters of the old rule with the
//! same name, so that editing a file neither resets a limit nor loses a count.

use std::fmt;
use std::sync::Arc;

use siphasher::sip::SipHasher13;

use super::commands::has_subject;
use super::counters::{Event, Example, RuleCounters, RuleReport};
use super::definition::RatePer;
use super::{
    Action, CompletedRequest, ConnectionRates, Definition, Fallback, RequestContext, Stage,
};
use crate::clock::Moment;
use crate::key::{self, Naming};
use crate::rate::{Bucket, KeyedBuckets, Rate};

/// What all rules share, from one policy to the next.
#[derive(Debug, Default)]
pub(super) struct SharedState {
    pub buckets: KeyedBuckets,
    /// Masks names for the log. Without it nothing is logged.
    pub naming: Option<Naming>,
}

/// What the session must do with a request.
#[derive(Clone, Debug)]
pub enum Verdict {
    Forward,
    /// The error's text, which starts with `ERR keyweir: `.
    Block(String),
    Scan(Arc<Rule>),
    Unlink,
}

/// By how much a request is over a rule's limits. Each pair is a measured figure and its limit.
#[derive(Clone, Copy, Debug, Default)]
struct Excess {
    elements: Option<(u64, u64)>,
    bytes: Option<(u64, u64)>,
    rate: Option<(Rate, Rate)>,
}

impl Excess {
    fn describe(self) -> Option<String> {
        let parts = [
            self.elements.map(|(found, limit)| format!("{found} elements, limit {limit}")),
            self.bytes.map(|(found, limit)| format!("an argument of {found} bytes, limit {limit}")),
            self.rate.map(|(found, limit)| format!("a rate of {found}, limit {limit}")),
        ];
        parts.into_iter().flatten().reduce(|text, part| text + "; " + &part)
    }
}

pub struct Rule {
    pub(super) definition: Definition,
    /// A hash of the name alone, so that the rule's buckets survive any other change to it.
    id: u64,
    bucket: Arc<Bucket>,
    counters: Arc<RuleCounters>,
    shared: Arc<SharedState>,
}

impl Rule {
    pub(super) fn new(
        definition: Definition,
        shared: &Arc<SharedState>,
        same_name: Option<&Self>,
    ) -> Self {
        // Matches that a dry run counted must not show as refusals once the rule is enforced.
        let effect = |rule: &Definition| (rule.action, rule.dry_run);
        let same_effect = same_name.filter(|rule| effect(&rule.definition) == effect(&definition));
        Self {
            id: SipHasher13::new().hash(definition.name.as_bytes()),
            bucket: same_name.map(|rule| Arc::clone(&rule.bucket)).unwrap_or_default(),
            counters: same_effect.map(|rule| Arc::clone(&rule.counters)).unwrap_or_default(),
            shared: Arc::clone(shared),
            definition,
        }
    }

    pub fn allows_changes(&self) -> bool {
        self.definition.allow_changes
    }

    pub(super) fn report(&self) -> RuleReport {
        self.counters.report(&self.definition)
    }

    /// Returns `None` if the search goes on to the next rule.
    pub(super) fn evaluate(
        self: &Arc<Self>,
        context: &RequestContext,
        rates: &mut ConnectionRates,
        deferred_rules: &mut dyn FnMut(&Arc<Rule>),
    ) -> Option<Verdict> {
        let rule = &self.definition;
        let is_end = context.stage == Stage::End;
        if rule.conditions.failed_condition(context).is_some()
            || (is_end && rule.rate_over.is_some())
        {
            return None;
        }
        let mut excess = Excess::default();
        match (rule.elements_over, context.elements) {
            (None, _) => {}
            (Some(limit), Some(found)) if found > limit => excess.elements = Some((found, limit)),
            (Some(_), Some(_)) => return None,
            (Some(_), None) => {
                match (is_end, rule.dry_run) {
                    (true, _) => {}
                    (false, true) => deferred_rules(self),
                    (false, false) => self.counters.count_undecided(),
                }
                return None;
            }
        }
        let mut key = rule.conditions.matching_keys(context).next();
        if let Some((limit, per)) = rule.rate_over {
            let over = |bucket: &Bucket| bucket.take(limit, context.now).err();
            let found = match per {
                RatePer::Connection => over(rates.bucket(self.id, context.now)),
                // A dry run never waits to learn whether the client is logged in. It assumes so,
                // or it would miss the first requests of every connection.
                _ if !context.logged_in && !rule.dry_run => None,
                RatePer::Rule => over(&self.bucket),
                RatePer::Key => rule.conditions.matching_keys(context).find_map(|name| {
                    key = Some(name);
                    over(self.key_bucket(context.db, name))
                }),
            };
            excess.rate = Some((found?, limit));
        }
        excess.bytes =
            rule.conditions.value_over.map(|limit| (context.request.largest_arg() as u64, limit));
        if !is_end || (rule.action.refuses() && !rates.has_matched_start(self.id)) {
            self.counters.count_match();
            self.record_example(Event::Match, context.now, || {
                self.example(context, key, excess.describe())
            });
        }
        if context.stage == Stage::Start && rule.dry_run {
            rates.note_matched_start(self.id);
        }
        rule.ends_search().then(|| match rule.action {
            Action::Allow => Verdict::Forward,
            Action::Block => Verdict::Block(self.refusal(context, excess.describe())),
            // Redis already has the start of the request, so it is too late to replace it.
            Action::Scan | Action::Unlink if is_end => Verdict::Forward,
            Action::Scan => Verdict::Scan(Arc::clone(self)),
            Action::Unlink => Verdict::Unlink,
        })
    }

    /// Counts a scan's fallback, and gives the verdict that replaces it: `Forward` or `Block`.
    pub fn fall_back(&self, context: &RequestContext, reason: Fallback) -> Verdict {
        let rule = &self.definition;
        let cause = || {
            let size =
                context.elements.map(|found| format!("{found} elements; ")).unwrap_or_default();
            Some(format!("{size}it could not be scanned, because {}", reason.cause()))
        };
        self.counters.count_fallback(reason);
        let key = rule.conditions.matching_keys(context).next();
        self.record_example(Event::Fallback, context.now, || self.example(context, key, cause()));
        if rule.falls_back_to_block {
            Verdict::Block(self.refusal(context, cause()))
        } else {
            Verdict::Forward
        }
    }

    /// Finishes a dry run that [`super::Policy::evaluate`] deferred until the size was known.
    /// `rates` are those of the request's connection.
    pub fn evaluate_deferred(&self, call: &CompletedRequest, rates: &mut ConnectionRates) {
        self.finish_dry_run(call, Some(rates));
    }

    /// As [`Rule::evaluate_deferred`], for a caller that lacks the connection's rate buckets.
    pub fn evaluate_completed(&self, call: &CompletedRequest) {
        self.finish_dry_run(call, None);
    }

    fn finish_dry_run(&self, call: &CompletedRequest, rates: Option<&mut ConnectionRates>) {
        let Some((found, limit)) = call.elements.zip(self.definition.elements_over) else {
            return self.counters.count_undecided();
        };
        if found <= limit {
            return;
        }
        let mut excess = Excess { elements: Some((found, limit)), ..Excess::default() };
        if let Some((limit, per)) = self.definition.rate_over {
            let bucket = match per {
                RatePer::Rule => &self.bucket,
                RatePer::Key => self.key_bucket(call.db, call.key.unwrap_or_default()),
                RatePer::Connection => match rates {
                    Some(rates) => rates.bucket(self.id, call.now),
                    None => self.shared.buckets.bucket((self.id, Arc::as_ptr(call.client))),
                },
            };
            let Err(found) = bucket.take(limit, call.now) else { return };
            excess.rate = Some((found, limit));
        }
        self.counters.count_match();
        self.record_example(Event::Match, call.now, || Example {
            at: call.now,
            db: call.db,
            command: call.command.to_string(),
            key: call.key.map(<[u8]>::to_vec),
            client: Arc::clone(call.client),
            measured: excess.describe(),
        });
    }

    fn key_bucket(&self, db: u32, name: &[u8]) -> &Bucket {
        self.shared.buckets.bucket((self.id, db, key::shorten(name)))
    }

    fn record_example(&self, event: Event, now: Moment, example: impl FnOnce() -> Example) {
        self.counters.record_example(
            event,
            now,
            &self.definition,
            self.shared.naming.as_ref(),
            example,
        );
    }

    fn example(
        &self,
        context: &RequestContext,
        name: Option<&[u8]>,
        measured: Option<String>,
    ) -> Example {
        let rule = &self.definition;
        let asks_keys = !rule.conditions.keys.is_empty() || rule.rate_per() == Some(RatePer::Key);
        // The first argument of a command that the table lacks may be a renamed AUTH's password.
        let name = name.filter(|_| asks_keys || has_subject(context.command));
        Example {
            at: context.now,
            db: context.db,
            command: self.command_name(context),
            key: name.map(|name| key::shorten(name).into_owned()),
            client: Arc::clone(context.client),
            measured,
        }
    }

    /// The name never comes from the request itself, because an unknown command may be a password
    /// that was typed in the wrong place.
    fn command_name(&self, context: &RequestContext) -> String {
        match self.definition.conditions.commands.unlisted(&context.request) {
            Some(unlisted) => unlisted.words.join(" "),
            None if context.command.is_known() => context.command.to_string(),
            None => "unknown command".to_owned(),
        }
    }

    fn refusal(&self, context: &RequestContext, measured: Option<String>) -> String {
        let Definition { name, message, .. } = &self.definition;
        let outcome = "the command did not run";
        let why = match (message, measured) {
            (None, None) => outcome.to_owned(),
            (None, Some(measured)) => format!("{measured}; {outcome}"),
            (Some(message), None) => format!("{message} ({outcome})"),
            (Some(message), Some(measured)) => format!("{message} ({measured}; {outcome})"),
        };
        format!("ERR keyweir: {} blocked by rule '{name}': {why}", self.command_name(context))
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Rule").field(&self.definition.name).finish()
    }
}
