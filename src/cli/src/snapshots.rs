//! Finding and opening snapshots.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use cudatrace_analysis::snapshot::Call;
use cudatrace_trace::settings::parse_size;
use cudatrace_trace::snapshot::{DEFAULT_LIMIT, EXTENSION, MAGIC, Snapshot};
use cudatrace_trace::text::Escaped;

#[derive(Debug, clap::Args)]
pub struct Limit {
    /// Refuse a snapshot that holds more memory than this [default: 16G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    snapshot_limit: Option<u64>,
}

fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION))
}

/// By its name, or by how it begins.
pub fn is_snapshot(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let read = || std::fs::File::open(path)?.read_exact(&mut start);
    has_extension(path) || path.is_file() && { read }().is_ok() && start == MAGIC
}

/// In the order of their launches, for each process.
pub fn in_folder(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()).filter(|path| has_extension(path)));
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

/// A recording's folder stands for its one snapshot.
pub fn open(path: &Path, limit: &Limit) -> anyhow::Result<(Snapshot, Call)> {
    let open = || {
        let file = match &in_folder(path)[..] {
            [] if path.is_dir() => bail!("it holds no snapshot; `cudatrace record --snapshot WHICH` takes one"),
            [] => path.to_owned(),
            [only] => only.clone(),
            all => bail!("it holds {} snapshots; name one, such as {}", all.len(), Escaped(&all[0].to_string_lossy())),
        };
        let snapshot = Snapshot::open(&file, limit.snapshot_limit.unwrap_or(DEFAULT_LIMIT))?;
        Ok(Call::of(&snapshot).map(|call| (snapshot, call))?)
    };
    open().with_context(|| format!("cannot read {}", Escaped(&path.to_string_lossy())))
}
