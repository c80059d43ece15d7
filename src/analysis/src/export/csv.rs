//! CSV, a row a launch.

use std::io::Write;

use super::columns::{COLUMNS, Cell, read_rows};
use super::launches::Exported;
use crate::output::Error;
use crate::pass::Pass;
use crate::spreadsheet;

pub(super) fn write(out: impl Write, pass: Pass<'_>, done: &mut Exported) -> Result<(), Error> {
    let mut csv = ::csv::Writer::from_writer(out);
    let headings = COLUMNS.iter().map(|(name, _)| name);
    csv.write_record(headings).map_err(spreadsheet::io_error)?;
    read_rows(pass, 0..pass.trace.sources.len(), done, |row| {
        let cells = COLUMNS.iter().map(|(_, cell)| match cell {
            Cell::Number(of) => of(row).map(|number| number.to_string()),
            Cell::Text(of) => of(row).map(spreadsheet::text),
            Cell::Json(of) => of(row).map(str::to_owned),
        });
        let written = csv.write_record(cells.map(Option::unwrap_or_default));
        Ok(written.map_err(spreadsheet::io_error)?)
    })?;
    Ok(csv.flush()?)
}
