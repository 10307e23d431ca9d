use std::fs;
use std::io::Read;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use super::records::{Rankings, encode_incident};
use super::writer::Writer;
use super::*;
use crate::advice::{Context, Kind};
use crate::history::past::MINUTE;
use crate::history::{Past, Settings};
use crate::incident::Tracker;
use crate::stats::stage::*;
use crate::stats::{Handling, Span, Thresholds};
use crate::units::{Period, Size};

const SAMPLE: &[u8] = include_bytes!("samples/version-1.db");
const ALL_TIME: Span = Span { first: Moment(0), last: Moment(u64::MAX) };

/// Five seconds from `start` on, in which 1,000 requests go to `product:42`.
fn batch(start: Moment) -> Batch {
    let mut stage = Stage { now: start, node: 1, ..Stage::default() };
    stage.client("export-cron").slow("KEYS invoice:*", array(6_000), 300);
    stage.slow("EVALSHA 0123456789012345678901234567890123456789 1 cart:1", OK, 200);
    stage.run("HGETALL orders", array(20_000)).fail("INCR orders", "WRONGTYPE");
    stage.fail("HELLO 3", "ERR").fail("EVALSHA 0 0", "NOSCRIPT").fail("GET orders", "MOVED");
    stage.handling = Handling::Refused;
    stage.fail("HGETALL orders", "ERR").handling = Handling::Cached;
    stage.run("HGET orders 1", bulk(1)).handling = Handling::Forwarded;
    stage.client("flash-sale").over(4, 1_000, |stage, n| {
        stage.run("GET product:42", bulk(10)).run(&format!("GET user:{n}"), NULL);
        stage.run("SET mail:ann@example.com 1", OK);
    });
    stage.now = start + Duration::from_secs(5);
    let (snapshot, mut tracker) = (stage.last_slice(), Tracker::default());
    tracker.observe(&snapshot, &Thresholds::default(), &Context::default());
    Batch {
        counts: snapshot.recent.unwrap(),
        sample_name: "sample".to_owned(),
        incidents: tracker.updated_after(Moment(0)),
        events: vec![Event { at: start, kind: "policy".to_owned(), text: "Changed.".to_owned() }],
    }
}

fn write(directory: &Path, start: Moment) -> Result<u64, StoreError> {
    Directory::new(directory, Settings::default()).write(&batch(start))
}

fn past(directory: &Path, at: Moment, window: Duration) -> Past {
    Reader::open(directory).unwrap().past(at, window, None).unwrap()
}

fn requests_for_the_product(past: &Past) -> u64 {
    past.counts.hot_keys.iter().find(|row| &*row.key.name == "product:42").unwrap().tally.requests
}

fn sample() -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join(FILE_NAME), SAMPLE).unwrap();
    directory
}

fn column<T: FromSql>(directory: &Path, query: &str) -> Vec<T> {
    let connection = Connection::open(directory.join(FILE_NAME)).unwrap();
    let mut statement = connection.prepare(query).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn the_sample_of_version_1_can_be_read_and_added_to() {
    let directory = sample();
    let stored = past(directory.path(), START, MINUTE);
    assert_eq!(requests_for_the_product(&stored), 1_000);
    assert_eq!(stored.counts.calls().requests, 3_009);
    assert_eq!(stored.events[0].text, "Changed.");
    let keys = stored.incidents.iter().find(|it| it.worst.kind == Kind::KeysCommand).unwrap();
    assert_eq!((keys.worst.severity, keys.since().floor(MINUTE)), (Severity::Critical, START));
    assert_eq!(keys.worst.clients[0].who.name.as_deref(), Some("export-cron"));
    let timeline =
        Reader::open(directory.path()).unwrap().timeline(START + HOUR, Duration::MAX).unwrap();
    assert_eq!(timeline.series[0].requests, 3_009);

    write(directory.path(), START + Duration::from_secs(5)).unwrap();
    assert_eq!(requests_for_the_product(&past(directory.path(), START, MINUTE)), 2_000);
}

#[test]
fn no_field_of_the_sample_is_lost_in_reading() {
    let directory = sample();
    let json = |body: &[u8]| -> Value {
        let mut text = String::new();
        flate2::read::ZlibDecoder::new(body).read_to_string(&mut text).unwrap();
        serde_json::from_str(&text).unwrap()
    };
    for body in column::<Vec<u8>>(directory.path(), "SELECT body FROM rankings") {
        assert_eq!(json(&Rankings::decode(&body).unwrap().encode().unwrap()), json(&body));
    }
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let stored = column::<String>(directory.path(), "SELECT body FROM incidents");
    let read = Reader::open(directory.path()).unwrap().incidents(ALL_TIME, 100).unwrap();
    let read = Vec::from_iter(read.iter().map(|it| parse(&encode_incident(it).unwrap())));
    assert!(stored.len() > 3 && stored.iter().all(|body| read.contains(&parse(body))));
}

#[test]
fn a_new_file_has_the_tables_of_the_latest_sample() {
    let (new, sample) = (TempDir::new().unwrap(), sample());
    write(new.path(), START).unwrap();
    let query = "SELECT t.name || ' ' || c.name || ' ' || c.type
                 FROM sqlite_schema t, pragma_table_info(t.name) c";
    assert_eq!(column::<String>(new.path(), query), column::<String>(sample.path(), query));
}

#[test]
fn a_window_adds_up_each_minute_once_whether_it_reads_minutes_or_hours() {
    let directory = TempDir::new().unwrap();
    for minute in [0, 59, 60, 61, 119, 120, 121] {
        write(directory.path(), START + MINUTE * minute).unwrap();
    }
    for (at, window, minutes) in [(60, 1, 2), (61, 1, 2), (120, 61, 5), (121, 24 * 60, 7)] {
        let past = past(directory.path(), START + MINUTE * at, MINUTE * window);
        assert_eq!(requests_for_the_product(&past), 1_000 * minutes, "{window}m up to {at}");
    }
    assert!(past(directory.path(), START + MINUTE * 30, MINUTE).notes[0].contains("did not run"));
    let outside = Reader::open(directory.path()).unwrap().past(START - HOUR, MINUTE, None);
    let range = "runs from 2027-01-15T08:00:00Z to 2027-01-15T10:01:05Z";
    assert!(outside.unwrap_err().to_string().ends_with(range));
}

/// Stores `hours` of history with rows of 12 KB, pruning as a proxy does.
/// Returns the largest size that the file had.
fn fill(directory: &Path, hours: u32, settings: Settings) -> u64 {
    let Batch { mut counts, sample_name, incidents, .. } = batch(START);
    let mut body = Rankings { counts: counts.clone(), sample_name }.encode().unwrap();
    // Decoding ignores what follows the compressed data.
    body.resize(12_000, 0);
    let (writer, mut largest) = (Writer::open(&directory.join(FILE_NAME)).unwrap(), 0);
    for hour in (0..hours).map(|hour| START + HOUR * hour) {
        writer.prune(hour, settings).unwrap();
        let transaction = writer.transaction().unwrap();
        writer.put_rankings(HOUR, Span { first: hour, last: hour + HOUR }, &body).unwrap();
        for first in (0..60).map(|minute| hour + MINUTE * minute) {
            counts.span = Span { first, last: first + MINUTE };
            writer.put_rankings(MINUTE, counts.span, &body).unwrap();
            writer.put_totals(&counts).unwrap();
        }
        let mut incident = Incident { last_seen: hour + MINUTE, ..Incident::clone(&incidents[0]) };
        incident.worst.since = Some(hour);
        writer.put_incident(&incident).unwrap();
        transaction.commit().unwrap();
        largest = largest.max(fs::metadata(directory.join(FILE_NAME)).unwrap().len());
    }
    largest
}

#[test]
fn a_week_that_does_not_fit_keeps_its_hours_and_incidents_and_its_newest_minutes() {
    let (directory, max_size) = (TempDir::new().unwrap(), Size(100 << 20));
    let largest = fill(directory.path(), 7 * 24, Settings { max_size, ..Settings::default() });
    assert!((max_size.0 / 2..max_size.0).contains(&largest), "{largest}");
    let is_coarse = |past: &Past| past.notes.concat().contains("whole hours");
    let oldest = past(directory.path(), START + MINUTE * 2, MINUTE);
    assert!(is_coarse(&oldest) && requests_for_the_product(&oldest) == 1_000, "{:?}", oldest.notes);
    assert!(!is_coarse(&past(directory.path(), START + HOUR * 100, MINUTE)));
    let timeline =
        Reader::open(directory.path()).unwrap().timeline(START + HOUR * 168, Duration::MAX);
    let timeline = timeline.unwrap();
    assert_eq!((timeline.start, timeline.incidents.len()), (START, 168));
    assert_eq!(timeline.series.iter().map(|step| step.requests).sum::<u64>(), 3_009 * 168 * 60);
    assert!(timeline.series.len() <= 241);
}

#[test]
fn the_oldest_hours_go_when_they_expire_or_when_nothing_else_is_left_to_delete() {
    let expiring = Settings { retention: Period(HOUR * 2), ..Settings::default() };
    let small = Settings { max_size: Size(1 << 20), ..Settings::default() };
    for (settings, hours, kept) in [(expiring, 6, 3..=3), (small, 40, 10..=35)] {
        let directory = TempDir::new().unwrap();
        fill(directory.path(), hours, settings);
        let range = Reader::open(directory.path()).unwrap().range().unwrap().unwrap();
        let left = range.duration().as_secs() / 3_600;
        assert!(kept.contains(&left) && range.last == START + HOUR * hours, "{left}");
        assert_eq!(
            column::<Moment>(directory.path(), "SELECT since FROM incidents").len() as u64,
            left
        );
    }
}

#[test]
fn a_damaged_file_is_set_aside_whole() {
    let garbled_pages = [&SAMPLE[..4096], &vec![0xa5; SAMPLE.len() - 4096]].concat();
    for damaged in [b"this is not a database".repeat(50), SAMPLE[..5_000].to_vec(), garbled_pages] {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join(FILE_NAME), &damaged).unwrap();
        write(directory.path(), START).unwrap();
        assert_eq!(requests_for_the_product(&past(directory.path(), START, MINUTE)), 1_000);
        let mut files = directory.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let kept = files.find(|file| !file.ends_with(FILE_NAME)).unwrap();
        assert_eq!(fs::read(kept).unwrap(), damaged);
    }
}

#[test]
fn a_newer_or_foreign_file_is_refused_and_left_untouched() {
    for (change, words) in
        [("PRAGMA user_version = 2", "version 2"), ("PRAGMA application_id = 7", "another program")]
    {
        let directory = sample();
        let file = directory.path().join(FILE_NAME);
        Connection::open(&file).unwrap().execute_batch(change).unwrap();
        let before = fs::read(&file).unwrap();
        let error = write(directory.path(), START).unwrap_err();
        assert!(error.stops_the_start() && error.to_string().contains(words), "{error}");
        assert!(format!("{:#}", Reader::open(directory.path()).unwrap_err()).contains(words));
        assert_eq!(fs::read(&file).unwrap(), before);
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }
}
