//! Picks out the launches whose kernel is compiled anew, or whose GPU time stands out.

use cudatrace_trace::event::{Device, Event, Kernel, Launch, Operator};
use cudatrace_trace::names::stable_symbol;
use foldhash::HashMap;

use super::suspect::{Role, Subject, Suspect};
use crate::model::is_collective;
use crate::report::sample::{KernelRow, Sample};
use crate::report::schema::CauseKind;

/// In a shorter kernel, fixed costs can explain a low rate or a small grid.
const LONG_KERNEL_NS: u64 = 200_000;
/// A shorter copy costs its launch, not its bytes.
const SHORTEST_COPY_NS: u64 = 10_000;
/// In GB/s. It is a tenth of what the memory of the slowest GPUs in use gives.
const SLOW_BYTES_PER_NS: u64 = 30;
/// A grid is small if it has a block for less than one multiprocessor in this many.
const SMALL_GRID_PART: u32 = 8;

/// Operators that go over their inputs about once, so that their size says how long they should take.
/// Products and convolutions do not, nor operators whose output is the large part.
const SCATTERS: [&str; 9] = [
    "_index_put_impl",
    "index_add",
    "index_reduce",
    "scatter_add",
    "scatter_reduce",
    "embedding_dense_backward",
    "put",
    "bincount",
    "histc",
];
const REDUCTIONS: [&str; 14] = [
    "sum",
    "mean",
    "prod",
    "max",
    "min",
    "amax",
    "amin",
    "argmax",
    "argmin",
    "cumsum",
    "cumprod",
    "linalg_vector_norm",
    "_softmax",
    "_log_softmax",
];

/// What a kernel's name says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Family {
    StridedCopy,
    Channels,
    IndexBackward,
    Collective,
    Other,
}

impl Family {
    fn of(kernel: &Kernel) -> Self {
        match kernel.short_name() {
            // PyTorch copies dense tensors with its vectorized and unrolled kernels.
            name if name.starts_with("elementwise_kernel<") && name.contains("direct_copy_kernel") => Self::StridedCopy,
            name if name.contains("nchwToNhwcKernel") || name.contains("nhwcToNchwKernel") => Self::Channels,
            name if name.contains("indexing_backward_kernel") => Self::IndexBackward,
            name if is_collective(name) => Self::Collective,
            _ => Self::Other,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Kernels {
    /// By row, of those that this process has launched.
    families: Vec<Option<Family>>,
    first_of_name: HashMap<String, KernelRow>,
    /// The most blocks that are a small grid on every device; `None` until one's size is known.
    small_grid: Option<u32>,
}

impl Kernels {
    pub fn meet_device(&mut self, device: &Device) {
        let blocks = device.multiprocessors.map(|count| count / SMALL_GRID_PART);
        self.small_grid = self.small_grid.into_iter().chain(blocks).min();
    }

    #[inline]
    pub fn recompiled(&mut self, launch: &Launch<'_>, sample: &Sample) -> Option<Suspect> {
        match self.families.get(sample.kernel as usize) {
            Some(Some(_)) => None,
            _ => self.meet(launch, sample.kernel),
        }
    }

    #[cold]
    fn meet(&mut self, launch: &Launch<'_>, row: KernelRow) -> Option<Suspect> {
        self.families.resize(self.families.len().max(row as usize + 1), None);
        self.families[row as usize] = Some(Family::of(launch.kernel()));
        let symbol = stable_symbol(launch.kernel().facts.symbol.as_deref()?);
        let first = *self.first_of_name.entry(symbol).or_insert(row);
        (first != row).then(|| Suspect::new(Role::Recompiled(first), Event::Launch(launch), 0, 0))
    }

    /// Call it after [`recompiled`](Self::recompiled), which meets the kernel.
    #[inline]
    pub fn wasteful(&self, launch: &Launch<'_>, sample: &Sample) -> Option<Suspect> {
        let (ns, family) = (launch.gpu.filter(|_| sample.timed)?.duration_ns(), self.families[sample.kernel as usize]?);
        if family == Family::Other && ns < LONG_KERNEL_NS && launch.op.is_none() {
            return None;
        }
        let (kind, subject, bytes) = self.judge(launch, sample.kernel, family, ns)?;
        Some(Suspect::new(Role::Waste(kind, subject), Event::Launch(launch), 0, bytes))
    }

    #[inline(never)]
    fn judge(&self, launch: &Launch<'_>, row: KernelRow, family: Family, ns: u64) -> Option<(CauseKind, Subject, u64)> {
        let op = launch.op.map(|op| &**op);
        if family == Family::Channels {
            return Some((CauseKind::LayoutCopy, Subject::Channels, 0));
        }
        if ns >= SHORTEST_COPY_NS && op.map_or(family == Family::StridedCopy, is_strided_clone) {
            return Some((CauseKind::LayoutCopy, Subject::None, 0));
        }
        if ns < LONG_KERNEL_NS || family == Family::Collective {
            return None;
        }
        let name = op.and_then(|op| op.name.strip_prefix("aten::")).unwrap_or_default().trim_end_matches('_');
        let bytes = op.and_then(input_bytes);
        let is_slow = bytes.is_some_and(|bytes| bytes / ns < SLOW_BYTES_PER_NS);
        if is_slow && SCATTERS.contains(&name) || bytes.is_none() && family == Family::IndexBackward {
            return Some((CauseKind::SlowKernel, Subject::Scatter(row), bytes.unwrap_or(0)));
        }
        let blocks = launch.shape.grid.into_iter().fold(1, u32::saturating_mul);
        if blocks <= self.small_grid.unwrap_or(0) {
            return Some((CauseKind::SmallGrid, Subject::Grid(row, blocks.try_into().ok()?), 0));
        }
        (is_slow && REDUCTIONS.contains(&name)).then_some((CauseKind::SlowKernel, Subject::Kernel(row), bytes?))
    }
}

/// A clone of a dense tensor is a plain copy call, so one that takes a kernel rearranges it.
fn is_strided_clone(op: &Operator) -> bool {
    &*op.name == "aten::copy_" && op.parent.as_ref().is_some_and(|parent| &*parent.name == "aten::clone")
}

/// `None` if no input's size is known.
fn input_bytes(op: &Operator) -> Option<u64> {
    let sizes =
        op.inputs.iter().flatten().filter_map(|input| {
            Some(input.shape.iter().copied().fold(input.dtype.element_bytes()?, u64::saturating_mul))
        });
    sizes.reduce(u64::saturating_add)
}
