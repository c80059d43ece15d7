//! `cudatrace lib`: prints a path to put in `LD_PRELOAD`.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::shim::Shim;

/// Print a path to the shim that LD_PRELOAD accepts
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  LD_PRELOAD=$(cudatrace lib) ./app
  srun env LD_PRELOAD=$(cudatrace lib --to /shared/tools) CUDATRACE_OUTPUT=trace ./app")]
pub struct Args {
    /// Put the shim in DIR, such as a folder that other nodes see
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    to: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let shim = Shim::find()?;
    let path = match args.to {
        Some(folder) => {
            shim.copy_into(&folder).with_context(|| format!("cannot put the shim in {}", folder.display()))?
        }
        None => shim.cached()?,
    };
    io::stdout().write_all(&[path.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}
