//! What a policy would have done to the requests of a log.
//!
//! A MONITOR log holds no reply and may start in the middle of a connection, so sizes are unknown,
//! and so are users and names. Rules that ask for them match nothing, and a note says so.

use std::sync::Arc;

use ahash::HashMap;

use super::{
    CompletedRequest, ConnectionRates, LivePolicy, PolicyFile, PolicyReport, RequestContext, Stage,
    UnknownIdentity,
};
use crate::client::Client;
use crate::clock::Moment;
use crate::command::Command;
use crate::resp::Request;

/// Past this many connections with rates of their own, all start afresh.
const MAX_CONNECTIONS: usize = 1 << 16;

#[derive(Debug)]
pub struct PolicySimulator {
    policy: LivePolicy,
    rates: HashMap<u64, ConnectionRates>,
    notes: Vec<String>,
}

impl PolicySimulator {
    pub fn new(file: &PolicyFile) -> Self {
        let (mut file, mut notes) = (file.clone(), Vec::new());
        for rule in &mut file.rules {
            let when = &mut rule.conditions;
            let unknown = [
                ("`elements_over`", rule.elements_over.is_some()),
                ("`users`", !when.users.is_empty()),
                ("`client_names`", !when.client_names.is_empty()),
            ];
            let unknown: Vec<_> =
                unknown.iter().filter(|(_, asks)| *asks).map(|(name, _)| *name).collect();
            if !unknown.is_empty() {
                notes.push(format!(
                    "A log cannot decide {} of rule '{}'. Requests that met its other conditions count as undecided.",
                    unknown.join(" or "),
                    rule.name
                ));
                // An unknown size is what makes a rule count a request as undecided and let it by.
                (when.users, when.client_names) = (Vec::new(), Vec::new());
                rule.elements_over = Some(0);
            }
        }
        let policy = LivePolicy::default();
        // Whether a rule has expired depends on the time in the log, not on today's date.
        policy.install(&file, Moment::default());
        Self { policy, rates: HashMap::default(), notes }
    }

    /// Evaluates one request. `connection` is any number that tells its connection from the others.
    pub fn evaluate(
        &mut self,
        connection: u64,
        now: Moment,
        request: &Request,
        client: &Arc<Client>,
        db: u32,
    ) {
        let (policy, command) = (self.policy.current(), Command::of(request));
        if !policy.watches(command) {
            return;
        }
        let context = RequestContext {
            now,
            command,
            request: *request,
            client,
            db,
            unknown: UnknownIdentity::default(),
            elements: None,
            logged_in: true,
            stage: Stage::Whole,
        };
        let completed = CompletedRequest { now, command, key: None, client, db, elements: None };
        let mut rates = self.rates.remove(&connection).unwrap_or_default();
        let mut deferred_rules = Vec::new();
        policy.evaluate(&context, &mut rates, &mut |rule| deferred_rules.push(Arc::clone(rule)));
        deferred_rules.iter().for_each(|rule| rule.evaluate_deferred(&completed, &mut rates));
        if self.rates.len() >= MAX_CONNECTIONS {
            self.rates.clear();
        }
        if !rates.is_idle(now) {
            self.rates.insert(connection, rates);
        }
    }

    pub fn report(&self) -> PolicyReport {
        self.policy.report()
    }

    /// A sentence for each rule with a condition that a log cannot decide.
    pub fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }
}
