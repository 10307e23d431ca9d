//! Builds the JSON body of each API endpoint from a fresh snapshot.

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::request::{ApiRequest, Audience, Endpoint};
use crate::overview::{ProxySnapshot, Sources, Tables};
use crate::stats::Snapshot;

pub(super) fn answer(sources: &Sources, request: &ApiRequest) -> serde_json::Result<Vec<u8>> {
    let ApiRequest { endpoint, window, limit, ref filter, audience } = *request;
    let naming = match audience {
        Audience::Local => sources.naming.local(),
        Audience::Network => sources.naming.clone(),
        Audience::Masked => sources.naming.masked(),
    };
    let rows = match endpoint {
        Endpoint::Findings | Endpoint::Rules | Endpoint::Commands => 1,
        _ if filter.is_empty() => limit,
        _ => Snapshot::MAX_ROWS,
    };
    let snapshot = &sources.snapshot(window, rows, &naming);
    let tables = Tables::new(&snapshot.counts, limit).matching(filter);
    match endpoint {
        Endpoint::HotKeysByRequests => list(snapshot, "keys", &tables.hot_keys_by_requests()),
        Endpoint::HotKeysByBytes => list(snapshot, "keys", &tables.hot_keys_by_bytes()),
        Endpoint::HotKeysByTime => list(snapshot, "keys", &tables.hot_keys_by_time()),
        Endpoint::BigKeysByBytes => list(snapshot, "keys", &tables.big_keys_by_bytes()),
        Endpoint::BigKeysByElements => list(snapshot, "keys", &tables.big_keys_by_elements()),
        Endpoint::GroupsByRequests => list(snapshot, "groups", &tables.groups()),
        Endpoint::GroupsByTime => list(snapshot, "groups", &tables.groups_by_time()),
        Endpoint::Scripts => list(snapshot, "scripts", &tables.scripts()),
        Endpoint::Findings => {
            let mut findings = snapshot.findings();
            findings.retain(|finding| filter.matches(finding));
            findings.truncate(limit);
            list(snapshot, "findings", &findings)
        }
        Endpoint::Commands => list(snapshot, "commands", &tables.commands()),
        Endpoint::Clients => list(snapshot, "clients", &tables.clients()),
        Endpoint::Heavy => list(snapshot, "heavy", &tables.heavy()),
        Endpoint::Rules => serde_json::to_vec(&serde_json::json!({
            "policy_hash": snapshot.proxy.policy_hash,
            "policy_error": snapshot.proxy.policy_error,
            "rules": Vec::from_iter(snapshot.rules.iter().filter(|it| filter.matches(it)).take(limit)),
        })),
        Endpoint::Overview => serde_json::to_vec(&snapshot.overview_of(tables)),
        Endpoint::Snapshot => serde_json::to_vec(snapshot),
    }
}

/// The rows under `name`, with what a reader needs to interpret them.
fn list<R: Serialize>(
    snapshot: &ProxySnapshot,
    name: &str,
    rows: &[R],
) -> serde_json::Result<Vec<u8>> {
    let mut json = serde_json::Serializer::new(Vec::new());
    let mut object = json.serialize_map(None)?;
    let seconds = snapshot.counts.window.span.duration().as_secs_f64();
    object.serialize_entry("window_seconds", &seconds)?;
    object.serialize_entry("masked", &snapshot.masked)?;
    object.serialize_entry(name, rows)?;
    object.end()?;
    Ok(json.into_inner())
}
