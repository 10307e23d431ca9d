//! Answers KEYS, SMEMBERS, HGETALL, HKEYS or HVALS from SCAN pages.
//!
//! Other clients can write between two pages, and the pages would then show a state that the key
//! never had. So the key is WATCHed, and its pages are accepted only if an empty transaction then
//! succeeds and the key's length has not changed. With each later page goes a CLIENT INFO, whose
//! flags show a write at once, so a scan that must fail does not run to its end. KEYS cannot be
//! watched. Its reply has every key that existed throughout the scan, and may lack any other.

use std::time::Duration;

use super::gather::Gathering;
use super::limits::ScanBudget;
use super::page::{Page, ReservedBuffer};
use super::page_size::PageSize;
use super::source::Source;
use super::{ABORT_TRANSACTION, BuiltReply, reason_for};
use crate::budget::Reservation;
use crate::clock::Moment;
use crate::policy::Fallback;
use crate::resp::{Pipeline, Shape};

#[derive(Clone, Copy, Debug)]
pub struct ScanSettings {
    pub source: Source,
    pub resp3: bool,
    /// Accept the pages even if the key was written meanwhile.
    pub allow_changes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaiting {
    Watch,
    FirstLength,
    Flags,
    Page,
    LastLength,
    Multi,
    Exec,
    Unwatch,
    Abort,
}

/// The memory of a scan that has not failed.
#[derive(Debug)]
struct Progress {
    gathering: Gathering,
    page: ReservedBuffer,
}

#[derive(Debug)]
pub struct Scan {
    source: Source,
    resp3: bool,
    /// The key, or the pattern of KEYS.
    subject: Vec<u8>,
    is_watched: bool,
    /// False once Redis has refused CLIENT INFO. A write then shows only at the end.
    reads_flags: bool,
    page_size: PageSize,
    deadline: Moment,
    awaiting: Awaiting,
    length: Option<i64>,
    progress: Result<Progress, Fallback>,
    /// This scan's place among those that may run at once.
    _slot: Reservation,
}

impl Scan {
    /// Sends nothing yet. `None` if too many scans are running.
    pub fn new(
        settings: ScanSettings,
        subject: &[u8],
        budget: &ScanBudget,
        now: Moment,
    ) -> Option<Self> {
        let ScanSettings { source, resp3, allow_changes } = settings;
        let slot = budget.running.try_reserve(1)?;
        let is_watched = source != Source::Keyspace && !allow_changes;
        let gathering = Gathering::new(source, budget.memory.empty_reservation());
        let page = ReservedBuffer::new(Vec::new(), budget.memory.empty_reservation());
        Some(Self {
            source,
            resp3,
            subject: subject.to_vec(),
            is_watched,
            reads_flags: is_watched,
            page_size: PageSize::new(budget.limits.page, Duration::ZERO),
            deadline: now + budget.limits.deadline,
            awaiting: if is_watched { Awaiting::Watch } else { Awaiting::Page },
            length: None,
            progress: Ok(Progress { gathering, page }),
            _slot: slot,
        })
    }

    /// Whether the scan uses WATCH, MULTI and EXEC.
    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// The type byte that starts the reply, whether it is scanned or comes from Redis.
    pub fn reply_kind(&self) -> u8 {
        self.source.header(0, self.resp3).0
    }

    /// `round_trip` is how long Redis took to answer a command that costs it nothing.
    pub fn start(&mut self, round_trip: Duration, out: &mut Pipeline) {
        self.page_size = PageSize::new(self.page_size.count(), round_trip);
        if self.is_watched {
            out.push(&[b"WATCH", &self.subject[..]]);
            self.ask_for_length(out);
        }
        self.source.ask_for_page(&self.subject, b"0", self.page_size.count(), out);
    }

    /// Takes the next bytes of a reply. One page of large values can outgrow the budget by itself.
    pub fn on_bytes(&mut self, bytes: &[u8]) {
        if let (Ok(progress), Awaiting::Page) = (&mut self.progress, self.awaiting)
            && !progress.page.try_extend(bytes)
        {
            self.fail(Fallback::Budget);
        }
    }

    /// Takes the end of a reply that starts with `head`, to a request that was sent at `sent_at`.
    /// Returns the result once no more replies are due.
    pub fn on_reply(
        &mut self,
        head: &[u8],
        shape: Shape,
        (sent_at, now): (Moment, Moment),
        out: &mut Pipeline,
    ) -> Option<Result<BuiltReply, Fallback>> {
        if shape.is_error() && self.awaiting != Awaiting::Flags {
            self.fail(reason_for(head));
        }
        let has_more = self.awaiting == Awaiting::Page && self.take_page(sent_at, now, out);
        self.awaiting = match self.awaiting {
            Awaiting::Watch => Awaiting::FirstLength,
            Awaiting::FirstLength => {
                self.length = shape.integer();
                Awaiting::Page
            }
            Awaiting::Flags => {
                self.reads_flags = !shape.is_error();
                if has_dirty_watch(head) {
                    self.fail(Fallback::Changed);
                }
                Awaiting::Page
            }
            Awaiting::Page if has_more && self.reads_flags => Awaiting::Flags,
            Awaiting::Page if has_more => Awaiting::Page,
            Awaiting::Page if !self.is_watched => return Some(self.end()),
            Awaiting::Page if self.progress.is_ok() => {
                self.ask_for_length(out);
                out.push(&["MULTI"]);
                out.push(&["EXEC"]);
                Awaiting::LastLength
            }
            Awaiting::Page => {
                out.push(&["UNWATCH"]);
                Awaiting::Unwatch
            }
            Awaiting::LastLength => {
                if !self.lengths_are_consistent(shape.integer()) {
                    self.fail(Fallback::Changed);
                }
                Awaiting::Multi
            }
            Awaiting::Multi => Awaiting::Exec,
            Awaiting::Exec | Awaiting::Unwatch if shape.is_error() => {
                out.push(&ABORT_TRANSACTION);
                Awaiting::Abort
            }
            Awaiting::Exec => {
                if shape.items() != Some(0) {
                    self.fail(Fallback::Changed);
                }
                return Some(self.end());
            }
            Awaiting::Unwatch | Awaiting::Abort => return Some(self.end()),
        };
        None
    }

    fn ask_for_length(&self, out: &mut Pipeline) {
        let command = if self.source.is_hash() { &b"HLEN"[..] } else { b"SCARD" };
        out.push(&[command, &self.subject]);
    }

    /// HLEN counts fields whose own TTL has ended until Redis reclaims them, and HSCAN leaves them
    /// out, as HGETALL would. So a hash may have fewer elements than its length.
    fn lengths_are_consistent(&self, last_length: Option<i64>) -> bool {
        let (Ok(progress), Some(length)) = (&self.progress, self.length) else { return false };
        let count = progress.gathering.count() as i64;
        last_length == Some(length)
            && (count == length || (self.source.is_hash() && count < length))
    }

    /// Returns whether another page was asked for.
    fn take_page(&mut self, sent_at: Moment, now: Moment, out: &mut Pipeline) -> bool {
        let Ok(Progress { gathering, page: buffer }) = &mut self.progress else { return false };
        self.page_size.adjust(now.since(sent_at), buffer.bytes.len());
        let mut take = || {
            let page = Page::parse(&buffer.bytes).ok_or(Fallback::UpstreamError)?;
            gathering.add_page(&page)?;
            if page.is_last() {
                return Ok(false);
            }
            if now > self.deadline {
                return Err(Fallback::Deadline);
            }
            if self.reads_flags {
                out.push(&["CLIENT", "INFO"]);
            }
            self.source.ask_for_page(&self.subject, page.cursor, self.page_size.count(), out);
            Ok(true)
        };
        let taken = take();
        buffer.bytes.clear();
        taken.inspect_err(|&reason| self.fail(reason)).unwrap_or(false)
    }

    /// Frees the scan's memory. The first reason is the one that is reported.
    fn fail(&mut self, reason: Fallback) {
        if self.progress.is_ok() {
            self.progress = Err(reason);
        }
    }

    fn end(&mut self) -> Result<BuiltReply, Fallback> {
        let progress = std::mem::replace(&mut self.progress, Err(Fallback::UpstreamError))?;
        let scan_micros = self.page_size.work().as_micros().try_into().unwrap_or(u32::MAX);
        Ok(BuiltReply { scan_micros, ..progress.gathering.into_reply(self.resp3) })
    }
}

/// Whether a reply to CLIENT INFO has the flag `d`, which says that a watched key was written.
fn has_dirty_watch(info: &[u8]) -> bool {
    let mut fields = info.split(|&byte| byte == b' ');
    fields.find_map(|field| field.strip_prefix(b"flags=")).is_some_and(|all| all.contains(&b'd'))
}
