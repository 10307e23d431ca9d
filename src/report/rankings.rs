//! The columns and details of each list of an [`Overview`].

use std::collections::HashSet;

use super::figure::{self, bytes, count, latency, percent, rate};
use super::parts::{busiest, clients_fact, commands_fact};
use super::summary::miss_share;
use super::table::{Cell, Fact, Row, Table};
use crate::overview::{
    BigKey, Client, ClientShare, Command, Finding, Group, Heavy, HotKey, Load, Overview, Rule,
    RuleExample, Script, Who,
};

/// The one table whose figures do not cover the window.
pub const RULES_PERIOD: &str = "Counts run from when each rule was loaded, whatever the window.";

/// An item that is in several of the joined lists gets one row.
fn table<'a, T: 'a>(items: impl IntoIterator<Item = &'a T>, row: impl Fn(&T) -> Row) -> Table {
    let mut seen = HashSet::new();
    Table { rows: items.into_iter().map(row).filter(|row| seen.insert(row.id.clone())).collect() }
}

pub fn findings(overview: &Overview) -> Table {
    table(&overview.findings, finding)
}

pub(super) fn finding(finding: &Finding) -> Row {
    let Finding { kind, subject, db, .. } = finding;
    let since = finding.since.map(figure::date_and_time);
    Row {
        id: format!("{kind:?} {db:?} {subject}"),
        cells: vec![
            ("Subject", Cell::text(subject)),
            ("Severity", Cell::text(finding.severity.as_str())),
            ("Finding", Cell::text(&figure::words(kind.as_str()))),
            ("Handled by", Cell::text_if_any(finding.handled_by.as_deref())),
            ("Client", busiest(&finding.clients, None)),
            ("Since", Cell::time(finding.since)),
        ],
        facts: vec![
            Fact::new("Evidence", [finding.evidence.clone()]),
            Fact::new("Policy", finding.handling.clone()),
            Fact::new("Database", db.filter(|db| *db != 0).map(|db| db.to_string())),
            clients_fact(&finding.clients, None),
            Fact::new("Since", since.map(|(_, time)| time + " UTC")),
            Fact::new("Advice", [finding.advice.clone()]),
        ],
        rule: finding.rule.clone(),
    }
}

pub fn hot_keys<'a>(keys: impl IntoIterator<Item = &'a HotKey>) -> Table {
    table(keys, |key| Row {
        id: format!("{} {}", key.db, key.key),
        cells: vec![
            ("Key", Cell::text(&key.key)),
            ("DB", database(key.db)),
            ("Req/s", Cell::figure(Some(key.requests_per_second), rate)),
            ("Bytes/s", Cell::figure(key.bytes_out.and(Some(key.bytes_per_second)), bytes)),
            ("In", Cell::whole(key.bytes_out.is_none().then_some(key.bytes_in), bytes).or_none()),
            ("Time", redis_time(key.load)),
            ("Client", busiest(&key.clients, key.other_clients)),
            ("Refused", refused(key.load)),
            ("Bound", error_bound(key.error_bound)),
            ("Requests", Cell::whole(key.requests, count)),
            ("To Redis", reached_redis(key.load)),
            ("Writes", Cell::whole(key.writes, count)),
            ("Misses", Cell::whole(key.misses, count)),
            ("Since", Cell::time(key.since)),
            ("Node", Cell::text_if_any(key.node.as_deref())),
            ("Slot", slot(key.slot)),
        ],
        facts: vec![
            Fact::new("Group", key.group.clone()),
            clients_fact(&key.clients, key.other_clients),
            commands_fact(&key.commands, key.other_commands),
        ],
        rule: None,
    })
}

pub fn big_keys<'a>(keys: impl IntoIterator<Item = &'a BigKey>) -> Table {
    let elements = |key: &BigKey| -> fn(f64) -> String {
        if key.elements_estimated { |number| format!("~{}", count(number)) } else { count }
    };
    let ttl = |seconds| if seconds < 0.0 { "none".to_owned() } else { figure::span(seconds) };
    table(keys, |key| Row {
        id: format!("{} {}", key.db, key.key),
        cells: vec![
            ("Key", Cell::text(&key.key)),
            ("DB", database(key.db)),
            ("Size", Cell::whole(key.bytes, bytes)),
            ("Elements", Cell::whole(key.elements, elements(key)).or_none()),
            ("Type", Cell::text_if_any(key.kind.as_deref())),
            ("TTL", Cell::figure(key.ttl_seconds.map(|ttl| ttl as f64), ttl).or_none()),
            ("Client", busiest(&key.clients, key.other_clients)),
            ("Command", Cell::text_if_any(key.command.as_deref().map(figure::command).as_deref())),
            ("Node", Cell::text_if_any(key.node.as_deref())),
            ("Seen", Cell::time(key.last_seen)),
            ("Slot", slot(key.slot)),
        ],
        facts: vec![clients_fact(&key.clients, key.other_clients)],
        rule: None,
    })
}

pub fn heavy(overview: &Overview) -> Table {
    table(&overview.heavy, |heavy: &Heavy| {
        let operation = operation(&heavy.command, &[&heavy.script, &heavy.key, &heavy.pattern]);
        let handling = Some(heavy.handling.as_str()).filter(|handling| *handling != "forwarded");
        let client = [ClientShare { who: heavy.client.clone(), requests: None }];
        Row {
            id: format!("{} {operation} {handling:?} {:?}", heavy.db, heavy.client),
            cells: vec![
                ("Operation", Cell::text(&operation)),
                ("DB", database(heavy.db)),
                ("Latency", Cell::whole(heavy.latency_microseconds, latency)),
                ("Client", busiest(&client, None)),
                ("Reply", Cell::whole(heavy.bytes_out, bytes)),
                ("Handling", Cell::text_if_any(handling)),
                ("Last", Cell::time(Some(heavy.at))),
                ("Times", Cell::whole(heavy.count, count)),
                ("Elements", Cell::whole(heavy.elements, count).or_none()),
                ("Request", Cell::whole(heavy.bytes_in, bytes)),
            ],
            facts: vec![clients_fact(&client, None)],
            rule: None,
        }
    })
}

/// The groups of both rankings, in one table.
pub fn groups(overview: &Overview) -> Table {
    listed_groups(overview.groups.iter().chain(&overview.groups_by_time))
}

/// A survey counts a group's keys, and the traffic counts its requests.
pub fn listed_groups<'a>(groups: impl IntoIterator<Item = &'a Group>) -> Table {
    table(
        groups,
        |group| if group.keys.is_some() { stored_group(group) } else { used_group(group) },
    )
}

fn used_group(group: &Group) -> Row {
    let missed = Cell::figure(miss_share(group.hits, group.misses), percent);
    Row {
        id: group.group.clone(),
        cells: vec![
            ("Group", Cell::text(&group.group)),
            ("Requests", Cell::whole(group.requests, count)),
            ("Bound", error_bound(group.error_bound)),
            ("Time", redis_time(group.load)),
            ("Missed", if group.misses.is_some() { missed.or_none() } else { missed }),
            ("Client", busiest(&group.clients, group.other_clients)),
            ("Refused", refused(group.load)),
            ("Out", Cell::whole(group.bytes_out, bytes)),
            ("In", Cell::whole(group.bytes_in, bytes)),
            ("To Redis", reached_redis(group.load)),
            ("Hits", Cell::whole(group.hits, count)),
            ("Misses", Cell::whole(group.misses, count)),
        ],
        facts: vec![
            clients_fact(&group.clients, group.other_clients),
            commands_fact(&group.commands, group.other_commands),
        ],
        rule: None,
    }
}

fn stored_group(group: &Group) -> Row {
    let counts = group.keys_without_ttl.zip(group.keys);
    let lasting = counts.map(|(lasting, all)| lasting as f64 / all.max(1) as f64);
    Row {
        id: group.group.clone(),
        cells: vec![
            ("Group", Cell::text(&group.group)),
            ("Keys", Cell::whole(group.keys, count)),
            ("Memory", Cell::whole(group.memory_bytes, bytes)),
            ("Without TTL", Cell::figure(lasting, percent)),
        ],
        ..Row::default()
    }
}

pub fn clients(overview: &Overview) -> Table {
    table(&overview.clients, |client: &Client| {
        let (who, load) = (&client.who, client.load);
        // The process has a column of its own, unless it is all that the client is known by.
        let process = who.name.as_ref().and(who.process.as_deref());
        let own = who.process.clone().filter(|_| process.is_none());
        let name = figure::client(&Who { process: own, pid: None, ..who.clone() });
        Row {
            id: format!("{who:?}"),
            cells: vec![
                ("Client", Cell::text(&name).standing_for(&figure::client(who))),
                ("Req/s", Cell::figure(Some(client.requests_per_second), rate)),
                ("Bound", error_bound(client.error_bound)),
                ("Time", redis_time(load)),
                ("Refused", refused(load)),
                ("Process", Cell::text_if_any(process)),
                ("PID", Cell::whole(who.pid.map(u64::from), |pid| pid.to_string()).or_none()),
                ("Out", Cell::whole(client.bytes_out, bytes)),
                ("In", Cell::whole(client.bytes_in, bytes)),
                ("Errors", Cell::whole(client.errors, count)),
                ("Requests", Cell::whole(client.requests, count)),
                ("To Redis", reached_redis(load)),
            ],
            facts: vec![commands_fact(&client.commands, client.other_commands)],
            rule: None,
        }
    })
}

pub fn scripts(overview: &Overview) -> Table {
    table(&overview.scripts, |script: &Script| Row {
        id: script.script.clone(),
        cells: vec![
            ("Script", Cell::text(&script.script)),
            ("Time", redis_time(script.load)),
            ("Calls", Cell::whole(script.requests, count)),
            ("Client", busiest(&script.clients, script.other_clients)),
            ("Refused", refused(script.load)),
            ("Errors", Cell::whole(script.errors, count).dull_if_zero()),
            ("Longest", Cell::whole(script.longest_microseconds, figure::redis_time).or_none()),
            ("Key", Cell::text_if_any(script.keys.first().map(String::as_str))),
            ("Last", Cell::time(Some(script.last_seen))),
        ],
        facts: vec![
            Fact::new("Key", script.keys.clone()),
            clients_fact(&script.clients, script.other_clients),
        ],
        rule: None,
    })
}

pub fn commands(overview: &Overview) -> Table {
    table(&overview.commands, |command: &Command| {
        let (time, reply) = (command.latency_microseconds, command.reply_bytes);
        Row {
            id: command.command.clone(),
            cells: vec![
                ("Command", Cell::text(&figure::command(&command.command))),
                ("Req/s", Cell::figure(Some(command.requests_per_second), rate)),
                ("Time", redis_time(command.load)),
                ("Refused", refused(command.load)),
                ("Errors", Cell::whole(command.errors, count)),
                ("p50", Cell::whole(time.map(|time| time.p50), latency)),
                ("p99", Cell::whole(time.map(|time| time.p99), latency)),
                ("Slowest", Cell::whole(time.map(|time| time.max), latency)),
                ("Requests", Cell::whole(command.requests, count)),
                ("Out", Cell::whole(command.bytes_out, bytes)),
                ("In", Cell::whole(command.bytes_in, bytes)),
                ("Top reply", Cell::whole(reply.map(|reply| reply.max), bytes)),
            ],
            ..Row::default()
        }
    })
}

pub fn rules(overview: &Overview) -> Table {
    let example = |example: &RuleExample| {
        let (_, time) = figure::date_and_time(example.at);
        let operation = operation(&example.command, &[&example.script, &example.key]);
        let measured = example.measured.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        format!("{time} {operation}{measured} from {}", figure::client(&example.client))
    };
    let row = |rule: &Rule| {
        let action = match rule {
            Rule { expired: true, .. } => format!("{} (expired)", rule.action),
            Rule { dry_run: true, .. } => format!("{} (dry run)", rule.action),
            _ => rule.action.clone(),
        };
        let expires = rule.expires.map(figure::date_and_time);
        let expires = expires.map(|(date, time)| format!("{date} {time}"));
        let client = rule.examples.first().map(|last| figure::client_briefly(&last.client));
        let fallbacks = rule.fallbacks.values().copied().fold(0, u64::saturating_add);
        let reasons = rule.fallbacks.iter().map(|(why, n)| format!("{n} {}", figure::words(why)));
        Row {
            id: format!("{} {action} {} {expires:?}", rule.name, rule.dry_run),
            cells: vec![
                ("Rule", Cell::text(&rule.name)),
                ("Action", Cell::text(&action)),
                ("Matches", Cell::whole(rule.matches, count)),
                ("Undecided", Cell::whole(rule.undecided, count).dull_if_zero()),
                ("Fallbacks", Cell::whole(fallbacks, count).dull_if_zero()),
                ("Expires", Cell::text_if_any(expires.as_deref())),
                ("Last client", Cell::text_if_any(client.as_deref())),
            ],
            facts: vec![
                Fact::new("Fallbacks", reasons),
                Fact::new("Examples", rule.examples.iter().map(example)),
            ],
            rule: None,
        }
    };
    table(&overview.rules, row)
}

fn operation(command: &str, subjects: &[&Option<String>]) -> String {
    let subjects = subjects.iter().copied().flatten();
    subjects.fold(figure::command(command), |text, subject| format!("{text} {subject}"))
}

fn database(db: u32) -> Cell {
    Cell::whole(u64::from(db), |db| db.to_string()).dull_if_zero()
}

fn slot(slot: Option<u16>) -> Cell {
    Cell::whole(slot.map(u64::from), |slot| slot.to_string()).or_none()
}

fn error_bound(bound: impl Into<Option<u64>>) -> Cell {
    Cell::whole(bound, |more| format!("+{}", count(more))).dull_if_zero().or_none()
}

fn redis_time(load: Load) -> Cell {
    Cell::whole(load.time_microseconds.filter(|time| *time > 0), figure::redis_time).or_none()
}

fn refused(load: Load) -> Cell {
    Cell::whole(load.refused, count).dull_if_zero().or_none()
}

/// Like [`refused`], this column appears only once a rule has refused something.
fn reached_redis(load: Load) -> Cell {
    Cell::whole(load.reached_redis, count).dull_if(load.refused.unwrap_or(0) == 0)
}
