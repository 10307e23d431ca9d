//! The policy through the real proxy. Redis's own counters say what it ran.

mod cli;
mod conditions;
mod dry_run;
mod reload;
mod sizes;
mod state;

use std::collections::BTreeMap;

use crate::support::{Keyweir, Redis, Value};

/// Rules named `r0`, `r1`…, each with its fields parted by semicolons.
pub fn policy(rules: &[&str]) -> String {
    let rule = |(number, fields): (_, &&str)| {
        format!("[[rule]]\nname = 'r{number}'\n{}\n", fields.replace("; ", "\n"))
    };
    rules.iter().enumerate().map(rule).collect()
}

fn start(rules: &[&str]) -> (Redis, Keyweir) {
    let redis = Redis::start();
    let proxy = Keyweir::with_policy(&redis, &policy(rules));
    (redis, proxy)
}

fn is_blocked(reply: &Value) -> bool {
    reply.is_error() && reply.error().starts_with("ERR keyweir: ")
}

/// An `x` for each reply that is a refusal, and a dot for any other.
fn marks(replies: &[Value]) -> String {
    replies.iter().map(|reply| if is_blocked(reply) { 'x' } else { '.' }).collect()
}

/// How often Redis ran each command, without those that watch it.
fn commands_run(redis: &Redis) -> BTreeMap<String, u64> {
    let stats = redis.run("INFO commandstats");
    let names =
        stats.text().lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split(':').next());
    let names =
        names.filter(|name| !["info", "ping", "config"].iter().any(|own| name.starts_with(own)));
    names.map(|name| (name.to_owned(), redis.calls(name))).collect()
}
