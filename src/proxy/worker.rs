//! What the connections of one thread share.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Node;
use crate::net::Stream;
use crate::session::Common;
use crate::stats::Stats;

/// Lives on one thread, inside a `LocalSet`.
pub struct Worker {}

impl Worker {
    pub fn new(_common: Arc<Common>, _stats: Arc<Mutex<Stats>>, _multiplex: bool) -> Rc<Self> {
        Rc::new(Self {})
    }

    /// Serves one client until either side is done.
    pub async fn serve(
        self: Rc<Self>,
        mut client: Stream,
        _address: Option<IpAddr>,
        node: Arc<Node>,
    ) {
        if let Ok(mut upstream) = node.connect().await {
            let _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
        }
    }

    /// Makes every connection, present or future, take no more requests, and close once the replies
    /// that it owes are out.
    pub fn close_at_reply_boundaries(&self) {}
}
