//! Reads the upstream's bytes reply by reply. Most are passed on as they come; a few are held, to
//! be read or replaced; the answers to the proxy's own requests are taken out.

use super::Session;
use super::common::Turn;
use super::ledger::Expected;
use super::outbox::Splice;
use super::role::Role;
use crate::clock::Moment;
use crate::resp::{ReplyScanner, Shape};

/// A held frame that outgrows its limit is passed on, and only its ends are kept for reading.
const HELD_FRAME: usize = 64 << 10;
const HELD_LISTING: usize = 32 << 20;
const HEAD: usize = 256;
const TAIL: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Reading {
    #[default]
    Pass,
    /// Pass it on, and take an array's items as replies of their own.
    Open,
    Hold(usize),
    /// It outgrew being held.
    Released,
    Own,
}

#[derive(Debug, Default)]
pub(super) struct Reader {
    scanner: ReplyScanner,
    reading: Reading,
    frame: Vec<u8>,
    pub opaque: bool,
    /// The header of the EXEC reply whose items are coming.
    pub exec: Option<Shape>,
    /// The same for MGET, with the number of items to come; and those that have.
    pub values: Option<(Shape, u64)>,
    pub parts: Vec<Shape>,
    /// The size of the confirmations so far of the request at the front.
    pub confirmed_bytes: u64,
    /// When a blocking command last got its reply.
    pub unblocked: Moment,
}

impl Reader {
    pub fn is_between_replies(&self) -> bool {
        self.scanner.is_between_replies() && self.exec.is_none() && self.values.is_none()
    }
}

/// The bytes of a reply, as far as they were kept.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub bytes: &'a [u8],
    /// All of it is here and none has been passed on, so it can be replaced.
    pub is_held: bool,
}

impl Session {
    /// Takes bytes from the client's own upstream connection. Returns those of them that follow
    /// [`Session::to_client`].
    pub fn on_upstream<'i>(&mut self, input: &'i [u8], turn: &mut Turn) -> &'i [u8] {
        self.on_replies(input, u64::MAX, turn).1
    }

    /// The same, but stops once [`Session::answered`] has reached `last`, because on a shared
    /// connection the rest is someone else's. Also returns how many bytes it took.
    pub fn on_replies<'i>(
        &mut self,
        input: &'i [u8],
        last: u64,
        turn: &mut Turn,
    ) -> (usize, &'i [u8]) {
        let mut splice = Splice::new(input);
        let mut at = 0;
        while !self.reader.opaque {
            at += self.pass_simple_replies(&input[at..], last, turn);
            if at == input.len() || self.ledger.answered() >= last {
                break;
            }
            if self.reader.scanner.is_between_replies() {
                let Some(reading) = self.choose_reading(input[at]) else {
                    self.go_opaque(turn);
                    break;
                };
                self.reader.reading = reading;
            }
            let reading = self.reader.reading;
            let Ok((used, end)) = self.reader.scanner.scan(&input[at..], reading == Reading::Open)
            else {
                self.go_opaque(turn);
                self.broken |= reading == Reading::Own;
                splice.cut(at..at, &mut self.to_client);
                if matches!(reading, Reading::Hold(_)) {
                    self.to_client.push(&self.reader.frame);
                }
                break;
            };
            match (reading, end) {
                (Reading::Pass | Reading::Open, None) => {}
                (Reading::Pass | Reading::Open, Some(shape)) => self.on_passed(shape, turn),
                _ => {
                    splice.cut(at..at + used, &mut self.to_client);
                    self.take_piece(&input[at..at + used], end, turn);
                }
            }
            at += used;
        }
        if self.reader.opaque && !self.broken {
            at = input.len();
        }
        self.tidy(turn);
        (at, splice.rest(at))
    }

    /// How to read the reply that starts with `first`. `None` if it matches no request.
    #[inline]
    fn choose_reading(&mut self, first: u8) -> Option<Reading> {
        let is_subscribed = self.state.subscriptions.any();
        if first == b'>'
            || (first == b'*' && is_subscribed && !self.state.resp3 && self.reader.exec.is_none())
        {
            return Some(Reading::Hold(HELD_FRAME));
        }
        if self.reader.values.is_some() {
            return Some(Reading::Pass);
        }
        let held_if_error = if first == b'-' { Reading::Hold(HELD_FRAME) } else { Reading::Pass };
        let ledger = if self.reader.exec.is_some() { &self.transaction } else { &self.ledger };
        match ledger.front() {
            Some(Expected::Call(call)) if first != b'-' => Some(match call.role {
                Role::Plain => Reading::Pass,
                Role::ValuePerKey | Role::Exec => Reading::Open,
                Role::Subscribe(_) | Role::Unsubscribe(_) | Role::Auth => Reading::Hold(HELD_FRAME),
                Role::Takeover => return None,
                _ if call.details.as_ref().is_some_and(|details| details.listing.is_some()) => {
                    Reading::Hold(HELD_LISTING)
                }
                _ => Reading::Pass,
            }),
            Some(Expected::Call(_) | Expected::Counted(_)) => Some(held_if_error),
            Some(Expected::Probe) => Some(Reading::Own),
            Some(Expected::Silence) if self.state.in_multi => None,
            Some(Expected::Silence) if first == b'-' => Some(held_if_error),
            Some(Expected::Silence) => {
                self.accept_silence();
                self.choose_reading(first)
            }
            Some(Expected::Opaque) => None,
            None => self.task.as_ref().filter(|task| task.is_running()).map(|_| Reading::Own),
        }
    }

    /// Takes a piece of a reply that is not simply passed on. It has been cut from the output.
    fn take_piece(&mut self, piece: &[u8], end: Option<Shape>, turn: &mut Turn) {
        let mut frame = std::mem::take(&mut self.reader.frame);
        match self.reader.reading {
            Reading::Own => {
                frame.extend(piece.iter().take(HEAD - frame.len()));
                if let Some(task) = self.task.as_mut().filter(|task| task.is_running()) {
                    task.on_bytes(piece);
                }
            }
            Reading::Hold(limit) if frame.len() + piece.len() <= limit => {
                frame.extend_from_slice(piece)
            }
            reading => {
                if reading != Reading::Released {
                    self.to_client.push(&frame);
                }
                self.to_client.push(piece);
                self.reader.reading = Reading::Released;
                frame.extend_from_slice(piece);
                frame.drain(HEAD..frame.len() - TAIL);
            }
        }
        if let Some(shape) = end {
            let is_held = self.reader.reading != Reading::Released;
            if self.reader.reading == Reading::Own {
                self.on_own_reply(&frame, shape, turn);
            } else {
                let replacement = self.on_frame(Frame { bytes: &frame, is_held }, shape, turn);
                if is_held {
                    self.to_client.push(replacement.as_deref().unwrap_or(&frame));
                }
            }
            frame.clear();
            frame.shrink_to(HEAD);
        }
        self.reader.frame = frame;
    }

    /// Once a batch is done: what is no longer needed goes.
    pub(super) fn tidy(&mut self, turn: &mut Turn) {
        if self.ledger.owed() > 0 {
            return;
        }
        self.intake.impatient &= self.is_waiting();
        self.ledger.shrink();
        if matches!(self.ledger.front(), Some(Expected::Opaque)) && self.reader.is_between_replies()
        {
            self.go_opaque(turn);
        }
    }
}
