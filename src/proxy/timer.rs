//! One timer that is set to a deadline only while there is one.
//!
//! A pending timer costs the runtime something on every turn, so a connection that only relays has none.

use std::pin::Pin;
use std::task::Context;

use tokio::time::{Sleep, sleep};

use crate::clock::Moment;

#[derive(Default)]
pub(super) struct Timer(Option<(Moment, Pin<Box<Sleep>>)>);

impl Timer {
    /// Whether `deadline` has passed. If it has not, the task is woken then. `None` clears the timer.
    #[inline]
    pub fn has_passed(&mut self, cx: &mut Context, deadline: Option<Moment>) -> bool {
        self.0.take_if(|(set, _)| Some(*set) != deadline);
        let Some(deadline) = deadline else { return false };
        let left = deadline.since(Moment::now());
        let new = || (deadline, Box::pin(sleep(left)));
        left.is_zero() || self.0.get_or_insert_with(new).1.as_mut().poll(cx).is_ready()
    }
}
