//! The JSON in the rows of the history.
//!
//! The names and types on the left of each `=` below are the stored format, and must not change.
//! The types in memory, on the right, may change freely. A field that is zero or empty is left out,
//! so a new field needs no new version: an older row simply lacks it.

mod field;

use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::sync::Arc;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

use super::StoreError;
use crate::advice::{ClientShare, Finding, Kind};
use crate::clock::Moment;
use crate::command::Command;
use crate::incident::Incident;
use crate::stats::{self, Counts, Span};
use field::{Histogram, Stores, is_default, record};

/// Many times the largest record. It bounds the memory that a damaged row can take.
const MAX_JSON_BYTES: u64 = 16 << 20;

/// The rankings of one minute or hour.
#[derive(Debug, Default)]
pub(super) struct Rankings {
    pub counts: Counts,
    pub sample_name: String,
}

impl Rankings {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut body = ZlibEncoder::new(Vec::new(), Compression::new(3));
        body.write_all(&serde_json::to_vec(&RankingsRecord::store(self))?)?;
        body.finish()
    }

    pub fn decode(body: &[u8]) -> Result<Self, StoreError> {
        let damaged = || StoreError::Damaged("a row of rankings cannot be read".to_owned());
        let mut json = Vec::new();
        ZlibDecoder::new(body)
            .take(MAX_JSON_BYTES)
            .read_to_end(&mut json)
            .map_err(|_| damaged())?;
        Ok(serde_json::from_slice::<RankingsRecord>(&json).map_err(|_| damaged())?.load())
    }
}

/// What the columns of an incident's row leave out.
pub(super) fn encode_incident(incident: &Incident) -> io::Result<String> {
    Ok(serde_json::to_string(&IncidentRecord::store(incident))?)
}

/// Completes an incident that has been read from the columns of its row.
pub(super) fn decode_incident(body: &str, columns: Incident) -> Option<Incident> {
    let Incident { worst, impact, .. } = serde_json::from_str::<IncidentRecord>(body).ok()?.load();
    let Finding { kind, severity, subject, db, since, .. } = columns.worst;
    Some(Incident {
        worst: Finding { kind, severity, subject, db, since, ..worst },
        impact,
        ..columns
    })
}

record! {
    IncidentRecord stores Incident = Incident {
        worst: Finding::new(Kind::SlowCommand, "", String::new(), ""),
        peak: Moment(0),
        last_seen: Moment(0),
        until: None,
        impact: 0,
    };
    evidence: String = worst.evidence,
    advice: String = worst.advice,
    rule: Option<String> = worst.rule,
    handled_by: Option<String> = worst.handled_by,
    handling: Option<String> = worst.handling,
    clients: Vec<IncidentClient> = worst.clients,
    impact: u64 = impact,
}

record! {
    IncidentClient stores ClientShare = ClientShare::default();
    name: Option<String> = who.name,
    user: Option<String> = who.user,
    library: Option<String> = who.library,
    address: Option<String> = who.address,
    process: Option<String> = who.process,
    pid: Option<u32> = who.pid,
    others: bool = who.others,
    requests: Option<u64> = requests,
}

record! {
    RankingsRecord stores Rankings = Rankings::default();
    sample_name: String = sample_name,
    span: [u64; 2] = counts.span,
    hot_keys: Vec<HotKey> = counts.hot_keys,
    key_floor: [u64; 2] = counts.floor,
    big_keys: Vec<BigKey> = counts.big_keys,
    groups: Vec<Group> = counts.groups,
    group_floor: u64 = counts.group_floor,
    commands: Vec<CommandRow> = counts.commands,
    clients: Vec<ClientRow> = counts.clients,
    client_floor: u64 = counts.client_floor,
    scripts: Vec<Script> = counts.scripts,
    heavy: Vec<Heavy> = counts.heavy,
}

record! {
    HotKey stores stats::HotKey = stats::HotKey::default();
    key: Key = key,
    traffic: KeyTraffic = tally,
    error: [u64; 2] = error,
    seen: [u64; 2] = seen,
    since: u64 = since,
    callers: Vec<Caller> = callers,
    commands: Vec<CommandUse> = commands,
    client_bits: [u64; 2] = clients,
}

record! {
    BigKey stores stats::BigKey = stats::BigKey {
        key: stats::Key::default(),
        command: Command::unknown(),
        value_type: None,
        bytes: None,
        elements: None,
        estimated: false,
        growth: None,
        seen: Span::default(),
        callers: Vec::new(),
    };
    key: Key = key,
    command: String = command,
    value_type: String = value_type,
    bytes: Option<u64> = bytes,
    elements: Option<u64> = elements,
    estimated: bool = estimated,
    seen: [u64; 2] = seen,
    callers: Vec<Caller> = callers,
}

record! {
    Group stores stats::Group = stats::Group::default();
    name: String = name,
    traffic: KeyTraffic = tally,
    error: u64 = error,
    seen: [u64; 2] = seen,
    callers: Vec<Caller> = callers,
    commands: Vec<CommandUse> = commands,
    client_bits: [u64; 2] = clients,
}

record! {
    CommandRow stores stats::CommandCounts = stats::CommandCounts {
        command: Command::unknown(),
        calls: stats::Calls::default(),
        latency: stats::Distribution::default(),
        reply_bytes: stats::Distribution::default(),
    };
    command: String = command,
    calls: Calls = calls,
    latency_microseconds: Histogram = latency,
    reply_bytes: Histogram = reply_bytes,
}

record! {
    ClientRow stores stats::ClientCounts = stats::ClientCounts::default();
    client: Box<Client> = client,
    calls: Calls = calls,
    error: u64 = error,
    commands: Vec<CommandUse> = commands,
}

record! {
    Script stores stats::ScriptCounts = stats::ScriptCounts::default();
    name: String = name,
    calls: Calls = calls,
    longest_microseconds: u64 = longest_micros,
    keys: Vec<Key> = keys,
    callers: Vec<Caller> = callers,
    client_bits: [u64; 2] = clients,
    seen: [u64; 2] = seen,
}

record! {
    Heavy stores stats::Heavy = stats::Heavy {
        command: Command::unknown(),
        db: 0,
        key: None,
        script: None,
        pattern: None,
        client: Arc::default(),
        handling: stats::Handling::Forwarded,
        count: 0,
        seen: Span::default(),
        slowest: None,
        bytes_in: 0,
        bytes_out: None,
        elements: None,
    };
    command: String = command,
    db: u32 = db,
    key: Option<Key> = key,
    script: Option<String> = script,
    pattern: Option<String> = pattern,
    client: Box<Client> = client,
    handling: String = handling,
    count: u64 = count,
    seen: [u64; 2] = seen,
    slowest: Option<[u64; 2]> = slowest,
    bytes_in: u64 = bytes_in,
    bytes_out: Option<u64> = bytes_out,
    elements: Option<u64> = elements,
}

record! {
    Key stores stats::Key = stats::Key::default();
    db: u32 = db,
    name: String = name,
    hidden: bool = hidden,
    group: String = group,
    node: Option<String> = node,
    slot: Option<u16> = slot,
}

record! {
    KeyTraffic stores stats::KeyTraffic = stats::KeyTraffic::default();
    requests: u64 = requests,
    writes: u64 = writes,
    neutral: u64 = neutral,
    refused: u64 = refused,
    cached: u64 = cached,
    hits: u64 = hits,
    misses: u64 = misses,
    bytes_in: u64 = bytes_in,
    bytes_out: u64 = bytes_out,
    time_microseconds: u64 = time_micros,
}

record! {
    Calls stores stats::Calls = stats::Calls::default();
    requests: u64 = requests,
    unattributed: u64 = unattributed,
    failed: u64 = errors.failed,
    handshake_errors: u64 = errors.handshake,
    no_script_errors: u64 = errors.no_script,
    redirects: u64 = errors.redirect,
    refused: u64 = errors.refused,
    cached: u64 = cached,
    bytes_in: u64 = bytes_in,
    bytes_out: u64 = bytes_out,
    time_microseconds: u64 = time_micros,
}

record! {
    Caller stores stats::Caller =
        stats::Caller { client: Arc::default(), command: Command::unknown(), requests: 0 };
    client: Box<Client> = client,
    command: String = command,
    requests: u64 = requests,
}

record! {
    CommandUse stores stats::CommandUse =
        stats::CommandUse { command: Command::unknown(), requests: 0 };
    command: String = command,
    requests: u64 = requests,
}

record! {
    Client stores stats::ClientIdentity = stats::ClientIdentity::default();
    name: String = name,
    user: String = user,
    library: String = library,
    address: Option<IpAddr> = address,
    process: String = process,
    pid: Option<u32> = pid,
    others: bool = others,
}
