//! The scan's kernels in one context, and the memory that they use. `kernel.cu` declares the same structs and limits.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use cudatrace_image::abi::cuda::host_alloc;
use cudatrace_trace::event::Dtype;
use zerocopy::{Immutable, IntoBytes};

use super::free_list::FreeList;
use crate::knowledge::graphs::{Outline, Spliced};
use crate::knowledge::{Context, Driver};
use crate::sys;
use crate::sys::guard::without_cancellation;

pub const SLOTS: u32 = 1 << 18;
const SWITCHES: u32 = 1 << 16;
const THREADS: u32 = 256;
const TILE_BYTES: u64 = 16 << 10;
/// A node's grid is fixed and its work is not. This many blocks fill a large GPU once.
const NODE_BLOCKS: u32 = 512;
/// For the work of all graphs, in units of an [`Item`].
const TABLE_LEN: u32 = 1 << 20;
const STORE_WORDS: usize = 500;

const PTX: &str = concat!(include_str!("kernel.ptx"), "\0");

#[derive(Clone, Copy, Default, PartialEq, IntoBytes, Immutable)]
#[repr(C)]
pub struct Item {
    address: u64,
    bytes: u64,
    slot: u32,
    reading: u32,
    first_part: u32,
    parts: u32,
}

impl Item {
    /// `slot` counts from the first of its batch.
    pub fn new(address: u64, bytes: u64, dtype: Option<Dtype>, slot: u32) -> Self {
        // Few blocks for much work hide the cost of joining their sums; many for little keep every SM busy.
        let tiles = bytes.div_ceil(TILE_BYTES).max(1);
        let parts = tiles.min((tiles / 16).clamp(512, 8192)) as u32;
        Self { address, bytes, slot, reading: reading(dtype), first_part: 0, parts }
    }
}

/// The kernel's `Reading`.
fn reading(dtype: Option<Dtype>) -> u32 {
    match dtype.map(|dtype| dtype.component().name()) {
        Some("half") => 1,
        Some("bfloat16") => 2,
        Some("float") => 3,
        Some("double") => 4,
        Some("float8_e5m2") => 5,
        Some("float8_e4m3fn") => 6,
        Some("float8_e5m2fnuz" | "float8_e4m3fnuz") => 7,
        Some("float8_e8m0fnu") => 8,
        Some(_) => 0,
        None => 9,
    }
}

/// Gives each item its first part, and returns how many there are in all.
pub fn deal(items: &mut [Item]) -> u32 {
    items.iter_mut().fold(0, |first_part, item| {
        item.first_part = first_part;
        first_part + item.parts
    })
}

#[repr(C)]
struct Job<const N: usize> {
    log: u64,
    first_slot: u32,
    count: u32,
    items: [Item; N],
}

/// What one of our nodes is to read.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct NodeJob {
    pub items: u64,
    pub count: u32,
    pub parts: u32,
}

/// A hash, a check, eight counts and padding.
type Slot = [AtomicU64; 8];

pub struct Gpu {
    pub context: Context,
    pub driver: &'static Driver,
    kernels: Kernels,
    /// It is the driver's, and goes with the context.
    log: &'static [Slot],
    log_address: u64,
    pub slots: Mutex<FreeList>,
    pub switches: Mutex<FreeList>,
    /// Its address, once a graph has needed it. Freeing memory waits for the GPU, so it is never freed.
    table: OnceLock<Option<u64>>,
    table_room: Mutex<FreeList>,
}

struct Kernels {
    few: usize,
    many: usize,
    node: usize,
    switch: usize,
    store: usize,
}

/// A part of the table, until it is dropped.
pub struct Room {
    gpu: Arc<Gpu>,
    run: Range<u32>,
    pub address: u64,
}

impl Drop for Room {
    fn drop(&mut self) {
        sys::lock(&self.gpu.table_room).give_back(self.run.clone());
    }
}

impl Gpu {
    /// Loading and pinning can wait for running kernels, so this comes before the context's first.
    pub fn start(driver: &'static Driver, context: Context) -> Result<Self, String> {
        let failed = |what: &'static str| move |status| format!("{what} failed with error {status}");
        let start = || {
            let (mut module, mut host, mut log_address) = (0, 0, 0);
            driver.call.load_module(&mut module, PTX.as_ptr()).map_err(failed("loading its kernels"))?;
            let find = |name: &CStr| {
                let mut function = 0;
                let found = driver.call.module_function(&mut function, module, name.as_ptr());
                found.map(|()| function).map_err(failed("loading its kernels"))
            };
            let kernels = Kernels {
                few: find(c"cudatrace_scan_few")?,
                many: find(c"cudatrace_scan_many")?,
                node: find(c"cudatrace_scan_node")?,
                switch: find(c"cudatrace_scan_switch")?,
                store: find(c"cudatrace_scan_store")?,
            };
            let len = SLOTS as usize * size_of::<Slot>();
            let pinned = driver.call.alloc_host(&mut host, len, host_alloc::MAPPED);
            let mapped = pinned.and_then(|()| driver.call.host_device_pointer(&mut log_address, host, 0));
            mapped.map_err(failed("pinning its log"))?;
            // SAFETY: the driver has given that many aligned bytes. They last as long as the context, and the
            // scanner stops reading them when that ends.
            let log = unsafe {
                std::ptr::write_bytes(host as *mut u8, 0, len);
                std::slice::from_raw_parts(host as *const Slot, SLOTS as usize)
            };
            let [slots, switches, table_room] = [SLOTS, SWITCHES, TABLE_LEN].map(|len| Mutex::new(FreeList::new(len)));
            Ok(Self { context, driver, kernels, log, log_address, slots, switches, table: OnceLock::new(), table_room })
        };
        let started = without_cancellation(|| driver.in_context(context, || driver.beside_captures(start)));
        started.unwrap_or_else(|| Err("its context cannot be made current".to_owned()))
    }

    /// The hash and the counts, once the GPU has written them.
    pub fn read(&self, slot: u32) -> Option<(u64, [u32; 8])> {
        let [hash, check, counts @ .., _, _] = self.log[slot as usize].each_ref().map(|word| word.load(Acquire));
        let counts: [u32; 8] = zerocopy::transmute!(counts);
        let mix = |sum: u64, count: &u32| sum.wrapping_add(u64::from(*count) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (counts.iter().fold(hash, mix) == check).then_some((hash, counts))
    }

    /// The GPU has written them all, or never will.
    pub fn release(&self, slots: Range<u32>) {
        self.log[slots.start as usize..slots.end as usize].iter().flatten().for_each(|word| word.store(0, Relaxed));
        sys::lock(&self.slots).give_back(slots);
    }

    /// Returns how many of the items the driver took, and why it took no more.
    pub fn scan(&self, stream: usize, first_slot: u32, items: &[Item]) -> (usize, Result<(), i32>) {
        const FEW: usize = 6;
        const MANY: usize = 120;
        for (at, some) in items.chunks(MANY).enumerate() {
            let launched = match some.len() {
                ..=FEW => self.launch_job::<FEW>(self.kernels.few, stream, first_slot, some),
                _ => self.launch_job::<MANY>(self.kernels.many, stream, first_slot, some),
            };
            if launched.is_err() {
                return (at * MANY, launched);
            }
        }
        (items.len(), Ok(()))
    }

    #[inline(never)]
    fn launch_job<const N: usize>(
        &self,
        kernel: usize,
        stream: usize,
        first_slot: u32,
        items: &[Item],
    ) -> Result<(), i32> {
        let count = items.len() as u32;
        let mut job = Job { log: self.log_address, first_slot, count, items: [Item::default(); N] };
        job.items[..items.len()].copy_from_slice(items);
        let parts = deal(&mut job.items[..items.len()]);
        self.launch(kernel, parts, THREADS, stream, &[(&raw const job).cast()])
    }

    fn launch(&self, kernel: usize, grid: u32, block: u32, stream: usize, arguments: &[*const u8]) -> Result<(), i32> {
        let (list, extra) = (arguments.as_ptr(), std::ptr::null());
        let launch = || self.driver.call.launch_kernel(kernel, grid, 1, 1, block, 1, 1, 0, stream, list, extra);
        without_cancellation(|| self.driver.in_context(self.context, launch)).unwrap_or(Err(-1))
    }

    /// Makes a graph's nodes write from this slot on, or with `None` do nothing.
    pub fn switch(&self, stream: usize, switch: u32, first_slot: Option<u32>) -> Result<(), i32> {
        let value = first_slot.map_or(0, |slot| slot + 1);
        self.launch(self.kernels.switch, 1, 1, stream, &[(&raw const switch).cast(), (&raw const value).cast()])
    }

    /// `bytes` are whole words.
    #[inline(never)]
    pub fn store(&self, stream: usize, room: &Room, bytes: &[u8]) -> Result<(), i32> {
        let mut words = [0_u64; STORE_WORDS];
        bytes.chunks(size_of_val(&words)).zip((room.address..).step_by(size_of_val(&words))).try_for_each(
            |(some, to)| {
                words.as_mut_bytes()[..some.len()].copy_from_slice(some);
                let arguments = [(&raw const to).cast(), words.as_ptr().cast()];
                self.launch(self.kernels.store, 1, some.len() as u32 / 8, stream, &arguments)
            },
        )
    }

    pub fn take_room(self: &Arc<Self>, bytes: usize) -> Option<Room> {
        let allocate = || {
            let (mut address, len) = (0, TABLE_LEN as usize * size_of::<Item>());
            let allocate = || self.driver.beside_captures(|| self.driver.call.alloc(&mut address, len));
            without_cancellation(|| self.driver.in_context(self.context, allocate))?.ok().map(|()| address)
        };
        let table = (*self.table.get_or_init(allocate))?;
        let run = sys::lock(&self.table_room).take(bytes.div_ceil(size_of::<Item>()).try_into().ok()?)?;
        Some(Room { gpu: self.clone(), address: table + u64::from(run.start) * size_of::<Item>() as u64, run })
    }

    pub fn outline(&self, graph: usize) -> Result<Outline, &'static str> {
        Outline::read(self.driver, self.context, self.kernels.node, graph, true)
    }

    /// Adds nodes that do the [`NodeJob`]s from the address `jobs` on, while `switch` is on.
    pub fn splice(&self, outline: &Outline, jobs: u64, switch: u32) -> Option<Spliced> {
        let others = [(&raw const self.log_address).cast(), (&raw const switch).cast()];
        outline.splice([NODE_BLOCKS, THREADS], |job| jobs + (job * size_of::<NodeJob>()) as u64, &others)
    }
}
