//! What `top` shows, and what each key does to it.

use std::time::Duration;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;

use crate::overview::Overview;
use crate::report::table::{Row, Table};
use crate::report::{incidents, rankings, rules};

pub struct Tab {
    pub title: &'static str,
    table: fn(&Overview) -> Table,
}

pub const TABS: [Tab; 10] = [
    Tab { title: "Findings", table: rankings::findings },
    Tab {
        title: "Hot keys",
        table: |it| {
            rankings::hot_keys(
                [&it.hot_keys, &it.hot_keys_by_bytes, &it.hot_keys_by_time].into_iter().flatten(),
            )
        },
    },
    Tab {
        title: "Big keys",
        table: |it| rankings::big_keys(it.big_keys.iter().chain(&it.big_keys_by_elements)),
    },
    Tab { title: "Heavy", table: rankings::heavy },
    Tab { title: "Groups", table: rankings::groups },
    Tab { title: "Clients", table: rankings::clients },
    Tab { title: "Commands", table: rankings::commands },
    Tab { title: "Rules", table: rules::table },
    Tab { title: "Scripts", table: rankings::scripts },
    Tab { title: "Incidents", table: incidents::table },
];
pub const FINDINGS_TAB: usize = 0;
pub const RULES_TAB: usize = 7;
pub const INCIDENTS_TAB: usize = 9;

const WINDOWS: [Duration; 3] =
    [Duration::from_secs(60), Duration::from_secs(300), Duration::from_secs(900)];
const PAGE: isize = 10;

/// What to ask the proxies for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    pub window: Duration,
    /// A filter must find a row however low it ranks.
    pub all_rows: bool,
}

#[derive(Debug, Default)]
pub struct State {
    pub window: Duration,
    /// The last answer, which stays on the screen while nobody answers.
    pub overview: Option<Overview>,
    pub error: Option<String>,
    pub is_paused: bool,
    pub has_quit: bool,
    pub tab: usize,
    /// A column's title. Without one, rows keep their rank.
    pub sort: Option<&'static str>,
    pub is_reversed: bool,
    pub filter: String,
    pub is_typing: bool,
    /// The tab's rows, filtered and sorted.
    pub table: Table,
    /// The titles of the columns that the last frame had room for.
    pub columns: Vec<&'static str>,
    pub cursor: TableState,
    /// The row that the user moved to. Until then the cursor stays on whichever row is first.
    followed: Option<String>,
    pub detail: Option<Detail>,
}

#[derive(Debug)]
pub struct Detail {
    pub row: Row,
    pub is_gone: bool,
    pub scroll: usize,
}

impl State {
    pub fn new(window: Duration) -> Self {
        Self { window, ..Self::default() }
    }

    pub fn receive(&mut self, answer: Result<Overview, String>) {
        match answer {
            Ok(overview) => (self.overview, self.error) = (Some(overview), None),
            Err(error) => self.error = Some(error),
        }
        self.arrange();
    }

    pub fn press(&mut self, key: KeyEvent) {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            self.has_quit = key.code == KeyCode::Char('c');
        } else if self.is_typing {
            self.edit_filter(key.code);
        } else {
            self.run_command(key.code);
        }
        self.arrange();
    }

    pub fn query(&self) -> Query {
        Query { window: self.window, all_rows: self.is_typing || !self.filter.is_empty() }
    }

    pub fn selected(&self) -> Option<&Row> {
        self.table.rows.get(self.cursor.selected()?)
    }

    fn edit_filter(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(character) => self.filter.push(character),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Enter | KeyCode::Up | KeyCode::Down => self.is_typing = false,
            _ => {}
        }
    }

    fn run_command(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char('q') => self.has_quit = true,
            KeyCode::Tab | KeyCode::Right => self.open_tab(self.tab + 1),
            KeyCode::BackTab | KeyCode::Left => self.open_tab(self.tab + TABS.len() - 1),
            KeyCode::Char(digit @ '1'..='9') => self.open_tab(digit as usize - '1' as usize),
            KeyCode::Char('0' | 'i') => self.open_tab(INCIDENTS_TAB),
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1),
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1),
            KeyCode::PageDown => self.move_by(PAGE),
            KeyCode::PageUp => self.move_by(-PAGE),
            KeyCode::End | KeyCode::Char('G') => self.move_by(isize::MAX),
            KeyCode::Home | KeyCode::Char('g') => self.move_by(isize::MIN),
            KeyCode::Enter | KeyCode::Esc if self.detail.is_some() => self.detail = None,
            KeyCode::Enter => {
                let row = self.selected().cloned();
                self.detail = row.map(|row| Detail { row, is_gone: false, scroll: 0 });
            }
            KeyCode::Esc => self.filter.clear(),
            KeyCode::Char('/') => (self.is_typing, self.detail) = (true, None),
            KeyCode::Char('s') => self.sort_by_next_column(),
            KeyCode::Char('r') => (self.is_reversed, self.followed) = (!self.is_reversed, None),
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('w') => {
                let longer = WINDOWS.into_iter().find(|window| *window > self.window);
                (self.window, self.is_paused) = (longer.unwrap_or(WINDOWS[0]), false);
            }
            _ => {}
        }
    }

    fn open_tab(&mut self, tab: usize) {
        self.tab = tab % TABS.len();
        (self.sort, self.is_reversed) = (None, false);
        (self.followed, self.detail) = (None, None);
    }

    fn move_by(&mut self, rows: isize) {
        if let Some(detail) = &mut self.detail {
            detail.scroll = detail.scroll.saturating_add_signed(rows);
        } else {
            let wanted = self.cursor.selected().unwrap_or(0).saturating_add_signed(rows);
            let row = self.table.rows.get(wanted).or(self.table.rows.last());
            self.followed = row.map(|row| row.id.clone());
        }
    }

    /// The figures are wanted most, so the names come last, and then the rank again.
    fn sort_by_next_column(&mut self) {
        let titles = self.columns.iter().skip(1).chain(self.columns.first());
        let mut choices = std::iter::once(None).chain(titles.copied().map(Some));
        choices.find(|choice| *choice == self.sort);
        (self.sort, self.is_reversed, self.followed) = (choices.next().flatten(), false, None);
    }

    fn arrange(&mut self) {
        let (Some(overview), Some(tab)) = (&self.overview, TABS.get(self.tab)) else { return };
        let mut rows = (tab.table)(overview).rows;
        if let Some(detail) = &mut self.detail {
            let fresh = rows.iter().find(|row| row.id == detail.row.id);
            detail.is_gone = fresh.is_none();
            detail.row = fresh.unwrap_or(&detail.row).clone();
        }
        rows.retain(|row| row.mentions(&self.filter));
        if let Some(title) = self.sort {
            rows.sort_by(|a, b| match a.cell(title).zip(b.cell(title)) {
                Some((a, b)) => a.rank(b),
                None => std::cmp::Ordering::Equal,
            });
        }
        if self.is_reversed {
            rows.reverse();
        }
        let followed = rows.iter().position(|row| Some(&row.id) == self.followed.as_ref());
        self.cursor.select(followed.or(Some(0)));
        self.table = Table { rows };
    }
}
