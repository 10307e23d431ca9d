//! A rule in force: its definition, with the buckets and counts that outlive a reload.

use std::fmt;
use std::sync::Arc;

use siphasher::sip::SipHasher13;

use super::commands::has_subject;
use super::counters::{Event, Example, RuleCounters, RuleReport};
use super::definition::RatePer;
use super::{Action, CompletedRequest, Definition, Fallback, RequestContext, Stage, Verdict};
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

/// A connection's own rate buckets. Takes no heap memory until a rule needs one.
#[derive(Debug, Default)]
pub struct ConnectionRates {
    buckets: Vec<(u64, Bucket)>,
    /// The dry runs that matched the start of the latest large request, so that its end does not
    /// count them again.
    counted: Vec<u64>,
}

impl ConnectionRates {
    pub(super) fn start_large_request(&mut self) {
        self.counted.clear();
    }

    /// Whether a new value would do as well.
    pub(super) fn is_idle(&self, now: Moment) -> bool {
        self.buckets.iter().all(|(_, bucket)| bucket.is_full(now))
    }

    fn bucket(&mut self, rule: u64, now: Moment) -> &Bucket {
        let at = self.buckets.iter().position(|(owner, _)| *owner == rule).unwrap_or_else(|| {
            // Rules come and go with reloads.
            self.buckets.retain(|(_, bucket)| !bucket.is_full(now));
            self.buckets.push((rule, Bucket::default()));
            self.buckets.len() - 1
        });
        &self.buckets[at].1
    }
}

/// What was found to be over a rule's limits. Each is a figure and its limit.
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
    /// From the name alone, so that buckets outlive any other change.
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
        // What a dry run would have blocked must not pass for blocked.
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

    /// `None` if the search goes on.
    pub(super) fn evaluate(
        self: &Arc<Self>,
        context: &RequestContext,
        rates: &mut ConnectionRates,
        deferred_rules: &mut dyn FnMut(&Arc<Rule>),
    ) -> Option<Verdict> {
        let rule = &self.definition;
        let is_end = context.stage == Stage::End;
        if rule.failed_condition(context).is_some() || (is_end && rule.rate_over.is_some()) {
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
        let mut key = rule.matching_keys(context).next();
        if let Some((limit, per)) = rule.rate_over {
            let over = |bucket: &Bucket| bucket.take(limit, context.now).err();
            let found = match per {
                RatePer::Connection => over(rates.bucket(self.id, context.now)),
                // A dry run may not ask, and would miss each connection's first requests.
                _ if !context.logged_in && !rule.dry_run => None,
                RatePer::Rule => over(&self.bucket),
                RatePer::Key => rule.matching_keys(context).find_map(|name| {
                    key = Some(name);
                    over(self.key_bucket(context.db, name))
                }),
            };
            excess.rate = Some((found?, limit));
        }
        excess.bytes =
            rule.conditions.value_over.map(|limit| (context.request.largest_arg() as u64, limit));
        if !is_end || (rule.action == Action::Block && !rates.counted.contains(&self.id)) {
            self.counters.count_match();
            self.record_example(Event::Match, context.now, || {
                self.example(context, key, excess.describe())
            });
        }
        if context.stage == Stage::Start && rule.dry_run {
            rates.counted.push(self.id);
        }
        rule.ends_search().then(|| match rule.action {
            Action::Block => Verdict::Block(self.refusal(context, excess.describe())),
            Action::Scan if !is_end => Verdict::Scan(Arc::clone(self)),
            Action::Unlink if !is_end => Verdict::Unlink,
            _ => Verdict::Forward,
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
        let key = rule.matching_keys(context).next();
        self.record_example(Event::Fallback, context.now, || self.example(context, key, cause()));
        if rule.falls_back_to_block {
            Verdict::Block(self.refusal(context, cause()))
        } else {
            Verdict::Forward
        }
    }

    /// Finishes a dry run that [`super::Policy::evaluate`] put off until the reply showed the size.
    pub fn evaluate_completed(&self, call: &CompletedRequest) {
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
                // The connection's own buckets are not at hand, but its `Client` is its own too.
                RatePer::Connection => {
                    self.shared.buckets.bucket((self.id, Arc::as_ptr(call.client)))
                }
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

    /// Never the request's own bytes: an unknown name may be a password typed in the wrong place.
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
