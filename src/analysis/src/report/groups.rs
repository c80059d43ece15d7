//! Sums launches by kernel, and by whatever else was asked for.

use std::sync::Arc;

use cudatrace_trace::event::{Event, Kernel, Launch, Note, Process};
use cudatrace_trace::settings::Timing;
use foldhash::HashMap;

use super::durations::Durations;
use super::estimate::Estimator;
use super::names::{self, GroupNames};
use super::sample::KernelRow;
use super::schema::{By, Dimensions, DurationStats, Label, Row};
use crate::fmt::process_name;
use crate::model::{KernelIdentities, KernelIdentity};

/// Durations that one table holds for exact medians, at four bytes each.
const MOST_HELD: usize = 12_000_000;
/// A row with fewer durations than this would grow by being folded.
const WORTH_FOLDING: usize = 4096;
/// Shapes, or groups, that are told apart. A job can have a new one at every launch.
const MOST_KEYS: usize = 50_000;

#[derive(Debug)]
struct Group {
    row: Row,
    durations: Durations,
    /// Of the processes whose times are sampled: what the estimates add to the samples' own time.
    estimated_ns: u64,
}

#[derive(Debug, Default)]
struct Table {
    groups: Vec<Group>,
    /// No fewer than the durations that the groups hold.
    held: usize,
    /// Once it is finished, where each group is among the sorted rows.
    places: Vec<usize>,
}

impl Table {
    fn push(&mut self, row: Row) -> u32 {
        let durations = Durations::default();
        self.groups.push(Group { row, durations, estimated_ns: 0 });
        self.groups.len() as u32 - 1
    }

    #[inline(always)]
    fn add(&mut self, at: u32, launch: &Launch<'_>) {
        let Group { row, durations, .. } = &mut self.groups[at as usize];
        row.count += 1;
        row.failed += u64::from(launch.failed());
        if let Some(ns) = launch.host_ns {
            row.calls += 1;
            row.host_ns = row.host_ns.saturating_add(ns);
        }
        if let Some(span) = launch.gpu.filter(|_| !launch.failed()) {
            durations.add(span.duration_ns());
            self.held += 1;
            if self.held > MOST_HELD {
                self.fold();
            }
        }
    }

    fn add_estimate(&mut self, at: u32, ns: u64, launches: u64) {
        let group = &mut self.groups[at as usize];
        group.estimated_ns = group.estimated_ns.saturating_add(ns);
        group.row.estimated += launches;
    }

    #[cold]
    fn fold(&mut self) {
        self.held = 0;
        for group in &mut self.groups {
            group.durations.fold_above(WORTH_FOLDING);
            self.held += group.durations.held();
        }
        // Very many small rows cannot shrink, and must not make every launch try again.
        self.held = self.held.min(MOST_HELD / 2);
    }

    fn finish(&mut self) -> Vec<Row> {
        let complete = |group: &mut Group| {
            let durations = std::mem::take(&mut group.durations);
            let (timed, launches) = (durations.count(), durations.count() + group.row.estimated);
            let gpu = durations.stats().or((launches > 0).then(|| DurationStats::alike(group.estimated_ns / launches)));
            let gpu = gpu.map(|gpu| {
                let total_ns = gpu.total_ns.saturating_add(group.estimated_ns);
                DurationStats { total_ns, mean_ns: total_ns as f64 / launches as f64, ..gpu }
            });
            Row { timed, gpu, ..std::mem::take(&mut group.row) }
        };
        let mut rows: Vec<Row> = self.groups.iter_mut().map(complete).collect();
        let total = |row: &Row| row.gpu.map(|gpu| gpu.total_ns);
        let all: f64 = rows.iter().filter_map(total).map(|ns| ns as f64).sum();
        for row in &mut rows {
            row.share = total(row).map(|ns| ns as f64 / all.max(1.0));
        }
        let mut rows = Vec::from_iter(rows.into_iter().enumerate());
        rows.sort_by_key(|(_, row)| {
            std::cmp::Reverse((total(row).into_iter().chain(row.copy_ns).reduce(u64::saturating_add), row.count))
        });
        self.places = Vec::from_iter(0..rows.len());
        self.places.sort_by_key(|&place| rows[place].0);
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

#[derive(Debug)]
struct ShapeCount {
    kernel: KernelRow,
    /// `None` for all that came after the limit.
    dimensions: Option<Dimensions>,
    count: u64,
    gpu_ns: u64,
}

/// What a process's launches are grouped by, where that is a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Key {
    Whole,
    Stream(u32),
    Stack(u32),
    Operator(u32),
}

/// Once finished, they still know which row each launch went to.
#[derive(Default)]
pub struct Tables {
    by: By,
    kernels: Table,
    kernel_rows: HashMap<KernelIdentity, KernelRow>,
    shapes: Vec<ShapeCount>,
    shape_places: HashMap<(KernelRow, Option<Dimensions>), u32>,
    /// By kernel row, the shape of its last launch.
    last_shapes: Vec<u32>,
    groups: Table,
    named_groups: HashMap<String, u32>,
    pub(super) names: GroupNames,
    current: Current,
}

/// What holds only for the process being read.
#[derive(Debug, Default)]
struct Current {
    name: String,
    /// By `Kernel::index`.
    rows: Vec<Option<KernelRow>>,
    identities: KernelIdentities,
    groups: HashMap<Key, u32>,
    /// Holding the name keeps its address from being reused.
    last_range: Option<(Arc<str>, u32)>,
    estimator: Option<Estimator>,
}

impl Tables {
    pub(super) fn new(by: By, names: GroupNames) -> Self {
        Self { by, names, ..Self::default() }
    }

    pub(super) fn begin(&mut self, process: &Process) {
        let estimator = (process.modes.timing == Timing::Sampled).then(Estimator::default);
        self.current = Current { name: process_name(process.rank, process.pid), estimator, ..Current::default() };
    }

    #[inline]
    pub(super) fn add(&mut self, launch: &Launch<'_>) -> KernelRow {
        let kernel = self.kernel_row(launch.kernel());
        self.kernels.add(kernel, launch);
        let shape = self.count_shape(kernel, launch.shape.into());
        if let Some(span) = launch.gpu.filter(|_| !launch.failed()) {
            let sum = &mut self.shapes[shape as usize].gpu_ns;
            *sum = sum.saturating_add(span.duration_ns());
        }
        let group = (self.by != By::Kernel).then(|| self.group(launch, shape));
        if let Some(group) = group {
            self.groups.add(group, launch);
        }
        if self.current.estimator.is_some() && !launch.failed() {
            self.estimate(launch, kernel, shape, group);
        }
        kernel
    }

    #[inline(never)]
    fn estimate(&mut self, launch: &Launch<'_>, kernel: KernelRow, shape: u32, group: Option<u32>) {
        let Some(estimator) = &mut self.current.estimator else { return };
        let (ns, launches) = estimator.add(launch, kernel, shape);
        // The tables have its own time already.
        let (ns, launches) = launch.gpu.map_or((ns, launches), |span| (ns - span.duration_ns(), launches - 1));
        let sum = &mut self.shapes[shape as usize].gpu_ns;
        *sum = sum.saturating_add(ns);
        self.kernels.add_estimate(kernel, ns, launches);
        group.into_iter().for_each(|group| self.groups.add_estimate(group, ns, launches));
    }

    /// The finished row of a launch or a timed copy that is read again.
    pub(super) fn row_of(&mut self, event: Event<'_>) -> Option<usize> {
        let group = match (event, self.by) {
            (Event::Launch(launch), By::Kernel) => self.kernel_row(launch.kernel()),
            (Event::Launch(launch), _) => {
                let kernel = self.kernel_row(launch.kernel());
                let shape = self.count_shape(kernel, launch.shape.into());
                self.group(launch, shape)
            }
            (Event::Note(_), By::Line | By::Module | By::Op) => self.origin_group(event),
            (Event::Note(_), _) => return None,
        };
        if self.by == By::Kernel { &self.kernels } else { &self.groups }.places.get(group as usize).copied()
    }

    #[inline(always)]
    fn kernel_row(&mut self, kernel: &Kernel) -> KernelRow {
        match self.current.rows.get(kernel.index) {
            Some(&Some(row)) => row,
            _ => self.meet_kernel(kernel),
        }
    }

    /// Takes a copy or a memset that ran for `gpu_ns`.
    pub(super) fn add_copy(&mut self, note: &Note, gpu_ns: u64) {
        if matches!(self.by, By::Line | By::Module | By::Op) {
            let group = self.origin_group(Event::Note(note));
            let sum = self.groups.groups[group as usize].row.copy_ns.get_or_insert(0);
            *sum = sum.saturating_add(gpu_ns);
        }
    }

    pub(super) fn kernel_name(&self, row: KernelRow) -> String {
        self.kernels.groups[row as usize].row.label.text.clone()
    }

    #[cold]
    fn meet_kernel(&mut self, kernel: &Kernel) -> KernelRow {
        let facts = &kernel.facts;
        let new_row = || {
            self.last_shapes.push(u32::MAX);
            self.kernels.push(Row {
                name: kernel.names().map(|names| names.full.clone()),
                symbol: facts.symbol.clone(),
                label: Label {
                    text: kernel.short_name().to_owned(),
                    tag: kernel.names().map(|names| names.tag.clone()).unwrap_or_default(),
                    module: facts.module,
                },
                ..Row::default()
            })
        };
        let identity = self.current.identities.of(kernel);
        let row = *self.kernel_rows.entry(identity).or_insert_with(new_row);
        let rows = &mut self.current.rows;
        rows.resize(rows.len().max(kernel.index + 1), None);
        rows[kernel.index] = Some(row);
        row
    }

    #[inline]
    fn count_shape(&mut self, kernel: KernelRow, dimensions: Dimensions) -> u32 {
        let mut at = self.last_shapes[kernel as usize];
        let last = self.shapes.get(at as usize);
        if last.is_none_or(|last| last.dimensions != Some(dimensions)) {
            at = match self.shape_places.get(&(kernel, Some(dimensions))) {
                Some(&at) => at,
                None => self.meet_shape(kernel, dimensions),
            };
            self.last_shapes[kernel as usize] = at;
        }
        self.shapes[at as usize].count += 1;
        at
    }

    #[cold]
    fn meet_shape(&mut self, kernel: KernelRow, dimensions: Dimensions) -> u32 {
        let is_first = self.last_shapes[kernel as usize] == u32::MAX;
        let dimensions = Some(dimensions).filter(|_| is_first || self.shapes.len() < MOST_KEYS);
        *self.shape_places.entry((kernel, dimensions)).or_insert_with(|| {
            if self.by == By::Shape {
                let of_kernel = &self.kernels.groups[kernel as usize].row;
                self.groups.push(Row {
                    name: of_kernel.name.clone(),
                    symbol: of_kernel.symbol.clone(),
                    label: of_kernel.label.clone(),
                    shape: dimensions,
                    more_shapes: dimensions.is_none(),
                    ..Row::default()
                });
            }
            self.shapes.push(ShapeCount { kernel, dimensions, count: 0, gpu_ns: 0 });
            self.shapes.len() as u32 - 1
        })
    }

    #[inline(never)]
    fn group(&mut self, launch: &Launch<'_>, shape: u32) -> u32 {
        match (self.by, launch.range) {
            (By::Kernel | By::Shape, _) => shape,
            (By::Range, Some(range)) => self.range_group(range),
            (By::Range, None) => self.keyed_group(Key::Whole, |_| names::NO_RANGE.into()),
            (By::Rank, _) => self.keyed_group(Key::Whole, |tables| tables.current.name.clone()),
            (By::Stream, _) => self.keyed_group(Key::Stream(launch.stream), |tables| {
                format!("stream {} of {}", launch.stream, tables.current.name)
            }),
            (By::Line | By::Module | By::Op, _) => self.origin_group(Event::Launch(launch)),
        }
    }

    fn origin_group(&mut self, event: Event<'_>) -> u32 {
        match (self.by, event.op(), event.stack()) {
            (By::Op, Some(op), _) => self.keyed_group(Key::Operator(op.id), |_| op.name.to_string()),
            (By::Op, None, _) => self.keyed_group(Key::Whole, |_| names::NO_OPERATOR.into()),
            (By::Module, _, Some(stack)) => self.keyed_group(Key::Stack(stack.id), |_| names::module(stack)),
            (_, _, Some(stack)) => self.keyed_group(Key::Stack(stack.id), |tables| tables.names.line(stack)),
            (_, _, None) => self.keyed_group(Key::Whole, |_| names::NO_STACK.into()),
        }
    }

    fn keyed_group(&mut self, key: Key, name: impl FnOnce(&mut Self) -> String) -> u32 {
        if let Some(&group) = self.current.groups.get(&key) {
            return group;
        }
        let name = name(self);
        let group = self.named_group(&name);
        self.current.groups.insert(key, group);
        group
    }

    fn range_group(&mut self, range: &Arc<str>) -> u32 {
        match &self.current.last_range {
            Some((last, group)) if Arc::ptr_eq(last, range) => *group,
            _ => {
                let group = self.named_group(range);
                self.current.last_range = Some((range.clone(), group));
                group
            }
        }
    }

    fn named_group(&mut self, name: &str) -> u32 {
        const OTHERS: &str = "(all that came later: too many to tell apart)";
        if let Some(&group) = self.named_groups.get(name) {
            return group;
        }
        if self.named_groups.len() >= MOST_KEYS && name != OTHERS {
            return self.named_group(OTHERS);
        }
        let group = self.groups.push(Row {
            name: Some(name.to_owned()),
            label: Label { text: name.to_owned(), tag: (self.named_groups.len() + 1).to_string(), module: None },
            ..Row::default()
        });
        self.named_groups.insert(name.to_owned(), group);
        group
    }

    /// The rows by kernel, and those of any other grouping.
    pub(super) fn finish(&mut self) -> (Vec<Row>, Option<Vec<Row>>) {
        let mut shapes = Vec::from_iter(&self.shapes);
        shapes.sort_by_key(|shape| std::cmp::Reverse(shape.count));
        for shape in shapes {
            let row = &mut self.kernels.groups[shape.kernel as usize].row;
            row.shape = row.shape.or(shape.dimensions);
            row.costliest_shape = row.costliest_shape.max(shape.dimensions.map(|it| (shape.gpu_ns, it)));
            *row.shapes.get_or_insert(0) += u64::from(shape.dimensions.is_some());
            row.more_shapes |= shape.dimensions.is_none();
        }
        let groups = (self.by != By::Kernel).then(|| self.groups.finish());
        (self.kernels.finish(), groups)
    }
}
