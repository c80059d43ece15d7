//! The track that shows a process's steps and its longest gap.

use std::io;

use cudatrace_trace::event::{Launch, LaunchId};

use super::layout::{Kind, Layout, spanning};
use super::packed::{Bar, Style};
use crate::fmt::number;
use crate::report::schema::{Clock, ProcessReport};
use crate::report::verdict;

const TRACK: (Kind, (u32, u32)) = (Kind::Steps, (0, 0));

/// Finds the times of the steps, which the report gives as launches.
pub(super) struct Steps<'a> {
    process: &'a ProcessReport,
    /// The first and last launch of each step that has not begun.
    ahead: &'a [(LaunchId, LaunchId)],
    /// When each step began, and when the last launch that is known to be in one ended.
    starts: Vec<u64>,
    end_ns: u64,
    last_id: LaunchId,
}

impl<'a> Steps<'a> {
    pub fn new(process: &'a ProcessReport) -> Self {
        let ahead = process.step.as_ref().map_or(&[][..], |step| &step.bounds);
        Self { process, ahead, starts: Vec::new(), end_ns: 0, last_id: 0 }
    }

    pub fn add(&mut self, launch: &Launch<'_>) {
        let on_gpu = self.process.step.as_ref().is_some_and(|step| step.clock == Clock::Gpu);
        let (start_ns, end_ns) = match launch.gpu.filter(|_| on_gpu) {
            Some(span) => (span.start_ns, span.end_ns),
            None => (launch.time_ns, launch.time_ns.saturating_add(launch.host_ns.unwrap_or(0))),
        };
        if let [(first_id, last_id), later @ ..] = self.ahead
            && *first_id == launch.id
        {
            self.starts.push(start_ns);
            (self.ahead, self.last_id) = (later, *last_id);
        }
        if launch.id <= self.last_id {
            self.end_ns = self.end_ns.max(end_ns);
        }
    }

    pub fn draw(self, layout: &mut Layout) -> io::Result<()> {
        for (at, &start_ns) in self.starts.iter().enumerate() {
            let (end_ns, context) = match self.starts.get(at + 1) {
                Some(&next_ns) => (next_ns, "From its first launch to that of the next step"),
                None => (self.end_ns, "From its first launch to the end of its last"),
            };
            let bar = spanning(start_ns, end_ns.saturating_sub(start_ns));
            layout.other(TRACK, &format!("step {}", number(at as u64 + 1)), context, bar)?;
        }
        let Some(gpu) = verdict::main_gpu(self.process) else { return Ok(()) };
        let Some(gap) = &gpu.longest_gap else { return Ok(()) };
        let context = format!("GPU {} was idle until launch #{}", gpu.device, gap.next_id);
        layout.other(TRACK, "longest gap", &context, Bar { style: Style::Gap, ..spanning(gap.start_ns, gap.length_ns) })
    }
}
