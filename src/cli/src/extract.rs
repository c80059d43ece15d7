//! `cudatrace extract`: a snapshot's code and buffers, as files that other tools load.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use cudatrace_analysis::snapshot::{Listing, buffers, npy};
use cudatrace_trace::text::Escaped;

use crate::console::print_verdict;
use crate::snapshots;

/// Write out a snapshot's code, and its buffers as NumPy files
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cudatrace extract trace/node1-4242-9f3a-38.cusnap -o launch
  python -c 'import numpy; print(numpy.load(\"launch/buffer-0.before.npy\"))'

It needs no GPU and runs nothing. The files have the names that `cudatrace inspect` lists, and none is overwritten.
A buffer that the launch changed has an .after.npy too. bfloat16 is widened to float32, and
a type that is unknown, or that NumPy lacks, is written as uint8.")]
pub struct Args {
    /// A snapshot, or a recording's folder that holds one
    file: PathBuf,
    /// The folder to write to
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
    #[command(flatten)]
    limit: snapshots::Limit,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (snapshot, call) = snapshots::open(&args.file, &args.limit)?;
    let folder = &args.output;
    DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(|| cannot_write(folder))?;
    let listing = Listing::of(&snapshot, &call);
    write(&folder.join("launch.json"), |out| Ok(serde_json::to_writer_pretty(out, &listing)?))?;
    write(&folder.join("arguments.bin"), |out| Ok(out.write_all(&call.args)?))?;
    if let Some(image) = snapshot.image()? {
        let (name, code) = match image.starts_with(b"\x7fELF") {
            true => ("kernel.cubin", &image[..]),
            false => ("kernel.ptx", image.split(|&byte| byte == 0).next().unwrap_or_default()),
        };
        write(&folder.join(name), |out| Ok(out.write_all(code)?))?;
    }
    let buffers = buffers(&snapshot, &call.shape.kernel);
    for buffer in &buffers {
        let after = buffer.after.filter(|&after| after != buffer.before);
        for (side, blob) in [("before", buffer.before)].into_iter().chain(after.map(|blob| ("after", blob))) {
            write(&folder.join(format!("{}.{side}.npy", buffer.name)), |out| {
                npy::write_header(out, buffer)?;
                snapshot.chunks(blob).try_for_each(|chunk| Ok(npy::write_chunk(out, buffer, &chunk?.1)?))
            })?;
        }
    }
    print_verdict(&format!("{listing}wrote them to {}\n", Escaped(&folder.to_string_lossy())), 0)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", Escaped(&path.to_string_lossy()))
}

/// A file that cannot be finished is removed.
fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    let mut out = BufWriter::new(file.with_context(|| cannot_write(path))?);
    let written = fill(&mut out).and_then(|()| Ok(out.flush()?));
    written.inspect_err(|_| drop(std::fs::remove_file(path))).with_context(|| cannot_write(path))
}
