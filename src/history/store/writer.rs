//! Adds batches to the file, and keeps it within its limits.
//!
//! A batch is added both to its minute and to its hour. So when the file is too large, the oldest
//! minutes can simply be deleted, and their hours still answer for them.

use std::path::Path;
use std::time::Duration;

use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Transaction, TransactionBehavior, params,
};

use super::records::{self, Rankings};
use super::{APPLICATION_ID, Batch, HOUR, SEVERITIES, StoreError, VERSION, inspect, signed};
use crate::clock::Moment;
use crate::history::Settings;
use crate::history::past::MINUTE;
use crate::incident::Incident;
use crate::stats::{Counts, Span};

/// The rows that a stored minute or hour keeps of each ranking.
const ROWS: usize = 32;
/// Pruning deletes this many minutes at a time, and never the newest as many.
const MINUTES_AT_ONCE: i64 = 3;

pub(super) struct Writer(Connection);

impl Writer {
    pub fn open(file: &Path) -> Result<Self, StoreError> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let connection = Connection::open_with_flags(file, flags)?;
        if !inspect(&connection)? {
            // With `auto_vacuum` the file shrinks when rows are deleted. It keeps SQLite's default
            // journal, because a write-ahead log cannot be read from a read-only directory.
            connection.execute_batch(&format!(
                "PRAGMA auto_vacuum = FULL;
                 BEGIN IMMEDIATE;
                 {}
                 PRAGMA application_id = {APPLICATION_ID};
                 PRAGMA user_version = {VERSION};
                 COMMIT",
                include_str!("schema.sql")
            ))?;
        }
        Ok(Self(connection))
    }

    pub fn size(&self) -> Result<u64, StoreError> {
        let query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        Ok(self.0.query_row(query, [], |row| row.get::<_, i64>(0))?.unsigned_abs())
    }

    pub fn transaction(&self) -> rusqlite::Result<Transaction<'_>> {
        Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate)
    }

    pub fn add(&self, batch: &Batch) -> Result<(), StoreError> {
        let transaction = self.transaction()?;
        self.add_rankings(HOUR, batch)?;
        self.put_totals(&self.add_rankings(MINUTE, batch)?)?;
        for incident in &batch.incidents {
            self.put_incident(incident)?;
        }
        for event in &batch.events {
            let row = params![event.at, event.kind, event.text];
            self.0.execute("REPLACE INTO events VALUES (?, ?, ?)", row)?;
        }
        Ok(transaction.commit()?)
    }

    /// Returns the counts of the whole period so far.
    fn add_rankings(&self, period: Duration, batch: &Batch) -> Result<Counts, StoreError> {
        let place = params![signed(period.as_secs()), batch.counts.span.first.floor(period)];
        let query = "SELECT body FROM rankings WHERE seconds = ? AND start = ?";
        let stored: Option<Vec<u8>> =
            self.0.query_row(query, place, |row| row.get(0)).optional()?;
        let stored = stored.map(|body| Rankings::decode(&body)).transpose()?;
        let mut counts = stored.unwrap_or_default().counts;
        counts.add(&batch.counts, ROWS);
        let rankings = Rankings { counts, sample_name: batch.sample_name.clone() };
        self.put_rankings(period, rankings.counts.span, &rankings.encode()?)?;
        Ok(rankings.counts)
    }

    pub fn put_rankings(&self, period: Duration, span: Span, body: &[u8]) -> rusqlite::Result<()> {
        let Span { first, last } = span;
        let row = params![signed(period.as_secs()), first.floor(period), first, last, body];
        self.0.execute("REPLACE INTO rankings VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }

    pub fn put_totals(&self, minute: &Counts) -> rusqlite::Result<()> {
        let step = minute.step();
        let row = params![
            step.span.first.floor(MINUTE),
            step.span.first,
            step.span.last,
            signed(step.calls.requests),
            signed(step.calls.errors.failed),
            signed(step.keys.hits),
            signed(step.keys.misses),
            signed(step.calls.bytes_in),
            signed(step.calls.bytes_out),
            step.latency.quantile(0.99).map(signed),
            signed(step.calls.reached_redis()),
        ];
        self.0
            .execute("REPLACE INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
            .map(drop)
    }

    pub fn put_incident(&self, incident: &Incident) -> Result<(), StoreError> {
        let worst = &incident.worst;
        let row = params![
            incident.since(),
            worst.kind.as_str(),
            worst.db.map_or(-1, i64::from),
            worst.subject,
            SEVERITIES.iter().position(|known| *known == worst.severity).map(|place| place as i64),
            incident.peak,
            incident.last_seen,
            records::encode_incident(incident)?,
        ];
        self.0.execute("REPLACE INTO incidents VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)?;
        Ok(())
    }

    /// Each step is a small transaction of its own, which keeps the journal small.
    pub fn prune(&self, now: Moment, settings: Settings) -> Result<(), StoreError> {
        let expired = (now - settings.retention.0).floor(HOUR);
        // The rest of the limit is for the next batch and the journal.
        let reserve = (settings.max_size.0 / 2).min(8 << 20);
        loop {
            let oldest: Option<Moment> =
                self.0.query_row("SELECT min(start) FROM totals", [], |row| row.get(0))?;
            let Some(hour_end) = oldest.map(|oldest| oldest.floor(HOUR) + HOUR) else { break };
            let is_too_large = self.size()? > settings.max_size.0 - reserve;
            if (is_too_large || hour_end <= expired)
                && self.delete_minutes(is_too_large, expired)?
            {
                continue;
            }
            if !(hour_end <= expired || is_too_large && hour_end <= now) {
                break;
            }
            self.delete_before(hour_end)?;
        }
        Ok(())
    }

    /// Deletes the rankings of the oldest few minutes: any, or only those before `expired`. Returns
    /// whether there were some.
    fn delete_minutes(&self, any: bool, expired: Moment) -> rusqlite::Result<bool> {
        let statement = "DELETE FROM rankings WHERE seconds = 60 AND start IN (
            SELECT start FROM rankings WHERE seconds = 60 AND (start < ?1 OR ?2 AND start <= (
                SELECT start FROM rankings WHERE seconds = 60 ORDER BY start DESC LIMIT 1 OFFSET ?3))
            ORDER BY start LIMIT ?3)";
        Ok(self.0.execute(statement, params![expired, any, MINUTES_AT_ONCE])? > 0)
    }

    fn delete_before(&self, moment: Moment) -> rusqlite::Result<()> {
        let transaction = self.transaction()?;
        for statement in [
            "DELETE FROM rankings WHERE seconds IN (60, 3600) AND start < ?",
            "DELETE FROM totals WHERE start < ?",
            "DELETE FROM incidents WHERE last_seen < ?",
            "DELETE FROM events WHERE at < ?",
        ] {
            self.0.execute(statement, [moment])?;
        }
        transaction.commit()
    }
}
