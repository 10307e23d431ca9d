//! Rows and columns that fit themselves to a terminal's width.

use std::cmp::Ordering;

use unicode_truncate::{Alignment, UnicodeTruncateStr};
use unicode_width::UnicodeWidthStr;

use super::figure::{self, UNKNOWN, inert};
use crate::clock::Moment;

/// Between two columns.
pub const GAP: usize = 2;
/// Other columns are dropped before the names get narrower than this.
const NAME_WIDTH: usize = 22;
const TEXT_WIDTH: usize = 18;
const LABEL_WIDTH: usize = 12;

/// Every row has the same columns: the name, then the others from the most important to the least.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The same from one refresh to the next.
    pub id: String,
    pub cells: Vec<(&'static str, Cell)>,
    /// What has no room in a column.
    pub facts: Vec<Fact>,
    /// TOML to paste, whose lines must not be wrapped.
    pub rule: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Cell {
    pub text: String,
    /// Takes the place of `text` in a column that is too narrow for it.
    shorter: Option<String>,
    /// What a filter looks at, in lower case. Figures have nothing here.
    searched: String,
    value: Option<f64>,
    is_figure: bool,
    /// Only a name that a user chose may be cut short. keyweir's own words are shown whole.
    is_name: bool,
    /// A column of only such cells is left out.
    is_dull: bool,
}

/// A label and its values, one to a line.
#[derive(Clone, Debug)]
pub struct Fact {
    pub label: &'static str,
    pub values: Vec<String>,
}

/// A column that has found room.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub index: usize,
    pub title: &'static str,
    pub width: usize,
    is_figure: bool,
    has_names: bool,
}

impl Cell {
    pub fn text(text: &str) -> Self {
        // Redis allows an empty key.
        let text = if text.is_empty() { "\"\"" } else { text };
        Self {
            text: inert(text),
            shorter: None,
            searched: text.to_lowercase(),
            value: None,
            is_figure: false,
            is_name: true,
            is_dull: false,
        }
    }

    /// Marks text that no user chose, such as a finding's kind, a command or a date.
    pub fn never_cut(self) -> Self {
        Self { is_name: false, ..self }
    }

    /// Text that not every row has.
    pub fn text_if_any(text: Option<&str>) -> Self {
        Self::text(text.unwrap_or("-")).dull_if(text.is_none())
    }

    pub fn figure(value: Option<f64>, show: fn(f64) -> String) -> Self {
        let text = value.map_or_else(|| UNKNOWN.to_owned(), show);
        Self {
            text,
            shorter: None,
            searched: String::new(),
            value,
            is_figure: true,
            is_name: false,
            is_dull: false,
        }
    }

    pub fn whole(value: impl Into<Option<u64>>, show: fn(f64) -> String) -> Self {
        Self::figure(value.into().map(|value| value as f64), show)
    }

    pub fn time(moment: Option<Moment>) -> Self {
        let show = |moment| figure::date_and_time(Moment(moment as u64)).1;
        Self::whole(moment.map(|moment| moment.0), show).or_none()
    }

    /// For a figure whose absence means that there is none, not that it is unknown.
    pub fn or_none(self) -> Self {
        if self.value.is_some() { self } else { Self { text: "-".into(), is_dull: true, ..self } }
    }

    /// For a cell that abridges `whole`.
    pub fn standing_for(self, whole: &str) -> Self {
        Self { searched: whole.to_lowercase(), ..self }
    }

    /// For text that begins with a process, such as `python3 worker.py`. The script tells more than
    /// the program, so the program is left out before anything is cut.
    pub fn led_by_process(self, process: Option<&str>) -> Self {
        let has_script = process.is_some_and(|process| process.contains(' '));
        let shorter = self.text.split_once(' ').filter(|_| has_script).map(|(_, rest)| rest.into());
        Self { shorter, ..self }
    }

    pub fn dull_if_zero(self) -> Self {
        let is_zero = self.value == Some(0.0);
        self.dull_if(is_zero)
    }

    pub fn dull_if(self, is_dull: bool) -> Self {
        Self { is_dull: self.is_dull || is_dull, ..self }
    }

    /// Figures from the largest down, with unknown ones last; text from A to Z.
    pub fn rank(&self, other: &Self) -> Ordering {
        if self.is_figure {
            other.value.partial_cmp(&self.value).unwrap_or(Ordering::Equal)
        } else {
            self.text.cmp(&other.text)
        }
    }
}

impl Fact {
    pub fn new(label: &'static str, values: impl IntoIterator<Item = String>) -> Self {
        Self { label, values: values.into_iter().map(|value| inert(&value)).collect() }
    }

    /// Pairs of a margin, which holds the label once, and text. None without a value.
    pub fn lines(&self, width: usize) -> Vec<(String, String)> {
        let room = width.saturating_sub(LABEL_WIDTH);
        let lines = self.values.iter().flat_map(|value| wrap(value, room));
        let labels = std::iter::once(self.label).chain(std::iter::repeat(""));
        labels.map(|label| format!("{label:LABEL_WIDTH$}")).zip(lines).collect()
    }
}

impl Row {
    pub fn cell(&self, title: &str) -> Option<&Cell> {
        self.cells.iter().find(|(its, _)| *its == title).map(|(_, cell)| cell)
    }

    /// Whether a name in the row holds the text, in any letter case.
    pub fn mentions(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.cells.iter().any(|(_, cell)| cell.searched.contains(&text))
    }

    /// All that the row knows. A fact takes the place of a cell with its label.
    pub fn details(&self) -> Vec<Fact> {
        let is_new = |title| self.facts.iter().all(|fact| fact.label != title);
        let cells = self.cells.iter().filter(|(title, cell)| !cell.is_dull && is_new(*title));
        let cells = cells.map(|(title, cell)| Fact::new(title, [cell.text.clone()]));
        cells.chain(self.facts.iter().cloned()).collect()
    }
}

impl Table {
    /// The leading columns that fit. The names get the room that is left.
    pub fn columns(&self, width: usize) -> Vec<Column> {
        let mut columns = self.natural_columns();
        let wanted: Vec<usize> = columns.iter().map(|column| column.width).collect();
        let mut room = width + GAP;
        let mut fitting = 0;
        for column in &mut columns {
            if column.has_names {
                let least = if column.index == 0 { NAME_WIDTH } else { TEXT_WIDTH };
                column.width = column.width.min(least);
            }
            if column.index == 0 {
                column.width = column.width.min(width);
            }
            let Some(left) = room.checked_sub(column.width + GAP) else { break };
            (room, fitting) = (left, fitting + 1);
        }
        columns.truncate(fitting);
        for (column, wanted) in columns.iter_mut().zip(wanted) {
            let more = (wanted - column.width).min(room);
            column.width += more;
            room -= more;
        }
        columns
    }

    fn natural_columns(&self) -> Vec<Column> {
        let titles = self.rows.first().map(|row| row.cells.as_slice()).unwrap_or_default();
        let column = |(index, (title, first)): (usize, &(&'static str, Cell))| {
            let cells = self.rows.iter().filter_map(|row| row.cell(title));
            let width = cells.clone().map(|cell| cell.text.width()).fold(title.width(), usize::max);
            let is_wanted = cells.clone().any(|cell| !cell.is_dull);
            let (is_figure, has_names) = (first.is_figure, first.is_name);
            is_wanted.then_some(Column { index, title, width, is_figure, has_names })
        };
        titles.iter().enumerate().filter_map(column).collect()
    }
}

impl Column {
    pub fn text<'a>(&self, row: &'a Row) -> &'a str {
        let Some((_, cell)) = row.cells.get(self.index) else { return "" };
        cell.shorter.as_ref().filter(|_| cell.text.width() > self.width).unwrap_or(&cell.text)
    }

    /// Pads the text to the column's width, or cuts its middle out: names differ at either end.
    pub fn fit(&self, text: &str) -> String {
        let side = if self.is_figure { Alignment::Right } else { Alignment::Left };
        if text.width() <= self.width {
            return text.unicode_pad(self.width, side, true).into_owned();
        }
        let (start, _) = text.unicode_truncate(self.width / 2);
        let (end, _) = text.unicode_truncate_start(self.width.saturating_sub(1) / 2);
        format!("{start}…{end}").unicode_pad(self.width, side, true).into_owned()
    }
}

/// Breaks at spaces alone, so that a key name stays whole unless it is longer than a line.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let options =
        textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}
