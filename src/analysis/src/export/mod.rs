//! A trace in the formats of other tools. Each is written as it is read.

mod call_sites;
mod chrome;
mod columns;
mod csv;
mod launches;
mod parquet;
mod perfetto;
mod timeline_writer;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use crate::output::{Error, NewFile, NewFolder};
use crate::pass::Pass;
pub use launches::Exported;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Perfetto,
    Chrome,
    Csv,
    Parquet,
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
            for (&rank, indices) in &ranks {
                let mut out = folder.file(&format!("rank-{rank}.json"))?;
                chrome::write(&mut out, pass, rank, indices, &mut done)?;
                out.flush()?;
            }
            folder.finish()?;
        }
        Format::Parquet => {
            let folder = NewFolder::create(path)?;
            for (rank, indices) in &ranks {
                let out = folder.file(&format!("rank={rank}/launches.parquet"))?;
                parquet::write(out, pass, indices, &mut done)?;
            }
            folder.finish()?;
        }
        Format::Chrome | Format::Perfetto | Format::Csv => {
            let mut file = NewFile::create(path)?;
            match (format, ranks.first_key_value()) {
                (Format::Chrome, Some((&rank, indices))) => {
                    chrome::write(&mut file.out, pass, rank, indices, &mut done)?
                }
                (Format::Perfetto, _) => perfetto::write(&mut file.out, pass, &mut done)?,
                _ => csv::write(&mut file.out, pass, &mut done)?,
            }
            file.finish()?;
        }
    }
    Ok(done)
}

/// The indices of each rank's processes. Those with no rank are rank 0, and so is an empty trace.
fn ranks(pass: Pass<'_>) -> BTreeMap<u32, Vec<usize>> {
    let mut ranks: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    for (index, source) in pass.trace.sources.iter().enumerate() {
        ranks.entry(source.process.rank.unwrap_or(0)).or_default().push(index);
    }
    if ranks.is_empty() {
        ranks.insert(0, Vec::new());
    }
    ranks
}
