//! A page of text, 80 columns wide. It holds ANSI styles, which `anstream` drops outside a terminal.

use std::fmt;

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::figure::inert;
use super::table::{Column, Fact, GAP, Table, wrap};

const WIDTH: usize = 80;
const INDENT: &str = "   ";
const PLAIN: Style = Style::new();
const QUIET: Style = Style::new().dimmed();

#[derive(Debug, Default)]
pub struct Sheet {
    lines: Vec<String>,
}

impl Sheet {
    pub fn blank(&mut self) {
        if !self.lines.is_empty() {
            self.lines.push(String::new());
        }
    }

    pub fn heading(&mut self, title: &str) {
        self.blank();
        self.wrapped(&title.to_uppercase(), Style::new().bold());
    }

    pub fn paragraph(&mut self, text: &str) {
        self.wrapped(text, PLAIN);
    }

    /// A paragraph in a list. All lines but its first are indented.
    pub fn item(&mut self, text: &str) {
        for (index, line) in wrap(&inert(text), WIDTH - INDENT.len()).iter().enumerate() {
            self.line(&format!("{}{line}", if index == 0 { "" } else { INDENT }), PLAIN);
        }
    }

    pub fn emphasis(&mut self, text: &str, colour: AnsiColor) {
        self.wrapped(text, colour.on_default().bold());
    }

    pub fn fact(&mut self, fact: &Fact) {
        for (margin, text) in fact.lines(WIDTH - INDENT.len()) {
            self.lines.push(format!("{INDENT}{QUIET}{margin}{QUIET:#}{text}"));
        }
    }

    /// Indents the lines, and never wraps them.
    pub fn verbatim(&mut self, text: &str) {
        for line in text.lines() {
            self.line(&format!("{INDENT}{}", inert(line)), PLAIN);
        }
    }

    /// A name too long for its column gets lines of its own, since a report has no detail to open.
    pub fn table(&mut self, table: &Table) {
        let columns = table.columns(WIDTH);
        let Some(names) = columns.first() else { return };
        self.cells(&columns, |column| column.title, QUIET);
        for row in &table.rows {
            let is_long = names.text(row).width() > names.width;
            if is_long {
                self.paragraph(names.text(row));
            }
            let text =
                |column: &Column| if is_long && column.index == 0 { "" } else { column.text(row) };
            self.cells(&columns, text, PLAIN);
        }
    }

    fn cells<'a>(&mut self, columns: &[Column], text: impl Fn(&Column) -> &'a str, style: Style) {
        let cells: Vec<String> = columns.iter().map(|column| column.fit(text(column))).collect();
        self.line(&cells.join(&" ".repeat(GAP)), style);
    }

    fn wrapped(&mut self, text: &str, style: Style) {
        for line in wrap(&inert(text), WIDTH) {
            self.line(&line, style);
        }
    }

    fn line(&mut self, text: &str, style: Style) {
        self.lines.push(format!("{style}{}{style:#}", text.trim_end()));
    }
}

impl fmt::Display for Sheet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(formatter, "{line}"))
    }
}
