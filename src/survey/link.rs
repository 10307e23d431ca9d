//! One logged-in connection to a server, in RESP2.
//!
//! An error reply may echo its arguments, a password among them, so only its first word is shown.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame as Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::net::{Connector, Stream};
use crate::resp::{ReplyScanner, write_request};

const PATIENCE: Duration = Duration::from_secs(30);

/// Whom to log in as.
#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}

pub(super) struct Link {
    stream: Stream,
    requests: Vec<u8>,
    queued: usize,
    replies: Vec<u8>,
    /// How long the latest exchange took.
    pub waited: Duration,
}

impl Link {
    pub async fn open(connector: &Connector, login: &Login) -> Result<Self> {
        let stream = connector.connect().await.context("cannot connect")?;
        let (requests, replies) = Default::default();
        let mut link = Self { stream, requests, queued: 0, replies, waited: Duration::ZERO };
        let greeting = if login.user.is_some() || login.password.is_some() {
            let user = login.user.as_deref().into_iter();
            let password = login.password.as_deref().unwrap_or_default();
            link.ask(&Vec::from_iter(["AUTH"].into_iter().chain(user).chain([password]))).await
        } else {
            link.ask(&["PING"]).await
        };
        let tls = if connector.address().is_tls() { "" } else { " (TLS needs rediss://)" };
        let greeting = greeting.with_context(|| format!("no answer from Redis{tls}"))?;
        match error_code(&greeting) {
            None | Some("NOPERM") => {}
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
        // Courtesies, which an older or stricter server may refuse.
        link.queue(&["CLIENT", "SETNAME", "keyweir-survey"]);
        link.queue(&["CLIENT", "NO-TOUCH", "ON"]);
        link.exchange().await?;
        Ok(link)
    }

    pub fn queue<A: AsRef<[u8]>>(&mut self, args: &[A]) {
        write_request(&mut self.requests, args);
        self.queued += 1;
    }

    pub async fn ask(&mut self, args: &[&str]) -> Result<Frame> {
        self.queue(args);
        Ok(self.exchange().await?.pop().unwrap_or(Frame::Null))
    }

    /// Sends what is queued, and returns one reply for each request.
    pub async fn exchange(&mut self) -> Result<Vec<Frame>> {
        let start = Instant::now();
        let silent = |_| anyhow!("no reply within {} seconds", PATIENCE.as_secs());
        let ends = tokio::time::timeout(PATIENCE, self.transfer()).await.map_err(silent)??;
        self.waited = start.elapsed();
        let starts = [0].into_iter().chain(ends.iter().copied());
        let frame = |(start, &end)| decode(&self.replies[start..end]).ok().flatten();
        let frames = starts.zip(&ends).map(frame).map(|decoded| Some(decoded?.0));
        frames.collect::<Option<_>>().context("the reply is not RESP2")
    }

    /// Returns where each reply ends.
    async fn transfer(&mut self) -> Result<Vec<usize>> {
        let wanted = std::mem::take(&mut self.queued);
        self.stream.write_all(&self.requests).await?;
        self.stream.flush().await?;
        self.requests.clear();
        self.replies.clear();
        let (mut scanner, mut scanned) = (ReplyScanner::default(), 0);
        let mut ends = Vec::with_capacity(wanted);
        while ends.len() < wanted {
            if scanned == self.replies.len() {
                self.replies.reserve(16 * 1024);
                let read = self.stream.read_buf(&mut self.replies).await?;
                ensure!(read > 0, "the server closed the connection");
            }
            let (used, shape) = scanner.scan(&self.replies[scanned..], false)?;
            scanned += used;
            ends.extend(shape.map(|_| scanned));
        }
        Ok(ends)
    }
}

/// The first word of an error, if the frame is one.
pub(super) fn error_code(frame: &Frame) -> Option<&str> {
    let Frame::Error(text) = frame else { return None };
    let word = text.split(' ').next().filter(|word| word.bytes().all(|b| b.is_ascii_uppercase()));
    Some(word.unwrap_or("ERR"))
}

/// Whether the user may run the command, but not on this key.
pub(super) fn denies_key(frame: &Frame) -> bool {
    error_code(frame) == Some("NOPERM") && error_says(frame, "permissions to access")
}

fn error_says(frame: &Frame, words: &str) -> bool {
    matches!(frame, Frame::Error(text) if text.contains(words))
}

pub(super) fn integer(frame: &Frame) -> Option<i64> {
    if let Frame::Integer(number) = frame { Some(*number) } else { None }
}

pub(super) fn unsigned(frame: &Frame) -> Option<u64> {
    integer(frame)?.try_into().ok()
}

pub(super) fn text(frame: &Frame) -> Option<&str> {
    match frame {
        Frame::SimpleString(bytes) | Frame::BulkString(bytes) => str::from_utf8(bytes).ok(),
        _ => None,
    }
}

/// Empty for anything but an array.
pub(super) fn items(frame: &Frame) -> &[Frame] {
    if let Frame::Array(items) = frame { items } else { &[] }
}
