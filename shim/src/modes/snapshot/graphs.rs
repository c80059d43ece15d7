//! Snapshots of the kernels inside a graph.
//!
//! Every kernel gets a node of ours on either side, which does nothing until a replay is wanted. Then it copies the
//! kernel's buffers to pinned memory, where they can be read even if the replay goes on to fault or hang.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::host_alloc;
use cudatrace_trace::event::LaunchId;

use super::file::Draft;
use super::taker::{PATIENCE, Queue, Taker};
use crate::knowledge::graphs::{Outline, Site, Spliced};
use crate::knowledge::{Context, Driver};
use crate::sys::{self, Map};

const PTX: &str = concat!(include_str!("kernel.ptx"), "\0");
const BLOCKS: usize = 64;
/// Two for each kernel of every graph that a context ever has. Freeing pinned memory waits for the GPU.
const PLACES: usize = 1 << 20;

/// Pinned memory, which has one address on the host and on the GPU.
fn pin(driver: &Driver, words: usize) -> Option<&'static [AtomicU64]> {
    let address = ask(|address| driver.call.alloc_host(address, 8 * words, host_alloc::MAPPED))?;
    (ask(|same| driver.call.host_device_pointer(same, address, 0))? == address as u64).then_some(())?;
    // SAFETY: the driver has given that many aligned bytes, and their users stop when they or their context go.
    Some(unsafe { std::slice::from_raw_parts(address as *const AtomicU64, words) })
}

/// Our kernel in one context, and the places that no graph has yet.
struct Loaded {
    function: usize,
    places: &'static [AtomicU64],
}

impl Loaded {
    fn new(driver: &Driver) -> Option<Self> {
        let module = ask(|module| driver.call.load_module(module, PTX.as_ptr()))?;
        let function =
            ask(|function| driver.call.module_function(function, module, c"cudatrace_snapshot_node".as_ptr()))?;
        let places = pin(driver, PLACES)?;
        places.iter().for_each(|place| place.store(0, Release));
        Some(Self { function, places })
    }
}

/// An executable graph that has our nodes.
pub struct Prepared {
    context: Context,
    function: usize,
    pub sites: Vec<Site>,
    /// Where each of its nodes looks for its job.
    places: &'static [AtomicU64],
}

impl Prepared {
    /// `graph` has the shape of its kernels from `first` on.
    pub fn splice(&self, driver: &'static Driver, graph: usize, first: usize) -> Option<Spliced> {
        let outline = Outline::read(driver, self.context, self.function, graph, false).ok()?;
        let places = self.places.get(2 * first..2 * (first + outline.sites.len()))?;
        outline.splice([BLOCKS as u32, 256], |job| places[job].as_ptr() as u64, &[])
    }
}

#[derive(Default)]
pub struct Graphs {
    contexts: Mutex<Map<Context, Option<Loaded>>>,
    /// By the trace's number. Otherwise why it has none of our nodes.
    pub prepared: Mutex<Map<u32, Result<Arc<Prepared>, &'static str>>>,
}

impl Graphs {
    pub fn prepare(
        &self,
        driver: &'static Driver,
        context: Context,
        graph: usize,
    ) -> Result<(Prepared, Spliced), &'static str> {
        let is_new = !sys::lock(&self.contexts).contains_key(&context);
        let loaded = is_new.then(|| driver.beside_captures(|| Loaded::new(driver))).flatten();
        let mut contexts = sys::lock(&self.contexts);
        let loaded = contexts
            .entry(context)
            .or_insert(loaded)
            .as_mut()
            .ok_or("the kernel that copies its buffers could not be loaded")?;
        let (function, sites) = (loaded.function, Outline::read(driver, context, loaded.function, graph, false)?.sites);
        let places = loaded.places.split_off(..2 * sites.len()).ok_or("the process has had too many graphs")?;
        drop(contexts);
        let prepared = Prepared { context, function, sites, places };
        let spliced = prepared.splice(driver, graph, 0).ok_or("the driver would not take our nodes")?;
        Ok((prepared, spliced))
    }

    pub fn forget_context(&self, context: Context) {
        sys::lock(&self.contexts).remove(&context);
        sys::lock(&self.prepared).retain(|_, graph| graph.as_ref().is_ok_and(|it| it.context != context));
    }
}

/// One side of one kernel: its job, then the room for its buffers.
struct Staging {
    words: &'static [AtomicU64],
    /// Each buffer's address, length and place in bytes.
    buffers: Vec<(u64, u64, usize)>,
}

impl Staging {
    fn new(driver: &Driver, draft: &Draft) -> Option<Self> {
        let regions = &draft.before.regions;
        let mut end = 8 * (BLOCKS + 1 + 3 * regions.len());
        let place = |(address, bytes): (u64, u64)| {
            let start = end.next_multiple_of(16);
            end = start + bytes as usize;
            (address, bytes, start)
        };
        let buffers = Vec::from_iter(regions.iter().map(|it| (it.address, it.contents.bytes)).map(place));
        let words = pin(driver, end.div_ceil(8))?;
        let copies =
            buffers.iter().flat_map(|&(address, bytes, start)| [address, words.as_ptr() as u64 + start as u64, bytes]);
        let job = [0; BLOCKS].into_iter().chain([regions.len() as u64]).chain(copies);
        words.iter().zip(job).for_each(|(word, value)| word.store(value, Release));
        Some(Self { words, buffers })
    }

    fn is_done(&self) -> bool {
        self.words[..BLOCKS].iter().all(|done| done.load(Acquire) != 0)
    }

    /// False if the bytes are in none of its buffers.
    fn read(&self, address: u64, out: &mut [u8]) -> bool {
        let holds =
            |&&(start, bytes, _): &&(u64, u64, usize)| start <= address && address + out.len() as u64 <= start + bytes;
        let Some(&(start, _, place)) = self.buffers.iter().find(holds) else { return false };
        // SAFETY: the bytes are within the pinned memory, and the GPU is done with that.
        unsafe {
            self.words
                .as_ptr()
                .cast::<u8>()
                .add(place + (address - start) as usize)
                .copy_to(out.as_mut_ptr(), out.len())
        };
        true
    }
}

/// A kernel whose nodes have their jobs for the next replay.
pub struct Armed {
    id: LaunchId,
    draft: Draft,
    /// Each variable's address and contents, as they were before the replay.
    variables: Vec<(u64, Vec<u8>)>,
    sides: [Staging; 2],
    places: &'static [AtomicU64],
}

impl Armed {
    /// The stream is idle.
    pub fn new(graph: &Prepared, kernel: usize, mut draft: Draft, queue: Queue<'_>) -> Result<Self, String> {
        let mut variables =
            Vec::from_iter(draft.before.variables.iter().map(|it| (it.address, vec![0; it.contents.bytes as usize])));
        variables
            .iter_mut()
            .try_for_each(|(address, bytes)| queue.read(*address, bytes))
            .map_err(|it| it.to_string())?;
        // C++ headers leave many empty objects in a module.
        if variables.iter().any(|(_, bytes)| bytes.len() > 1) {
            draft
                .before
                .omissions
                .push("its module's variables were read before and after the whole replay".to_owned());
        }
        let stage = || Staging::new(queue.driver, &draft).ok_or("there is no pinned memory to copy its buffers to");
        let (sides, places) = ([stage()?, stage()?], &graph.places[2 * kernel..][..2]);
        places.iter().zip(&sides).for_each(|(place, side)| place.store(side.words.as_ptr() as u64, Release));
        Ok(Self { id: draft.before.id, draft, variables, sides, places })
    }
}

/// Writes the files, each as soon as its kernel's inputs have come.
pub fn collect(all: Vec<Armed>, was_launched: bool, queue: Queue<'_>, taker: &Taker) {
    let mut is_stuck = !was_launched;
    let mut arrives = |side: &Staging| {
        is_stuck = is_stuck || !sys::wait_until(PATIENCE, || side.is_done() || queue.status().is_some());
        side.is_done()
    };
    let mut begun = Vec::new();
    for Armed { id, draft, variables, sides, places } in all {
        let read = |address: u64, out: &mut [u8]| {
            let variable = variables
                .iter()
                .find_map(|(start, bytes)| bytes.get(address.checked_sub(*start)? as usize..)?.get(..out.len()));
            let is_read = sides[0].read(address, out) || variable.inspect(|bytes| out.copy_from_slice(bytes)).is_some();
            is_read.then_some(()).ok_or(io::Error::from(io::ErrorKind::NotFound))
        };
        let file = if arrives(&sides[0]) {
            draft.write(&read)
        } else {
            Err(io::Error::other("its replay did not get as far"))
        };
        let has_ended = arrives(&sides[1]);
        places.iter().for_each(|place| place.store(0, Release));
        begun.push((id, file.inspect_err(|error| taker.warn(id, error)).ok(), has_ended, sides));
    }
    let status = if is_stuck { None } else { queue.wait() };
    for (id, file, has_ended, sides) in begun {
        let read =
            |address, out: &mut [u8]| if sides[1].read(address, out) { Ok(()) } else { queue.read(address, out) };
        // Its variables cannot be read after a later kernel's fault, or while one is stuck.
        let own_status = if has_ended { status.map(|_| 0) } else { status.filter(|&status| status != 0) };
        if let Some(Err(error)) = file.zip(own_status).map(|(file, status)| file.end(status, &read)) {
            taker.trace.warn_once(&format!("the snapshot of launch #{id} lacks its result: {error}"));
        }
        sides
            .iter()
            .filter(|_| status == Some(0))
            .for_each(|side| _ = queue.driver.call.free_host(side.words.as_ptr() as usize));
    }
}
