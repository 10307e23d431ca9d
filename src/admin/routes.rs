//! The paths of the admin port.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;

use super::question::{Audience, Question, Refusal};
use super::turns::Turns;
use super::unsent::Unsent;
use super::{access, api};
use crate::metrics::{self, Exporter};
use crate::overview::Sources;
use crate::page;
use crate::stats::Health;

const API: &str = "/api/v1/";

/// What all listeners have in common.
pub(super) struct Shared {
    pub closing: AtomicBool,
    sources: Arc<Sources>,
    exporter: Exporter,
    turns: Turns<Wanted, Result<Bytes, Refusal>>,
    unsent: Unsent,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wanted {
    Metrics,
    Api(Question),
}

impl Shared {
    pub fn new(sources: Sources) -> prometheus::Result<Self> {
        let sources = Arc::new(sources);
        let exporter = Exporter::new(Arc::clone(&sources))?;
        let (turns, unsent) = (Turns::new(), Unsent::default());
        Ok(Self { closing: AtomicBool::new(false), sources, exporter, turns, unsent })
    }

    async fn answer(&self, wanted: Wanted) -> Result<Bytes, Refusal> {
        let failed = |cause: &dyn Display| (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string());
        let make = || match wanted {
            // Never refused: a stalled reader of the API must not blind the alerts.
            Wanted::Metrics => self.exporter.scrape().map(Vec::from).map_err(|e| failed(&e)),
            Wanted::Api(question) if self.unsent.has_room() => {
                api::answer(&self.sources, question).map_err(|e| failed(&e))
            }
            Wanted::Api(_) => {
                let message = "earlier answers are still being read; try again shortly";
                Err((StatusCode::SERVICE_UNAVAILABLE, message.to_owned()))
            }
        };
        self.turns.answer(wanted, || Ok(self.unsent.hold(make()?))).await
    }
}

pub(super) fn router(shared: Arc<Shared>, on_loopback: bool) -> Router {
    let api = get(move |shared, request| api(shared, request, on_loopback));
    Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .route(API, api.clone())
        .route(&format!("{API}{{topic}}"), api)
        .fallback_service(get(asset))
        .layer(map_response(guard))
        .with_state(shared)
}

/// Fails only for what a restart of keyweir would cure.
async fn alive(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    liveness(&shared.sources.health)
}

fn liveness(health: &Health) -> (StatusCode, &'static str) {
    match health.stuck_workers.load(Relaxed) {
        0 => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "a worker thread is stuck\n"),
    }
}

/// Does not depend on Redis, because an outage of Redis must not also take every app out of service.
async fn ready(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    if shared.closing.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "closing\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn scrape(State(shared): State<Arc<Shared>>) -> Response {
    respond(metrics::CONTENT_TYPE, shared.answer(Wanted::Metrics).await)
}

async fn api(State(shared): State<Arc<Shared>>, request: Parts, on_loopback: bool) -> Response {
    let is_local = on_loopback && access::is_local(&request);
    let audience = if is_local { Audience::Local } else { Audience::Network };
    let name = request.uri.path().strip_prefix(API).unwrap_or_default();
    match Question::parse(name, &request.uri, audience) {
        Ok(question) => respond("application/json", shared.answer(Wanted::Api(question)).await),
        Err(refusal) => refuse(refusal),
    }
}

async fn asset(uri: Uri) -> Response {
    let Some(asset) = page::asset(uri.path()) else {
        let message = "no such path; there are /, /metrics, /healthz, /readyz and /api/v1/";
        return refuse((StatusCode::NOT_FOUND, message.to_owned()));
    };
    ([(CONTENT_TYPE, asset.content_type)], asset.body).into_response()
}

fn respond(content_type: &'static str, answer: Result<Bytes, Refusal>) -> Response {
    answer.map_or_else(refuse, |body| ([(CONTENT_TYPE, content_type)], body).into_response())
}

fn refuse((status, message): Refusal) -> Response {
    (status, Json(serde_json::json!({ "error": message }))).into_response()
}

/// Keeps a browser from running, guessing at or storing anything that holds a key's name.
async fn guard(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, page::CONTENT_SECURITY_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_worker_fails_the_liveness_probe_and_a_stalled_redis_does_not() {
        let health = Health { upstream_stalled_since: 1.into(), ..Health::default() };
        assert_eq!(liveness(&health).0, StatusCode::OK);
        health.stuck_workers.store(1, Relaxed);
        assert_eq!(liveness(&health).0, StatusCode::SERVICE_UNAVAILABLE);
    }
}
