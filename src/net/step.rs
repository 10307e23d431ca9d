//! The steps of opening a stream: each has a deadline, and its error says which one failed.

use std::io;

use tokio::time::{Instant, timeout_at};

use super::tls::explain_handshake;

pub(super) async fn by<T>(
    deadline: Instant,
    step: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout_at(deadline, step).await?
}

pub(super) fn during(step: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{step} failed: {error}"))
}

pub(super) fn handshake_failed(error: io::Error) -> io::Error {
    during("TLS handshake")(explain_handshake(error))
}
