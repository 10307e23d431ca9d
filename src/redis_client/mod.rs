//! A small Redis client, for the connections that keyweir opens on its own behalf.
//!
//! Requests are queued, and then sent together as one pipeline. [`RedisClient::exchange`] does that
//! and returns the decoded RESP2 replies, which is all that `survey` and `purge` need. Code that
//! speaks RESP3 or waits for pushes uses [`RedisClient::send`] and [`RedisClient::read_frame`].
//!
//! An error reply can repeat its request's arguments, a password among them. So no message of this
//! module shows more of an error than its first word.

pub mod reply;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Bytes, BytesMut};
use redis_protocol::resp2::decode::decode;
pub use redis_protocol::resp2::types::OwnedFrame as Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::net::{Connector, Stream};
use crate::resp::{Pipeline, ReplyScanner, Shape, write_request};
use reply::{error_code, error_says};

const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(30);
const READ_SIZE: usize = 16 << 10;

/// Whom to log in as. The default is not to log in.
#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}

/// One connection. After any error it is in an unknown state, and must be dropped.
pub struct RedisClient {
    stream: Stream,
    requests: Vec<u8>,
    queued: usize,
    input: BytesMut,
    scanner: ReplyScanner,
    /// How much of `input` the scanner has seen.
    scanned: usize,
    db: u32,
    last_exchange: Duration,
}

impl RedisClient {
    /// Takes over a new connection, and sends nothing.
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            requests: Vec::new(),
            queued: 0,
            input: BytesMut::new(),
            scanner: ReplyScanner::default(),
            scanned: 0,
            db: 0,
            last_exchange: Duration::ZERO,
        }
    }

    /// Connects and logs in. An error names the cause in words that the user can act on.
    pub async fn connect(connector: &Connector, login: &Login) -> Result<Self> {
        let mut client = Self::new(connector.connect().await.context("cannot connect")?);
        let greeting = if login.user.is_some() || login.password.is_some() {
            let user = login.user.as_deref().into_iter();
            let password = login.password.as_deref().unwrap_or_default();
            client.ask(&Vec::from_iter(["AUTH"].into_iter().chain(user).chain([password]))).await
        } else {
            client.ask(&["PING"]).await
        };
        let tls = if connector.address().is_tls() { "" } else { " (TLS needs rediss://)" };
        let greeting = greeting.with_context(|| format!("no answer from Redis{tls}"))?;
        match error_code(&greeting) {
            None | Some("NOPERM") => Ok(client),
            Some("NOAUTH") => {
                bail!("a password is needed: set KEYWEIR_PASSWORD or --password-file")
            }
            Some("WRONGPASS") => bail!("wrong user or password (WRONGPASS)"),
            Some("DENIED") => bail!("the server is in protected mode (DENIED)"),
            Some("ERR") if error_says(&greeting, "max number of clients") => {
                bail!("the server takes no more clients (maxclients)")
            }
            Some("ERR") if login.password.is_some() => {
                bail!("the password was refused; perhaps the server has none")
            }
            Some(code) => bail!("the server refuses requests ({code})"),
        }
    }

    pub fn queue<A: AsRef<[u8]>>(&mut self, args: &[A]) {
        write_request(&mut self.requests, args);
        self.queued += 1;
    }

    /// Queues `count` requests that are encoded already.
    pub fn queue_encoded(&mut self, requests: &[u8], count: usize) {
        self.requests.extend_from_slice(requests);
        self.queued += count;
    }

    /// Sends the queued requests, and returns how many they were.
    pub async fn send(&mut self) -> Result<usize> {
        self.stream.write_all(&self.requests).await?;
        self.stream.flush().await?;
        self.requests.clear();
        Ok(std::mem::take(&mut self.queued))
    }

    /// The next reply or push, in RESP2 or RESP3, as it was on the wire. It waits without a limit,
    /// and loses nothing if it is cancelled, so it can stand in `select!`.
    pub async fn read_frame(&mut self) -> Result<(Shape, Bytes)> {
        loop {
            if self.scanned == self.input.len() {
                self.input.reserve(READ_SIZE);
                let read = self.stream.read_buf(&mut self.input).await?;
                ensure!(read > 0, "the server closed the connection");
            }
            let (used, shape) = self.scanner.scan(&self.input[self.scanned..], false)?;
            self.scanned += used;
            if let Some(shape) = shape {
                return Ok((
                    shape,
                    self.input.split_to(std::mem::take(&mut self.scanned)).freeze(),
                ));
            }
        }
    }

    /// Sends `requests`, and returns whether Redis has accepted all of them.
    pub async fn is_accepted(&mut self, requests: &Pipeline) -> Result<bool> {
        self.queue_encoded(requests.bytes(), requests.count());
        for _ in 0..self.send().await? {
            if self.read_frame().await?.0.is_error() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives the connection back. `None` if Redis has sent bytes that nobody asked for.
    pub fn into_stream(self) -> Option<Stream> {
        self.input.is_empty().then_some(self.stream)
    }

    /// Sends the queued requests, and returns one reply for each.
    pub async fn exchange(&mut self) -> Result<Vec<Frame>> {
        let start = Instant::now();
        let replies = async {
            let mut replies = Vec::new();
            for _ in 0..self.send().await? {
                let (_, bytes) = self.read_frame().await?;
                replies.push(decode(&bytes).ok().flatten().context("the reply is not RESP2")?.0);
            }
            anyhow::Ok(replies)
        };
        let silent = |_| anyhow!("no reply within {} seconds", EXCHANGE_TIMEOUT.as_secs());
        let replies = tokio::time::timeout(EXCHANGE_TIMEOUT, replies).await.map_err(silent)?;
        self.last_exchange = start.elapsed();
        replies
    }

    /// Sends one request, and returns its reply.
    pub async fn ask<A: AsRef<[u8]>>(&mut self, args: &[A]) -> Result<Frame> {
        self.queue(args);
        Ok(self.exchange().await?.pop().unwrap_or(Frame::Null))
    }

    /// Returns the reply to SELECT. If the connection is on that database already, it sends nothing,
    /// because a user of database 0 often has no right to SELECT.
    pub async fn select(&mut self, db: u32) -> Result<Frame> {
        if db == self.db {
            return Ok(Frame::Null);
        }
        let reply = self.ask(&["SELECT", &db.to_string()]).await?;
        if error_code(&reply).is_none() {
            self.db = db;
        }
        Ok(reply)
    }

    /// How long the latest [`RedisClient::exchange`] took.
    pub fn last_exchange(&self) -> Duration {
        self.last_exchange
    }
}
