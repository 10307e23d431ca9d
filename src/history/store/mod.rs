//! The history on disk: one SQLite file, whose tables are in `schema.sql`.
//!
//! `directory` owns the file, `writer` adds to it and prunes it, and `reader` queries it. `records`
//! defines the JSON in its rows. Every write is one transaction, so a kill loses at most that write.
//!
//! **Every later release must read what this one stores.** A record may gain a field that has a
//! default. Any other change needs a higher [`VERSION`], a migration, and a new sample beside
//! `samples/version-1.db`, which is never changed.

mod directory;
mod reader;
mod records;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};
use rusqlite::{Connection, ErrorCode, ToSql};

pub(super) use directory::Directory;
pub use reader::Reader;

use super::event::Event;
use crate::advice::Severity;
use crate::clock::Moment;
use crate::incident::Incident;
use crate::stats::Counts;

const FILE_NAME: &str = "history.db";
/// SQLite's `user_version`.
const VERSION: i64 = 1;
/// SQLite's `application_id`, which marks the file as keyweir's. It is `kywr` in ASCII.
const APPLICATION_ID: i64 = 0x6b79_7772;
const HOUR: Duration = Duration::from_secs(60 * 60);
/// How long a connection waits for another one, such as that of `keyweir report --data-dir`.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
/// A severity is stored as its place in this list.
const SEVERITIES: [Severity; 3] = [Severity::Critical, Severity::Warning, Severity::Notice];

/// What the monitor has seen in a few seconds. All its names are masked.
#[derive(Clone, Debug, Default)]
pub(super) struct Batch {
    pub counts: Counts,
    pub sample_name: String,
    pub incidents: Vec<Arc<Incident>>,
    pub events: Vec<Event>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum StoreError {
    #[error("another keyweir is using it; give each proxy a directory of its own")]
    InUse,
    #[error("it is not a directory")]
    NotADirectory,
    #[error(
        "its history has format version {0}, and this keyweir reads up to version {VERSION}; use \
         the newer keyweir, or another directory"
    )]
    Newer(i64),
    #[error("its {FILE_NAME} belongs to another program")]
    Foreign,
    #[error("{FILE_NAME} is damaged ({0})")]
    Damaged(String),
    #[error("{0}")]
    Database(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl StoreError {
    /// Whether the settings are wrong. Any other error may pass, and only pauses the history.
    pub fn stops_the_start(&self) -> bool {
        matches!(self, Self::InUse | Self::NotADirectory | Self::Newer(_) | Self::Foreign)
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Database(error),
        }
    }
}

/// Sets up a new connection, and returns whether the file has its tables. It writes nothing.
fn inspect(connection: &Connection) -> Result<bool, StoreError> {
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // The cache is 256 KiB. A container may have no directory for temporary files.
    connection.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY")?;
    let number = |query| connection.query_row(query, [], |row| row.get::<_, i64>(0));
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (_, version) if version > VERSION => Err(StoreError::Newer(version)),
        (APPLICATION_ID, VERSION) => Ok(true),
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(false),
        _ => Err(StoreError::Foreign),
    }
}

/// SQLite's integers are signed.
fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

impl ToSql for Moment {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        signed(self.0).to_sql(place)
    }
}

impl FromSql for Moment {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(Self(value.as_i64()?.unsigned_abs()))
    }
}
