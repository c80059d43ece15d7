//! What the verbs share in writing their output.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use cudatrace_analysis::output;
use cudatrace_trace::text::Escaped;

/// Prints an answer whose exit code holds even if its reader, such as `head`, has had enough.
pub fn print_verdict(text: &str, code: u8) -> anyhow::Result<ExitCode> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(code.into()),
    }
}

/// Names the output in an error that is about it.
pub fn cannot_write(path: &Path, error: impl Into<output::Error>) -> anyhow::Error {
    match error.into() {
        output::Error::Read(error) => error.into(),
        output::Error::Write(error) => {
            anyhow::Error::new(error).context(format!("cannot write {}", Escaped(&path.to_string_lossy())))
        }
    }
}

/// `COLUMNS`, else the terminal's width; no limit in a pipe.
pub fn width_of(stream: impl AsFd) -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|text| text.trim().parse().ok());
    let measured = || terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into());
    asked.filter(|&width| width > 0).or_else(measured)
}
