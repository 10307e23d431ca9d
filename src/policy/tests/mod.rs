//! The policy as a session sees it. `tests/it` has the same against a real Redis.

mod actions;
mod evaluation;
mod reloading;

use std::sync::Arc;

use super::*;
use crate::client::Client;
use crate::resp::{OwnedRequest, split_inline};

/// Rules named `r0`, `r1`…, each with its fields parted by semicolons.
fn text<S: AsRef<str>>(rules: &[S]) -> String {
    let rule = |(number, fields): (_, &S)| {
        format!("[[rule]]\nname = 'r{number}'\n{}\n", fields.as_ref().replace("; ", "\n"))
    };
    rules.iter().enumerate().map(rule).collect()
}

fn live(rules: &[&str]) -> LivePolicy {
    LivePolicy::from_text(&text(rules)).unwrap()
}

fn case(line: &str) -> Case {
    Case {
        request: OwnedRequest::new(&split_inline(line.as_bytes()).unwrap()),
        client: Arc::new(Client::new(None)),
        db: 0,
        elements: None,
        value_size: None,
        over_rate: false,
    }
}

/// For the verdicts that borrow nothing from the policy.
fn evaluate(live: &LivePolicy, context: &RequestContext) -> Verdict<'static> {
    match live.current().evaluate(context, &mut ConnectionRates::default(), &mut |_| {}).verdict {
        Verdict::Forward => Verdict::Forward,
        Verdict::Block(why) => Verdict::Block(why),
        Verdict::Scan(rule) => Verdict::Scan(rule),
        Verdict::Unlink => Verdict::Unlink,
        other @ (Verdict::Coalesce(_) | Verdict::Cache(_) | Verdict::Lease(_)) => {
            panic!("{other:?}")
        }
    }
}

fn blocks(live: &LivePolicy, line: &str) -> bool {
    matches!(evaluate(live, &case(line).context()), Verdict::Block(_))
}

fn matches(live: &LivePolicy) -> Vec<u64> {
    live.report().rules.iter().map(|rule| rule.matches).collect()
}
