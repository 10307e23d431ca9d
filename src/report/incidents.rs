//! The table of incidents, and the list of events.

use super::parts::{busiest, clients_fact};
use super::table::{Cell, Fact, Row, Table};
use super::{Sheet, figure};
use crate::clock::Moment;
use crate::overview::{Incident, Overview};

pub fn table(overview: &Overview) -> Table {
    Table { rows: overview.incidents.iter().map(row).collect() }
}

/// Notices are left out, because a day has many and the findings show those of the window.
pub(super) fn write(sheet: &mut Sheet, overview: &Overview) {
    let notable = overview.incidents.iter().filter(|it| !it.is_notice());
    let table = Table { rows: notable.map(row).collect() };
    if !table.rows.is_empty() {
        sheet.heading(if overview.at.is_some() {
            "Incidents"
        } else {
            "Incidents of the last 24 hours"
        });
        sheet.table(&table);
    }
    if !overview.events.is_empty() {
        sheet.heading("Events");
    }
    for event in &overview.events {
        sheet.item(&format!("{} {}", utc(event.at), event.text));
    }
}

fn row(incident: &Incident) -> Row {
    let (Incident { worst, peak, last_seen, until, .. }, since) = (incident, incident.since());
    let show = if until.is_some() { figure::span } else { |_| "open".to_owned() };
    Row {
        id: format!("{:?} {:?} {} {}", worst.kind, worst.db, worst.subject, since.0),
        cells: vec![
            ("Subject", Cell::text(&worst.subject)),
            ("Incident", Cell::text(&figure::words(worst.kind.as_str())).never_cut()),
            ("Since", Cell::time(Some(since))),
            ("Lasted", Cell::figure(Some(last_seen.since(since).as_secs_f64().ceil()), show)),
            ("Client", busiest(&worst.clients, None)),
            ("Severity", Cell::text(worst.severity.as_str()).never_cut()),
        ],
        facts: vec![
            Fact::new("Since", [utc(since)]),
            Fact::new("Peak", [utc(*peak)]),
            Fact::new("Last seen", [utc(*last_seen)]),
            Fact::new("Evidence", [worst.evidence.clone()]),
            Fact::new("Policy", worst.handling.clone()),
            Fact::new("Database", worst.db.filter(|db| *db != 0).map(|db| db.to_string())),
            clients_fact(&worst.clients, None),
            Fact::new("Advice", [worst.advice.clone()]),
        ],
        rule: worst.rule.clone(),
    }
}

fn utc(moment: Moment) -> String {
    let (date, time) = figure::date_and_time(moment);
    format!("{date} {time} UTC")
}
