//! Runs one of the cache's tracking connections: it moves bytes between the socket and the worker's
//! `ReadCache`, until the connection fails or is no longer needed.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::Duration;

use tokio::select;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tracing::{debug, warn};

use super::LOG_RATE;
use super::node::Node;
use super::worker_context::WorkerContext;
use crate::cache::{Scope, TrackingFailure};
use crate::clock::Moment;
use crate::rate::Bucket;
use crate::redis_client::RedisClient;
use crate::resp::Pipeline;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// For the handshake, and for each write.
const TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn run(
    worker: Rc<WorkerContext>,
    node: Arc<Node>,
    scope: Rc<Scope>,
    handshake: Pipeline,
) {
    let failure = match open(&node, &scope, &handshake).await {
        Ok(client) => serve(client, &worker, &scope).await.err(),
        Err(failure) => Some(failure),
    };
    worker.reads.borrow_mut().on_tracking_closed(&scope, failure, Moment::now());
    let Some(failure) = failure else { return };
    worker.shared.health.cache_tracking_failures_total[failure as usize].fetch_add(1, Relaxed);
    static FAILURE_LOG: LazyLock<[Bucket; TrackingFailure::ALL.len()]> =
        LazyLock::new(Default::default);
    if FAILURE_LOG[failure as usize].admits(LOG_RATE, Moment::now()) {
        let (user, db) =
            (crate::key::escape(scope.key.user.as_deref().unwrap_or(b"default")), scope.key.db);
        let (reason, cause) = (failure.as_str(), failure.cause());
        warn!(%user, db, reason, "the cache is emptied and only coalesces reads for now, because {cause}");
    }
}

async fn open(
    node: &Node,
    scope: &Scope,
    handshake: &Pipeline,
) -> Result<RedisClient, TrackingFailure> {
    let stream = node.connector().connect().await.or(Err(TrackingFailure::Unreachable))?;
    if stream.peer_id() != scope.key.server {
        return Err(TrackingFailure::OtherServer);
    }
    let mut client = RedisClient::new(stream);
    let accepted =
        timeout(TIMEOUT, client.is_accepted(handshake)).await.or(Err(TrackingFailure::Timeout))?;
    accepted.or(Err(TrackingFailure::Closed))?.then_some(client).ok_or(TrackingFailure::Refused)
}

async fn serve(
    mut client: RedisClient,
    worker: &WorkerContext,
    scope: &Scope,
) -> Result<(), TrackingFailure> {
    worker.reads.borrow_mut().on_tracking_open(scope, Moment::now());
    debug!(db = scope.key.db, "the cache's tracking connection is open");
    let mut checks = interval(CHECK_INTERVAL);
    checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        select! {
            // Invalidations come first, so that none waits behind other work.
            biased;
            frame = client.read_frame() => {
                let (shape, frame) = frame.or(Err(TrackingFailure::Closed))?;
                worker.reads.borrow_mut().on_tracking_frame(scope, &frame, shape)?;
            }
            requests = poll_fn(|cx| scope.take_requests(cx.waker()).map_or(Poll::Pending, Poll::Ready)) => {
                client.queue_encoded(requests.bytes(), requests.count());
                let sent = timeout(TIMEOUT, client.send()).await.or(Err(TrackingFailure::Timeout))?;
                sent.or(Err(TrackingFailure::Closed))?;
            }
            _ = checks.tick() => {
                let is_needed = worker.reads.borrow_mut().check_tracking(scope, Moment::now())?;
                if !(is_needed && worker.shared.policy.current().uses_cache()) {
                    return Ok(());
                }
            }
        }
    }
}
