//! Process-wide figures about connections. None of them changes for each request.

use std::sync::atomic::{AtomicBool, AtomicU64};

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
    pub protocol_errors_total: AtomicU64,
    /// Connections whose replies can no longer be matched to their requests.
    pub opaque_connections_total: AtomicU64,
}
