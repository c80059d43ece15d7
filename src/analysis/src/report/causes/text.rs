//! A cause in one line: its share, what it is, and where.

use cudatrace_trace::event::Direction;
use cudatrace_trace::text::{Bytes, Escaped};

use super::ledger::Entry;
use super::suspect::Subject;
use crate::fmt::{clipped, counted, mean_time, number, percent};
use crate::report::schema::{Cause, CauseKind};

const NAME_WIDTH: usize = 36;

/// What one call site was charged with. Its names are the traced program's text.
#[derive(Debug)]
pub(super) struct Finding {
    pub kind: CauseKind,
    pub subject: Subject,
    pub kernel: Option<String>,
    pub op: Option<String>,
    pub site: Option<String>,
    /// Other sites have smaller parts in it.
    pub is_spread: bool,
    /// Of a pause, the site of the call before it.
    pub after: Option<String>,
    pub entry: Entry,
}

impl Finding {
    /// `steps` is how many there are in `elapsed_ns`.
    pub fn into_cause(self, elapsed_ns: u64, steps: Option<u64>, knows_pinned: bool) -> Cause {
        let Entry { total_ns, count, first_id, .. } = self.entry;
        let share = (total_ns as f64 / elapsed_ns as f64).min(1.0);
        let text = format!("{} {}{}", percent(share), self.what(steps, knows_pinned), self.place());
        Cause {
            kind: self.kind,
            text,
            call_site: self.site,
            op: self.op,
            share,
            total_ns,
            count,
            first_id: Some(first_id),
        }
    }

    fn how_often(&self, steps: Option<u64>) -> String {
        let Entry { count, occasions, .. } = self.entry;
        match steps {
            // What comes before the first step's first launch is start-up, so that step may lack it.
            Some(steps) if occasions + 1 >= steps => match (count + occasions / 2) / occasions.max(1) {
                ..=1 => "in every step".into(),
                each => format!("{} a step", number(each)),
            },
            Some(steps) => format!("in {} of {}", number(occasions), counted(steps, "step")),
            None => counted(count, "time"),
        }
    }

    fn what(&self, steps: Option<u64>, knows_pinned: bool) -> String {
        let (entry, often) = (&self.entry, self.how_often(steps));
        let (each, size) = (mean_time(entry.total_ns, entry.count), Bytes(entry.bytes / entry.count.max(1)));
        let [kernel, op] = [&self.kernel, &self.op].map(|name| name.as_ref().map(|name| clipped(name, NAME_WIDTH)));
        let in_op = op.as_ref().map(|op| format!(" in {op}")).unwrap_or_default();
        let kernel = kernel.unwrap_or_default();
        let name = op.as_ref().unwrap_or(&kernel);
        match (self.kind, self.subject) {
            (CauseKind::HostPause, Subject::Copy(Direction::HostToDevice)) => {
                format!("Host pauses (data loading?) of {each} {often}")
            }
            (CauseKind::HostPause, _) => format!("Host pauses of {each} {often}"),
            (CauseKind::BlockingWait, _) => format!("Blocking waits{in_op} empty the GPU's queue, {often}"),
            (CauseKind::PageableCopy, subject) => {
                let way = if subject == Subject::Copy(Direction::HostToDevice) { "from" } else { "to" };
                let perhaps = if knows_pinned { "" } else { "what may be " };
                format!("Copies of {size} {way} {perhaps}pageable memory (pin it), {often}")
            }
            (CauseKind::Copy, Subject::Copy(direction)) => {
                format!("{} of {size} with no kernel running, {often}", copies(direction))
            }
            (CauseKind::Copy, _) => format!("Copies of {size} with no kernel running, {often}"),
            (CauseKind::Recompile, _) => format!("{kernel} is compiled and loaded anew {often}, {each} each"),
            (CauseKind::ModuleLoad, _) => format!("Module loads, with any compiling for them, take {each} {often}"),
            (CauseKind::Allocation, _) => format!("The driver allocates and frees memory, {often}"),
            (CauseKind::LaunchOverhead, _) => match steps {
                Some(steps) => {
                    format!("Launch overhead of {} a step", counted((entry.count + steps / 2) / steps.max(1), "call"))
                }
                None => format!("Launch overhead of {}", counted(entry.count, "call")),
            },
            (CauseKind::LayoutCopy, Subject::Channels) => {
                format!("cuDNN converts layouts (try channels_last), {often}")
            }
            (CauseKind::LayoutCopy, _) => format!("Layout copies{in_op} take {each} each, {often}"),
            (CauseKind::SlowKernel, Subject::Scatter(_)) if entry.bytes == 0 => {
                format!("{name} takes {each} (repeated indices?)")
            }
            (CauseKind::SlowKernel, Subject::Scatter(_)) => {
                format!("{name} takes {each} for {size} (repeated indices?)")
            }
            (CauseKind::SlowKernel, _) => format!("{name} takes {each} for only {size}"),
            (CauseKind::SmallGrid, Subject::Grid(_, blocks)) => {
                format!("{name} runs for {each} on only {}", counted(blocks.into(), "block"))
            }
            (CauseKind::SmallGrid, _) => format!("{name} runs for {each} on a small grid"),
        }
    }

    fn place(&self) -> String {
        let Some(site) = self.site.as_deref() else {
            return match (self.kind, self.subject, &self.kernel) {
                (CauseKind::HostPause, Subject::Copy(Direction::HostToDevice), _) => {
                    ", before a copy to the GPU".into()
                }
                (CauseKind::HostPause, Subject::Copy(_), _) => ", before a copy".into(),
                (CauseKind::HostPause, _, Some(kernel)) => format!(", before {}", clipped(kernel, 2 * NAME_WIDTH)),
                _ => String::new(),
            };
        };
        match self.after.as_deref() {
            Some(after) if after != site => {
                // The function's name would crowd out the site itself.
                let after = after.split(" in ").next().unwrap_or(after);
                let file = site.split(':').next().unwrap_or(site);
                let line = after.strip_prefix(file).and_then(|rest| rest.strip_prefix(':'));
                let after = line.map_or_else(|| after.to_owned(), |line| format!("line {line}"));
                format!(", between {} and {}", Escaped(&after), Escaped(site))
            }
            None if self.kind == CauseKind::HostPause => format!(", before {}", Escaped(site)),
            _ => format!(", {}at {}", if self.is_spread { "most " } else { "" }, Escaped(site)),
        }
    }
}

fn copies(direction: Direction) -> &'static str {
    match direction {
        Direction::HostToDevice => "Copies to the GPU",
        Direction::DeviceToHost => "Copies from the GPU",
        Direction::Memset => "Memsets",
        Direction::DeviceToDevice | Direction::HostToHost | Direction::Unknown => "Copies",
    }
}
