//! A rule in force: its definition, together with its rate bucket and its counters.
//!
//! A reload makes new rules. Each takes over the bucket and the counters of the old rule with the
//! same name, so that editing a file neither resets a limit nor loses a count.

use std::fmt;
use std::sync::Arc;

use siphasher::sip::SipHasher13;

use super::commands::{has_one_key, has_subject};
use super::conditions::subjects;
use super::counters::{RuleCounters, RuleReport};
use super::definition::RatePer;
use super::examples::{self, BIG_BYTES, BIG_ELEMENTS, Event, Example, is_general_pattern};
use super::refusal::{Excess, command_name, refusal};
use super::{
    Action, CompletedRequest, ConnectionRates, Definition, Fallback, RequestContext, Stage,
};
use crate::command::Command;
use crate::key::{self, Naming};
use crate::rate::{Bucket, KeyedBuckets};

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

    /// Whether a scan that cannot keep its promise is refused, and not forwarded.
    pub fn refuses_on_fallback(&self) -> bool {
        self.definition.falls_back_to_block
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
            self.record_example(Event::Match, context, key, || excess.describe());
        }
        if context.stage == Stage::Start && rule.dry_run {
            rates.note_matched_start(self.id);
        }
        rule.ends_search().then(|| match rule.action {
            Action::Allow => Verdict::Forward,
            Action::Block => Verdict::Block(refusal(rule, context, excess.describe_to_client())),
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
        self.record_example(Event::Fallback, context, key, cause);
        if rule.falls_back_to_block {
            Verdict::Block(refusal(rule, context, cause()))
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
        let is_rare = call.key.is_some_and(|key| {
            self.is_rare(call.command, key, (call.elements, 0), || has_one_key(call.command))
        });
        if self.counters.examples.admits(Event::Match, is_rare, call.now) {
            let example = Example {
                at: call.now,
                db: call.db,
                command: call.command.to_string(),
                key: call.key.map(<[u8]>::to_vec),
                is_rare,
                script: None,
                client: Arc::clone(call.client),
                measured: excess.describe(),
            };
            self.keep_and_log(Event::Match, example);
        }
    }

    fn key_bucket(&self, db: u32, name: &[u8]) -> &Bucket {
        self.shared.buckets.bucket((self.id, db, key::shorten(name)))
    }

    /// Keeps the request as an example and logs it, as far as the limits on those allow.
    fn record_example(
        &self,
        event: Event,
        context: &RequestContext,
        key: Option<&[u8]>,
        measured: impl FnOnce() -> Option<String>,
    ) {
        let (rule, command) = (&self.definition, context.command);
        let asks_keys = !rule.conditions.keys.is_empty() || rule.rate_per() == Some(RatePer::Key);
        // The first argument of a command that the table lacks may be a renamed AUTH's password.
        let key = key.filter(|_| asks_keys || has_subject(command));
        let is_rare = key.is_some_and(|key| {
            let has_one_key = || subjects(context).nth(1).is_none();
            let size = (context.elements, context.request.largest_arg());
            self.is_rare(command, key, size, has_one_key)
        });
        if self.counters.examples.admits(event, is_rare, context.now) {
            let example = Example {
                at: context.now,
                db: context.db,
                command: command_name(rule, context),
                key: key.map(|key| key::shorten(key).into_owned()),
                is_rare,
                script: command.script(&context.request).map(|name| name.as_bytes().to_vec()),
                client: Arc::clone(context.client),
                measured: measured(),
            };
            self.keep_and_log(event, example);
        }
    }

    /// Counts a use of the key, and says whether it is neither big nor in repeated use. The size is
    /// that of the whole request, so it says nothing about one key among several.
    fn is_rare(
        &self,
        command: Command,
        key: &[u8],
        (elements, bytes): (Option<u64>, usize),
        has_one_key: impl FnOnce() -> bool,
    ) -> bool {
        if self.counters.examples.count_use(key) {
            return false;
        }
        if command.name() == "keys" {
            return !is_general_pattern(key);
        }
        let is_big = elements >= Some(BIG_ELEMENTS) || (bytes >= BIG_BYTES && bytes > key.len());
        !(is_big && !command.runs_script() && has_one_key())
    }

    fn keep_and_log(&self, event: Event, example: Example) {
        if let Some(naming) = &self.shared.naming
            && self.counters.examples.admits_to_log(event, &example)
        {
            examples::log(event, &self.definition, self.counters.matches(), &example, naming);
        }
        self.counters.examples.keep(example);
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Rule").field(&self.definition.name).finish()
    }
}
