//! The memory that a launch can get to: from its arguments, its module's variables, and whatever those point to.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use cudatrace_trace::event::{Dtype, Kernel, Memory};
use cudatrace_trace::snapshot::{self, Before, Blob, CHUNK_BYTES};
use cudatrace_trace::text::Bytes;

use crate::knowledge::Device;
use crate::knowledge::memory::{self, LiveMemory};

/// Tables of pointers are small. A larger buffer is not searched for them.
const MOST_SEARCHED: u64 = 64 << 20;
/// A convolution's kernel may be given an address this far ahead of its tensor, to make up for padding.
const MOST_AHEAD: u64 = 1 << 20;

/// Of a tensor whose elements lie in the order of their indices.
pub type Shape = Option<Vec<u64>>;
pub type Region = memory::Region<Shape>;

#[derive(Clone)]
pub struct Target {
    pub region: Arc<Region>,
    argument: Option<u16>,
    /// A whole argument points into it, so it is not reached by chance.
    is_sure: bool,
}

/// What the arguments point into, by address.
#[derive(Clone, Default)]
pub struct Reach(pub BTreeMap<u64, Target>);

impl Reach {
    pub fn of_arguments(kernel: &Kernel, packed: &[u8], memory: &LiveMemory<Shape>) -> Self {
        let mut reach = Self::default();
        for (argument, is_sure, word) in memory::words(kernel.params(), packed) {
            let found = memory.find(word);
            found.inspect(|region| reach.add(region, Some(argument), is_sure));
            if !is_sure && found.is_none_or(|region| region.address != word) {
                memory.tensor_after(word, MOST_AHEAD).inspect(|region| reach.add(region, None, false));
            }
        }
        reach
    }

    fn add(&mut self, region: &Arc<Region>, argument: Option<u16>, is_sure: bool) {
        let known = self.0.entry(region.address).or_insert(Target { region: region.clone(), argument, is_sure });
        (known.argument, known.is_sure) = (known.argument.or(argument), known.is_sure || is_sure);
    }

    fn bytes(&self) -> u64 {
        self.0.values().map(|target| target.region.bytes).sum()
    }

    /// Leaves out what is not this GPU's, and says so. `is_readable` is asked of the rest.
    pub fn keep_own(&mut self, device: Device, is_readable: impl Fn(&Region) -> bool, before: &mut Before) {
        self.0.retain(|_, Target { region, is_sure, .. }| {
            let is_shared = matches!(region.kind, Memory::Managed | Memory::Pinned);
            let whose = match region.kind {
                // A variable of its own module is saved by name.
                Memory::Global if before.variables.iter().any(|it| it.address == region.address) => return false,
                Memory::Imported => "another process's memory",
                _ if !is_shared && region.device.is_some_and(|own| own != device.number) => "another GPU's memory",
                _ if is_readable(region) => return true,
                _ => "memory that could not be read",
            };
            let (list, how) = if *is_sure { (&mut before.obstacles, "is") } else { (&mut before.omissions, "may be") };
            let text = format!("it {how} given {whose}");
            list.extend((!list.contains(&text)).then_some(text));
            false
        });
    }

    /// Adds what the words of its buffers and of the variables point into, as long as that stays within `limit`.
    /// `find` takes a lock, so it is given a chunk's words at a time.
    pub fn follow(
        &mut self,
        before: &mut Before,
        limit: u64,
        read: impl Fn(u64, &mut [u8]) -> io::Result<()>,
        find: impl Fn(&[u8]) -> Vec<Arc<Region>>,
    ) {
        let may_point =
            |region: &Region| region.bytes <= MOST_SEARCHED && !region.dtype.is_some_and(Dtype::is_floating);
        let own = self.0.values().filter(|it| may_point(&it.region)).map(|it| (it.region.address, it.region.bytes));
        let mut due = Vec::from_iter(own.chain(before.variables.iter().map(|it| (it.address, it.contents.bytes))));
        let (mut chunk, mut total, mut left_out) = (vec![0; CHUNK_BYTES], self.bytes(), BTreeMap::new());
        while let Some((start, bytes)) = due.pop() {
            for offset in (0..bytes).step_by(CHUNK_BYTES) {
                let chunk = &mut chunk[..(bytes - offset).min(CHUNK_BYTES as u64) as usize];
                for region in read(start + offset, chunk).map(|()| find(chunk)).unwrap_or_default() {
                    if self.0.contains_key(&region.address) {
                        continue;
                    } else if total + region.bytes > limit {
                        left_out.insert(region.address, region.bytes);
                        continue;
                    }
                    total += region.bytes;
                    due.extend(may_point(&region).then_some((region.address, region.bytes)));
                    self.add(&region, None, false);
                }
            }
        }
        if !left_out.is_empty() {
            let bytes = Bytes(left_out.values().sum());
            before.omissions.push(format!("{bytes} that its buffers may point to were past --snapshot-limit"));
        }
    }

    /// Without their contents. A graph's tensor can overlap one that is live now, and the two are then joined.
    pub fn into_regions(self) -> Vec<snapshot::Region> {
        let mut regions: Vec<snapshot::Region> = Vec::new();
        for Target { region, argument, .. } in self.0.into_values().filter(|it| it.region.bytes > 0) {
            let Region { address, bytes, kind: memory, dtype, .. } = *region;
            match regions.last_mut().filter(|last| last.end() > address) {
                Some(last) if last.end() < address + bytes => {
                    (last.contents.bytes, last.dtype, last.shape) = (address + bytes - last.address, None, None);
                }
                Some(_) => {}
                None => {
                    let (shape, contents) = (region.notes.clone(), Blob { bytes, chunks: Vec::new() });
                    regions.push(snapshot::Region { address, memory, argument, dtype, shape, contents });
                }
            }
        }
        regions
    }
}
