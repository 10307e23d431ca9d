//! `keyweir top`: the report's tables, live in a terminal.
//!
//! `state` turns keys and answers into a state, and `draw` shows it; neither does I/O. A proxy that
//! is slow to answer never delays a key.

mod draw;
mod state;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::overview::Overview;
use crate::threads;
pub use state::Query;
use state::State;

/// Shows what `fetch` gives for a window, every `interval`, until the user quits or a signal
/// comes. The terminal is restored on every way out, a panic too.
pub async fn run(
    fetch: impl AsyncFn(Query) -> Result<Overview, String>,
    window: Duration,
    interval: Duration,
) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminal = ratatui::try_init()?;
    let outcome = tokio::select! {
        outcome = watch(&mut terminal, fetch, State::new(window), interval) => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    outcome.and(ratatui::try_restore())
}

async fn watch(
    terminal: &mut DefaultTerminal,
    fetch: impl AsyncFn(Query) -> Result<Overview, String>,
    mut state: State,
    interval: Duration,
) -> io::Result<()> {
    let fetch_after = async |delay, query| {
        tokio::time::sleep(delay).await;
        fetch(query).await
    };
    let mut events = terminal_events()?;
    let mut answer = Box::pin(fetch_after(Duration::ZERO, state.query()));
    while !state.has_quit {
        terminal.draw(|frame| draw::draw(frame, &mut state))?;
        let asked = (state.query(), state.is_paused);
        tokio::select! {
            answered = &mut answer, if !state.is_paused => {
                state.receive(answered);
                answer.set(fetch_after(interval, state.query()));
            }
            Some(event) = events.recv() => {
                // Any other event, such as a resize, only needs the next frame.
                if let Some(key) = event?.as_key_press_event() {
                    state.press(key);
                }
            }
        }
        if asked != (state.query(), state.is_paused) {
            answer.set(fetch_after(Duration::ZERO, state.query()));
        }
    }
    Ok(())
}

/// Reading blocks, so it has a thread, which ends with the process.
fn terminal_events() -> io::Result<mpsc::Receiver<io::Result<Event>>> {
    let (sender, receiver) = mpsc::channel(1);
    threads::start("keyboard", move || while sender.blocking_send(event::read()).is_ok() {})?;
    Ok(receiver)
}
