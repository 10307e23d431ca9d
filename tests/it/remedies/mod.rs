//! The actions `cache`, `coalesce`, `delay`, `lease` and `ttl`, before real servers.

mod cache;
mod consistency;
mod ttl;
mod waiting;

use crate::policy::policy;
use crate::support::{Client, Keyweir, KeyweirBuilder};

/// Each way in which clients are spread over threads and upstream connections.
const MODES: [&[&str]; 3] = [&[], &["--multiplex"], &["--threads", "2"]];

fn with_rules(upstream: &str, rules: &[&str]) -> KeyweirBuilder {
    Keyweir::before(upstream).policy(&policy(rules))
}

/// Clients that Redis has accepted.
fn clients(proxy: &Keyweir, count: usize) -> Vec<Client> {
    let mut clients = Vec::from_iter((0..count).map(|_| proxy.client()));
    clients.iter_mut().for_each(|client| assert_eq!(client.run("PING"), "PONG"));
    clients
}

/// How many reads had this result: `hit`, `coalesced`, `miss` or `bypass`.
fn reads(proxy: &Keyweir, result: &str) -> f64 {
    proxy.metrics().sum("keyweir_cache_requests_total", &[("result", result)])
}
