//! Limits that all threads share, such as the memory for scans or the number that may run at once.
//!
//! A [`Budget`] is one atomic counter with a limit. Each user holds a [`Reservation`] of part of it,
//! which goes back when it is dropped, so no path through the code can leak it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub fn empty_reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: Arc::clone(self), amount: 0 }
    }

    /// Reserves `amount`, if that much is left.
    pub fn try_reserve(self: &Arc<Self>, amount: usize) -> Option<Reservation> {
        let mut reservation = self.empty_reservation();
        reservation.try_resize(amount).then_some(reservation)
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.used() >= self.limit
    }
}

#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    amount: usize,
}

impl Reservation {
    /// Makes the reservation cover `amount` in all. Returns false, and changes nothing, if that would
    /// exceed the limit.
    pub fn try_resize(&mut self, amount: usize) -> bool {
        let resized = |used: usize| {
            let total = (used - self.amount).checked_add(amount)?;
            (total <= self.budget.limit || amount <= self.amount).then_some(total)
        };
        let is_granted = self.budget.used.try_update(Relaxed, Relaxed, resized).is_ok();
        if is_granted {
            self.amount = amount;
        }
        is_granted
    }

    /// Makes the reservation cover `amount` even beyond the limit, for memory that is already allocated.
    pub fn resize(&mut self, amount: usize) {
        let change = amount.wrapping_sub(std::mem::replace(&mut self.amount, amount));
        self.budget.used.fetch_add(change, Relaxed);
    }

    /// Moves up to `amount` of this reservation into a new one.
    pub fn split_off(&mut self, amount: usize) -> Self {
        let amount = amount.min(self.amount);
        self.amount -= amount;
        Self { budget: Arc::clone(&self.budget), amount }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_add_up_to_what_is_used_and_go_back_when_dropped() {
        let budget = Budget::new(10);
        let mut first = budget.try_reserve(6).unwrap();
        assert!(budget.try_reserve(5).is_none());
        let part = first.split_off(2);
        first.resize(12);
        assert!(budget.is_exhausted() && budget.used() == 14);
        assert!(first.try_resize(11), "shrinking is always allowed");
        drop(first);
        assert_eq!(budget.used(), 2);
        drop(part);
        assert_eq!(budget.used(), 0);
    }
}
