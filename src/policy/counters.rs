//! What a rule has done: counts, recent examples, and lines in the log.
//!
//! Every match is counted. Only a few each second become examples, and fewer are logged, so a rule
//! that matches every request takes no lock for most of them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Action, Definition, Fallback};
use crate::client::Client;
use crate::clock::Moment;
use crate::key::Naming;
use crate::rate::{Bucket, Rate};

const EXAMPLES: usize = 10;
const EXAMPLE_RATE: Rate = Rate::new(20, Duration::from_secs(1));
const LOG_RATE: Rate = Rate::new(5, Duration::from_secs(60));

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleReport {
    pub name: String,
    pub action: Action,
    pub dry_run: bool,
    pub matches: u64,
    /// Requests that got as far as `elements_over`, and whose size was not known.
    pub undecided: u64,
    /// Every reason for a `scan`; none for another action.
    pub fallbacks: Vec<(Fallback, u64)>,
    /// Newest first.
    pub examples: Vec<Example>,
}

/// A request that matched. Names are raw: show them through [`Naming`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    pub at: Moment,
    pub db: u32,
    pub command: String,
    /// The key that matched, shortened, or the pattern of KEYS.
    pub key: Option<Vec<u8>>,
    pub client: Arc<Client>,
    /// The size or rate with its limit, or why a scan fell back.
    pub measured: Option<String>,
}

impl Example {
    fn repeats(&self, other: &Self) -> bool {
        (self.db, &self.command, &self.key, &self.client)
            == (other.db, &other.command, &other.key, &other.client)
    }
}

/// What an example shows. Each kind has its own limit, so that a scan's many matches do not crowd
/// out its few fallbacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    Match,
    Fallback,
}

#[derive(Debug, Default)]
pub(super) struct RuleCounters {
    matches: AtomicU64,
    undecided: AtomicU64,
    fallbacks: [AtomicU64; Fallback::ALL.len()],
    examples: Mutex<VecDeque<Example>>,
    example_buckets: [Bucket; 2],
    log_buckets: [Bucket; 2],
}

impl RuleCounters {
    pub fn count_match(&self) {
        self.matches.fetch_add(1, Relaxed);
    }

    pub fn count_undecided(&self) {
        self.undecided.fetch_add(1, Relaxed);
    }

    pub fn count_fallback(&self, reason: Fallback) {
        self.fallbacks[reason as usize].fetch_add(1, Relaxed);
    }

    /// Keeps and logs an example, as far as the rates allow.
    pub fn record_example(
        &self,
        event: Event,
        now: Moment,
        rule: &Definition,
        naming: Option<&Naming>,
        example: impl FnOnce() -> Example,
    ) {
        if !self.example_buckets[event as usize].admits(EXAMPLE_RATE, now) {
            return;
        }
        let example = example();
        if let Some(naming) = naming
            && self.log_buckets[event as usize].admits(LOG_RATE, now)
        {
            self.log(event, rule, naming, &example);
        }
        let mut examples = self.examples.lock();
        examples.retain(|earlier| !earlier.repeats(&example));
        examples.truncate(EXAMPLES - 1);
        examples.push_front(example);
    }

    fn log(&self, event: Event, rule: &Definition, naming: &Naming, example: &Example) {
        let Client { address, user, name, .. } = &*example.client;
        macro_rules! log {
            ($level:ident, $message:literal) => {
                tracing::$level!(
                    rule = rule.name.as_str(),
                    action = rule.action.as_str(),
                    dry_run = rule.dry_run,
                    command = example.command.as_str(),
                    db = example.db,
                    key = example.key.as_deref().map(|key| naming.key(key)),
                    user = naming.client(user),
                    client_name = (!name.is_empty()).then(|| naming.client(name)),
                    client_address = address.map(tracing::field::display),
                    measured = example.measured.as_deref(),
                    matches = self.matches.load(Relaxed),
                    $message
                )
            };
        }
        match (event, rule.action) {
            (Event::Fallback, _) if rule.falls_back_to_block => {
                log!(warn, "scan fell back; blocked")
            }
            (Event::Fallback, _) => log!(info, "scan fell back; forwarded"),
            (Event::Match, Action::Allow) if rule.ends_search() => log!(debug, "rule matched"),
            (Event::Match, _) if rule.dry_run => log!(info, "dry run matched"),
            (Event::Match, Action::Block) => log!(warn, "request blocked"),
            (Event::Match, Action::Allow | Action::Scan | Action::Unlink) => {
                log!(info, "rule matched")
            }
        }
    }

    pub fn report(&self, rule: &Definition) -> RuleReport {
        let reasons = Fallback::ALL.into_iter().filter(|_| rule.action.scans());
        RuleReport {
            name: rule.name.clone(),
            action: rule.action,
            dry_run: rule.dry_run,
            matches: self.matches.load(Relaxed),
            undecided: self.undecided.load(Relaxed),
            fallbacks: reasons
                .map(|why| (why, self.fallbacks[why as usize].load(Relaxed)))
                .collect(),
            examples: self.examples.lock().iter().cloned().collect(),
        }
    }
}
