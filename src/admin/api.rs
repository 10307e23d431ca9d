//! Builds the JSON body of each API endpoint from a fresh snapshot.

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::request::{ApiRequest, Audience, Endpoint};
use crate::overview::{ProxySnapshot, Sources, Tables};

pub(super) fn answer(sources: &Sources, request: ApiRequest) -> serde_json::Result<Vec<u8>> {
    let ApiRequest { endpoint, window, limit, audience } = request;
    let naming = match audience {
        Audience::Local => sources.naming.local(),
        Audience::Network => sources.naming.clone(),
        Audience::Masked => sources.naming.masked(),
    };
    let ranks_keys = !matches!(endpoint, Endpoint::Findings | Endpoint::Rules | Endpoint::Commands);
    let snapshot = &sources.snapshot(window, if ranks_keys { limit } else { 1 }, &naming);
    let tables = Tables::new(&snapshot.counts, limit);
    match endpoint {
        Endpoint::HotKeysByRequests => list(snapshot, "keys", &tables.hot_keys_by_requests()),
        Endpoint::HotKeysByBytes => list(snapshot, "keys", &tables.hot_keys_by_bytes()),
        Endpoint::BigKeysByBytes => list(snapshot, "keys", &tables.big_keys_by_bytes()),
        Endpoint::BigKeysByElements => list(snapshot, "keys", &tables.big_keys_by_elements()),
        Endpoint::Groups => list(snapshot, "groups", &tables.groups()),
        Endpoint::Findings => {
            let mut findings = snapshot.findings();
            findings.truncate(limit);
            list(snapshot, "findings", &findings)
        }
        Endpoint::Commands => list(snapshot, "commands", &tables.commands()),
        Endpoint::Clients => list(snapshot, "clients", &tables.clients()),
        Endpoint::Heavy => list(snapshot, "heavy", &tables.heavy()),
        Endpoint::Rules => serde_json::to_vec(&serde_json::json!({
            "policy_hash": snapshot.proxy.policy_hash,
            "policy_error": snapshot.proxy.policy_error,
            "rules": Vec::from_iter(snapshot.rules.iter().take(limit)),
        })),
        Endpoint::Overview => serde_json::to_vec(&snapshot.overview(limit)),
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
