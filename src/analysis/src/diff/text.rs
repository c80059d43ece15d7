//! A comparison of two runs, on one screen.

use std::fmt::{self, Write};

use cudatrace_trace::text::{Duration, Escaped};

use super::changes::{Change, FirstDivergence, Kind};
use super::origin::Origin;
use super::schema::{Diff, Side};
use super::time::TimeChange;
use super::verdict::{Verdict, write_answer, write_caveats};
use crate::fmt::{clipped, counted, elided, growth, kernel_count, listed, number, percent, renamed, signed_time};

/// Lines for the changes and their headings. Each kind gets its heading and one change regardless.
const CHANGE_LINES: usize = 14;
const TIMED_ROWS: usize = 4;
const ENVIRONMENT_LINES: usize = 6;
const WORDS: usize = 3;
/// Fewer changed names than this speak for themselves.
const NAMES_WORTH_SUMMING_UP: usize = 4;
const NAME_WIDTH: usize = 84;
const PAIRED_NAME_WIDTH: usize = 52;
const NAME_BESIDE_ORIGIN: usize = 44;
const ORIGIN_WIDTH: usize = 48;
const COMMAND_WIDTH: usize = 72;

impl Diff {
    /// `in_full` lists every change, and cuts no name.
    pub fn text(&self, in_full: bool) -> String {
        let mut page = Page { diff: self, in_full, out: String::new() };
        page.write().expect("a string takes any text");
        page.out
    }
}

struct Page<'a> {
    diff: &'a Diff,
    in_full: bool,
    out: String,
}

impl Page<'_> {
    fn write(&mut self) -> fmt::Result {
        let diff = self.diff;
        let has_both = diff.a.launches > 0 && diff.b.launches > 0;
        let summary = if has_both { self.summary() } else { String::new() };
        let data = Vec::from_iter(diff.changes.iter().filter_map(|change| change.data.as_ref()));
        // Whatever else differs after the results have parted follows from that.
        let leads = data.first().filter(|_| diff.first_divergence.as_ref().is_some_and(|it| it.kind == Kind::Data));
        let gate = match diff.verdict {
            Verdict::Fail if diff.is_gated || !has_both => Some(format!("Failed on: {}", diff.failed.join(", "))),
            Verdict::Pass if diff.is_gated => Some("Passed: nothing that --fail-on names was seen to change".into()),
            _ => None,
        };
        // A gate's answer, and the reason that there is none, come before all else.
        let time = diff.time.as_ref().filter(|_| has_both);
        let opens_with_time = gate.is_none() && diff.verdict != Verdict::Inconclusive;
        let opens_with_time = opens_with_time && leads.is_none();
        time.filter(|_| opens_with_time).map_or(Ok(()), |time| self.time_in_brief(time))?;
        if gate.is_some() || leads.is_none() {
            write_answer(&mut self.out, gate.as_ref().unwrap_or(&summary), diff.verdict, &diff.caveats)?;
        }
        for facts in data.iter().take(self.most(1)) {
            writeln!(self.out, "{}.", Escaped(&facts.summary))?;
            facts.evidence.iter().try_for_each(|line| writeln!(self.out, "  {}", Escaped(line)))?;
        }
        time.filter(|_| !opens_with_time).map_or(Ok(()), |time| self.time_in_brief(time))?;
        if has_both {
            self.graphs()?;
        }
        self.side("A", &diff.a)?;
        self.side("B", &diff.b)?;
        if has_both {
            self.environment()?;
            if gate.is_some() || leads.is_some() && diff.changes.len() > data.len() {
                writeln!(self.out, "{summary}.")?;
            }
            if diff.aligned {
                self.own_words()?;
                diff.first_divergence
                    .iter()
                    .filter(|_| leads.is_none())
                    .try_for_each(|first| self.first_divergence(first))?;
            }
            if diff.aligned || self.in_full {
                self.changes()?;
            }
            if let Some(time) = &diff.time {
                self.time(time)?;
            }
        }
        write_caveats(&mut self.out, diff.verdict, &diff.caveats)
    }

    fn most(&self, limit: usize) -> usize {
        if self.in_full { usize::MAX } else { limit }
    }

    fn time_in_brief(&mut self, TimeChange { a, b, .. }: &TimeChange) -> fmt::Result {
        let which = if a.untimed + b.untimed > 0 { " of the timed launches" } else { "" };
        let (kernels, elapsed) = (growth(a.kernel_total_ns, b.kernel_total_ns), growth(a.elapsed_ns, b.elapsed_ns));
        writeln!(self.out, "Kernel time{which}: {kernels}; elapsed: {elapsed}.")
    }

    /// Launches compare alike in a graph and out of one, which would hide the very change that was made.
    fn graphs(&mut self) -> fmt::Result {
        let (label, side, other) = match (&self.diff.a, &self.diff.b) {
            (a, b) if a.launches_in_graphs > 0 && b.launches_in_graphs == 0 => ("A", a, "B"),
            (a, b) if b.launches_in_graphs > 0 && a.launches_in_graphs == 0 => ("B", b, "A"),
            _ => return Ok(()),
        };
        let share = percent(side.launches_in_graphs as f64 / side.launches as f64);
        let caution =
            if self.diff.time.is_some() { " Timing slows replays, so its elapsed time reads long." } else { "" };
        writeln!(self.out, "{label} uses CUDA graphs, for {share} of its launches, and {other} does not.{caution}")
    }

    fn side(&mut self, label: &str, side: &Side) -> fmt::Result {
        write!(
            self.out,
            "{label}: {} of {}",
            counted(side.launches, "launch"),
            kernel_count(side.kernels, side.names)
        )?;
        if side.processes > 1 {
            write!(self.out, " in {} processes", side.processes)?;
        }
        if !side.argv.is_empty() {
            // Folders would push out the arguments, which are what tells two runs apart.
            let words = side.argv.iter().map(|word| match word.rsplit_once('/') {
                Some((_, file)) if word.starts_with('/') && !self.in_full => file,
                _ => word,
            });
            let command = clipped(&Vec::from_iter(words).join(" "), self.most(COMMAND_WIDTH));
            write!(self.out, ", by {command}")?;
        }
        writeln!(self.out)
    }

    fn environment(&mut self) -> fmt::Result {
        let differences = &self.diff.environment;
        if differences.is_empty() {
            let state = if self.diff.knows_environment {
                "no change in the GPU, driver and CUDA libraries that were recorded"
            } else {
                "not recorded"
            };
            return writeln!(self.out, "Environment: {state}");
        }
        let shown = self.most(ENVIRONMENT_LINES);
        for (at, difference) in differences.iter().take(shown).enumerate() {
            let label = if at == 0 { "Environment:" } else { "" };
            let [a, b] = [&difference.a, &difference.b].map(|value| Escaped(value.as_deref().unwrap_or("absent")));
            writeln!(self.out, "{label:12} {} {a} -> {b}", Escaped(&difference.what))?;
        }
        if differences.len() > shown {
            writeln!(self.out, "{:12} and {} more; --all lists them", "", differences.len() - shown)?;
        }
        Ok(())
    }

    /// What became of the launches, as a sentence without its full stop.
    fn summary(&self) -> String {
        let (diff, summary) = (self.diff, self.diff.summary);
        let under = diff.narrowing.as_ref().map(|flags| format!(" under {flags}")).unwrap_or_default();
        if !diff.aligned {
            return format!(
                "The runs have too little in common to align{under}. By kernel, {} more in A and {} more in B; \
                 --all lists them",
                counted(summary.removed, "launch"),
                number(summary.added)
            );
        }
        let same = counted(summary.same, "launch");
        if diff.changes.iter().all(|change| change.kind == Kind::Data) {
            return format!("No change in the {} of {same}{under}", listed(&diff.compared));
        }
        let others = [
            (summary.changed, "changed"),
            (summary.replaced, "replaced"),
            (summary.moved, "moved"),
            (summary.reordered, "reordered"),
            (summary.removed, "removed"),
            (summary.added, "added"),
        ];
        let others = others.into_iter().filter(|&(count, _)| count > 0);
        let others: Vec<String> = others.map(|(count, word)| format!("{} {word}", number(count))).collect();
        let rest = if summary.same > 0 { format!("; no change seen in {same}") } else { String::new() };
        format!("The launches differ{under}: {}{rest}", others.join(", "))
    }

    /// A new precision or library renames many kernels in one way.
    fn own_words(&mut self) -> fmt::Result {
        let renames = |change: &&Change| matches!(change.kind, Kind::Replaced | Kind::Added | Kind::Removed);
        if self.diff.changes.iter().filter(renames).count() < NAMES_WORTH_SUMMING_UP {
            return Ok(());
        }
        let launches = self.diff.summary.replaced + self.diff.summary.added.max(self.diff.summary.removed);
        for (label, side) in [("A", &self.diff.a), ("B", &self.diff.b)] {
            let common = side.own_words.iter().take(WORDS).filter(|(_, count)| 4 * count >= launches);
            let words: Vec<String> =
                common.map(|(word, count)| format!("{} ({})", clipped(word, 24), number(*count))).collect();
            if !words.is_empty() {
                writeln!(self.out, "Only in {label}'s kernel names: {}", words.join(", "))?;
            }
        }
        Ok(())
    }

    fn first_divergence(&mut self, first: &FirstDivergence) -> fmt::Result {
        let ids = [("A", first.location.a), ("B", first.location.b)];
        let ids: Vec<String> = ids.iter().filter_map(|&(side, id)| Some(format!("#{} of {side}", id?))).collect();
        let rank = first.location.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
        let (kind, what) = (first.kind.word(), self.describe(&first.change));
        writeln!(self.out, "First divergence: {rank}launch {}\n  {kind}: {what}", ids.join(" and "))
    }

    fn changes(&mut self) -> fmt::Result {
        let kinds = self.diff.changes.chunk_by(|a, b| a.kind == b.kind);
        let kinds = Vec::from_iter(kinds.filter(|changes| changes[0].kind != Kind::Data));
        let lines = |each: usize| kinds.iter().map(|changes| 1 + changes.len().min(each)).sum::<usize>();
        let each = self.most((1..=CHANGE_LINES).rfind(|&each| lines(each) <= CHANGE_LINES).unwrap_or(1));
        let width = self.diff.changes.iter().map(|change| number(change.count).len()).max().unwrap_or(0);
        if !kinds.is_empty() {
            writeln!(self.out)?;
        }
        for changes in &kinds {
            let kind = changes[0].kind;
            write!(self.out, "{}: {}", kind.word(), counted(self.diff.launches_by_kind[&kind], "launch"))?;
            if let Some(factor) = self.diff.factors.get(&kind).filter(|_| changes.len() > 1) {
                write!(self.out, ", most often x{factor}")?;
            }
            if changes.len() > each {
                write!(self.out, " ({each} of {} changes shown; --all lists them)", changes.len())?;
            }
            writeln!(self.out)?;
            for change in changes.iter().take(each) {
                let what = self.describe(change);
                writeln!(self.out, "  {:>width$}x {what}", number(change.count))?;
            }
        }
        Ok(())
    }

    fn describe(&self, change: &Change) -> String {
        let Origin { op, call_site } = &change.origin;
        let [op, by_op, site] =
            [op, &change.by_op, call_site].map(|it| it.as_ref().map(|it| clipped(it, self.most(ORIGIN_WIDTH))));
        let op = op.map(|op| format!(" in {op}{}", by_op.map(|by| format!(" -> {by}")).unwrap_or_default()));
        let place = op.unwrap_or_default() + &site.map(|site| format!(" at {site}")).unwrap_or_default();
        match (place.as_str(), change.is_spread) {
            ("", _) => self.what_changed(change, usize::MAX),
            (_, is_spread) => {
                format!(
                    "{};{}{place}",
                    self.what_changed(change, NAME_BESIDE_ORIGIN),
                    if is_spread { " most" } else { "" }
                )
            }
        }
    }

    /// No name is wider than `widest`, unless all is asked for.
    fn what_changed(&self, change: &Change, widest: usize) -> String {
        let name = |name: &str, width: usize| match self.most(widest) {
            // A name's end, which for PyTorch is the functor, says more than its start.
            room if room < width => elided(&Escaped(name).to_string(), room, room / 4),
            _ => clipped(name, self.most(width)),
        };
        if let (Kind::Replaced, Some(by)) = (change.kind, &change.by) {
            let [a, b] = [&change.kernel, by].map(|kernel| &kernel.short);
            return match self.in_full {
                true => format!("{} -> {}", Escaped(a), Escaped(b)),
                false => renamed(a, b, 2 * PAIRED_NAME_WIDTH.min(widest)),
            };
        }
        let values = change.values.iter().take(self.most(1));
        let is_varied = change.values.first().is_some_and(|first| first.count < change.count);
        let mut values: Vec<String> = values
            .map(|values| {
                let count = if is_varied { format!(" ({}x)", number(values.count)) } else { String::new() };
                format!("{} -> {}{count}", name(&values.a, PAIRED_NAME_WIDTH), name(&values.b, PAIRED_NAME_WIDTH))
            })
            .collect();
        if values.is_empty() {
            return name(&change.kernel.short, NAME_WIDTH);
        }
        if change.values.iter().take(values.len()).map(|values| values.count).sum::<u64>() < change.count {
            values.push("…".to_owned());
        }
        let argument = change.argument.map(|index| format!("argument {index}, ")).unwrap_or_default();
        format!("{}: {argument}{}", name(&change.kernel.short, COMMAND_WIDTH), values.join(", "))
    }

    fn time(&mut self, time: &TimeChange) -> fmt::Result {
        let (a, b) = (&time.a, &time.b);
        writeln!(
            self.out,
            "\nTime: {}, of which kernels {}, loads {}, waits {}, host gaps {}",
            signed_time(a.elapsed_ns, b.elapsed_ns),
            signed_time(a.kernels_ns, b.kernels_ns),
            signed_time(a.loads_ns, b.loads_ns),
            signed_time(a.waits_ns, b.waits_ns),
            signed_time(a.host_gaps_ns, b.host_gaps_ns),
        )?;
        let ops = time.ops.iter().map(|op| {
            let site = op.origin.call_site.as_ref().map(|site| format!(", most at {site}")).unwrap_or_default();
            ([op.a_ns, op.b_ns].map(|ns| (ns > 0).then_some(ns)), op.origin.op.clone().unwrap_or_default() + &site)
        });
        let kernels = time.kernels.iter().map(|kernel| {
            let sides = [(kernel.a_count, kernel.a_ns), (kernel.b_count, kernel.b_ns)];
            (sides.map(|(count, ns)| (count > 0).then_some(ns)), kernel.kernel.short.clone())
        });
        // Operators say the same as kernels in the user's words, and keep their names when kernels do not.
        let kernels_shown = if self.diff.aligned && time.ops.is_empty() { TIMED_ROWS } else { 0 };
        let rows = ops.take(self.most(TIMED_ROWS)).chain(kernels.take(self.most(kernels_shown)));
        for (sides, name) in rows.filter(|([a, b], _)| a.unwrap_or(0) != b.unwrap_or(0)) {
            let change = signed_time(sides[0].unwrap_or(0), sides[1].unwrap_or(0));
            let [a, b] = sides.map(|ns| ns.map_or("absent".to_owned(), |ns| Duration(ns).to_string()));
            writeln!(self.out, "  {change:>8}  {a:>7} -> {b:<7}  {}", clipped(&name, self.most(NAME_WIDTH)))?;
        }
        Ok(())
    }
}
