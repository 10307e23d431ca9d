//! A connection's one timer. It exists only in the few states that need one.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Sleep, sleep};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// The client writes without reading, while its requests wait for replies.
    Stalled,
    /// The client could give up its own connection, and has gone quiet.
    Idle,
    /// Closing a socket with unread bytes resets it, which can destroy the last replies.
    Linger,
    /// The client has left, while its requests wait behind a command that may block.
    Left,
}

impl Reason {
    pub fn delay(self) -> Duration {
        Duration::from_millis(match self {
            Self::Left => 100,
            Self::Stalled => 500,
            Self::Idle | Self::Linger => 1000,
        })
    }
}

#[derive(Default)]
pub(super) struct Alarm(Option<(Reason, Pin<Box<Sleep>>)>);

impl Alarm {
    #[inline]
    pub fn clear(&mut self) {
        self.0 = None;
    }

    /// Whether `reason` has held, on every call, for its whole delay.
    pub fn rings(&mut self, cx: &mut Context, reason: Reason) -> bool {
        self.0.take_if(|(set, _)| *set != reason);
        let (_, timer) = self.0.get_or_insert_with(|| (reason, Box::pin(sleep(reason.delay()))));
        timer.as_mut().poll(cx).is_ready()
    }
}
