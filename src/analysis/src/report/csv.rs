//! The report's table in the columns of Nsight Systems' kernel summary.

use std::io::{self, Write};

use super::schema::{By, Report};
use crate::spreadsheet;

const HEADINGS: [&str; 9] =
    ["Time (%)", "Total Time (ns)", "Instances", "Avg (ns)", "Med (ns)", "Min (ns)", "Max (ns)", "StdDev (ns)", "Name"];

/// Times that the trace lacks are left empty.
pub fn write_csv(out: impl Write, report: &Report) -> io::Result<()> {
    let mut csv = ::csv::Writer::from_writer(out);
    csv.write_record(HEADINGS).map_err(spreadsheet::io_error)?;
    for row in report.rows() {
        let tenths = |value: Option<f64>| value.map(|value| format!("{value:.1}")).unwrap_or_default();
        let whole = |value: Option<u64>| value.map(|value| value.to_string()).unwrap_or_default();
        let mut name = row.name.clone().unwrap_or_else(|| row.label.text.clone());
        if report.by == By::Shape {
            name = format!("{name} {}", row.shape_text());
        }
        let cells = [
            tenths(row.share.map(|share| share * 100.0)),
            whole(row.gpu.map(|gpu| gpu.total_ns)),
            whole(Some(row.count - row.failed)),
            tenths(row.gpu.map(|gpu| gpu.mean_ns)),
            tenths(row.gpu.map(|gpu| gpu.median_ns)),
            whole(row.gpu.map(|gpu| gpu.min_ns)),
            whole(row.gpu.map(|gpu| gpu.max_ns)),
            tenths(row.gpu.map(|gpu| gpu.stddev_ns)),
            spreadsheet::text(&name),
        ];
        csv.write_record(cells).map_err(spreadsheet::io_error)?;
    }
    csv.flush()
}
