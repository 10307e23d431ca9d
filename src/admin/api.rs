//! Builds the JSON body of each API endpoint from a fresh snapshot, or from the history.

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::request::{ApiRequest, Audience, Endpoint};
use crate::clock::Moment;
use crate::overview::{ProxySnapshot, Sources, Tables};
use crate::stats::{DEFAULT_WINDOW, Snapshot, Span};

pub(super) async fn answer(sources: &Sources, request: &ApiRequest) -> anyhow::Result<Vec<u8>> {
    let ApiRequest { endpoint, window, at, limit, ref filter, audience } = *request;
    let naming = match audience {
        Audience::Local => sources.naming.local(),
        Audience::Network => sources.naming.clone(),
        Audience::Masked => sources.naming.masked(),
    };
    let rows = match endpoint {
        Endpoint::Findings | Endpoint::Rules | Endpoint::Commands => 1,
        Endpoint::Incidents => Snapshot::MAX_ROWS,
        _ if filter.is_empty() => limit,
        _ => Snapshot::MAX_ROWS,
    };
    let snapshot = &match (endpoint, at) {
        (Endpoint::Timeline, _) => {
            let end = at.unwrap_or(Moment(u64::MAX)).min(Moment::now());
            return Ok(serde_json::to_vec(&sources.history.timeline(end, window).await?)?);
        }
        (_, Some(at)) => sources.past(at, window, &naming).await?,
        (Endpoint::Incidents | Endpoint::Events, None) => {
            let now = Moment::now();
            let span = Span { first: now - window, last: now };
            let mut snapshot = sources.present(DEFAULT_WINDOW, rows, &naming);
            snapshot.counts.window.span = span;
            snapshot
                .incidents
                .retain(|incident| incident.until.is_none() || incident.overlaps(span));
            snapshot.events.retain(|event| event.at >= span.first);
            snapshot
        }
        (_, None) => sources.present(window, rows, &naming),
    };
    let tables = Tables::new(&snapshot.counts, limit).matching(filter);
    Ok(match endpoint {
        Endpoint::HotKeysByRequests => list(snapshot, "keys", &tables.hot_keys_by_requests()),
        Endpoint::HotKeysByBytes => list(snapshot, "keys", &tables.hot_keys_by_bytes()),
        Endpoint::HotKeysByTime => list(snapshot, "keys", &tables.hot_keys_by_time()),
        Endpoint::BigKeysByBytes => list(snapshot, "keys", &tables.big_keys_by_bytes()),
        Endpoint::BigKeysByElements => list(snapshot, "keys", &tables.big_keys_by_elements()),
        Endpoint::GroupsByRequests => list(snapshot, "groups", &tables.groups()),
        Endpoint::GroupsByTime => list(snapshot, "groups", &tables.groups_by_time()),
        Endpoint::Scripts => list(snapshot, "scripts", &tables.scripts()),
        Endpoint::Findings => list(snapshot, "findings", &tables.select(&snapshot.findings())),
        Endpoint::Commands => list(snapshot, "commands", &tables.commands()),
        Endpoint::Clients => list(snapshot, "clients", &tables.clients()),
        Endpoint::Heavy => list(snapshot, "heavy", &tables.heavy()),
        Endpoint::Incidents => list(snapshot, "incidents", &tables.select(&snapshot.incidents)),
        Endpoint::Events => list(snapshot, "events", &tables.select(&snapshot.events)),
        Endpoint::Rules => serde_json::to_vec(&serde_json::json!({
            "policy_hash": snapshot.proxy.policy_hash,
            "policy_error": snapshot.proxy.policy_error,
            "rules": Vec::from_iter(snapshot.rules.iter().filter(|it| filter.matches(it)).take(limit)),
        })),
        Endpoint::Overview => serde_json::to_vec(&snapshot.overview_of(tables)),
        Endpoint::Snapshot | Endpoint::Timeline => serde_json::to_vec(snapshot),
    }?)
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
    if !snapshot.notes.is_empty() {
        object.serialize_entry("notes", &snapshot.notes)?;
    }
    object.serialize_entry(name, rows)?;
    object.end()?;
    Ok(json.into_inner())
}
