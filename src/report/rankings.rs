//! The columns and details of each list of an [`Overview`].

use std::collections::HashSet;

use super::figure::{self, bytes, count, latency, percent, rate};
use super::summary::miss_share;
use super::table::{Cell, Fact, Row, Table};
use crate::overview::{
    BigKey, Client, ClientShare, Command, CommandShare, Finding, Group, Heavy, HotKey, Overview,
    Rule, RuleExample,
};

/// A key that is in two of the lists given gets one row.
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
            ("Client", busiest(&finding.clients)),
            ("Since", Cell::time(finding.since)),
        ],
        facts: vec![
            Fact::new("Evidence", [finding.evidence.clone()]),
            Fact::new("Database", db.filter(|db| *db != 0).map(|db| db.to_string())),
            clients_fact(&finding.clients),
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
            ("Client", busiest(&key.clients)),
            ("Requests", Cell::whole(key.requests, count)),
            (
                "Bound",
                Cell::whole(key.error_bound, |more| format!("+{}", count(more))).dull_if_zero(),
            ),
            ("Writes", Cell::whole(key.writes, count)),
            ("Misses", Cell::whole(key.misses, count)),
            ("Since", Cell::time(key.since)),
            ("Node", Cell::text_if_any(key.node.as_deref())),
            ("Slot", slot(key.slot)),
        ],
        facts: vec![
            Fact::new("Group", key.group.clone()),
            clients_fact(&key.clients),
            commands_fact(&key.commands),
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
            ("Client", busiest(&key.clients)),
            ("Command", Cell::text_if_any(key.command.as_deref().map(figure::command).as_deref())),
            ("Node", Cell::text_if_any(key.node.as_deref())),
            ("Seen", Cell::time(key.last_seen)),
            ("Slot", slot(key.slot)),
        ],
        facts: vec![clients_fact(&key.clients)],
        rule: None,
    })
}

pub fn heavy(overview: &Overview) -> Table {
    table(&overview.heavy, |heavy: &Heavy| {
        let operation = operation(&heavy.command, heavy.key.as_deref());
        let handling = Some(heavy.handling.as_str()).filter(|handling| *handling != "forwarded");
        let client = [ClientShare { who: heavy.client.clone(), requests: None }];
        Row {
            id: format!("{} {operation} {handling:?} {:?}", heavy.db, heavy.client),
            cells: vec![
                ("Operation", Cell::text(&operation)),
                ("DB", database(heavy.db)),
                ("Latency", Cell::whole(heavy.latency_microseconds, latency)),
                ("Client", busiest(&client)),
                ("Reply", Cell::whole(heavy.bytes_out, bytes)),
                ("Handling", Cell::text_if_any(handling)),
                ("Last", Cell::time(Some(heavy.at))),
                ("Times", Cell::whole(heavy.count, count)),
                ("Elements", Cell::whole(heavy.elements, count).or_none()),
                ("Request", Cell::whole(heavy.bytes_in, bytes)),
            ],
            facts: vec![clients_fact(&client)],
            rule: None,
        }
    })
}

pub fn groups(overview: &Overview) -> Table {
    table(&overview.groups, if overview.traffic.is_some() { used_group } else { stored_group })
}

fn used_group(group: &Group) -> Row {
    let missed = Cell::figure(miss_share(group.hits, group.misses), percent);
    Row {
        id: group.group.clone(),
        cells: vec![
            ("Group", Cell::text(&group.group)),
            ("Requests", Cell::whole(group.requests, count)),
            ("Missed", if group.misses.is_some() { missed.or_none() } else { missed }),
            ("Client", busiest(&group.clients)),
            ("Out", Cell::whole(group.bytes_out, bytes)),
            ("In", Cell::whole(group.bytes_in, bytes)),
            ("Hits", Cell::whole(group.hits, count)),
            ("Misses", Cell::whole(group.misses, count)),
        ],
        facts: vec![clients_fact(&group.clients), commands_fact(&group.commands)],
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
    table(&overview.clients, |client: &Client| Row {
        id: format!("{:?}", client.who),
        cells: vec![
            ("Client", Cell::text(&figure::client(&client.who))),
            ("Req/s", Cell::figure(Some(client.requests_per_second), rate)),
            ("Out", Cell::whole(client.bytes_out, bytes)),
            ("In", Cell::whole(client.bytes_in, bytes)),
            ("Errors", Cell::whole(client.errors, count)),
            ("Requests", Cell::whole(client.requests, count)),
        ],
        facts: vec![commands_fact(&client.commands)],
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
                ("Requests", Cell::whole(command.requests, count)),
                ("Errors", Cell::whole(command.errors, count)),
                ("p50", Cell::whole(time.map(|time| time.p50), latency)),
                ("p99", Cell::whole(time.map(|time| time.p99), latency)),
                ("Slowest", Cell::whole(time.map(|time| time.max), latency)),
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
        let operation = operation(&example.command, example.key.as_deref());
        let measured = example.measured.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        format!("{time} {operation}{measured} from {}", figure::client(&example.client))
    };
    let row = |rule: &Rule| {
        let action = rule.action.clone() + if rule.dry_run { " (dry run)" } else { "" };
        let client = rule.examples.first().map(|last| figure::client_briefly(&last.client));
        let fallbacks = rule.fallbacks.values().copied().fold(0, u64::saturating_add);
        let reasons = rule.fallbacks.iter().map(|(why, n)| format!("{n} {}", figure::words(why)));
        Row {
            id: format!("{} {action}", rule.name),
            cells: vec![
                ("Rule", Cell::text(&rule.name)),
                ("Action", Cell::text(&action)),
                ("Matches", Cell::whole(rule.matches, count)),
                ("Undecided", Cell::whole(rule.undecided, count).dull_if_zero()),
                ("Fallbacks", Cell::whole(fallbacks, count).dull_if_zero()),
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

fn operation(command: &str, key: Option<&str>) -> String {
    let command = figure::command(command);
    key.map_or_else(|| command.clone(), |key| format!("{command} {key}"))
}

fn database(db: u32) -> Cell {
    Cell::whole(u64::from(db), |db| db.to_string()).dull_if_zero()
}

fn slot(slot: Option<u16>) -> Cell {
    Cell::whole(slot.map(u64::from), |slot| slot.to_string()).or_none()
}

/// The first client, and how many more are known.
fn busiest(clients: &[ClientShare]) -> Cell {
    let text = clients.split_first().map(|(first, others)| match others.len() {
        0 => figure::client_briefly(&first.who),
        more => format!("{} +{more}", figure::client_briefly(&first.who)),
    });
    let all: Vec<String> = clients.iter().map(|client| figure::client(&client.who)).collect();
    Cell::text_if_any(text.as_deref()).standing_for(&all.join("\n"))
}

fn clients_fact(clients: &[ClientShare]) -> Fact {
    let line = |client: &ClientShare| with_requests(figure::client(&client.who), client.requests);
    Fact::new("Client", clients.iter().map(line))
}

fn commands_fact(commands: &[CommandShare]) -> Fact {
    let line = |it: &CommandShare| with_requests(figure::command(&it.command), Some(it.requests));
    Fact::new("Commands", commands.iter().map(line))
}

fn with_requests(name: String, requests: Option<u64>) -> String {
    match requests {
        None => name,
        Some(1) => format!("{name} (1 request)"),
        Some(requests) => format!("{name} ({} requests)", count(requests as f64)),
    }
}
