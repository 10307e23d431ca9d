use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use super::*;
use crate::clock::Moment;
use crate::overview::{Proxy, Traffic};
use crate::report::summary::GAUGES;
use crate::report::tests::{hot_key, incident};

fn showing(overview: Overview) -> State {
    let mut state = State::new(Duration::from_secs(60));
    state.receive(Ok(overview));
    state
}

fn screen(state: &mut State, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw::draw(frame, state)).unwrap();
    terminal.backend().to_string()
}

/// Draws after each key, as the loop does.
fn press(state: &mut State, keys: &str) -> String {
    for key in keys.chars() {
        let code = match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            key => KeyCode::Char(key),
        };
        screen(state, 80, 24);
        state.press(code.into());
    }
    screen(state, 80, 24)
}

fn names(state: &State) -> Vec<&str> {
    state.table.rows.iter().map(|row| row.cells[0].1.text.as_str()).collect()
}

#[test]
fn sorting_goes_through_the_columns_and_back_to_the_rank() {
    let mut state = showing(incident("product:42"));
    press(&mut state, "2");
    assert_eq!(names(&state), ["product:42", "config:blob"]);
    assert!(press(&mut state, "ss").contains("s by Bytes/s"));
    assert_eq!(names(&state), ["config:blob", "product:42"]);
    press(&mut state, "r");
    assert_eq!(names(&state), ["product:42", "config:blob"]);
    assert!(press(&mut state, "sssss").contains("s by Key"));
    assert!(press(&mut state, "s").contains("s sort"));
}

#[test]
fn the_filter_takes_any_letter_in_either_case_and_looks_at_clients_too() {
    let mut state = showing(incident("queue:1"));
    press(&mut state, "2/Queq");
    assert!(!state.has_quit);
    assert!(press(&mut state, "\n").contains("Nothing matches"));
    press(&mut state, "\x1b/QUE\n");
    assert_eq!(names(&state), ["queue:1"]);
    assert!(state.query().all_rows);
    press(&mut state, "\x1b/10.0.0.7\n");
    assert_eq!(names(&state).len(), 2);
}

#[test]
fn the_cursor_and_the_detail_stay_with_their_key_as_ranks_change() {
    let ranking = |keys: &[&str]| Overview {
        hot_keys: keys.iter().map(|key| hot_key(key, 5, 5)).collect(),
        ..Overview::default()
    };
    let mut state = showing(ranking(&["first", "second", "third"]));
    press(&mut state, "2j");
    state.receive(Ok(ranking(&["third", "first", "second"])));
    assert!(press(&mut state, "\n").contains("Key         second"));
    state.receive(Ok(ranking(&["third"])));
    let screen = press(&mut state, "");
    assert!(screen.contains("No longer listed") && screen.contains("second"), "{screen}");
}

#[test]
fn the_last_figures_stay_while_nobody_answers() {
    let mut state = showing(incident("product:42"));
    state.receive(Err("connection refused".to_owned()));
    let screen = press(&mut state, "");
    for text in ["disconnected", "connection refused", "product:42"] {
        assert!(screen.contains(text), "{screen}");
    }
    state.receive(Ok(incident("product:42")));
    assert!(press(&mut state, "").contains("keyweir live"));
}

#[test]
fn a_stalled_redis_is_never_shown_as_live() {
    let proxies = vec![Proxy { upstream_stalled_since: Some(Moment(1)), ..Proxy::default() }];
    let screen = press(&mut showing(Overview { proxies, ..incident("product:42") }), "");
    assert!(screen.contains("keyweir Redis stalled") && screen.contains("has not answered"));
}

#[test]
fn every_view_draws_at_every_size() {
    let mut state = showing(incident(&"鍵".repeat(80)));
    for keys in ["1", "\nG", "2", "\n", "3", "4", "5", "6", "7", "8", "9", "0", "/x"] {
        press(&mut state, keys);
        for (width, height) in [(1, 0), (1, 1), (3, 30), (13, 3), (200, 2), (72, 20), (300, 90)] {
            screen(&mut state, width, height);
        }
    }
    let mut state = showing(incident("product:42"));
    press(&mut state, "2");
    let small = screen(&mut state, 36, 6);
    for text in ["2 Hot keys", "product:42   1,000", "q quit"] {
        assert!(small.contains(text), "{small}");
    }
}

#[test]
fn a_chart_shows_idle_time_as_empty_and_keeps_a_spike() {
    let step = |second: u64, seconds, requests| Traffic {
        start: Moment(second * 1_000_000),
        seconds,
        requests,
        ..Traffic::default()
    };
    let series = [step(0, 5.0, 5), step(5, 5.0, 45), step(20, 5.0, 10), step(40, 0.001, 1)];
    assert_eq!(draw::bars(&GAUGES[0], &series, &step(10, 30.0, 11), 4), [9_000, 0, 2_000, 0]);
}
