//! One conversation of the proxy's own, run on the client's connection while a request waits.
//!
//! An exchange starts when every earlier reply has come, so all replies until its end are its own.
//! It drives one of the state machines in `rewrite`, and ends with an [`ExchangeEnd`] from which the
//! planner decides the request. However it ends, it leaves MULTI and WATCH as it found them.

use std::sync::Arc;
use std::time::Duration;

use super::decision::{ExchangeKind, Incoming, WaitKind};
use super::recent::Ability;
use super::view::View;
use crate::clock::Moment;
use crate::command::{Collection, Command};
use crate::policy::{Fallback, Rule};
use crate::resp::{OwnedRequest, Pipeline, Shape};
use crate::rewrite::{
    ABORT_TRANSACTION, AclCheck, AclVerdict, Barrier, BuiltReply, FirstPage, FirstPageEnd, Scan,
    ScanSettings, Source, Unlink, UnlinkCheck, UnlinkVerdict,
};

/// How long a scan waits for a place among the running ones, and how often it looks for one.
const ADMISSION_TIMEOUT: Duration = Duration::from_millis(500);
const ADMISSION_INTERVAL: Duration = Duration::from_millis(2);

pub(super) enum ExchangeEnd {
    Scanned(Box<BuiltReply>),
    ScanFailed(Arc<Rule>, Fallback),
    /// One page held the whole reply. The number is the key's length.
    FirstPage(Box<BuiltReply>, u64),
    /// The request is to be planned again, with what the exchange has learnt.
    Replan,
    /// The check has shown that this DEL or flush may free its memory in the background.
    UnlinkAllowed,
    Unlinked(Box<BuiltReply>),
    /// The request is to be sent as it is.
    Forward,
    Barrier {
        has_worked: bool,
    },
}

impl ExchangeEnd {
    pub fn has_reply(&self) -> bool {
        matches!(self, Self::Scanned(_) | Self::FirstPage(..) | Self::Unlinked(_))
    }
}

enum Step {
    /// Nothing has been sent, or only a PING that has been answered.
    NotStarted,
    /// Too many scans are running. It will look again at `retry_at`.
    AwaitingSlot {
        since: Moment,
        retry_at: Moment,
    },
    CheckingLogin,
    CheckingRights {
        check: AclCheck,
        scan: Box<Scan>,
        round_trip: Duration,
    },
    Scanning(Box<Scan>),
    FirstPage(FirstPage),
    CheckingUnlink(UnlinkCheck),
    Unlinking(Unlink),
    /// `is_denied` says that Redis has refused PEXPIRE itself, and not only its key.
    CheckingExpire {
        check: AclCheck,
        is_denied: bool,
    },
    Barrier(Barrier),
}

pub(super) struct Exchange {
    kind: ExchangeKind,
    command: Command,
    request: OwnedRequest,
    step: Step,
}

impl Exchange {
    pub fn new(kind: ExchangeKind, incoming: &Incoming) -> Self {
        let request = match &kind {
            ExchangeKind::ExpireCheck(request) => request.clone(),
            _ => OwnedRequest::copy_of(&incoming.request),
        };
        Self { kind, command: incoming.command, request, step: Step::NotStarted }
    }

    /// Whether it has requests in flight.
    pub fn is_running(&self) -> bool {
        !matches!(self.step, Step::NotStarted | Step::AwaitingSlot { .. })
    }

    pub fn is_scan(&self) -> bool {
        matches!(self.kind, ExchangeKind::Scan(_))
    }

    /// Whether a size has shown that the exchange is worth its round trips.
    pub fn is_for_large_key(&self) -> bool {
        matches!(self.kind, ExchangeKind::Scan(_) | ExchangeKind::Unlink { is_large: true })
    }

    /// A scan can be cancelled, because its rule has a fallback. A barrier cannot, and neither can
    /// an UNLINK that has been sent.
    pub fn wait_kind(&self) -> WaitKind {
        match (&self.kind, &self.step) {
            (ExchangeKind::Barrier, _) | (_, Step::Unlinking(_)) => WaitKind::Required,
            _ => WaitKind::Optional,
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        match self.step {
            Step::AwaitingSlot { retry_at, .. } => Some(retry_at),
            _ => None,
        }
    }

    /// The type byte that the client's reply will start with. `None` before the pages start, and
    /// if the scan `is_cancelled` and its rule then refuses the request.
    pub fn first_byte_of_reply(&self, is_cancelled: bool) -> Option<u8> {
        let (ExchangeKind::Scan(rule), Step::Scanning(scan)) = (&self.kind, &self.step) else {
            return None;
        };
        (!(is_cancelled && rule.refuses_on_fallback())).then(|| scan.reply_kind())
    }

    /// The exchange and its checks keep a few copies of the request.
    pub fn allocated(&self) -> usize {
        8 * self.request.encoded().len()
    }

    /// Call this while it is not running and no reply is in flight.
    pub fn start(&mut self, view: View, out: &mut Pipeline) -> Option<ExchangeEnd> {
        debug_assert!(!self.is_running() && view.tracker.in_flight() == 0);
        let (state, request, now) = (view.state(), self.request.view(), view.ctx.now);
        let (source, budget) = (Source::of(self.command), &view.ctx.shared.scans);
        let blocker = view.rewrite_blocker();
        self.step = match (&self.kind, source, blocker) {
            (ExchangeKind::FirstPage, Some(source), _) => {
                Step::FirstPage(FirstPage::start(source, &request, state.resp3, budget, out))
            }
            _ if view.can_check_login() => {
                out.push(&["PING"]);
                Step::CheckingLogin
            }
            (ExchangeKind::Barrier, _, None | Some(Fallback::Watch)) => {
                Step::Barrier(Barrier::start(out))
            }
            (ExchangeKind::UnlinkCheck, _, None)
                if view.user().is_some() && !view.tracker.may_get_pushes() =>
            {
                Step::CheckingUnlink(UnlinkCheck::start(self.command, &request, out))
            }
            (ExchangeKind::Unlink { .. }, _, None) if !view.tracker.may_get_pushes() => {
                Step::Unlinking(Unlink::start(self.command, &request, out))
            }
            (ExchangeKind::ExpireCheck(request), _, None) => Step::CheckingExpire {
                check: AclCheck::start(vec![request.clone()], true, out),
                is_denied: false,
            },
            (ExchangeKind::Scan(rule), Some(source), None) => {
                // A client that caches the reply could miss the invalidation of a torn one.
                let allow_changes = rule.allows_changes() && !state.tracking;
                let settings = ScanSettings { source, resp3: state.resp3, allow_changes };
                let since =
                    if let Step::AwaitingSlot { since, .. } = self.step { since } else { now };
                match Scan::new(settings, request.arg(1).unwrap_or_default(), budget, now) {
                    Some(scan) => Step::CheckingRights {
                        check: AclCheck::start(vec![self.request.clone()], scan.is_watched(), out),
                        scan: Box::new(scan),
                        round_trip: Duration::MAX,
                    },
                    None if now.since(since) >= ADMISSION_TIMEOUT => {
                        return Some(self.failure(Fallback::Busy));
                    }
                    None => Step::AwaitingSlot { since, retry_at: now + ADMISSION_INTERVAL },
                }
            }
            _ => return Some(self.failure(blocker.unwrap_or(Fallback::ConnectionState))),
        };
        None
    }

    /// Takes the next bytes of a reply.
    pub fn on_bytes(&mut self, bytes: &[u8]) {
        match &mut self.step {
            Step::Scanning(scan) => scan.on_bytes(bytes),
            Step::FirstPage(page) => page.on_bytes(bytes),
            _ => {}
        }
    }

    /// Takes the end of a reply that starts with `head`, to a request that was sent at `sent_at`.
    pub fn on_reply(
        &mut self,
        head: &[u8],
        shape: Shape,
        sent_at: Moment,
        view: View,
        out: &mut Pipeline,
    ) -> Option<ExchangeEnd> {
        let now = view.ctx.now;
        match &mut self.step {
            Step::NotStarted | Step::AwaitingSlot { .. } | Step::CheckingLogin => {
                self.step = Step::NotStarted;
                None
            }
            Step::CheckingRights { check, round_trip, .. } => {
                *round_trip = now.since(sent_at).min(*round_trip);
                let verdict = check.on_reply(head, out)?;
                self.on_rights(verdict, out)
            }
            Step::Scanning(scan) => {
                let result = scan.on_reply(head, shape, (sent_at, now), out)?;
                if matches!(result, Ok(_) | Err(Fallback::Changed)) {
                    view.ctx.shared.recent.note_scan(self.key_id(view), result.is_err(), now);
                }
                Some(result.map_or_else(
                    |why| self.failure(why),
                    |reply| ExchangeEnd::Scanned(reply.into()),
                ))
            }
            Step::FirstPage(page) => {
                let end = page.on_reply(head, shape, out)?;
                Some(self.on_first_page(end, view))
            }
            Step::CheckingUnlink(check) => {
                let verdict = check.on_reply(head, out)?;
                if let Some(user) =
                    view.user().filter(|_| verdict != UnlinkVerdict::OriginalRefused)
                {
                    view.ctx.shared.recent.note_unlink(user, self.command.index(), verdict, now);
                }
                let is_allowed = matches!(verdict, UnlinkVerdict::Allowed { .. });
                Some(if is_allowed { ExchangeEnd::UnlinkAllowed } else { ExchangeEnd::Forward })
            }
            Step::Unlinking(unlink) => Some(match unlink.on_reply(head)? {
                Some(reply) => ExchangeEnd::Unlinked(Box::new(reply)),
                None => ExchangeEnd::Forward,
            }),
            Step::CheckingExpire { check, is_denied } => {
                *is_denied |=
                    shape.is_error() && memchr::memmem::find(head, b"'pexpire'").is_some();
                let verdict = check.on_reply(head, out)?;
                let is_allowed = !(*is_denied || matches!(verdict, AclVerdict::Failed(_)));
                view.user()
                    .into_iter()
                    .for_each(|user| view.ctx.shared.recent.note_expire(user, is_allowed, now));
                Some(ExchangeEnd::Replan)
            }
            Step::Barrier(barrier) => barrier
                .on_reply(head, shape, out)
                .map(|has_worked| ExchangeEnd::Barrier { has_worked }),
        }
    }

    /// Ends the exchange without waiting for its replies, which the caller must then ignore.
    pub fn cancel(&self, reason: Fallback, out: &mut Pipeline) -> ExchangeEnd {
        let may_have_multi_or_watch = match &self.step {
            Step::Scanning(scan) => scan.is_watched(),
            Step::CheckingRights { .. }
            | Step::FirstPage(_)
            | Step::CheckingUnlink(_)
            | Step::CheckingExpire { .. } => true,
            Step::NotStarted
            | Step::AwaitingSlot { .. }
            | Step::CheckingLogin
            | Step::Unlinking(_)
            | Step::Barrier(_) => false,
        };
        if may_have_multi_or_watch {
            out.push(&ABORT_TRANSACTION);
        }
        self.failure(reason)
    }

    fn on_rights(&mut self, verdict: AclVerdict, out: &mut Pipeline) -> Option<ExchangeEnd> {
        match (verdict, std::mem::replace(&mut self.step, Step::NotStarted)) {
            (AclVerdict::Allowed, Step::CheckingRights { mut scan, round_trip, .. }) => {
                scan.start(round_trip, out);
                self.step = Step::Scanning(scan);
                None
            }
            (AclVerdict::Failed(reason), _) => Some(self.failure(reason)),
            (AclVerdict::OriginalRefused | AclVerdict::Allowed, _) => Some(ExchangeEnd::Forward),
        }
    }

    fn on_first_page(&self, end: FirstPageEnd, view: View) -> ExchangeEnd {
        if end.cannot_scan {
            view.note_denied(Ability::Scan(self.command.index()));
        }
        if end.cannot_discard {
            view.note_denied(Ability::Discard);
        }
        if let Some((_, elements)) = end.whole {
            let is_set = Source::of(self.command) == Some(Source::Members);
            let of = if is_set { Collection::Set } else { Collection::Hash };
            view.sizes().insert_probed(self.key_id(view), (elements > 0).then_some(of), elements);
        }
        end.whole.map_or(ExchangeEnd::Replan, |(reply, elements)| {
            ExchangeEnd::FirstPage(reply.into(), elements)
        })
    }

    fn key_id(&self, view: View) -> u64 {
        view.sizes().key(self.request.view().arg(1).unwrap_or_default())
    }

    fn failure(&self, reason: Fallback) -> ExchangeEnd {
        match &self.kind {
            ExchangeKind::Scan(rule) => ExchangeEnd::ScanFailed(Arc::clone(rule), reason),
            ExchangeKind::FirstPage | ExchangeKind::ExpireCheck(_) => ExchangeEnd::Replan,
            ExchangeKind::UnlinkCheck | ExchangeKind::Unlink { .. } => ExchangeEnd::Forward,
            ExchangeKind::Barrier => ExchangeEnd::Barrier { has_worked: false },
        }
    }
}
