//! The last day's incidents and events, which a proxy keeps with or without a data directory.

use std::collections::VecDeque;

use super::event::Event;
use crate::clock::Moment;
use crate::incident::{Incident, KEPT_FOR, Tracker};
use crate::key::{Naming, Style};

/// The monitor publishes a new copy after each update, so a reader never waits for it.
#[derive(Clone, Debug)]
pub(super) struct Memory {
    pub started: Moment,
    /// An incident's text is made from names, so it cannot be masked afterwards. Each way of
    /// showing names therefore has a tracker of its own.
    pub plain: Tracker,
    pub masked: Tracker,
    /// The oldest first.
    pub events: VecDeque<Event>,
}

impl Memory {
    pub const MAX_EVENTS: usize = 200;

    /// Starts with what an earlier run has stored. Those names stay masked for every reader.
    pub fn resuming(incidents: Vec<Incident>, events: VecDeque<Event>) -> Self {
        let masked = Tracker::resuming(incidents);
        Self { started: Moment::now(), plain: masked.clone(), masked, events }
    }

    pub fn tracker(&self, naming: &Naming) -> &Tracker {
        if naming.style() == Style::Plain { &self.plain } else { &self.masked }
    }

    pub fn add_events(&mut self, events: Vec<Event>, now: Moment) {
        self.events.extend(events);
        self.events.retain(|event| now.since(event.at) <= KEPT_FOR);
        self.events.drain(..self.events.len().saturating_sub(Self::MAX_EVENTS));
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::resuming(Vec::new(), VecDeque::new())
    }
}
