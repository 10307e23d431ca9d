//! Drives a session as the proxy would, while a test plays both the client and Redis.
//!
//! Requests are written as words, with `; ` between requests. Replies are written as their lines,
//! with `|` in place of CRLF. Time moves only when the test says so.
//!
//! ```text
//! talk.client("GET k; KEYS *").expect_sent("GET k; keyweir-refused");
//! talk.redis("$1|v").expect_heard("$1|v");
//! ```

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::cache::{CacheLimits, ReadCache};
use crate::client::Client;
use crate::clock::Moment;
use crate::key::Naming;
use crate::policy::{Fallback, LivePolicy, RuleReport};
use crate::protocol::Outbox;
use crate::resp::{RequestScanner, Scanned, write_request};
use crate::rewrite::ScanLimits;
use crate::session::{BatchContext, Session, Shared, Status};
use crate::stats::{Snapshot, Stats, Thresholds};

const START: Moment = Moment(1_800_000_000_000_000);

/// What the sessions of one proxy share.
pub struct World {
    pub shared: Shared,
    pub reads: RefCell<ReadCache>,
    stats: RefCell<Stats>,
    now: Cell<Moment>,
    /// Redis's bytes arrive in pieces of this size.
    reply_piece: usize,
}

impl World {
    /// `rules` are named `r0`, `r1` and so on, and have `; ` between their fields. A scan's first
    /// page has 10 elements, and one scan may run at a time.
    pub fn new(rules: &[&str], reply_piece: usize) -> Rc<Self> {
        let rule = |(number, fields): (_, &&str)| {
            format!("[[rule]]\nname = 'r{number}'\n{}\n", fields.replace("; ", "\n"))
        };
        let policy =
            LivePolicy::from_text(&String::from_iter(rules.iter().enumerate().map(rule))).unwrap();
        let limits = ScanLimits { page: 10, concurrent: 1, ..ScanLimits::default() };
        let stats =
            Stats::new(START, Thresholds::default(), &Naming::default(), Arc::new(|_| None));
        let shared = Shared::new(
            Arc::new(policy),
            Arc::default(),
            Arc::default(),
            (limits, CacheLimits::default()),
        );
        Rc::new(Self {
            reads: RefCell::new(ReadCache::new(Arc::clone(&shared.cache))),
            shared,
            stats: RefCell::new(stats),
            now: Cell::new(START),
            reply_piece,
        })
    }

    /// A client that has just connected.
    pub fn connect(self: &Rc<Self>, multiplex: bool) -> Conversation {
        let session = Session::new(Client::new(None), multiplex);
        Conversation {
            session,
            world: Rc::clone(self),
            sent: Vec::new(),
            heard: Vec::new(),
            is_reading: true,
        }
    }

    /// A client with a connection of its own, which Redis has accepted.
    pub fn established(self: &Rc<Self>) -> Conversation {
        let mut talk = self.connect(false);
        talk.client("PING").expect_sent("PING").redis("+PONG").expect_heard("+PONG");
        talk
    }

    pub fn now(&self) -> Moment {
        self.now.get()
    }

    pub fn rule(&self, number: usize) -> RuleReport {
        self.shared.policy.report().rules.swap_remove(number)
    }

    /// The reasons for which the rule has fallen back.
    pub fn fallbacks(&self, number: usize) -> Vec<Fallback> {
        let fallbacks = self.rule(number).fallbacks.into_iter();
        fallbacks.filter(|(_, count)| *count > 0).map(|(reason, _)| reason).collect()
    }

    pub fn snapshot(&self) -> Snapshot {
        let (mut stats, naming) = (self.stats.borrow_mut(), Naming::default());
        stats.settle(self.now());
        stats.snapshot(self.now(), Duration::from_secs(900), 1000, &naming)
    }

    fn batch<T>(&self, act: impl FnOnce(&mut BatchContext) -> T) -> T {
        let (policy, stats) = (&self.shared.policy.current(), &mut self.stats.borrow_mut());
        act(&mut BatchContext {
            now: self.now(),
            node: 0,
            shared: &self.shared,
            policy,
            stats,
            reads: &self.reads,
        })
    }
}

/// Runs a script twice: with each of Redis's writes arriving whole, and a byte at a time.
pub fn script(rules: &[&str], script: impl Fn(&Rc<World>)) {
    for reply_piece in [usize::MAX, 1] {
        script(&World::new(rules, reply_piece));
    }
}

pub fn encode(requests: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for request in requests.split("; ") {
        write_request(&mut bytes, &Vec::from_iter(request.split_whitespace()));
    }
    bytes
}

pub struct Conversation {
    pub session: Session,
    world: Rc<World>,
    /// What Redis and the client have been sent, and the test has not looked at.
    sent: Vec<u8>,
    pub heard: Vec<u8>,
    pub is_reading: bool,
}

impl Conversation {
    pub fn client(&mut self, requests: &str) -> &mut Self {
        self.client_bytes(&encode(requests))
    }

    pub fn client_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        let passed = self.world.batch(|ctx| self.session.on_client(bytes, ctx));
        drain(&mut self.session.to_upstream, passed, &mut self.sent);
        self.resume()
    }

    /// Redis answers 100 µs later.
    pub fn redis(&mut self, replies: &str) -> &mut Self {
        self.redis_bytes(format!("{}\r\n", replies.replace('|', "\r\n")).as_bytes())
    }

    pub fn redis_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.world.now.set(self.world.now() + Duration::from_micros(100));
        for piece in bytes.chunks(self.world.reply_piece) {
            let passed = self.world.batch(|ctx| self.session.on_upstream(piece, ctx));
            self.session.to_client.push(passed);
        }
        self.resume()
    }

    /// Moves the time on, and wakes the session at each of its deadlines on the way.
    pub fn wait(&mut self, millis: u64) -> &mut Self {
        let end = self.world.now() + Duration::from_millis(millis);
        while let Some(deadline) = self.session.next_deadline().filter(|deadline| *deadline <= end)
        {
            self.world.now.set(deadline.max(self.world.now()));
            if !self.session.is_waiting() {
                self.world.batch(|ctx| self.session.resume(ctx));
            }
            self.resume();
            assert_ne!(self.session.next_deadline(), Some(deadline), "the driver would spin");
        }
        self.world.now.set(end);
        self.world.batch(|ctx| self.session.tick(ctx));
        self
    }

    /// The client closes its side, and goes on reading.
    pub fn half_close(&mut self) -> &mut Self {
        self.world.batch(|ctx| self.session.on_client_closed(ctx));
        self.resume()
    }

    /// The client closes both sides.
    pub fn leave(&mut self) -> &mut Self {
        self.world.batch(|ctx| self.session.on_client_gone(ctx));
        self.session.to_client = Outbox::default();
        self.resume()
    }

    pub fn finish(&mut self) -> &mut Self {
        self.world.batch(|ctx| self.session.finish(ctx));
        self.resume()
    }

    pub fn resume(&mut self) -> &mut Self {
        self.write();
        let mut heard = None;
        while self.session.is_waiting() && heard.replace(self.heard.len()) != Some(self.heard.len())
        {
            self.world.batch(|ctx| self.session.resume(ctx));
            self.write();
        }
        self
    }

    /// Takes the whole requests that Redis has been sent.
    pub fn take_sent(&mut self) -> Vec<Vec<String>> {
        let (mut requests, mut scanner) = (Vec::new(), RequestScanner::default());
        while let (false, Ok(Scanned::Whole(len))) =
            (self.sent.is_empty(), scanner.scan(&self.sent))
        {
            let args = scanner.request(&self.sent).args();
            requests.push(args.map(|arg| String::from_utf8_lossy(arg).into()).collect());
            self.sent.drain(..len);
            scanner.reset();
        }
        requests
    }

    /// Checks all that Redis has been sent since the last check.
    #[track_caller]
    pub fn expect_sent(&mut self, requests: &str) -> &mut Self {
        let sent = Vec::from_iter(self.take_sent().iter().map(|words| words.join(" ")));
        assert_eq!(sent.join("; "), requests);
        self
    }

    /// Checks all that the client has been sent since the last check.
    #[track_caller]
    pub fn expect_heard(&mut self, replies: &str) -> &mut Self {
        let heard =
            String::from_utf8(std::mem::take(&mut self.heard)).unwrap().replace("\r\n", "|");
        assert_eq!(heard.strip_suffix('|').unwrap_or(&heard), replies);
        self
    }

    #[track_caller]
    pub fn expect_status(&mut self, status: Status) -> &mut Self {
        assert_eq!(self.session.status(), status);
        self
    }

    fn write(&mut self) {
        drain(&mut self.session.to_upstream, &[], &mut self.sent);
        if self.is_reading {
            drain(&mut self.session.to_client, &[], &mut self.heard);
        }
    }
}

fn drain(outbox: &mut Outbox, more: &[u8], into: &mut Vec<u8>) {
    while !outbox.is_empty() {
        into.extend_from_slice(outbox.front());
        outbox.advance(outbox.front().len());
    }
    into.extend_from_slice(more);
}
