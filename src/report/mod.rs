//! An [`Overview`] as text: findings first, in 80 columns.
//!
//! `top` shows the same tables and sentences. All text passes through [`figure::inert`] on its way
//! in, so nothing that a client or another proxy chose can drive the terminal.

pub mod figure;
pub mod incidents;
mod parts;
pub mod rankings;
pub mod rules;
mod sheet;
pub mod summary;
pub mod table;
#[cfg(test)]
pub(crate) mod tests;

use std::io::{self, Write};

use anstyle::AnsiColor;

use crate::advice::Severity;
use crate::overview::{Finding, Overview};
pub use sheet::Sheet;

/// Writes the report, or its rows as JSON, to stdout.
pub fn print(overview: &Overview, json: bool) -> io::Result<()> {
    let text = if json {
        serde_json::to_string_pretty(overview)? + "\n"
    } else {
        render(overview).to_string()
    };
    anstream::stdout().write_all(text.as_bytes())
}

pub fn render(overview: &Overview) -> Sheet {
    let mut sheet = Sheet::default();
    if let Some(traffic) = &overview.traffic {
        sheet.paragraph(&summary::scope(overview, traffic));
        // A past without traffic may be one that was not recorded, and a note then says so.
        if overview.at.is_none() || traffic.requests > 0 {
            sheet.paragraph(&summary::totals(traffic));
        }
    }
    for warning in summary::warnings(overview) {
        sheet.emphasis(&format!("Warning: {warning}"), AnsiColor::Red);
    }
    for note in summary::notes(overview) {
        sheet.paragraph(&note);
    }

    sheet.heading("Findings");
    if overview.findings.is_empty() {
        sheet.paragraph(summary::no_findings(overview));
    }
    for (index, finding) in overview.findings.iter().enumerate() {
        write_finding(&mut sheet, index + 1, finding);
    }

    incidents::write(&mut sheet, overview);

    let by_memory = overview.traffic.is_none();
    for (title, table) in [
        ("Hot keys by requests", rankings::hot_keys(&overview.hot_keys)),
        ("Hot keys by bytes", rankings::hot_keys(&overview.hot_keys_by_bytes)),
        ("Hot keys by Redis time", rankings::hot_keys(&overview.hot_keys_by_time)),
        (
            if by_memory { "Big keys by memory" } else { "Big keys by bytes" },
            rankings::big_keys(&overview.big_keys),
        ),
        ("Big keys by elements", rankings::big_keys(&overview.big_keys_by_elements)),
        ("Heavy operations", rankings::heavy(overview)),
        ("Groups", rankings::listed_groups(&overview.groups)),
        ("Groups by Redis time", rankings::listed_groups(&overview.groups_by_time)),
        ("Scripts", rankings::scripts(overview)),
        ("Clients", rankings::clients(overview)),
        ("Commands", rankings::commands(overview)),
        ("Rules", rules::table(overview)),
    ] {
        if !table.rows.is_empty() {
            sheet.heading(title);
            sheet.table(&table);
        }
    }
    for estimate in rules::estimates(overview) {
        sheet.item(&estimate);
    }
    if !overview.rules.is_empty() && !overview.proxies.is_empty() {
        sheet.paragraph(rules::PERIOD);
    }
    sheet
}

fn write_finding(sheet: &mut Sheet, number: usize, finding: &Finding) {
    if number > 1 {
        sheet.blank();
    }
    let Finding { severity, subject, .. } = finding;
    let colour = match severity {
        Severity::Critical => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Notice => AnsiColor::Cyan,
    };
    let (severity, kind) = (severity.as_str(), figure::words(finding.kind.as_str()));
    sheet.emphasis(&format!("{number}. {subject} ({severity}: {kind})"), colour);
    let row = rankings::finding(finding);
    for fact in &row.facts {
        sheet.fact(fact);
    }
    if let Some(rule) = &row.rule {
        sheet.blank();
        sheet.verbatim(rule);
    }
}
