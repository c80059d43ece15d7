//! Shares the timeline's room among a trace's processes, and says what is left out.

use cudatrace_trace::event::Event;
use cudatrace_trace::read;
use serde::Serialize;

use super::curves::{Curve, Curves};
use super::layout::{Layout, Room, Track};
use super::origins::Origins;
use super::packed::Packed;
use super::steps::Steps;
use crate::fmt::{counted, number, process_name};
use crate::model::State;
use crate::output::Error;
use crate::pass::Pass;
use crate::report::groups::Tables;
use crate::report::schema::Report;
use crate::timeline::{self, Item};

/// Compressed; base64 makes it a third larger.
const MOST_BYTES: usize = 12 << 20;
const MOST_LAUNCHES: u64 = 2_000_000;
/// Calls and ranges must not crowd out the launches.
const MOST_OTHERS: u64 = 200_000;
const MOST_PROCESSES: usize = 16;
const MOST_TRACKS: usize = 256;
const MOST_MEMORY_POINTS: usize = 32_000;

#[derive(Serialize)]
struct Drawn {
    /// Its number in the trace.
    process: usize,
    /// Where there are several.
    name: Option<String>,
    /// How much later than the first it began.
    offset_ns: u64,
    is_running: bool,
    memory: Vec<Curve>,
}

#[derive(Serialize)]
pub(super) struct Timeline {
    processes: Vec<Drawn>,
    tracks: Vec<Track>,
    #[serde(flatten)]
    bars: Packed,
}

/// Why a process's reading ended early.
enum Stop {
    Full,
    Failed(Error),
}

impl From<read::Error> for Stop {
    fn from(error: read::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl Timeline {
    /// The timeline, and a sentence for each thing that it leaves out. The processes at `wanted` come
    /// before any other.
    pub fn of(
        report: &Report,
        pass: Pass<'_>,
        wanted: &[usize],
        mut tables: Tables,
        origins: Origins,
    ) -> Result<(Self, Vec<String>), Error> {
        let launches = |index: usize| report.processes[index].totals.launches;
        let is_drawn = |index: &usize| launches(*index) > 0 || wanted.contains(index);
        let mut indices = Vec::from_iter((0..report.processes.len()).filter(is_drawn));
        let active = indices.len();
        indices.sort_by_key(|index| wanted.iter().position(|it| it == index).unwrap_or(usize::MAX));
        indices.truncate(MOST_PROCESSES);
        // The smallest go first, and leave the room that they do not need to the others.
        indices.sort_by_key(|&index| launches(index));
        let (mut layout, mut processes) = (Layout::new(origins), Vec::new());
        for (nth, &index) in indices.iter().enumerate() {
            let (process, sharers) = (&pass.trace.sources[index].process, indices.len() - nth);
            let most_bytes = layout.packer.bytes() + MOST_BYTES.saturating_sub(layout.packer.bytes()) / sharers;
            let most_launches = layout.launches + (MOST_LAUNCHES - layout.launches) / sharers as u64;
            layout.begin_process(Room {
                process: index,
                most_others: layout.others + MOST_OTHERS.saturating_sub(layout.others) / sharers as u64,
                most_tracks: layout.tracks.len() + (MOST_TRACKS - layout.tracks.len()) / sharers,
            });
            tables.begin(process);
            let mut steps = Steps::new(&report.processes[index]);
            let mut curves = Curves::new(MOST_MEMORY_POINTS / indices.len());
            let read = timeline::read(pass, index, |item| {
                let is_full = layout.launches >= most_launches || layout.packer.bytes() >= most_bytes;
                let added = match item {
                    _ if is_full => return Err(Stop::Full),
                    Item::Launch(launch) if launch.captured => Ok(()),
                    Item::Launch(launch) => {
                        steps.add(launch);
                        layout.launch(launch, tables.row_of(Event::Launch(launch)))
                    }
                    Item::Note(note, copy) => {
                        layout.note(note, copy, copy.and_then(|_| tables.row_of(Event::Note(note))))
                    }
                    Item::Range(span) => layout.range(span),
                    Item::Memory(now) => {
                        curves.add(now);
                        Ok(())
                    }
                };
                added.map_err(|error| Stop::Failed(error.into()))
            });
            let is_cut = read.is_err();
            if let Err(Stop::Failed(error)) = read {
                return Err(error);
            }
            steps.draw(&mut layout)?;
            processes.push(Drawn {
                process: index,
                name: (active > 1).then(|| process_name(process.rank, process.pid)),
                offset_ns: timeline::offset_ns(pass.trace, process),
                is_running: report.processes[index].state == State::Running,
                memory: curves.finish(is_cut)?,
            });
        }
        let mut omissions = omissions(&layout, report.totals.launches, active);
        let mut steps = indices.iter().filter_map(|&index| report.processes[index].step.as_ref());
        if let Some(step) = steps.find(|step| step.repeats > step.bounds.len() as u64) {
            omissions.push(format!("Steps past the first {} are not outlined.", number(step.bounds.len() as u64)));
        }
        Ok((Self { processes, tracks: layout.tracks, bars: layout.packer.finish()? }, omissions))
    }
}

fn omissions(layout: &Layout, launches: u64, processes: usize) -> Vec<String> {
    let mut omissions = Vec::new();
    if processes > MOST_PROCESSES {
        omissions.push(format!("The timeline has {MOST_PROCESSES} of {processes} processes; --rank chooses others."));
    }
    if layout.launches < launches {
        omissions.push(format!(
            "The timeline has room for {} of {}, the earliest of each process; --since, --stream and \
             --range choose others. The verdict and the table cover all.",
            number(layout.launches),
            counted(launches, "launch"),
        ));
    }
    if layout.without_details > 0 {
        omissions.push(format!(
            "Arguments or other details of {} are left out to keep the page small; `cudatrace show --id N` has them.",
            counted(layout.without_details, "launch")
        ));
    }
    if layout.others_left_out > 0 {
        let left_out = number(layout.others_left_out);
        omissions.push(format!("Left out of the timeline: {left_out} of the waits, copies and ranges."));
    }
    omissions
}
