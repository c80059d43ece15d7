//! What every CSV output shares.

use std::io;

use cudatrace_trace::text::Escaped;

/// A traced program's text as a cell that steers no terminal and that no spreadsheet runs as a
/// formula.
pub(crate) fn text(text: &str) -> String {
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, Escaped(text))
}

/// Keeps the kind of a failed write, which `csv`'s own conversion hides, so that a closed pipe is
/// still known as one.
pub(crate) fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
