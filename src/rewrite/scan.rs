//! Answers KEYS, SMEMBERS, HGETALL, HKEYS or HVALS from SCAN pages.
//!
//! A key's pages are accepted only if a WATCH saw no write and their distinct elements number as
//! many as the key had: either test alone lets torn results through. KEYS cannot be watched.

use std::sync::Arc;

use bytes::{BufMut, Bytes};

use super::budget::{Lease, ScanBudget};
use super::gather::{Gathering, Keep};
use super::{ABORT_TRANSACTION, reason_for};
use crate::clock::Moment;
use crate::command::Command;
use crate::policy::Fallback;
use crate::resp::{Shape, write_request};

#[derive(Debug)]
pub enum ScanEnd {
    Reply(Bytes, Shape),
    Failed(Fallback),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Keyspace,
    Set,
    Hash(Keep),
}

impl Source {
    fn of(command: Command) -> Option<Self> {
        match command.name() {
            "keys" => Some(Self::Keyspace),
            "smembers" => Some(Self::Set),
            "hgetall" => Some(Self::Hash(Keep::Pairs)),
            "hkeys" => Some(Self::Hash(Keep::Fields)),
            "hvals" => Some(Self::Hash(Keep::Values)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaiting {
    Watch,
    Length,
    Page,
    Multi,
    Exec,
    Unwatch,
    Abort,
}

#[derive(Debug)]
pub struct Scan {
    source: Source,
    /// The key, or the pattern of KEYS.
    subject: Vec<u8>,
    page_size: String,
    resp3: bool,
    verified: bool,
    deadline: Moment,
    awaiting: Awaiting,
    length: Option<i64>,
    page: Vec<u8>,
    /// Dropped, with its memory, as soon as the scan has failed.
    progress: Result<(Gathering, Lease), Fallback>,
}

impl Scan {
    pub fn serves(command: Command) -> bool {
        Source::of(command).is_some()
    }

    /// Takes a place among the running scans, and sends nothing yet.
    pub fn new(
        command: Command,
        subject: &[u8],
        resp3: bool,
        allow_changes: bool,
        budget: &Arc<ScanBudget>,
        now: Moment,
    ) -> Result<Self, Fallback> {
        let source = Source::of(command).ok_or(Fallback::ConnectionState)?;
        let keep = if let Source::Hash(keep) = source { keep } else { Keep::Members };
        let verified = source != Source::Keyspace && !allow_changes;
        Ok(Self {
            source,
            subject: subject.to_vec(),
            page_size: budget.limits.page.to_string(),
            resp3,
            verified,
            deadline: now + budget.limits.deadline,
            awaiting: if verified { Awaiting::Watch } else { Awaiting::Page },
            length: None,
            page: Vec::new(),
            progress: Ok((Gathering::new(keep), budget.admit().ok_or(Fallback::Busy)?)),
        })
    }

    pub fn start(&self, out: &mut impl BufMut) {
        if self.verified {
            let length = if self.source == Source::Set { &b"SCARD"[..] } else { b"HLEN" };
            write_request(out, &[b"WATCH", &self.subject[..]]);
            write_request(out, &[length, &self.subject]);
        }
        self.ask_for_page(b"0", out);
    }

    fn ask_for_page(&self, cursor: &[u8], out: &mut impl BufMut) {
        let (subject, count) = (&self.subject[..], self.page_size.as_bytes());
        match self.source {
            Source::Keyspace => {
                write_request(out, &[b"SCAN", cursor, b"MATCH", subject, b"COUNT", count]);
            }
            Source::Set => write_request(out, &[b"SSCAN", subject, cursor, b"COUNT", count]),
            Source::Hash(_) => write_request(out, &[b"HSCAN", subject, cursor, b"COUNT", count]),
        }
    }

    /// Takes the next bytes of a reply. One page of large values can outgrow the budget by itself.
    pub fn on_bytes(&mut self, bytes: &[u8]) {
        let Ok((gathering, lease)) = &mut self.progress else { return };
        if self.awaiting != Awaiting::Page {
            return;
        }
        // The page is about to be copied into the reply, so it counts twice.
        if lease.resize(gathering.memory() + 2 * (self.page.len() + bytes.len())) {
            self.page.extend_from_slice(bytes);
        } else {
            self.fail(Fallback::Budget);
        }
    }

    /// Takes the end of a reply that starts with `head`. Returns the result once no more are due.
    pub fn on_reply(
        &mut self,
        head: &[u8],
        shape: Shape,
        now: Moment,
        out: &mut impl BufMut,
    ) -> Option<ScanEnd> {
        if shape.is_error() {
            self.fail(reason_for(head));
        }
        let has_more = self.awaiting == Awaiting::Page && self.take_page(now, out);
        self.awaiting = match self.awaiting {
            Awaiting::Watch => Awaiting::Length,
            Awaiting::Length => {
                self.length = shape.integer();
                Awaiting::Page
            }
            Awaiting::Page if has_more => Awaiting::Page,
            Awaiting::Page if !self.verified => return Some(self.end()),
            Awaiting::Page if self.progress.is_ok() => {
                write_request(out, &["MULTI"]);
                write_request(out, &["EXEC"]);
                Awaiting::Multi
            }
            Awaiting::Page => {
                write_request(out, &["UNWATCH"]);
                Awaiting::Unwatch
            }
            Awaiting::Multi => Awaiting::Exec,
            Awaiting::Exec | Awaiting::Unwatch if shape.is_error() => {
                write_request(out, &ABORT_TRANSACTION);
                Awaiting::Abort
            }
            Awaiting::Exec => {
                let count = self.progress.as_ref().map(|(gathering, _)| gathering.count() as i64);
                if shape.items() != Some(0) || count.ok() != self.length {
                    self.fail(Fallback::Changed);
                }
                return Some(self.end());
            }
            Awaiting::Unwatch | Awaiting::Abort => return Some(self.end()),
        };
        None
    }

    /// Whether another page was asked for.
    fn take_page(&mut self, now: Moment, out: &mut impl BufMut) -> bool {
        let Ok((gathering, _)) = &mut self.progress else { return false };
        let page = std::mem::take(&mut self.page);
        match gathering.add_page(&page) {
            None => self.fail(Fallback::UpstreamError),
            Some(b"0") => {}
            Some(_) if now > self.deadline => self.fail(Fallback::Deadline),
            Some(cursor) => {
                self.ask_for_page(cursor, out);
                return true;
            }
        }
        false
    }

    /// Keeps the first reason.
    fn fail(&mut self, reason: Fallback) {
        if self.progress.is_ok() {
            (self.progress, self.page) = (Err(reason), Vec::new());
        }
    }

    fn end(&mut self) -> ScanEnd {
        let (gathering, lease) = match std::mem::replace(&mut self.progress, Err(Fallback::Busy)) {
            Ok(progress) => progress,
            Err(reason) => return ScanEnd::Failed(reason),
        };
        let (kind, length) = match (self.source, self.resp3) {
            (Source::Hash(Keep::Pairs), true) => (b'%', gathering.count()),
            (Source::Hash(Keep::Pairs), false) => (b'*', gathering.count() * 2),
            (Source::Set, true) => (b'~', gathering.count()),
            _ => (b'*', gathering.count()),
        };
        let reply = gathering.into_reply(kind, length, lease);
        let shape = Shape { kind, number: length as i64, bytes: reply.len() as u64 };
        ScanEnd::Reply(reply, shape)
    }
}
