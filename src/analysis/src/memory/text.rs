//! The answer of `memory`, for people: one line, then a table for each process and GPU.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use cudatrace_trace::text::{Bytes, Elapsed, Escaped};
use foldhash::{HashMap, HashSet};

use super::report::MemoryReport;
use crate::findings::{Detail, write_caveats};
use crate::fmt::{after_launch, counted, percent, process_name, process_on_host};
use crate::usage::{DeviceUsage, Holder, Holding, Maker, ProcessUsage, Usage};

/// This many get a table, and four times as many a line.
const TABLES_SHOWN: usize = 2;
/// Of the largest at the peak; and half as many of the largest at the end, and of those that grow.
const ROWS_SHOWN: usize = 8;

/// One process's use of one GPU.
struct Section<'a> {
    process: &'a ProcessUsage,
    device: &'a DeviceUsage,
    usage: &'a Usage,
    noun: &'static str,
}

pub fn to_text(report: &MemoryReport, detail: Detail) -> String {
    let mut out = String::new();
    let _ = write(&mut out, report, detail);
    out.truncate(out.trim_end().len());
    out + "\n"
}

fn write(out: &mut String, report: &MemoryReport, detail: Detail) -> fmt::Result {
    let devices = report.processes.iter().flat_map(|process| process.devices.iter().map(move |it| (process, it)));
    let mut sections = Vec::from_iter(devices.filter_map(|(process, device)| {
        device.telling().map(|(usage, noun)| Section { process, device, usage, noun })
    }));
    sections.sort_by_key(|it| Reverse(it.usage.peak.moment.bytes));
    let within = report.narrowing.as_ref().map(|flags| format!(" (within {flags})")).unwrap_or_default();
    writeln!(out, "{}{within}", Escaped(&answer(&sections)))?;
    // The one that grows fastest is named in the answer, so its table must be among those shown.
    if let Some(at) = fastest(&sections).filter(|&at| at >= TABLES_SHOWN) {
        sections[TABLES_SHOWN - 1..=at].rotate_right(1);
    }
    let (tables, lines) = (detail.at_most(TABLES_SHOWN), detail.at_most(5 * TABLES_SHOWN));
    for (at, section) in sections.iter().take(lines).enumerate() {
        if at <= tables {
            writeln!(out)?;
        }
        if at < tables { section.write_table(out, detail) } else { section.write_line(out) }?;
    }
    if let more @ 1.. = sections.len().saturating_sub(lines) {
        writeln!(out, "and {more} more, which --all lists")?;
    }
    writeln!(out)?;
    write_caveats(out, report.caveats.iter(), report.processes_read)
}

fn fastest(sections: &[Section<'_>]) -> Option<usize> {
    let at = (0..sections.len()).min_by_key(|&at| Reverse(sections[at].usage.bytes_per_step))?;
    (sections[at].usage.bytes_per_step > 0).then_some(at)
}

/// `sections` have the highest peak first.
fn answer(sections: &[Section<'_>]) -> String {
    let Some(highest) = sections.first() else {
        return "cannot tell: the trace holds no allocation of GPU memory".to_owned();
    };
    let whose = |it: &Section<'_>| match &it.process.owner.0 {
        _ if sections.len() == 1 => String::new(),
        process => format!(" in {} on {}", process_name(process.rank, process.pid), it.gpu()),
    };
    let peak = &highest.usage.peak;
    let mut answer = format!("the peak{} is {} of {}s", whose(highest), Bytes(peak.moment.bytes), highest.noun);
    if let Some(first) = peak.holders.first() {
        answer += &format!(", {} from {}", percent(first.bytes as f64 / peak.moment.bytes as f64), first.maker);
    }
    let growing = fastest(sections).map(|at| &sections[at]);
    let growth = growing.and_then(|it| Some(format!("memory{} grows {}", whose(it), it.growth()?)));
    // Where the line that holds the most is the one that grows, it is named once.
    let same = peak.holders.first().map(|it| format!("from {}", it.maker)).filter(|_| sections.len() == 1);
    let shortened = same.and_then(|same| Some(format!("{}from there", growth.as_ref()?.strip_suffix(&same)?)));
    let growth = shortened.or(growth).unwrap_or_else(|| match &highest.process.steps {
        Some(steps) => format!("no growth in {}", counted(steps.count, "step")),
        None => "growth was not judged, since no loop of four steps was found".to_owned(),
    });
    format!("{answer}; {growth}")
}

impl Section<'_> {
    fn gpu(&self) -> String {
        self.device.device.map_or_else(|| "an unknown GPU".to_owned(), |device| format!("GPU {device}"))
    }

    fn growth(&self) -> Option<String> {
        self.usage.growth_in_words(self.process.steps.as_ref())
    }

    fn write_line(&self, out: &mut String) -> fmt::Result {
        let Usage { peak, end, .. } = self.usage;
        let (peak, end) = (Bytes(peak.moment.bytes), Bytes(end.moment.bytes));
        let growth = self.growth().map(|it| format!("; grows {it}")).unwrap_or_default();
        let who = process_on_host(&self.process.owner.0);
        writeln!(out, "{who}, {}: {peak} at the peak, {end} at the end{}", self.gpu(), Escaped(&growth))
    }

    fn write_table(&self, out: &mut String, detail: Detail) -> fmt::Result {
        let Usage { peak, end, growth, .. } = self.usage;
        let capacity = self.device.memory_bytes.map(|it| format!(" of {}", Bytes(it))).unwrap_or_default();
        writeln!(out, "{}, {}{capacity}", process_on_host(&self.process.owner.0), self.gpu())?;
        self.write_moment(out, "peak", peak)?;
        self.write_moment(out, "end", end)?;
        if let Some(steps) = &self.process.steps {
            let slight = self.usage.slight_growth.first();
            let slight = slight.map(|it| format!("; {} keeps a mere {} a step", it.maker, Bytes(it.bytes_per_step)));
            writeln!(out, "  {}", Escaped(&format!("{steps}{}", slight.unwrap_or_default())))?;
        }
        let (most, fewer) = (detail.at_most(ROWS_SHOWN), detail.at_most(ROWS_SHOWN / 2));
        let largest = peak.holders.iter().take(most).chain(end.holders.iter().take(fewer)).map(|it| &it.maker);
        let mut shown = HashSet::default();
        let makers = largest.chain(growth.iter().take(fewer).map(|it| &it.maker)).filter(|it| shown.insert(*it));
        let holders = [peak, end].map(|it| HashMap::from_iter(it.holders.iter().map(|it| (&it.maker, it))));
        writeln!(out, "\n{:>11} {:>10} {:>11}  made by", "peak", "end", "a step")?;
        let mut rest = [peak, end].map(|it| it.moment.bytes.saturating_sub(it.unknown_bytes));
        for maker in makers {
            let own = holders.each_ref().map(|it| it.get(maker).copied());
            let bytes = own.map(|it| it.map_or(0, |it| it.bytes));
            rest = [0, 1].map(|at| rest[at].saturating_sub(bytes[at]));
            write_row(
                out,
                bytes,
                self.usage.growth_of(maker),
                &self.label(maker, own.into_iter().flatten().max_by_key(|it| it.bytes)),
            )?;
        }
        for (bytes, label) in [
            (rest, "the rest, which --all lists"),
            ([peak.unknown_bytes, end.unknown_bytes], "tensors that the trace lacks"),
        ] {
            if bytes != [0, 0] {
                write_row(out, bytes, None, label)?;
            }
        }
        Ok(())
    }

    fn label(&self, maker: &Maker, holder: Option<&Holder>) -> String {
        let Some(holder) = holder else { return maker.to_string() };
        let what = holder.largest_in_words().unwrap_or_else(|| counted(holder.count, self.noun));
        format!("{maker}: {what}")
    }

    fn write_moment(&self, out: &mut String, name: &str, holding: &Holding) -> fmt::Result {
        let moment = holding.moment;
        let (when, time) = (after_launch(moment.after_id), Elapsed(moment.time_ns));
        write!(out, "  {name}, {when} at {time}: {} allocated", Bytes(moment.bytes))?;
        if let Some(reserved) = moment.reserved_bytes {
            write!(out, " of {} reserved", Bytes(reserved))?;
        }
        match moment.other_bytes {
            Some(other @ 1..) => writeln!(out, ", and {} outside PyTorch's allocator", Bytes(other)),
            _ => writeln!(out),
        }
    }
}

fn write_row(out: &mut String, bytes: [u64; 2], growth: Option<u64>, label: &str) -> fmt::Result {
    let [peak, end] = bytes.map(|it| if it == 0 { "-".to_owned() } else { Bytes(it).to_string() });
    let growth = growth.map(|it| format!("+{}", Bytes(it))).unwrap_or_default();
    writeln!(out, "{peak:>11} {end:>10} {growth:>11}  {}", Escaped(label))
}
