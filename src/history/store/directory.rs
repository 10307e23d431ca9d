//! The data directory: who holds it, and what happens to a damaged file.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tracing::warn;

use super::writer::Writer;
use super::{Batch, FILE_NAME, StoreError};
use crate::clock::Moment;
use crate::history::Settings;

/// Each write opens the file anew. So the history resumes by itself when a fault has passed, or
/// when somebody has moved the file away.
pub(in crate::history) struct Directory {
    path: PathBuf,
    settings: Settings,
    /// The directory itself is locked. That needs no write, and ends with the process.
    lock: Option<File>,
}

impl Directory {
    pub fn new(path: &Path, settings: Settings) -> Self {
        Self { path: path.to_owned(), settings, lock: None }
    }

    /// Takes the directory and makes its file ready. Returns the size of the file.
    pub fn prepare(&mut self) -> Result<u64, StoreError> {
        self.with_writer(Writer::size)
    }

    /// Returns the size of the file.
    pub fn write(&mut self, batch: &Batch) -> Result<u64, StoreError> {
        let settings = self.settings;
        self.with_writer(|writer| {
            // Pruning comes first, because on a full disk it may be the only write that succeeds.
            writer.prune(batch.counts.span.last, settings)?;
            writer.add(batch)?;
            writer.size()
        })
    }

    fn with_writer<T>(
        &mut self,
        work: impl Fn(&Writer) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if self.lock.is_none() || !self.path.exists() {
            self.lock = Some(self.take_lock()?);
        }
        let attempt = || work(&Writer::open(&self.path.join(FILE_NAME))?);
        match attempt() {
            Err(damage @ StoreError::Damaged(_)) => {
                let kept = self.set_aside()?;
                warn!("{damage}; it is kept as {}, and a new history begins", kept.display());
                attempt()
            }
            outcome => outcome,
        }
    }

    fn take_lock(&self) -> Result<File, StoreError> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.path);
        created.map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists | ErrorKind::NotADirectory => StoreError::NotADirectory,
            _ => cause.into(),
        })?;
        let directory = File::open(&self.path)?;
        match directory.try_lock() {
            Ok(()) => Ok(directory),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse),
            Err(TryLockError::Error(cause)) => Err(cause.into()),
        }
    }

    /// The journal goes too, because SQLite would apply it to the new file.
    fn set_aside(&self) -> Result<PathBuf, StoreError> {
        let name = format!("history-damaged-{}.db", Moment::now().0);
        let journal = self.path.join(format!("{FILE_NAME}-journal"));
        if journal.exists() {
            fs::rename(journal, self.path.join(format!("{name}-journal")))?;
        }
        fs::rename(self.path.join(FILE_NAME), self.path.join(&name))?;
        Ok(self.path.join(name))
    }
}
