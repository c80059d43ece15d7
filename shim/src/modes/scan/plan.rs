//! Which buffers a launch reaches, and which of them must be read before it and after it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use cudatrace_trace::event::{Buffer, Dtype, Kernel, Skipped};

use super::gpu::Item;
use super::memory::{LiveMemory, Region};
use super::operators::OperatorTraits;
use super::signature::Signature;
use crate::knowledge::Device;
use crate::knowledge::memory::words;

/// What a launch's arguments point into.
#[derive(Clone, Default)]
pub struct Reach {
    pub targets: Vec<Target>,
    /// The launch writes to nothing else.
    is_whole: bool,
}

#[derive(Clone)]
pub struct Target {
    pub region: Arc<Region>,
    argument: u16,
    dtype: Option<Dtype>,
    is_read_only: bool,
    /// If it is new, the launch leaves none of its stale bytes.
    is_filled: bool,
    is_workspace: bool,
    /// It was made during a capture, so each replay finds it as new here.
    pub is_reborn: bool,
}

impl Reach {
    pub fn of(kernel: &Kernel, signature: &Signature, packed: &[u8], op: OperatorTraits, memory: &LiveMemory) -> Self {
        let mut targets = Vec::<Target>::new();
        for (argument, _, word) in words(kernel.params(), packed) {
            let Some(region) = memory.find(word) else { continue };
            let declared = signature.dtypes[usize::from(argument)];
            let is_meant = signature.pointer_arrays[usize::from(argument)];
            match targets.iter_mut().find(|known| Arc::ptr_eq(&known.region, region)) {
                // One allocation that is passed as two types is an arena.
                Some(known) => known.dtype = region.dtype.or(known.dtype.filter(|_| known.dtype == declared)),
                None => targets.push(Target {
                    region: region.clone(),
                    argument,
                    dtype: region.dtype.or(declared),
                    is_read_only: op.is_functional
                        && region.notes.call != op.call
                        && region.dtype.is_some_and(Dtype::is_floating),
                    is_filled: signature.is_elementwise && op.fills(region.notes.maker, region.bytes, is_meant),
                    is_workspace: op.has_workspaces
                        && op.is_functional
                        && region.notes.call == op.call
                        && region.dtype.is_none(),
                    is_reborn: false,
                }),
            }
        }
        // Of several, the launch may fill only one.
        if targets.iter().filter(|target| target.is_filled).count() > 1 {
            targets.iter_mut().for_each(|target| target.is_filled = false);
        }
        Self { targets, is_whole: op.is_direct || signature.is_direct }
    }

    /// Returns whether there were more.
    pub fn keep_first(&mut self, count: usize) -> bool {
        let has_more = self.targets.len() > count;
        self.targets.truncate(count);
        self.is_whole &= !has_more;
        has_more
    }
}

/// What a batch's slots held, once it has been collected.
pub type Results = OnceLock<Box<[Option<(u64, [u32; 8])>]>>;

/// Where a reading will be.
#[derive(Clone)]
pub struct Place {
    /// `None` in a graph, whose every replay has results of its own.
    pub results: Option<Arc<Results>>,
    pub slot: u32,
}

/// A buffer that lacks only its contents.
#[derive(Clone)]
pub struct Planned {
    pub buffer: Buffer,
    pub before: Option<Place>,
    pub after: Option<Place>,
}

/// The last reading of each buffer that nothing has touched since, by address. The allocator hands a block out
/// again and again, so a reading outlives its tensor.
#[derive(Default)]
pub struct Known(BTreeMap<u64, Reading>);

struct Reading {
    end: u64,
    dtype: Option<Dtype>,
    stream: u32,
    place: Place,
}

impl Known {
    pub fn forget(&mut self, span: Range<u64>) {
        while let Some((&address, _)) = self.0.range(..span.end).next_back().filter(|(_, it)| it.end > span.start) {
            self.0.remove(&address);
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn of(&self, buffer: &Buffer, stream: u32) -> Option<Place> {
        let fits = |it: &&Reading| (it.end, it.dtype, it.stream) == (buffer.end(), buffer.dtype, stream);
        self.0.get(&buffer.address).filter(fits).map(|reading| reading.place.clone())
    }

    fn set(&mut self, buffer: &Buffer, stream: u32, place: Place) {
        let reading = Reading { end: buffer.end(), dtype: buffer.dtype, stream, place };
        match self.0.get_mut(&buffer.address) {
            Some(known) if known.end == reading.end => *known = reading,
            _ => {
                self.forget(buffer.address..reading.end);
                self.0.insert(buffer.address, reading);
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Rules {
    /// The most bytes for one launch.
    pub limit: u64,
    /// Nothing is taken as known.
    pub is_full: bool,
}

/// Plans the readings of one batch.
pub struct Planner<'a> {
    pub rules: Rules,
    pub memory: &'a LiveMemory,
    pub known: &'a mut Known,
    pub device: Device,
    /// `None` in a graph.
    pub stream: Option<u32>,
    pub results: Option<Arc<Results>>,
    /// Every reading so far, each at the place of its slot.
    pub items: Vec<Item>,
}

impl Planner<'_> {
    /// Returns the buffers, and the first of the items that are to be read after the launch.
    pub fn launch(&mut self, reach: &Reach) -> (Vec<Planned>, usize) {
        let mut buffers = Vec::from_iter(reach.targets.iter().map(|target| self.describe(target)));
        self.keep_within_limit(&mut buffers);
        let stream = self.stream.unwrap_or(0);
        // The host, or a kernel that is not PyTorch's, may write to other memory at any time.
        let stays_known = |target: &Target| {
            target.region.is_tensor()
                && self.stream.is_none_or(|it| target.region.notes.use_on(it))
                && !self.rules.is_full
        };
        let stays_known = Vec::from_iter(reach.targets.iter().map(stays_known));
        for ((planned, &stays_known), target) in buffers.iter_mut().zip(&stays_known).zip(&reach.targets) {
            let is_overwritten = planned.buffer.new && target.is_filled && !self.rules.is_full;
            if planned.buffer.skipped.is_none() && !is_overwritten {
                let known = self.known.of(&planned.buffer, stream).filter(|_| stays_known);
                planned.buffer.carried = known.is_some();
                planned.before = known.or_else(|| Some(self.read(&planned.buffer)));
            }
        }
        let first_after = self.items.len();
        if !reach.is_whole {
            self.known.clear();
        }
        for (planned, stays_known) in buffers.iter_mut().zip(stays_known) {
            let is_read = planned.buffer.skipped.is_none() && !planned.buffer.read_only;
            planned.after = if is_read { Some(self.read(&planned.buffer)) } else { planned.before.clone() };
            match planned.after.clone().filter(|_| stays_known) {
                Some(place) => self.known.set(&planned.buffer, stream, place),
                None => self.known.forget(planned.buffer.address..planned.buffer.end()),
            }
        }
        (buffers, first_after)
    }

    /// The part of a region that a copy reads or writes. `is_granted` says that it can be read in any case.
    pub fn copy(&mut self, region: &Region, span: Range<u64>, is_granted: bool) -> Planned {
        let is_aligned = |dtype: &Dtype| dtype.element_bytes().is_some_and(|it| span.start.is_multiple_of(it));
        let buffer = Buffer {
            address: span.start,
            bytes: span.end - span.start,
            tensor: region.is_tensor(),
            dtype: region.dtype.filter(is_aligned),
            skipped: (!is_granted && !self.memory.can_read(region, span, self.device)).then_some(Skipped::Foreign),
            ..Buffer::default()
        };
        let mut planned = [Planned { buffer, before: None, after: None }];
        self.keep_within_limit(&mut planned);
        let [planned] = planned;
        Planned { after: planned.buffer.skipped.is_none().then(|| self.read(&buffer)), ..planned }
    }

    fn describe(&self, target: &Target) -> Planned {
        let region = &*target.region;
        let is_readable = self.memory.can_read(region, region.span(), self.device);
        let why = || if self.memory.is_allocated(region.address) { Skipped::Foreign } else { Skipped::Freed };
        let new = region.notes.take_newness() || target.is_reborn;
        let buffer = Buffer {
            address: region.address,
            bytes: region.bytes,
            argument: target.argument,
            tensor: region.is_tensor(),
            dtype: target.dtype,
            new,
            read_only: target.is_read_only && !new && !self.rules.is_full,
            skipped: (!is_readable)
                .then(why)
                .or((target.is_workspace && !self.rules.is_full).then_some(Skipped::Workspace)),
            ..Buffer::default()
        };
        Planned { buffer, before: None, after: None }
    }

    fn keep_within_limit(&self, buffers: &mut [Planned]) {
        let is_read = |it: &Planned| it.buffer.skipped.is_none();
        let mut total: u64 = buffers.iter().filter(|it| is_read(it)).map(|it| it.buffer.bytes).sum();
        while total > self.rules.limit
            && let Some(largest) = buffers.iter_mut().filter(|it| is_read(it)).max_by_key(|it| it.buffer.bytes)
        {
            largest.buffer.skipped = Some(Skipped::TooLarge);
            total -= largest.buffer.bytes;
        }
    }

    fn read(&mut self, buffer: &Buffer) -> Place {
        let slot = self.items.len() as u32;
        self.items.push(Item::new(buffer.address, buffer.bytes, buffer.dtype, slot));
        Place { results: self.results.clone(), slot }
    }
}

#[cfg(test)]
mod tests {
    use cudatrace_trace::event::{Alloc, ArgsFrom, KernelFacts, Layout, Memory, Operator, Param, TensorType};

    use super::super::memory::History;
    use super::*;

    /// It takes an array of three pointers.
    const ELEMENTWISE: &str = "_ZN2at6native29vectorized_elementwise_kernelESt5arrayIPcLm3EE";
    /// It takes a struct.
    const STRIDED: &str = "_ZN2at6native18elementwise_kernelE7Offsets";
    const BYTES: u64 = 512;

    /// A process with one segment, in which tensor `n` is at `n * BYTES`.
    struct Job {
        memory: LiveMemory,
        known: Known,
    }

    fn operator(id: u32, name: &str, arguments: usize) -> Operator {
        let input = TensorType { dtype: Dtype::FLOAT, shape: vec![BYTES / 4] };
        Operator { id, name: name.into(), inputs: vec![Some(input); arguments], ..Operator::default() }
    }

    impl Job {
        fn with_tensors(tensors: &[u64]) -> Self {
            let mut job = Self { memory: LiveMemory::default(), known: Known::default() };
            let segment =
                Alloc { address: BYTES, bytes: 1 << 20, memory: Memory::Device, context: Some(1), ..Alloc::default() };
            job.memory.add(Region::new(&segment, segment.bytes, History::default()));
            tensors.iter().for_each(|&tensor| job.make(tensor, None));
            job.launch(1, "other", None, tensors);
            job
        }

        fn make(&mut self, tensor: u64, op: Option<&Operator>) {
            let (address, dtype) = (tensor * BYTES, Some(Dtype::FLOAT));
            let alloc = Alloc { address, bytes: BYTES, memory: Memory::Tensor, dtype, ..Alloc::default() };
            self.memory.add(Region::new(&alloc, BYTES, History::of_tensor(op, true, false)));
        }

        /// For each tensor, `b` if it is read before the launch and `a` if it is read after.
        fn launch(&mut self, stream: u32, symbol: &str, op: Option<&Operator>, tensors: &[u64]) -> String {
            let params = vec![Param { offset: 0, size: 8 * tensors.len() as u32 }];
            let layout = Some(Layout { from: ArgsFrom::Cubin, params });
            let kernel =
                Kernel::new(0, KernelFacts { symbol: Some(symbol.to_owned()), layout, ..KernelFacts::default() });
            let packed = Vec::from_iter(tensors.iter().flat_map(|tensor| (tensor * BYTES + 4).to_le_bytes()));
            let reach = Reach::of(&kernel, &Signature::of(&kernel), &packed, OperatorTraits::of(op), &self.memory);
            let mut planner = Planner {
                rules: Rules { limit: u64::MAX, is_full: false },
                memory: &self.memory,
                known: &mut self.known,
                device: Device { number: 0, context: 1, capability: None },
                stream: Some(stream),
                results: Some(Arc::default()),
                items: Vec::new(),
            };
            let reads = |it: &Planned| {
                let sides = [("b", it.before.is_some() && !it.buffer.carried), ("a", !it.buffer.read_only)];
                sides.map(|(side, is_read)| if is_read { side } else { "-" }).concat()
            };
            Vec::from_iter(planner.launch(&reach).0.iter().map(reads)).join(" ")
        }
    }

    #[test]
    fn weights_are_not_read_again_unless_the_operator_has_an_out_argument() {
        let (mut job, product) = (Job::with_tensors(&[1, 2]), operator(1, "aten::mm", 2));
        job.make(3, Some(&product));
        assert_eq!(job.launch(1, "gemm", Some(&product), &[1, 2, 3]), "-- -- ba");
        assert_eq!(job.launch(1, "reduce", Some(&product), &[3]), "-a", "its result stays its own to write");
        assert_eq!(job.launch(1, "gemm", Some(&operator(2, "aten::mm", 3)), &[1, 2, 3]), "-a -a -a");
    }

    #[test]
    fn what_is_known_ends_with_a_foreign_kernel_a_write_or_a_second_stream() {
        let mut job = Job::with_tensors(&[1, 2, 3]);
        assert_eq!(job.launch(1, "custom", None, &[1]), "-a");
        assert_eq!(job.launch(1, ELEMENTWISE, None, &[1, 2, 3]), "-a ba ba");
        job.known.forget(2 * BYTES + 8..2 * BYTES + 9);
        assert_eq!(job.launch(2, ELEMENTWISE, None, &[3]), "ba");
        for expected in ["-a ba ba", "-a -a ba"] {
            assert_eq!(job.launch(1, ELEMENTWISE, None, &[1, 2, 3]), expected);
        }
    }

    #[test]
    fn only_a_result_that_the_launch_fills_is_not_read_before() {
        let (mut job, root) = (Job::with_tensors(&[1]), operator(1, "aten::sqrt", 1));
        job.make(2, Some(&root));
        job.make(3, Some(&operator(2, "aten::empty", 0)));
        assert_eq!(job.launch(1, ELEMENTWISE, Some(&root), &[1, 2, 3]), "-a -a ba");
        job.make(4, Some(&root));
        assert_eq!(job.launch(1, "custom", Some(&root), &[4]), "ba");
    }

    #[test]
    fn a_new_tensor_that_padding_may_point_to_is_read_before() {
        let (mut job, backward) = (Job::with_tensors(&[1]), Arc::new(operator(1, "aten::attention_backward", 3)));
        let copy = Operator { parent: Some(backward.clone()), ..operator(2, "aten::copy_", 3) };
        (2..=6).for_each(|tensor| job.make(tensor, Some(&backward)));
        assert_eq!(job.launch(1, STRIDED, Some(&copy), &[1, 2]), "-a ba");
        assert_eq!(job.launch(1, STRIDED, Some(&backward), &[1, 3]), "-a ba");
        assert_eq!(job.launch(1, ELEMENTWISE, Some(&copy), &[1, 4, 5]), "-a ba ba");
        assert_eq!(job.launch(1, ELEMENTWISE, Some(&copy), &[1, 6, 1]), "-a -a");
        let product = operator(3, "aten::mul", 2);
        job.make(7, Some(&product));
        assert_eq!(job.launch(1, STRIDED, Some(&product), &[7]), "-a");
    }
}
