//! The clients. A connection may be lost only to a restart or a failover of Redis.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::exchanges::{self, Exchange};
use crate::support::{Client, Value, encode, request};

pub struct Shared {
    pub checked: AtomicU64,
    deadline: Instant,
    stopped: AtomicBool,
    /// Odd during an outage.
    epoch: AtomicU64,
}

/// Ends the run when any one thread ends, so that a failure shows at once.
pub struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Shared {
    pub fn until(deadline: Instant) -> Self {
        Self { checked: 0.into(), deadline, stopped: false.into(), epoch: 0.into() }
    }

    pub fn is_running(&self) -> bool {
        Instant::now() < self.deadline && !self.stopped.load(SeqCst)
    }

    pub fn stop_on_drop(&self) -> Stop<'_> {
        Stop(&self.stopped)
    }

    pub fn outage(&self, cause: impl FnOnce()) {
        self.epoch.fetch_add(1, SeqCst);
        cause();
        self.epoch.fetch_add(1, SeqCst);
    }

    pub fn outages(&self) -> u64 {
        self.epoch.load(SeqCst) / 2
    }

    /// `None` during an outage. Redis has lost no write while this stays the same.
    pub fn epoch(&self) -> Option<u64> {
        Some(self.epoch.load(SeqCst)).filter(|epoch| epoch.is_multiple_of(2))
    }

    /// Holds one `visit` after another, each on a new connection.
    pub fn keep_visiting(
        &self,
        address: &str,
        mut visit: impl FnMut(&mut Client) -> io::Result<()>,
    ) {
        let _stop = self.stop_on_drop();
        while self.is_running() {
            let epoch = self.epoch.load(SeqCst);
            if let Err(error) =
                Client::try_connect(address).and_then(|mut client| visit(&mut client))
            {
                let met_outage = epoch % 2 == 1 || epoch != self.epoch.load(SeqCst);
                assert!(error.kind() != io::ErrorKind::WouldBlock, "a reply never came");
                assert!(met_outage, "a connection was lost while Redis was up: {error}");
                sleep(Duration::from_millis(50));
            }
        }
    }

    /// Writes all the requests, waits for `pause`, then checks all the replies.
    fn converse(&self, client: &mut Client, batch: &[Exchange], pause: Duration) -> io::Result<()> {
        let requests = Vec::from_iter(batch.iter().map(|exchange| &exchange.request[..]));
        client.socket().write_all(&requests.concat())?;
        sleep(pause);
        for exchange in batch {
            exchange.check(Value::decode(&client.try_read_raw()?));
            self.checked.fetch_add(1, SeqCst);
        }
        Ok(())
    }
}

/// Pipelines of every kind of request, in RESP2 or RESP3.
pub fn steady(shared: &Shared, address: &str, seed: u64) {
    let mut random = Rng::with_seed(seed);
    shared.keep_visiting(address, |client| {
        assert!(!client.try_run(&format!("HELLO {}", random.u8(2..=3)))?.is_error());
        // A failover keeps what the last visit left behind.
        assert!(!client.try_run(&format!("DEL {}", exchanges::own_key(seed)))?.is_error());
        for _ in (0..random.u32(1..200)).take_while(|_| shared.is_running()) {
            let parts = (0..random.u32(1..20)).flat_map(|_| exchanges::any(&mut random, seed));
            shared.converse(client, &Vec::from_iter(parts), Duration::ZERO)?;
        }
        Ok(())
    });
}

/// Stalls with far more replies owed than any buffer holds, or leaves at a bad moment.
pub fn unruly(shared: &Shared, address: &str, seed: u64) {
    let mut random = Rng::with_seed(seed);
    shared.keep_visiting(address, |client| {
        let flood = exchanges::flood(&mut random, seed);
        let last_words = match random.u8(0..6) {
            0 => return shared.converse(client, &flood, Duration::from_secs(2)),
            1 => flood.into_iter().flat_map(|exchange| exchange.request).collect(),
            2 => encode(&["SET", "unfinished", &"x".repeat(500_000)])[..random.usize(1..500_000)]
                .to_vec(),
            3 => request("BLPOP never 0"),
            4 => [request("SUBSCRIBE news"), request("PING")].concat(),
            _ => [request("MULTI"), request("KEYS *")].concat(),
        };
        client.socket().write_all(&last_words)?;
        sleep(Duration::from_millis(random.u64(0..200)));
        // Half of them leave with a reset.
        client.socket().set_linger(random.bool().then_some(Duration::ZERO))
    });
}
