//! A trace in the formats of other tools. Each is written as it is read.

mod chrome;
mod columns;
mod csv;
mod parquet;
mod perfetto;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use cudatrace_trace::event::{Launch, Note, TimeSource};

use crate::output::{Error, NewFile, NewFolder};
use crate::pass::Pass;
use crate::timeline::{self, Item, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Perfetto,
    Chrome,
    Csv,
    Parquet,
}

/// What was written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exported {
    pub launches: u64,
    /// Launches that did not fail and have no GPU time.
    pub untimed: u64,
    pub timed_by_events: u64,
}

impl Exported {
    fn count(&mut self, launch: &Launch<'_>) {
        if !launch.captured {
            self.launches += 1;
            self.untimed += u64::from(launch.gpu.is_none() && !launch.failed());
            self.timed_by_events += u64::from(launch.gpu.is_some_and(|span| span.source == TimeSource::Events));
        }
    }
}

/// A format that draws one process's timeline.
trait TimelineWriter {
    fn launch(&mut self, launch: &Launch<'_>) -> io::Result<()>;
    fn note(&mut self, note: &Note) -> io::Result<()>;
    fn range(&mut self, span: &Span) -> io::Result<()>;

    fn write_process(&mut self, pass: Pass<'_>, place: usize, done: &mut Exported) -> Result<(), Error> {
        timeline::read(pass, place, |item| {
            let written = match item {
                Item::Launch(launch) => {
                    done.count(launch);
                    self.launch(launch)
                }
                Item::Note(note) => self.note(note),
                Item::Range(span) => self.range(span),
            };
            written.map_err(Error::Write)
        })
    }
}

pub fn export(pass: Pass<'_>, format: Format, path: &Path) -> Result<Exported, Error> {
    let mut done = Exported::default();
    let ranks = ranks(pass);
    let names_a_file = path == Path::new("-") || path.extension().is_some_and(|it| it == "json");
    match format {
        Format::Chrome if names_a_file && ranks.len() > 1 => {
            let why =
                format!("each of the {} ranks gets a file; name a folder, or choose one with --rank", ranks.len());
            return Err(io::Error::other(why).into());
        }
        Format::Chrome if !names_a_file => {
            let folder = NewFolder::create(path)?;
            for (&rank, places) in &ranks {
                let mut out = folder.file(&format!("rank-{rank}.json"))?;
                chrome::write(&mut out, pass, rank, places, &mut done)?;
                out.flush()?;
            }
            folder.finish()?;
        }
        Format::Parquet => {
            let folder = NewFolder::create(path)?;
            for (rank, places) in &ranks {
                let out = folder.file(&format!("rank={rank}/launches.parquet"))?;
                parquet::write(out, pass, places, &mut done)?;
            }
            folder.finish()?;
        }
        Format::Chrome | Format::Perfetto | Format::Csv => {
            let mut file = NewFile::create(path)?;
            match (format, ranks.first_key_value()) {
                (Format::Chrome, Some((&rank, places))) => chrome::write(&mut file.out, pass, rank, places, &mut done)?,
                (Format::Perfetto, _) => perfetto::write(&mut file.out, pass, &mut done)?,
                _ => csv::write(&mut file.out, pass, &mut done)?,
            }
            file.finish()?;
        }
    }
    Ok(done)
}

/// The places of each rank's processes. Those with no rank are rank 0, and so is an empty trace.
fn ranks(pass: Pass<'_>) -> BTreeMap<u32, Vec<usize>> {
    let mut ranks: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    for (place, source) in pass.trace.sources.iter().enumerate() {
        ranks.entry(source.process.rank.unwrap_or(0)).or_default().push(place);
    }
    if ranks.is_empty() {
        ranks.insert(0, Vec::new());
    }
    ranks
}

/// A kernel's whole name. Other tools do their own shortening.
fn full_name<'a>(launch: &Launch<'a>) -> &'a str {
    let kernel = launch.kernel();
    kernel.names().map_or(kernel.short_name(), |names| &names.full)
}

/// The name of the error that a launch returned.
fn error_name(launch: &Launch<'_>) -> Option<std::borrow::Cow<'static, str>> {
    let status = launch.status.filter(|&status| status != 0)?;
    Some(cudatrace_trace::status::name(launch.api, status))
}

fn source_name(source: TimeSource) -> &'static str {
    match source {
        TimeSource::Cupti => "cupti",
        TimeSource::Events => "events",
    }
}
