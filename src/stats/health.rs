//! Process-wide figures about connections. None of them changes for each request.

use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::protocol::OpaqueReason;

#[derive(Debug, Default)]
pub struct Health {
    pub client_connections: AtomicU64,
    pub client_connections_total: AtomicU64,
    /// Turned away: too many clients, no file descriptor, or a failed TLS handshake.
    pub client_refusals_total: AtomicU64,
    pub upstream_connections: AtomicU64,
    pub upstream_connect_errors_total: AtomicU64,
    /// Whether the last attempt to reach `--upstream` succeeded.
    pub upstream_up: AtomicBool,
    /// Requests that Redis has been sent and has not answered. Sampled a few times a second.
    pub upstream_requests_in_flight: AtomicU64,
    /// How long the oldest of them has had no answer, leaving out those that wait on purpose.
    pub upstream_oldest_request_micros: AtomicU64,
    /// The [`Moment`](crate::clock::Moment) since which Redis has not answered, or 0 if it answers.
    pub upstream_stalled_since: AtomicU64,
    /// Worker threads that have stopped running their connections.
    pub stuck_workers: AtomicU64,
    /// Lines that were dropped because stderr did not take them in time.
    pub log_lines_dropped_total: AtomicU64,
    /// WAIT and WAITAOF requests that `--multiplex` had to refuse.
    pub refused_waits_total: AtomicU64,
    /// What the cache has allocated. Sampled a few times a second.
    pub cache_bytes: AtomicU64,
    /// Tracking connections that could not be used, by `cache::TrackingFailure`.
    pub cache_tracking_failures_total: [AtomicU64; 5],
    pub protocol_errors_total: AtomicU64,
    /// Connections whose replies can no longer be matched to their requests, by [`OpaqueReason`].
    pub opaque_connections_total: [AtomicU64; OpaqueReason::ALL.len()],
}
