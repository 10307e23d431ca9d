//! The policy in force, and its replacement when the file changes.
//!
//! Workers read the current policy without a lock. A reload builds a whole new policy and swaps it
//! in, so no request is evaluated by half of one file and half of another.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::rule::SharedState;
use super::{Definition, Policy, PolicyFile, Rejected, Rule, RuleReport, file};
use crate::clock::Moment;
use crate::key::Naming;

/// How often to call [`LivePolicy::poll`].
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A half-written file may well be valid TOML, so this many polls in a row must read the same text.
const AGREEING_POLLS: u32 = 2;

/// `generator > policy.toml` leaves the file empty until the generator writes its output.
const AGREEING_POLLS_IF_EMPTY: u32 = 7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyReport {
    /// `None` without a policy.
    pub hash: Option<String>,
    pub last_reload_successful: bool,
    /// Why the last reload failed, in one line.
    pub last_error: Option<String>,
    pub reloads: u64,
    pub reload_failures: u64,
    /// When the last reload succeeded or failed.
    pub reloaded_at: Option<Moment>,
    /// In the file's order, whether or not they have matched.
    pub rules: Vec<RuleReport>,
}

/// The policy in force, and the state that outlives a reload.
#[derive(Debug, Default)]
pub struct LivePolicy {
    current: ArcSwap<Policy>,
    shared: Arc<SharedState>,
    /// Locked for a whole reload, so that an older file never replaces a newer one.
    watch: Mutex<Option<WatchedFile>>,
    /// It has its own lock, so that a report never waits for the disk.
    status: Mutex<Status>,
}

#[derive(Debug)]
struct WatchedFile {
    path: PathBuf,
    /// What was last loaded or rejected.
    last_read: Result<String, Rejected>,
    /// What the latest polls read in its place, and how many of them.
    pending: Option<(Result<String, Rejected>, u32)>,
}

#[derive(Debug, Default)]
struct Status {
    last_error: Option<String>,
    reloads: u64,
    failures: u64,
    reloaded_at: Option<Moment>,
}

impl LivePolicy {
    /// A policy without a file. It logs nothing.
    pub fn from_text(text: &str) -> Result<Self, Rejected> {
        let live = Self::default();
        live.install(&PolicyFile::parse("policy", text)?, Moment::now());
        Ok(live)
    }

    /// Reads the file, and runs its tests. `naming` masks the keys in the log.
    pub fn load(path: &Path, naming: Naming) -> Result<Self, Rejected> {
        let text = file::read_text(path)?;
        let file = PolicyFile::parse(&path.to_string_lossy(), &text)?;
        // A pipe is empty when it is read again, which would pass for a policy without rules.
        let watch = WatchedFile { path: path.into(), last_read: Ok(text), pending: None };
        let live = Self {
            shared: Arc::new(SharedState { naming: Some(naming), ..SharedState::default() }),
            watch: Mutex::new(path.is_file().then_some(watch)),
            ..Self::default()
        };
        live.install(&file, Moment::now());
        log_loaded(&file, "policy loaded");
        Ok(live)
    }

    /// Takes no lock. Sessions call it once for each batch of requests.
    #[inline]
    pub fn current(&self) -> Guard<Arc<Policy>> {
        self.current.load()
    }

    /// Reads the file now, and logs the outcome. A bad one leaves the policy as it is. Blocks.
    pub fn reload(&self) {
        if let Some(watch) = &mut *self.watch.lock() {
            self.apply(watch, file::read_text(&watch.path));
        }
    }

    /// Reloads a file that has changed, once it has stopped changing. Blocks.
    ///
    /// It compares content, since a ConfigMap is updated by swapping a symlink further up the path.
    pub fn poll(&self) {
        self.retire_expired_rules(Moment::now());
        let Some(watch) = &mut *self.watch.lock() else { return };
        let read = file::read_text(&watch.path);
        let earlier = watch.pending.take().filter(|(earlier, _)| *earlier == read);
        if read == watch.last_read {
            return;
        }
        let polls = earlier.map_or(0, |(_, polls)| polls) + 1;
        let is_empty = read.as_ref().is_ok_and(|text| text.trim().is_empty());
        if polls < if is_empty { AGREEING_POLLS_IF_EMPTY } else { AGREEING_POLLS } {
            watch.pending = Some((read, polls));
        } else {
            self.apply(watch, read);
        }
    }

    fn apply(&self, watch: &mut WatchedFile, read: Result<String, Rejected>) {
        let path = watch.path.to_string_lossy();
        let parsed = read.clone().and_then(|text| PolicyFile::parse(&path, &text));
        (watch.last_read, watch.pending) = (read, None);
        if let Ok(file) = &parsed {
            self.install(file, Moment::now());
        }
        {
            let mut status = self.status.lock();
            status.last_error = parsed.as_ref().err().map(|error| error.summary().to_owned());
            status.reloads += u64::from(parsed.is_ok());
            status.failures += u64::from(parsed.is_err());
            status.reloaded_at = Some(Moment::now());
        }
        match parsed {
            Ok(file) => log_loaded(&file, "policy reloaded"),
            Err(error) => {
                tracing::error!(
                    "policy not reloaded; the last good one stays: {}",
                    error.summary()
                );
            }
        }
    }

    pub(super) fn install(&self, file: &PolicyFile, now: Moment) {
        self.replace(file.rules(), Some(file.hash().to_owned()), now);
    }

    fn replace(&self, rules: &[Definition], hash: Option<String>, now: Moment) {
        let policy = Policy::new(rules, hash, &self.shared, Some(&self.current()), now);
        self.current.store(Arc::new(policy));
    }

    /// Logs each rule that has newly expired, and rebuilds the policy so that it costs nothing.
    ///
    /// Such a rule has already stopped matching, because every evaluation compares the time.
    pub(super) fn retire_expired_rules(&self, now: Moment) {
        let _no_reload_meanwhile = self.watch.lock();
        let policy = self.current.load_full();
        let Some(first) = policy.next_expiry.filter(|&first| first <= now) else { return };
        let rules: Vec<_> = policy.rules().map(|rule| rule.definition.clone()).collect();
        self.replace(&rules, policy.hash.clone(), now);
        for rule in
            rules.iter().filter(|rule| rule.has_expired(now) && rule.expires() >= Some(first))
        {
            tracing::warn!(rule = rule.name.as_str(), "rule expired; it no longer matches");
        }
    }

    pub fn report(&self) -> PolicyReport {
        let (status, policy) = (self.status.lock(), self.current.load_full());
        PolicyReport {
            hash: policy.hash.clone(),
            last_reload_successful: status.last_error.is_none(),
            last_error: status.last_error.clone(),
            reloads: status.reloads,
            reload_failures: status.failures,
            reloaded_at: status.reloaded_at,
            rules: policy.rules().map(Rule::report).collect(),
        }
    }
}

fn log_loaded(file: &PolicyFile, message: &str) {
    file.warning_lines().for_each(|line| tracing::warn!("policy: {line}"));
    let rules = file.rules();
    let dry_runs = rules.iter().filter(|rule| rule.dry_run).count();
    tracing::info!(hash = file.hash(), rules = rules.len(), dry_runs, "{message}");
}
