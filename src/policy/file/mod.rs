//! Reads a policy file, and checks it: its form, its rules, and its own tests.
//!
//! The TOML is walked by hand, not deserialised, so that one run finds every mistake and can point
//! at a single item of a list.

mod case;
mod rule;
mod settings;
mod table;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use siphasher::sip::SipHasher13;
use toml::de::DeTable;

use self::table::Table;
use super::diagnostic::{Diagnostics, Problem, closest};
use super::{Definition, Rejected, lint};
use crate::clock::Moment;

const MAX_BYTES: u64 = 1 << 20;

const FIELDS: &[&str] = &["dry_run", "rule", "test"];

/// A policy without errors.
#[derive(Clone, Debug)]
pub struct PolicyFile {
    pub(super) rules: Vec<Definition>,
    tests: usize,
    hash: String,
    warnings: Diagnostics,
}

impl PolicyFile {
    pub fn read(path: &Path) -> Result<Self, Rejected> {
        Self::parse(&path.to_string_lossy(), &read_text(path)?)
    }

    /// Skips the `[[test]]` tables, so that `keyweir explain` can show why one fails.
    pub fn read_without_testing(path: &Path) -> Result<Self, Rejected> {
        Self::check(&path.to_string_lossy(), &read_text(path)?, false)
    }

    /// `path` is what messages call the text.
    pub fn parse(path: &str, text: &str) -> Result<Self, Rejected> {
        Self::check(path, text, true)
    }

    fn check(path: &str, text: &str, run_tests: bool) -> Result<Self, Rejected> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut found = Diagnostics::new(path, &text);
        let document = DeTable::parse(&text).map_err(|error| {
            let (span, mut problem) =
                (error.span().unwrap_or_default(), Problem::new(error.message()));
            let first = text.get(span.start..).and_then(|rest| rest.chars().next());
            // Pasting from a web page brings curly quotes, and spaces that only look plain.
            if let Some(odd) = first.filter(|first| !first.is_ascii()) {
                let code = u32::from(odd);
                problem = problem.help(format!("this is U+{code:04X}; retype it in plain ASCII"));
            }
            found.error(span, problem);
            found.reject()
        })?;
        refuse_config_fields(document.get_ref(), &mut found)?;
        let mut top = top_table(document.get_ref(), &mut found);
        let dry_run = top.one("dry_run", table::flag).unwrap_or(false);
        let rules = top.tables("rule", rule::FIELDS, |table| rule::read(table, dry_run));
        let tests = top.tables("test", case::FIELDS, |table| case::read(table, &rules));
        for (number, rule) in rules.iter().enumerate() {
            if rules[..number].iter().any(|earlier| earlier.name == rule.name) {
                let problem = Problem::new(format!("duplicate rule name '{}'", rule.name));
                found.error(
                    rule.span.clone(),
                    problem.help(
                        "keyweir keeps counts and rates by the name, so each rule needs its own",
                    ),
                );
            }
        }
        // After an error a rule may be missing, so tests and warnings would only mislead.
        if !found.has_errors() {
            lint::check(&rules, Moment::now(), &mut found);
            tests.iter().filter(|_| run_tests).for_each(|test| test.run(&rules, &mut found));
        }
        if found.has_errors() {
            return Err(found.reject());
        }
        let hash = format!("{:016x}", SipHasher13::new().hash(text.trim_end().as_bytes()));
        Ok(Self { rules, tests: tests.len(), hash, warnings: found })
    }

    pub fn rules(&self) -> &[Definition] {
        &self.rules
    }

    pub fn test_count(&self) -> usize {
        self.tests
    }

    /// The same on every machine, whatever the file's line ends.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    pub fn warning_count(&self) -> usize {
        self.warnings.count()
    }

    /// Each with its line of the file, and a blank line after it.
    pub fn warnings(&self) -> String {
        self.warnings.render()
    }

    pub(super) fn warning_lines(&self) -> impl Iterator<Item = String> {
        self.warnings.lines()
    }
}

/// The fields at the top of the file. One that belongs in a rule shows that `[[rule]]` is missing.
fn top_table<'a>(top: &'a DeTable<'a>, found: &'a mut Diagnostics) -> Table<'a> {
    let mut reported = FIELDS.to_vec();
    for name in top.keys() {
        let field = name.get_ref().as_ref();
        if rule::FIELDS.contains(&field) && !FIELDS.contains(&field) {
            let problem = Problem::new(format!("unknown field {field:?}"));
            found.error(name.span(), problem.help("start each rule with a line `[[rule]]`"));
            reported.push(field);
        }
    }
    Table::new(top, 0..0, &reported, found)
}

/// A field that does not resemble any field of a policy suggests that this is the config file. That
/// file may hold `mask_secret`, so the error does not quote the line.
fn refuse_config_fields(top: &DeTable, found: &mut Diagnostics) -> Result<(), Rejected> {
    let familiar = [FIELDS, rule::FIELDS].concat();
    for name in top.keys().filter(|name| closest(name.get_ref(), &familiar).is_none()) {
        let problem = Problem::new(format!("unknown field {:?}", name.get_ref())).help(
            "a policy holds `dry_run`, `[[rule]]` and `[[test]]`, and settings belong in the file \
             that --config names",
        );
        found.error(name.span(), problem);
    }
    if found.has_errors() { Err(found.reject_unquoted()) } else { Ok(()) }
}

pub(super) fn read_text(path: &Path) -> Result<String, Rejected> {
    let read = || {
        let text = io::read_to_string(File::open(path)?.take(MAX_BYTES + 1))?;
        if text.len() as u64 > MAX_BYTES {
            return Err(io::Error::other("it is larger than 1 MiB"));
        }
        Ok(text)
    };
    read().map_err(|error| {
        Rejected::unread(format!("cannot read policy {}: {error}", path.display()))
    })
}

#[cfg(test)]
mod tests;
