//! Notices a Redis that has stopped answering, and a worker that has stopped running.
//!
//! Twice a second it asks each worker what its connections are waiting for, so the forwarding path
//! pays nothing for this. A worker that does not answer is stuck. Redis has stalled when a request
//! has had no answer for three seconds. The stall is over only when Redis answers again: its clients
//! may all have given up by then, so the watchdog asks with a PING of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot::Receiver;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::{error, info, warn};

use super::load::UpstreamLoad;
use super::node::Node;
use super::workers::Workers;
use crate::clock::Moment;
use crate::stats::Health;

const HALF_INTERVAL: Duration = Duration::from_millis(250);
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
const WORKER_TIMEOUT: Duration = Duration::from_secs(5);

/// A question to one worker that it has not answered yet, and its last answer.
#[derive(Default)]
struct WorkerWatch {
    asked: Option<(Moment, Receiver<UpstreamLoad>)>,
    load: UpstreamLoad,
}

struct Stall {
    since: Moment,
    node: Arc<Node>,
    /// Ends when the node answers, or turns out to be down and not hung.
    probe: JoinHandle<()>,
}

pub(super) async fn watch(workers: &Workers, health: &Health) {
    let mut watches = Vec::from_iter((0..workers.count()).map(|_| WorkerWatch::default()));
    let mut stall = None;
    loop {
        sleep(HALF_INTERVAL).await;
        let asked_at = Moment::now();
        for (number, watch) in watches.iter_mut().enumerate() {
            watch.asked.get_or_insert_with(|| (asked_at, workers.sample(number)));
        }
        sleep(HALF_INTERVAL).await;
        let (mut load, mut stuck) = (UpstreamLoad::default(), 0);
        for watch in &mut watches {
            if let Some(Ok(answer)) = watch.asked.as_mut().map(|(_, answer)| answer.try_recv()) {
                *watch = WorkerWatch { asked: None, load: answer };
            }
            match &watch.asked {
                None => load.add(std::mem::take(&mut watch.load)),
                Some((since, _)) => stuck += u64::from(asked_at.since(*since) >= WORKER_TIMEOUT),
            }
        }
        if stuck > health.stuck_workers.swap(stuck, Relaxed) {
            error!(
                workers = stuck,
                "a worker thread is stuck, and its clients are not being served"
            );
        }
        let waited = load.oldest.as_ref().map_or(Duration::ZERO, |(at, _)| asked_at.since(*at));
        health.upstream_requests_in_flight.store(load.in_flight, Relaxed);
        update_stall(&mut stall, load.oldest.filter(|_| waited >= STALL_TIMEOUT));
        let since = stall.as_ref().map(|stall| stall.since);
        health.upstream_stalled_since.store(since.map_or(0, |since| since.0), Relaxed);
        // The watchdog's own PING is waiting too, even if every client has left.
        let waited = since.map_or(waited, |since| asked_at.since(since));
        health.upstream_oldest_request_micros.store(waited.as_micros() as u64, Relaxed);
    }
}

/// `overdue` is the oldest request, if it has waited for too long.
fn update_stall(stall: &mut Option<Stall>, overdue: Option<(Moment, Arc<Node>)>) {
    match (&stall, overdue) {
        (None, Some((since, node))) => {
            let address = node.connector().address();
            warn!(
                "Redis at {address} has stalled: a request has had no answer for {STALL_TIMEOUT:?}"
            );
            let probe = tokio::spawn(Arc::clone(&node).wait_for_answer());
            *stall = Some(Stall { since, node, probe });
        }
        (Some(Stall { since, node, probe }), None) if probe.is_finished() => {
            let (address, seconds) =
                (node.connector().address(), Moment::now().since(*since).as_secs());
            info!("the stall of Redis at {address} is over, after {seconds}s");
            *stall = None;
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::net::Acceptor;
    use crate::session::Shared;
    use crate::stats::Stats;

    #[test]
    fn a_worker_is_stuck_for_as_long_as_it_does_not_answer() {
        let (health, stats) = (Arc::<Health>::default(), Arc::new(Mutex::new(Stats::default())));
        let shared =
            Shared::new(Arc::default(), Arc::default(), health.clone(), Default::default());
        let acceptor =
            Acceptor { tls: None, handshake_timeout: Duration::MAX, keepalive: Duration::MAX };
        let workers = Workers::start(&Arc::new(shared), [stats.clone()], false, &acceptor).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let wait_for_stuck = |count| {
            let reached = async {
                while health.stuck_workers.load(Relaxed) != count {
                    sleep(HALF_INTERVAL).await;
                }
            };
            runtime.block_on(async {
                tokio::select! {
                    () = reached => {}
                    () = watch(&workers, &health) => panic!("the watchdog has ended"),
                    () = sleep(Duration::from_secs(60)) => panic!("never {count} stuck workers"),
                }
            });
        };
        // The worker needs this lock for each batch, and for each sample.
        let held = stats.lock();
        wait_for_stuck(1);
        drop(held);
        wait_for_stuck(0);
    }
}
