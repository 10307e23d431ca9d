//! The columns and details of each list of an [`Overview`].

use std::collections::HashSet;

use super::figure::{self, bytes, count, latency, percent, rate};
use super::parts::{busiest, clients_fact, commands_fact};
use super::summary::miss_share;
use super::table::{Cell, Fact, Row, Table};
use crate::overview::{
    BigKey, Client, ClientShare, Command, Finding, Group, Heavy, HotKey, Load, Overview, Script,
    Who,
};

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
            ("Severity", Cell::text(finding.severity.as_str()).never_cut()),
            ("Finding", Cell::text(&figure::words(kind.as_str())).never_cut()),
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
            ("To Redis/s", rate_to_redis(key.load, key.requests, key.requests_per_second)),
            ("Bytes/s", Cell::figure(key.bytes_out.and(Some(key.bytes_per_second)), bytes)),
            ("In", Cell::whole(key.bytes_out.is_none().then_some(key.bytes_in), bytes).or_none()),
            ("Time", redis_time(key.load)),
            ("Client", busiest(&key.clients, key.other_clients)),
            ("Refused", refused(key.load)),
            ("Bound", error_bound(key.error_bound)),
            ("Requests", Cell::whole(key.requests, count)),
            ("Cached", cached(key.load)),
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
    let command = |key: &BigKey| key.command.as_deref().map(figure::command);
    table(keys, |key| Row {
        id: format!("{} {}", key.db, key.key),
        cells: vec![
            ("Key", Cell::text(&key.key)),
            ("DB", database(key.db)),
            ("Size", Cell::whole(key.bytes, bytes)),
            ("Elements", Cell::whole(key.elements, elements(key)).or_none()),
            ("Type", Cell::text_if_any(key.kind.as_deref()).never_cut()),
            ("TTL", Cell::figure(key.ttl_seconds.map(|ttl| ttl as f64), ttl).or_none()),
            ("Client", busiest(&key.clients, key.other_clients)),
            ("Command", Cell::text_if_any(command(key).as_deref()).never_cut()),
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
                ("Handling", Cell::text_if_any(handling).never_cut()),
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
            ("To Redis", reached_redis(group.load)),
            ("Bound", error_bound(group.error_bound)),
            ("Time", redis_time(group.load)),
            ("Missed", if group.misses.is_some() { missed.or_none() } else { missed }),
            ("Client", busiest(&group.clients, group.other_clients)),
            ("Refused", refused(group.load)),
            ("Out", Cell::whole(group.bytes_out, bytes)),
            ("In", Cell::whole(group.bytes_in, bytes)),
            ("Cached", cached(group.load)),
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
        // The process comes second, because it is all that tells most unnamed clients apart.
        let process = who.process.as_deref();
        let name = figure::client(&Who { process: None, pid: None, ..who.clone() });
        Row {
            id: format!("{who:?}"),
            cells: vec![
                ("Client", Cell::text(&name).standing_for(&figure::client(who))),
                ("Process", Cell::text_if_any(process).led_by_process(process)),
                ("Req/s", Cell::figure(Some(client.requests_per_second), rate)),
                ("To Redis/s", rate_to_redis(load, client.requests, client.requests_per_second)),
                ("Bound", error_bound(client.error_bound)),
                ("Time", redis_time(load)),
                ("Refused", refused(load)),
                ("PID", Cell::whole(who.pid.map(u64::from), |pid| pid.to_string()).or_none()),
                ("Out", Cell::whole(client.bytes_out, bytes)),
                ("In", Cell::whole(client.bytes_in, bytes)),
                ("Errors", Cell::whole(client.errors, count)),
                ("Requests", Cell::whole(client.requests, count)),
                ("Cached", cached(load)),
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
        let Command { latency_microseconds: time, reply_bytes: reply, load, .. } = *command;
        Row {
            id: command.command.clone(),
            cells: vec![
                ("Command", Cell::text(&figure::command(&command.command)).never_cut()),
                ("Req/s", Cell::figure(Some(command.requests_per_second), rate)),
                ("To Redis/s", rate_to_redis(load, command.requests, command.requests_per_second)),
                ("Time", redis_time(load)),
                ("Refused", refused(load)),
                ("Errors", Cell::whole(command.errors, count)),
                ("p50", Cell::whole(time.map(|time| time.p50), latency)),
                ("p99", Cell::whole(time.map(|time| time.p99), latency)),
                ("Slowest", Cell::whole(time.map(|time| time.max), latency)),
                ("Requests", Cell::whole(command.requests, count)),
                ("Cached", cached(load)),
                ("Out", Cell::whole(command.bytes_out, bytes)),
                ("In", Cell::whole(command.bytes_in, bytes)),
                ("Top reply", Cell::whole(reply.map(|reply| reply.max), bytes)),
            ],
            ..Row::default()
        }
    })
}

pub(super) fn operation(command: &str, subjects: &[&Option<String>]) -> String {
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

fn cached(load: Load) -> Cell {
    Cell::whole(load.cached, count).dull_if_zero().or_none()
}

/// This column appears only once a rule has kept some requests from Redis.
fn reached_redis(load: Load) -> Cell {
    Cell::whole(load.reached_redis, count).dull_if(!load.is_reduced())
}

/// As [`reached_redis`], for a row that shows a rate.
fn rate_to_redis(load: Load, requests: u64, per_second: f64) -> Cell {
    let reached = load.reached_redis.map(|it| per_second * it as f64 / requests.max(1) as f64);
    Cell::figure(reached, rate).dull_if(!load.is_reduced())
}
