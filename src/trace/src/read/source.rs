//! One process of a trace.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::index::{self, Index};
use super::losses::Losses;
use super::writers::{is_locked, is_written_by};
use super::{Cause, Error, Events, Excerpt, Selection, Survey, spool};
use crate::event::{Loss, Process};

/// It can be read any number of times, from any thread.
#[derive(Debug)]
pub struct Source {
    pub process: Arc<Process>,
    /// Its own file of a recording, or the log that it was read from. A file in an archive is named
    /// as if the archive were a folder.
    pub path: PathBuf,
    stored_len: u64,
    storage: Storage,
    losses: Losses,
}

#[derive(Debug)]
enum Storage {
    /// A recording's file at `path`, which its process may still be writing.
    InPlace,
    /// A recording's file that was compressed, archived or piped, in a temporary copy.
    Unpacked(Arc<File>),
    /// A log's lines, converted to blocks.
    Log(Box<Index>),
}

impl Source {
    pub(super) fn of_file(path: &Path) -> Result<Self, Cause> {
        Self::of_recording(path, &File::open(path)?, Storage::InPlace)
    }

    pub(super) fn unpacked(path: &Path, input: &mut dyn Read) -> Result<Self, Cause> {
        let copy = Arc::new(spool::create()?);
        io::copy(&mut BufReader::with_capacity(1 << 16, input), &mut spool::Appender(&copy))?;
        Self::of_recording(path, &copy, Storage::Unpacked(copy.clone()))
    }

    fn of_recording(path: &Path, file: &File, storage: Storage) -> Result<Self, Cause> {
        let unnamed =
            || Process { key: path.file_stem().unwrap_or_default().to_string_lossy().into(), ..Process::default() };
        let process = Arc::new(index::read_process(file)?.unwrap_or_else(unnamed));
        let stored_len = file.metadata()?.len();
        Ok(Self { process, path: path.to_owned(), stored_len, storage, losses: Losses::default() })
    }

    pub(super) fn imported(path: &Path, process: Process, index: Index) -> Self {
        let (process, stored_len) = (Arc::new(process), index.chunk_bytes());
        let storage = Storage::Log(Box::new(index));
        Self { process, path: path.to_owned(), stored_len, storage, losses: Losses::default() }
    }

    /// Whether the recorder wrote it, so that it holds even the calls that never returned.
    pub fn is_recording(&self) -> bool {
        !matches!(self.storage, Storage::Log(_))
    }

    /// Whether `path` is this process's own file, which can be followed, or changed by [`crate::amend`].
    pub fn is_in_place(&self) -> bool {
        matches!(self.storage, Storage::InPlace)
    }

    /// Its size when the trace was opened, to weigh [`Events::progress`] by.
    pub fn stored_len(&self) -> u64 {
        self.stored_len
    }

    /// Whether the process is alive now, which it shows by a lock on its file. Where that gives no
    /// answer, only a process on this host is found. False for a log.
    pub fn is_running(&self) -> bool {
        self.is_in_place() && (is_locked(&self.path) || is_written_by(&self.path, self.process.pid))
    }

    /// Its events from the start, as they stand now.
    pub fn events(&self, selection: &Selection) -> Result<Events, Error> {
        Ok(Events::new(self.process.clone(), self.index()?, selection.clone(), Excerpt::whole(), self.losses.clone()))
    }

    /// Looks its chunks over, which is far quicker than reading them, and keeps at most `room` bytes of them. `None`
    /// if one is damaged: only [`events`](Self::events) can say where among the launches that falls.
    pub fn survey(&self, room: usize) -> Result<Option<Survey>, Error> {
        Ok(Survey::of(self.index()?, room))
    }

    /// The events of `excerpt`, just as [`events`](Self::events) gives them, among some of the others. Those include
    /// every note that no selection leaves out; and before the excerpt's end every allocation, free, range, load, graph
    /// launch, capture and captured launch. One outside the excerpt may lack its GPU time, its scan and its range.
    pub fn events_around(&self, survey: &Survey, excerpt: Excerpt, selection: &Selection) -> Events {
        Events::new(self.process.clone(), survey.index_for(&excerpt), selection.clone(), excerpt, self.losses.clone())
    }

    fn index(&self) -> Result<Index, Error> {
        let index = match &self.storage {
            Storage::InPlace => File::open(&self.path)
                .map_err(Cause::Io)
                .and_then(|file| Index::of_file(Arc::new(file), self.is_running())),
            Storage::Unpacked(copy) => Index::of_file(copy.clone(), false),
            Storage::Log(index) => Ok(Index::clone(index)),
        };
        index.map_err(|cause| cause.at(&self.path))
    }

    /// Follows a running process: call this before reading `events`, and again whenever they run
    /// out. From then on a call appears once it has returned or its process is gone.
    pub fn follow(&self, events: &mut Events) -> Result<(), Error> {
        if !self.is_in_place() {
            return Ok(());
        }
        events.catch_up(self.is_running()).map_err(|cause| cause.at(&self.path))
    }

    /// What the trace lacks, as far as its readers have come. Ask once it has been read, and tell
    /// the user.
    pub fn losses(&self) -> Vec<Loss> {
        self.losses.all()
    }
}
