//! One process of a trace.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::index::{self, Index};
use super::{Cause, Error, Events, Selection};
use crate::event::{Loss, Process};

/// It holds no file open, and can be read any number of times, from any thread.
#[derive(Debug)]
pub struct Source {
    pub process: Arc<Process>,
    /// Its own file of a recording, or the log that it was read from.
    pub path: PathBuf,
    stored_len: u64,
    /// A log's lines, converted to blocks.
    imported: Option<Index>,
    losses: Losses,
}

/// The losses that readers of one process have met, one for each kind and reason.
#[derive(Clone, Debug, Default)]
pub(super) struct Losses {
    /// The most that any reader has counted, since each reads the same losses.
    shared: Arc<Mutex<Vec<Loss>>>,
    /// The sums of the reader that owns this copy.
    met: Vec<Loss>,
}

impl Losses {
    /// Beyond this many, a ruined file's losses tell nothing new.
    const MOST: usize = 256;

    /// Counts a loss that the reader has come to.
    pub fn add(&mut self, loss: &Loss) {
        if let Some(sum) = Self::merge(&mut self.met, loss, u64::saturating_add).cloned() {
            self.foresee([&sum]);
        }
    }

    /// Makes losses known before the reader comes to them, as it may never.
    pub fn foresee<'a>(&self, losses: impl IntoIterator<Item = &'a Loss>) {
        let mut sums = Vec::new();
        for loss in losses {
            Self::merge(&mut sums, loss, u64::saturating_add);
        }
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        for sum in &sums {
            Self::merge(&mut shared, sum, u64::max);
        }
    }

    fn merge<'a>(all: &'a mut Vec<Loss>, loss: &Loss, combine: fn(u64, u64) -> u64) -> Option<&'a Loss> {
        let is_same = |known: &Loss| known.kind == loss.kind && known.reason == loss.reason;
        if let Some(at) = all.iter().position(is_same) {
            all[at].count = all[at].count.zip(loss.count).map(|(a, b)| combine(a, b));
            return all.get(at);
        }
        if all.len() >= Self::MOST && all.iter().any(|known| known.kind == loss.kind) {
            return None;
        }
        all.push(loss.clone());
        all.last()
    }
}

impl Source {
    pub(super) fn of_file(path: &Path) -> Result<Self, Cause> {
        let file = File::open(path)?;
        let unnamed =
            || Process { key: path.file_stem().unwrap_or_default().to_string_lossy().into(), ..Process::default() };
        let process = Arc::new(index::read_process(&file)?.unwrap_or_else(unnamed));
        let stored_len = file.metadata()?.len();
        Ok(Self { process, path: path.to_owned(), stored_len, imported: None, losses: Losses::default() })
    }

    pub(super) fn imported(path: &Path, process: Process, index: Index) -> Self {
        let (process, stored_len) = (Arc::new(process), index.chunk_bytes());
        Self { process, path: path.to_owned(), stored_len, imported: Some(index), losses: Losses::default() }
    }

    /// Whether `path` is this process's own file, which [`crate::write`] can amend.
    pub fn is_recording(&self) -> bool {
        self.imported.is_none()
    }

    /// Its size when the trace was opened, to weigh [`Events::progress`] by.
    pub fn stored_len(&self) -> u64 {
        self.stored_len
    }

    /// Whether the process is alive now, which it shows by a lock on its file. False for a log, and
    /// on a file system without locks.
    pub fn is_running(&self) -> bool {
        self.is_recording()
            && File::open(&self.path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Its events from the start, as they stand now.
    pub fn events(&self, selection: &Selection) -> Result<Events, Error> {
        let index = match &self.imported {
            Some(index) => index.clone(),
            None => File::open(&self.path)
                .map_err(Cause::Io)
                .and_then(|file| Index::of_file(Arc::new(file), self.is_running()))
                .map_err(|cause| cause.at(&self.path))?,
        };
        Ok(Events::new(self.process.clone(), index, selection.clone(), self.losses.clone()))
    }

    /// What the trace lacks, as far as its readers have come. Ask once it has been read, and tell
    /// the user.
    pub fn losses(&self) -> Vec<Loss> {
        self.losses.shared.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
