//! The paths of the admin port.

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

use super::budget::ResponseBudget;
use super::request::{ApiError, ApiRequest, Audience};
use super::single_flight::SingleFlight;
use super::{access, api};
use crate::history::OutOfRange;
use crate::metrics::{self, Exporter};
use crate::overview::Sources;
use crate::page;
use crate::stats::Health;

const API: &str = "/api/v1/";

/// What all listeners have in common.
pub(super) struct AdminState {
    pub closing: AtomicBool,
    sources: Arc<Sources>,
    exporter: Exporter,
    flights: SingleFlight<Resource, Result<Bytes, ApiError>>,
    /// Queries of the history have a queue of their own, so that a slow disk delays no scrape.
    history_flights: SingleFlight<Resource, Result<Bytes, ApiError>>,
    budget: ResponseBudget,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Resource {
    Metrics,
    Api(ApiRequest),
}

impl AdminState {
    pub fn new(sources: Sources) -> prometheus::Result<Self> {
        let sources = Arc::new(sources);
        let exporter = Exporter::new(Arc::clone(&sources))?;
        Ok(Self {
            closing: AtomicBool::new(false),
            sources,
            exporter,
            flights: SingleFlight::new(),
            history_flights: SingleFlight::new(),
            budget: ResponseBudget::default(),
        })
    }

    async fn answer(&self, resource: Resource) -> Result<Bytes, ApiError> {
        let flights = match &resource {
            Resource::Api(request) if request.reads_history() => &self.history_flights,
            _ => &self.flights,
        };
        let compute = async { Ok(self.budget.charge(self.compute(&resource).await?)) };
        flights.run(resource.clone(), compute).await
    }

    async fn compute(&self, resource: &Resource) -> Result<Vec<u8>, ApiError> {
        let body = match resource {
            // A scrape is never refused, or one slow client of the API could silence all alerts.
            Resource::Metrics => self.exporter.scrape().map(Vec::from).map_err(Into::into),
            Resource::Api(request) if self.budget.has_room() => {
                api::answer(&self.sources, request).await
            }
            Resource::Api(_) => {
                let message = "earlier answers are still being read; try again shortly";
                return Err((StatusCode::SERVICE_UNAVAILABLE, message.to_owned()));
            }
        };
        body.map_err(|cause| match cause.downcast_ref::<OutOfRange>() {
            Some(cause) => (StatusCode::NOT_FOUND, cause.to_string()),
            None => (StatusCode::INTERNAL_SERVER_ERROR, format!("{cause:#}")),
        })
    }
}

pub(super) fn router(shared: Arc<AdminState>, on_loopback: bool) -> Router {
    let api = get(move |shared, request| api(shared, request, on_loopback));
    Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .route(API, api.clone())
        .route(&format!("{API}{{endpoint}}"), api)
        .fallback_service(get(asset))
        .layer(map_response(add_security_headers))
        .with_state(shared)
}

/// Fails only for what a restart of keyweir would cure.
async fn alive(State(shared): State<Arc<AdminState>>) -> impl IntoResponse {
    liveness(&shared.sources.health)
}

fn liveness(health: &Health) -> (StatusCode, &'static str) {
    match health.stuck_workers.load(Relaxed) {
        0 => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "a worker thread is stuck\n"),
    }
}

/// Does not depend on Redis, because an outage of Redis must not also take every app out of service.
async fn ready(State(shared): State<Arc<AdminState>>) -> impl IntoResponse {
    if shared.closing.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "closing\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn scrape(State(shared): State<Arc<AdminState>>) -> Response {
    respond(metrics::CONTENT_TYPE, shared.answer(Resource::Metrics).await)
}

async fn api(State(shared): State<Arc<AdminState>>, parts: Parts, on_loopback: bool) -> Response {
    let is_local = on_loopback && access::is_local(&parts);
    let audience = if is_local { Audience::Local } else { Audience::Network };
    let name = parts.uri.path().strip_prefix(API).unwrap_or_default();
    match ApiRequest::parse(name, &parts.uri, audience) {
        Ok(request) => respond("application/json", shared.answer(Resource::Api(request)).await),
        Err(error) => error_response(error),
    }
}

async fn asset(uri: Uri) -> Response {
    let Some(asset) = page::asset(uri.path()) else {
        let message = "no such path; there are /, /metrics, /healthz, /readyz and /api/v1/";
        return error_response((StatusCode::NOT_FOUND, message.to_owned()));
    };
    ([(CONTENT_TYPE, asset.content_type)], asset.body).into_response()
}

fn respond(content_type: &'static str, answer: Result<Bytes, ApiError>) -> Response {
    answer
        .map_or_else(error_response, |body| ([(CONTENT_TYPE, content_type)], body).into_response())
}

fn error_response((status, message): ApiError) -> Response {
    (status, Json(serde_json::json!({ "error": message }))).into_response()
}

/// A response may hold key names. These headers stop a browser from running it as a script,
/// guessing its type or caching it.
async fn add_security_headers(response: Response) -> impl IntoResponse {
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
