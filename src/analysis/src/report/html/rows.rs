//! The rows of the page's table.

use cudatrace_trace::text::Escaped;
use serde::Serialize;

use crate::fmt::{self, counted, number, percent};
use crate::report::labels;
use crate::report::schema::{By, DurationStats, Report, Row};

/// With the timeline's own limit, these keep the page under 20 MB.
const MOST_ROWS: usize = 2000;
const LONGEST_LABEL: usize = 120;
const WHOLE_NAME_BYTES: usize = 1 << 20;

#[derive(Serialize)]
pub(super) struct PageRow {
    label: String,
    /// What the timeline calls it, if it is a kernel.
    kernel: Option<String>,
    name: Option<String>,
    shape: String,
    count: u64,
    failed: u64,
    share: Option<f64>,
    #[serde(flatten)]
    gpu: Option<DurationStats>,
    host_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    copy_ns: Option<u64>,
}

pub(super) fn page_rows(report: &Report, omissions: &mut Vec<String>) -> Vec<PageRow> {
    let all = report.rows();
    let rows = &all[..all.len().min(MOST_ROWS)];
    let is_kernel = matches!(report.by, By::Kernel | By::Shape);
    let (mut name_bytes, mut unnamed) = (0, 0);
    let page_row = |(row, label): (&Row, String)| {
        let name = row.name.as_deref().map(|name| Escaped(name).to_string());
        // What a name takes once its brackets and quotes are escaped.
        name_bytes += name.as_ref().map_or(0, |name| name.len() + 5 * name.matches(['<', '"', '\\']).count());
        unnamed += u64::from(name_bytes > WHOLE_NAME_BYTES);
        PageRow {
            label,
            kernel: is_kernel.then(|| Escaped(&row.label.text).to_string()),
            name: name.filter(|_| name_bytes <= WHOLE_NAME_BYTES),
            shape: if is_kernel { shape_text(row) } else { String::new() },
            count: row.count,
            failed: row.failed,
            share: row.share,
            gpu: row.gpu,
            host_ns: (row.calls > 0).then_some(row.host_ns),
            copy_ns: row.copy_ns,
        }
    };
    let labels = labels::fit(rows, LONGEST_LABEL, report.by == By::Shape);
    let page_rows = rows.iter().zip(labels).map(page_row).collect();
    if all.len() > rows.len() {
        let (shown, all) = (number(MOST_ROWS as u64), number(all.len() as u64));
        omissions.push(format!("The table has the first {shown} of {all} rows; --json and --csv have all."));
    }
    if unnamed > 0 {
        omissions.push(format!("Whole names are left out of the table's last {}.", counted(unnamed, "row")));
    }
    page_rows
}

pub(super) fn shape_heading(report: &Report) -> &'static str {
    match report.by {
        By::Kernel if report.totals.timed > 0 => "Costliest shape",
        By::Kernel => "Commonest shape",
        _ => "Shape",
    }
}

/// Of a kernel with times, the shape that took most of them, which the commonest need not be.
fn shape_text(row: &Row) -> String {
    match (row.costliest_shape, row.gpu, row.shapes) {
        (Some((gpu_ns, it)), Some(gpu), Some(shapes @ 2..)) => {
            let shape = fmt::shape(it.grid, it.block, it.shared_bytes);
            let others = if row.more_shapes { "many others".into() } else { counted(shapes - 1, "other") };
            format!("{shape} ({} of its time; {others})", percent(gpu_ns as f64 / gpu.total_ns.max(1) as f64))
        }
        _ => row.shape_text(),
    }
}
