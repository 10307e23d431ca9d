//! Gets one proxy's snapshot over HTTP.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::time::timeout;

use crate::key::{escape, shorten};
use crate::net::{Address, ConnectOptions, Connector};
use crate::overview::ProxySnapshot;
use crate::stats::Snapshot;

/// For each proxy, from connecting to the last byte.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// Several times the largest snapshot.
const MAX_BYTES: usize = 64 << 20;
const NOT_KEYWEIR: &str = "this is not keyweir's admin port";

/// `host` is the name by which the user knows the proxy at `address`.
pub(super) async fn snapshot(address: Address, host: &str, query: &str) -> Result<ProxySnapshot> {
    let body = timeout(TIMEOUT, get(address, host, query)).await;
    parse(&body.map_err(|_| anyhow!("no answer within {} seconds", TIMEOUT.as_secs()))??)
}

async fn get(address: Address, host: &str, query: &str) -> Result<Bytes> {
    let stream = Connector::new(address, ConnectOptions::default())?.connect().await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(format!("/api/v1/snapshot?{query}")).header(HOST, host);
    let mut exchange = pin!(async {
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await;
        let (head, body) = response.context("no HTTP reply: is this the admin port?")?.into_parts();
        let body = Limited::new(body, MAX_BYTES).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
        ensure!(head.status != StatusCode::SERVICE_UNAVAILABLE, "HTTP {}: it is busy", head.status);
        if !head.status.is_success() {
            bail!(
                explanation(&body)
                    .unwrap_or_else(|| format!("HTTP {}: {NOT_KEYWEIR}", head.status))
            );
        }
        Ok(body)
    });
    tokio::select! {
        body = &mut exchange => body,
        // However it ended, the exchange gets to hear of it.
        _ = connection => exchange.await,
    }
}

/// What a keyweir has said about a request that it could not answer, as text for a terminal.
fn explanation(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Failure {
        error: String,
    }
    let Failure { error } = serde_json::from_slice(body).ok()?;
    Some(escape(&shorten(error.as_bytes())))
}

pub(super) fn parse(body: &[u8]) -> Result<ProxySnapshot> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Ok(Versioned { version }) = serde_json::from_slice(body) else { bail!(NOT_KEYWEIR) };
    ensure!(
        version == Snapshot::VERSION,
        "its snapshot has version {version}, and this keyweir reads version {}: use the same release",
        Snapshot::VERSION
    );
    // The parser's own message could quote the body, and that is no text for a terminal.
    let snapshot: ProxySnapshot = serde_json::from_slice(body)
        .map_err(|cause| anyhow!("its snapshot is malformed at byte {}", cause.column()))?;
    let lists = [snapshot.incidents.len(), snapshot.events.len(), snapshot.notes.len()];
    let is_bounded = lists.iter().all(|&rows| rows <= 2 * Snapshot::MAX_ROWS);
    ensure!(
        is_bounded && snapshot.counts.is_bounded(),
        "its snapshot has more rows than keyweir ever sends"
    );
    Ok(snapshot)
}
