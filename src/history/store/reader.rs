//! Queries the file. It takes no lock on the directory, so it works beside a running proxy.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, Params, Row, params};

use super::records::{self, Rankings};
use super::{FILE_NAME, HOUR, SEVERITIES, StoreError, inspect, signed};
use crate::advice::{Finding, Kind};
use crate::clock::Moment;
use crate::history::past::{MINUTE, OTHER_MASKING};
use crate::history::{Event, Mark, OutOfRange, Past, Timeline, Totals};
use crate::incident::{self, Incident};
use crate::stats::{Snapshot, Span};

/// The most incidents, and the most events, in an answer. The most severe incidents are kept.
const MAX_ROWS: usize = 500;
/// About the most steps in a timeline.
const MAX_STEPS: u32 = 240;

#[derive(Debug)]
pub struct Reader(Connection);

/// A stored minute or hour.
struct Period {
    length: Duration,
    recorded: Span,
}

impl Reader {
    pub fn open(directory: &Path) -> Result<Self> {
        let file = directory.join(FILE_NAME);
        let open = || {
            std::fs::File::open(&file).with_context(|| format!("cannot open {FILE_NAME}"))?;
            // SQLite needs to write only to undo a transaction that a kill has cut short. It opens
            // the file read-only if it may not write.
            let connection = Connection::open_with_flags(&file, OpenFlags::SQLITE_OPEN_READ_WRITE)
                .map_err(StoreError::from)?;
            ensure!(inspect(&connection)?, OutOfRange::Empty);
            Ok(Self(connection))
        };
        open().with_context(|| format!("cannot read the history in {}", directory.display()))
    }

    /// From the first to the last moment that was recorded. `None` if there is none yet.
    pub fn range(&self) -> Result<Option<Span>> {
        let query = "SELECT first, (SELECT last FROM totals ORDER BY start DESC LIMIT 1)
                     FROM totals ORDER BY start LIMIT 1";
        Ok(self.rows(query, [], |row| Ok(Span { first: row.get(0)?, last: row.get(1)? }))?.pop())
    }

    /// The `window` up to `at`. A proxy that still runs gives the present as `running_at`.
    pub fn past(&self, at: Moment, window: Duration, running_at: Option<Moment>) -> Result<Past> {
        let range = self.range()?.into_iter().chain(running_at.map(Span::at)).reduce(Span::with);
        OutOfRange::check(at, range.ok_or(OutOfRange::Empty)?)?;

        let wanted = Past::minutes(at, window);
        let mut past = Past { masked: true, ..Past::default() };
        let mut recorded = Duration::ZERO;
        for period in self.periods(wanted)? {
            let query = "SELECT body FROM rankings WHERE seconds = ? AND start = ?";
            let place = params![
                signed(period.length.as_secs()),
                period.recorded.first.floor(period.length)
            ];
            let bodies = self.rows(query, place, |row| row.get::<_, Vec<u8>>(0))?;
            let Some(Ok(rankings)) = bodies.first().map(|body| Rankings::decode(body)) else {
                past.note("Some stored rankings are damaged, so their traffic is missing.");
                continue;
            };
            if period.recorded.with(wanted) != wanted && period.length == HOUR {
                past.note("Only whole hours are left from that time, to keep within max_size.");
            }
            if !past.sample_name.is_empty() && past.sample_name != rankings.sample_name {
                past.note(OTHER_MASKING);
            }
            past.sample_name = rankings.sample_name;
            past.counts.add(&rankings.counts, Snapshot::MAX_ROWS);
            recorded += period.recorded.duration();
        }
        if past.counts.span == Span::default() {
            past.counts.span = wanted;
            past.note(
                "No traffic was recorded then: keyweir did not run, or its history was paused.",
            );
        } else if recorded + MINUTE <= past.counts.span.duration() {
            past.note(if 2 * recorded < past.counts.span.duration() {
                "Most of that time was not recorded, so do not use the rates."
            } else {
                "A part of that time was not recorded, so the real rates were higher."
            });
        }
        let covered = past.counts.span.with(wanted);
        past.incidents = self.incidents(covered, MAX_ROWS)?;
        incident::merge(&mut past.incidents);
        past.events = self.events(covered, MAX_ROWS)?;
        Ok(past)
    }

    /// The fewest periods that cover `wanted`. An hour is used if all of it is wanted, or if its
    /// minutes have been deleted.
    fn periods(&self, wanted: Span) -> Result<Vec<Period>> {
        let stored = |length: Duration| {
            let query = "SELECT first, last FROM rankings
                         WHERE seconds = ? AND start >= ? AND start < ? ORDER BY start";
            let bounds = params![signed(length.as_secs()), wanted.first.floor(length), wanted.last];
            self.rows(query, bounds, |row| {
                Ok(Period { length, recorded: Span { first: row.get(0)?, last: row.get(1)? } })
            })
        };
        let query = "SELECT first FROM rankings WHERE seconds = 60 ORDER BY start LIMIT 1";
        let oldest_minute =
            self.rows(query, [], |row| row.get(0))?.pop().unwrap_or(Moment(u64::MAX));

        let mut hours = stored(HOUR)?;
        hours.retain(|Period { recorded, .. }| {
            let lacks_minutes = recorded.first.max(wanted.first) < oldest_minute.floor(MINUTE);
            recorded.with(wanted) == wanted || lacks_minutes && recorded.overlaps(wanted)
        });
        let hour_of = |period: &Period| period.recorded.first.floor(HOUR);
        let mut minutes = stored(MINUTE)?;
        minutes.retain(|minute| hours.iter().all(|hour| hour_of(hour) != hour_of(minute)));
        hours.extend(minutes);
        hours.sort_by_key(|period| period.recorded.first);
        Ok(hours)
    }

    pub(in crate::history) fn incidents(&self, span: Span, limit: usize) -> Result<Vec<Incident>> {
        let query =
            "SELECT since, kind, db, subject, severity, peak, last_seen, body FROM incidents
                     WHERE last_seen > ? AND since <= ? ORDER BY severity, since DESC LIMIT ?";
        let now = Moment::now();
        let incidents = self.rows(query, params![span.first, span.last, limit as i64], |row| {
            let (db, body): (i64, String) = (row.get(2)?, row.get(7)?);
            Ok(mark(row)?.and_then(|Mark { kind, severity, subject, since, peak, last_seen }| {
                let blank = Finding::new(kind, &subject, String::new(), "");
                let worst =
                    Finding { severity, db: db.try_into().ok(), since: Some(since), ..blank };
                let mut incident = Incident { worst, peak, last_seen, until: None, impact: 0 };
                incident.until = incident.is_over(now).then_some(last_seen);
                records::decode_incident(&body, incident)
            }))
        })?;
        Ok(incidents.into_iter().flatten().collect())
    }

    /// The newest first.
    pub(in crate::history) fn events(&self, span: Span, limit: usize) -> Result<Vec<Event>> {
        let query = "SELECT at, kind, text FROM events WHERE at BETWEEN ? AND ?
                     ORDER BY at DESC LIMIT ?";
        self.rows(query, params![span.first, span.last, limit as i64], |row| {
            Ok(Event { at: row.get(0)?, kind: row.get(1)?, text: row.get(2)? })
        })
    }

    /// The `window` up to `end`, as far as the history goes.
    pub fn timeline(&self, end: Moment, window: Duration) -> Result<Timeline> {
        let first = self.range()?.map_or(end, |range| range.first.min(end));
        let start = first.max(end - window);
        let step = MINUTE * ((end.since(start) / MAX_STEPS).as_secs() / 60 + 1) as u32;
        let query = "SELECT first, last, requests, errors, hits, misses, bytes_in, bytes_out,
                     p99_microseconds, reached_redis FROM totals
                     WHERE start >= ? AND start < ? ORDER BY start";
        let mut series: Vec<Totals> = Vec::new();
        self.rows(query, [start.floor(MINUTE), end], |row| {
            let minute = totals(row)?;
            let same =
                series.last_mut().filter(|last| last.start.floor(step) == minute.start.floor(step));
            match same {
                Some(last) => last.extend(&minute),
                None => series.push(minute),
            }
            Ok(())
        })?;
        let query = "SELECT since, kind, db, subject, severity, peak, last_seen FROM incidents
                     WHERE last_seen > ? AND since <= ? AND severity < 2
                     ORDER BY severity, since DESC LIMIT ?";
        let marks = self.rows(query, params![start, end, MAX_ROWS as i64], mark)?;
        Ok(Timeline {
            start: series.first().map_or(start, |oldest| oldest.start.min(start)),
            end,
            series,
            incidents: marks.into_iter().flatten().collect(),
            events: self.events(Span { first: start, last: end }, MAX_ROWS)?,
        })
    }

    fn rows<T>(
        &self,
        query: &str,
        parameters: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let run = || -> rusqlite::Result<_> {
            self.0.prepare(query)?.query_map(parameters, read)?.collect()
        };
        Ok(run().map_err(StoreError::from)?)
    }
}

/// `None` for a kind of incident that only a later release knows.
fn mark(row: &Row) -> rusqlite::Result<Option<Mark>> {
    let (name, severity): (String, u8) = (row.get(1)?, row.get(4)?);
    let kind = Kind::ALL.iter().find(|kind| kind.as_str() == name);
    let (since, subject, peak, last_seen) = (row.get(0)?, row.get(3)?, row.get(5)?, row.get(6)?);
    let known = kind.zip(SEVERITIES.get(usize::from(severity)));
    Ok(known.map(|(&kind, &severity)| Mark { kind, severity, subject, since, peak, last_seen }))
}

fn totals(row: &Row) -> rusqlite::Result<Totals> {
    let count = |column: usize| row.get(column).map(i64::unsigned_abs);
    let span = Span { first: row.get(0)?, last: row.get(1)? };
    Ok(Totals {
        start: span.first,
        seconds: span.duration().as_secs_f64(),
        requests: count(2)?,
        reached_redis: count(9)?,
        errors: count(3)?,
        hits: count(4)?,
        misses: count(5)?,
        bytes_in: count(6)?,
        bytes_out: count(7)?,
        p99_microseconds: row.get::<_, Option<i64>>(8)?.map(i64::unsigned_abs),
    })
}
