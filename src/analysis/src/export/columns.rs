//! A launch as a row of a table, for CSV and Parquet.

use cudatrace_trace::event::{Event, Launch, Process};
use cudatrace_trace::json::Renderer;

use super::call_sites::CallSites;
use super::launches::{Exported, Operators, error_name, source_name};
use crate::model::Options;
use crate::output::Error;
use crate::pass::Pass;

#[derive(Clone, Copy, Debug)]
pub(super) struct Row<'a> {
    process: &'a Process,
    launch: &'a Launch<'a>,
    error: Option<&'a str>,
    args: Option<&'a str>,
    call_site: Option<&'a str>,
    operators: Option<&'a Operators<'a>>,
    chain: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub(super) enum Cell {
    Number(fn(Row<'_>) -> Option<i64>),
    Text(fn(Row<'_>) -> Option<&str>),
    /// JSON, which has its own escapes.
    Json(fn(Row<'_>) -> Option<&str>),
}

use Cell::{Json, Number, Text};

fn number(value: impl TryInto<i64>) -> Option<i64> {
    value.try_into().ok()
}

/// Parquet has this one in the folder's name instead.
pub(super) const RANK: &str = "rank";

pub(super) const COLUMNS: &[(&str, Cell)] = &[
    (RANK, Number(|row| number(row.process.rank.unwrap_or(0)))),
    ("process", Text(|row| Some(&row.process.key))),
    ("host", Text(|row| Some(&row.process.host))),
    ("pid", Number(|row| number(row.process.pid))),
    ("tid", Number(|row| number(row.launch.tid))),
    ("id", Number(|row| number(row.launch.id))),
    ("start_unix_ns", Number(|row| number(row.process.start_unix_ns).filter(|&ns| ns != 0))),
    ("time_ns", Number(|row| number(row.launch.time_ns))),
    ("host_ns", Number(|row| number(row.launch.host_ns?))),
    ("api", Text(|row| Some(row.launch.api))),
    ("name", Text(|row| Some(&row.launch.kernel().names()?.full))),
    ("symbol", Text(|row| row.launch.kernel().facts.symbol.as_deref())),
    ("module", Number(|row| number(row.launch.kernel().facts.module?))),
    ("grid_x", Number(|row| number(row.launch.shape.grid[0]))),
    ("grid_y", Number(|row| number(row.launch.shape.grid[1]))),
    ("grid_z", Number(|row| number(row.launch.shape.grid[2]))),
    ("block_x", Number(|row| number(row.launch.shape.block[0]))),
    ("block_y", Number(|row| number(row.launch.shape.block[1]))),
    ("block_z", Number(|row| number(row.launch.shape.block[2]))),
    ("shared_bytes", Number(|row| number(row.launch.shape.shared_bytes))),
    ("stream", Number(|row| number(row.launch.stream))),
    ("device", Number(|row| number(row.launch.device?))),
    ("status", Number(|row| number(row.launch.status?))),
    ("error", Text(|row| row.error)),
    ("graph_id", Number(|row| number(row.launch.graph?.id))),
    ("graph_node", Number(|row| number(row.launch.graph?.node))),
    ("graph_replay", Number(|row| number(row.launch.graph?.replay))),
    ("gpu_start_ns", Number(|row| number(row.launch.gpu?.start_ns))),
    ("gpu_end_ns", Number(|row| number(row.launch.gpu?.end_ns))),
    ("gpu_time_from", Text(|row| Some(source_name(row.launch.gpu?.source)))),
    ("range", Text(|row| Some(row.launch.range?))),
    ("args", Json(|row| row.args)),
    ("call_site", Text(|row| row.call_site)),
    ("op", Text(|row| Some(row.operators?.op))),
    ("ops", Text(|row| row.chain)),
    ("op_inputs", Text(|row| row.operators?.op_inputs.as_deref())),
];

/// Hands `visit` a row for each launch of the processes at `indices`. Captures are not launches.
pub(super) fn read_rows(
    pass: Pass<'_>,
    indices: impl IntoIterator<Item = usize>,
    done: &mut Exported,
    mut visit: impl FnMut(Row<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut args, mut sites) = (String::new(), CallSites::default());
    for index in indices {
        sites.begin_process();
        pass.try_read(index, Options::default(), |_, event, selected| match event {
            Event::Launch(launch) if selected && !launch.captured => {
                done.count(launch);
                args.clear();
                Renderer::arguments(&mut args, launch);
                let operators = Operators::of(launch.op);
                visit(Row {
                    process: &pass.trace.sources[index].process,
                    launch,
                    error: error_name(launch).as_deref(),
                    args: launch.kernel().facts.layout.is_some().then_some(&args),
                    call_site: sites.of(event),
                    operators: operators.as_ref(),
                    chain: operators.as_ref().map(Operators::chain).as_deref(),
                })
            }
            Event::Launch(_) | Event::Note(_) => Ok(()),
        })?;
    }
    Ok(())
}
