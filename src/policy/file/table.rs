//! Takes typed values out of one TOML table, and reports what does not fit.
//!
//! Where the meaning is plain it is lenient: one value for a list, a number or a flag in quotes,
//! words in any letter case.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::clock::Moment;
use crate::policy::diagnostic::{Diagnostics, Problem};

/// The most rules, tests, or items of one list.
const MAX_ITEMS: usize = 1000;
const MAX_TEXT: usize = 1000;

pub(super) struct Table<'a> {
    entries: &'a DeTable<'a>,
    header: Range<usize>,
    pub found: &'a mut Diagnostics,
    is_valid: bool,
}

impl<'a> Table<'a> {
    /// Reports each field that is not among `fields`.
    pub fn new(
        entries: &'a DeTable<'a>,
        header: Range<usize>,
        fields: &[&str],
        found: &'a mut Diagnostics,
    ) -> Self {
        let mut table = Self { entries, header, found, is_valid: true };
        for name in entries.keys().filter(|name| !fields.contains(&name.get_ref().as_ref())) {
            table.error(name.span(), Problem::unknown("field", name.get_ref(), fields));
        }
        table
    }

    /// Whether there has been no error so far.
    pub fn is_valid(&self) -> bool {
        self.is_valid
    }

    pub fn error(&mut self, span: Range<usize>, problem: Problem) {
        self.is_valid = false;
        self.found.error(span, problem);
    }

    pub fn has(&self, field: &str) -> bool {
        self.entries.contains_key(field)
    }

    /// Where the field's value stands, or the table's header if the field is absent.
    pub fn span(&self, field: &str) -> Range<usize> {
        self.entries.get(field).map_or(self.header.clone(), Spanned::span)
    }

    pub fn require(&mut self, field: &str, example: &str) {
        if !self.has(field) {
            let problem = Problem::new(format!("missing field `{field}`"));
            self.error(
                self.header.clone(),
                problem.help(format!("add a line such as {field} = {example}")),
            );
        }
    }

    pub fn one<T>(&mut self, field: &str, parse: impl Fn(&str) -> Result<T, Problem>) -> Option<T> {
        self.scalar(field, self.entries.get(field)?, parse)
    }

    /// Empty if the field is absent.
    pub fn list<T>(
        &mut self,
        field: &str,
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Vec<Spanned<T>> {
        let items = self.items(field);
        if items.is_empty() && self.has(field) {
            let problem = Problem::new(format!("`{field}` is empty, so the rule can never match"));
            self.error(self.span(field), problem.help("leave the field out to match everything"));
        }
        let parsed = items
            .iter()
            .map(|item| Some(Spanned::new(item.span(), self.scalar(field, item, &parse)?)));
        parsed.flatten().collect()
    }

    /// Reads each `[[field]]`.
    pub fn tables<T>(
        &mut self,
        field: &str,
        fields: &[&str],
        read: impl Fn(Table) -> Option<T>,
    ) -> Vec<T> {
        let mut all = Vec::new();
        for item in self.items(field) {
            if let DeValue::Table(entries) = item.get_ref() {
                all.extend(read(Table::new(entries, item.span(), fields, self.found)));
            } else {
                let text = format!("start each {field} with a line `[[{field}]]`");
                self.error(item.span(), Problem::new(text));
            }
        }
        all
    }

    fn items(&mut self, field: &str) -> &'a [Spanned<DeValue<'a>>] {
        let Some(value) = self.entries.get(field) else { return &[] };
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
        if let Some(extra) = items.get(MAX_ITEMS) {
            self.error(
                extra.span(),
                Problem::new(format!("`{field}` has more than {MAX_ITEMS} entries")),
            );
        }
        &items[..items.len().min(MAX_ITEMS)]
    }

    fn scalar<T>(
        &mut self,
        field: &str,
        value: &Spanned<DeValue>,
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Option<T> {
        let parsed = match value.get_ref() {
            DeValue::String(text) if text.len() > MAX_TEXT => {
                Err(Problem::new(format!("`{field}` is longer than {MAX_TEXT} bytes")))
            }
            DeValue::String(text) => parse(text),
            DeValue::Integer(number) => parse(&number.to_string()),
            DeValue::Float(number) => parse(number.as_str()),
            DeValue::Boolean(flag) => parse(&flag.to_string()),
            DeValue::Datetime(moment) => parse(&moment.to_string()),
            DeValue::Array(_) => Err(Problem::new(format!("`{field}` cannot take a list here"))),
            DeValue::Table(_) => Err(Problem::new(format!("`{field}` cannot take a table"))),
        };
        parsed.map_err(|problem| self.error(value.span(), problem)).ok()
    }
}

pub(super) fn text(text: &str) -> Result<String, Problem> {
    Ok(text.to_owned())
}

pub(super) fn flag(text: &str) -> Result<bool, Problem> {
    choice("value", text, &[("true", true), ("false", false)])
}

pub(super) fn number<T: std::str::FromStr>(text: &str) -> Result<T, Problem> {
    text.trim().parse().map_err(|_| {
        Problem::new(format!("{text:?} is not a whole number, or is too large"))
            .help("write digits alone, such as 0 or 5000")
    })
}

/// A date and time with an offset. Without one, proxies in two time zones would disagree.
pub(super) fn moment(text: &str) -> Result<Moment, Problem> {
    let timestamp: jiff::Timestamp = text.trim().parse().map_err(|_| {
        Problem::new(format!("{text:?} is not a date and time with an offset"))
            .help("write one such as 2027-01-15T09:00:00Z or 2027-01-15T10:00:00+01:00")
    })?;
    // Tests run at moment 0, when no rule may have expired yet.
    Ok(Moment(timestamp.as_microsecond().max(1).unsigned_abs()))
}

/// For a type whose own error says what it takes.
pub(super) fn parsed<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, Problem> {
    text.parse().map_err(Problem::new)
}

pub(super) fn choice<T: Copy>(what: &str, text: &str, choices: &[(&str, T)]) -> Result<T, Problem> {
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        Problem::unknown(what, text, &choices.iter().map(|(word, _)| word).collect::<Vec<_>>())
    })
}
