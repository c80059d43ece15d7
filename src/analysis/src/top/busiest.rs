//! The launches and GPU time of each kernel and operator in the window, over all processes.

use std::cmp::Reverse;
use std::sync::Arc;

use cudatrace_trace::event::{GpuSpan, Kernel, Launch};
use foldhash::HashMap;

use super::recent::{Recent, Slice, Window};
use super::schema::Busy;
use crate::model::{KernelIdentities, KernelIdentity};

/// A place among the job's kernels, the same in every process.
pub type KernelRow = u32;

/// A kernel inside one operator. An operator's kernels differ in length, so each is estimated apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    pub kernel: KernelRow,
    operator: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    launches: u64,
    timed: u64,
    gpu_ns: u64,
}

impl Tally {
    fn plus(self, other: &Self) -> Self {
        let gpu_ns = self.gpu_ns.saturating_add(other.gpu_ns);
        Self { launches: self.launches + other.launches, timed: self.timed + other.timed, gpu_ns }
    }

    /// The time of so many launches at this one's mean.
    fn time_of(self, launches: u64) -> Option<u64> {
        let total = (u128::from(self.gpu_ns) * u128::from(launches)).checked_div(self.timed.into())?;
        Some(total.try_into().unwrap_or(u64::MAX))
    }

    fn row(self, name: Option<Arc<str>>, gpu_ns: Option<u64>) -> Busy {
        let Self { launches, timed, .. } = self;
        Busy { name, launches, timed, gpu_ns, is_estimate: gpu_ns.is_some() && timed < launches }
    }
}

/// The rows of one reader's kernels.
#[derive(Debug, Default)]
pub struct KernelRows {
    identities: KernelIdentities,
    by_index: Vec<Option<KernelRow>>,
}

impl KernelRows {
    pub fn count(&self) -> usize {
        self.by_index.len()
    }
}

pub struct Busiest {
    pub window: Window,
    /// The window ends with the job's last launch, so that a job that stands still shows what it last did.
    last: Slice,
    kernel_rows: HashMap<KernelIdentity, KernelRow>,
    kernel_names: Vec<Arc<str>>,
    operator_rows: HashMap<Arc<str>, u32>,
    operator_names: Vec<Arc<str>>,
    cells: HashMap<Cell, Recent<Tally>>,
}

impl Busiest {
    pub fn new(window: Window) -> Self {
        Self {
            window,
            last: Slice::default(),
            kernel_rows: HashMap::default(),
            kernel_names: Vec::new(),
            operator_rows: HashMap::default(),
            operator_names: Vec::new(),
            cells: HashMap::default(),
        }
    }

    #[inline]
    pub fn cell_of(&mut self, launch: &Launch<'_>, rows: &mut KernelRows) -> Cell {
        let known = rows.by_index.get(launch.kernel().index).copied().flatten();
        let kernel = known.unwrap_or_else(|| self.add_kernel(launch.kernel(), rows));
        Cell { kernel, operator: launch.op.map(|operator| self.operator_row(&operator.name)) }
    }

    #[cold]
    fn add_kernel(&mut self, kernel: &Kernel, rows: &mut KernelRows) -> KernelRow {
        let row = *self.kernel_rows.entry(rows.identities.of(kernel)).or_insert_with(|| {
            self.kernel_names.push(kernel.short_name().into());
            self.kernel_names.len() as KernelRow - 1
        });
        rows.by_index.resize(rows.by_index.len().max(kernel.index + 1), None);
        rows.by_index[kernel.index] = Some(row);
        row
    }

    fn operator_row(&mut self, name: &Arc<str>) -> u32 {
        if let Some(&row) = self.operator_rows.get(name) {
            return row;
        }
        let row = self.operator_names.len() as u32;
        self.operator_names.push(name.clone());
        self.operator_rows.insert(name.clone(), row);
        row
    }

    pub fn kernel_name(&self, row: KernelRow) -> &str {
        &self.kernel_names[row as usize]
    }

    #[inline]
    pub fn add_launch(&mut self, cell: Cell, slice: Slice) {
        self.last = self.last.max(slice);
        if let Some(tally) = self.cells.entry(cell).or_default().at(slice) {
            tally.launches += 1;
        }
    }

    /// `slice` is that of the launch.
    #[inline]
    pub fn add_time(&mut self, cell: Cell, slice: Slice, span: GpuSpan) {
        if let Some(tally) = self.cells.get_mut(&cell).and_then(|recent| recent.at(slice)) {
            *tally = tally.plus(&Tally { launches: 0, timed: 1, gpu_ns: span.duration_ns() });
        }
    }

    /// The kernels and the operators, busiest first. There are no operators unless some launch had one.
    pub fn tables(&mut self) -> (Vec<Busy>, Vec<Busy>) {
        let mut sums = Vec::new();
        self.cells.retain(|&cell, recent| {
            let sum = recent.until(self.last).fold(Tally::default(), Tally::plus);
            sums.extend((sum.launches > 0).then_some((cell, sum)));
            sum.launches > 0
        });
        let mut kernels = HashMap::<KernelRow, Tally>::default();
        for (cell, sum) in &sums {
            let kernel = kernels.entry(cell.kernel).or_default();
            *kernel = kernel.plus(sum);
        }
        let mut operators = HashMap::<Option<u32>, (Tally, Option<u64>)>::default();
        for (cell, sum) in sums.iter().filter(|_| !self.operator_names.is_empty()) {
            let (total, total_ns) = operators.entry(cell.operator).or_default();
            *total = total.plus(sum);
            if let Some(ns) = sum.time_of(sum.launches).or(kernels[&cell.kernel].time_of(sum.launches)) {
                *total_ns = Some(ns.saturating_add(total_ns.unwrap_or(0)));
            }
        }
        let kernel_name = |row: KernelRow| Some(self.kernel_names[row as usize].clone());
        let operator_name = |row: Option<u32>| Some(self.operator_names[row? as usize].clone());
        (
            ranked(kernels.into_iter().map(|(row, sum)| sum.row(kernel_name(row), sum.time_of(sum.launches)))),
            ranked(operators.into_iter().map(|(row, (sum, gpu_ns))| sum.row(operator_name(row), gpu_ns))),
        )
    }
}

fn ranked(rows: impl Iterator<Item = Busy>) -> Vec<Busy> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| (Reverse((row.gpu_ns, row.launches)), row.name.clone()));
    rows
}
