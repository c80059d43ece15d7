//! Why CUDA refused a call, in words.

use std::collections::{BTreeMap, BTreeSet};

use cudatrace_trace::event::{Device, Dim3, Shape};
use cudatrace_trace::text::{Bytes, Dims};

use crate::findings::OwnedLaunch;
use crate::fmt::number;

// What every GPU since compute capability 3.0 allows, for a trace that does not say.
const MAX_THREADS: u32 = 1024;
const MAX_BLOCK: Dim3 = [1024, 1024, 64];
const MAX_GRID: Dim3 = [i32::MAX as u32, 65_535, 65_535];
const MAX_SHARED_BYTES: u32 = 48 << 10;
/// From compute capability 9.0 on, a kernel's static shared memory includes this much of the
/// driver's, which does not count against the limit.
const RESERVED_SHARED_BYTES: u32 = 1024;

type Devices = BTreeMap<u32, Device>;

pub fn is_missing_code(error: &str) -> bool {
    error == "cudaErrorNoKernelImageForDevice"
}

pub fn of_launch(error: &str, launch: &OwnedLaunch, devices: &Devices) -> Option<String> {
    let unknown = Device::default();
    let device = launch.device.and_then(|it| devices.get(&it));
    let shape = &launch.shape;
    let may_be_its_shape = matches!(
        error,
        "cudaErrorInvalidValue"
            | "cudaErrorInvalidConfiguration"
            | "cudaErrorLaunchOutOfResources"
            | "cudaErrorInvalidClusterSize"
    );
    let limits = device.unwrap_or(&unknown);
    let broken = || dimensions(shape, limits).or_else(|| resources(shape, limits));
    let architectures = &shape.kernel.facts.architectures;
    (may_be_its_shape.then(broken).flatten()).or_else(|| of_call(error, architectures, device, devices))
}

fn volume(dims: Dim3) -> u64 {
    (dims.iter()).fold(1, |volume, &it| volume.saturating_mul(it.into()))
}

fn dimensions(shape: &Shape, device: &Device) -> Option<String> {
    let too_long = |what, unit, dims: Dim3, limits: Dim3| {
        let axis = (0..3).find(|&axis| dims[axis] > limits[axis])?;
        let (length, limit) = (number(dims[axis].into()), number(limits[axis].into()));
        let axis = ["x", "y", "z"][axis];
        Some(format!("a {what} of {length} {unit} in {axis} where the limit is {limit}"))
    };
    let threads = volume(shape.block);
    let limit = device.max_threads.unwrap_or(MAX_THREADS).into();
    if volume(shape.grid) == 0 {
        return Some(format!("an empty grid of {} blocks", Dims(shape.grid)));
    } else if threads == 0 {
        return Some(format!("an empty block of {} threads", Dims(shape.block)));
    } else if threads > limit {
        let (threads, limit) = (number(threads), number(limit));
        return Some(format!("a block of {threads} threads where the limit is {limit}"));
    }
    let (max_block, max_grid) = (device.max_block, device.max_grid);
    too_long("block", "threads", shape.block, max_block.unwrap_or(MAX_BLOCK))
        .or_else(|| too_long("grid", "blocks", shape.grid, max_grid.unwrap_or(MAX_GRID)))
        .or_else(|| {
            let cluster = shape.cluster?;
            let fits = (0..3).all(|axis| shape.grid[axis].is_multiple_of(cluster[axis]));
            let (grid, cluster) = (Dims(shape.grid), Dims(cluster));
            (!fits).then(|| format!("a grid of {grid} blocks does not divide into clusters of {cluster}"))
        })
}

fn resources(shape: &Shape, device: &Device) -> Option<String> {
    let (facts, count) = (&shape.kernel.facts, volume(shape.block));
    let threads = number(count);
    if let Some(bound) = facts.max_threads.filter(|&it| count > it.into()) {
        let bound = number(bound.into());
        return Some(format!("a block of {threads} threads where the kernel's launch bounds allow {bound}"));
    }
    if let Some((each, limit)) = facts.registers.zip(device.max_registers) {
        // Registers are given out to whole warps, eight a thread at a time.
        let needed = (u64::from(each).next_multiple_of(8)).saturating_mul(count.next_multiple_of(32));
        if needed > limit.into() {
            let (needed, limit) = (number(needed), number(limit.into()));
            return Some(format!("{threads} threads of {each} registers take {needed} where a block has {limit}"));
        }
    }
    let fixed = facts.static_shared_bytes.unwrap_or(0);
    let fixed = fixed.saturating_sub(RESERVED_SHARED_BYTES);
    let shared = Bytes(shape.shared_bytes.saturating_add(fixed.into()));
    let usual = Bytes(device.max_shared_bytes.unwrap_or(MAX_SHARED_BYTES).into());
    match device.max_shared_bytes_opt_in.map(|it| Bytes(it.into())) {
        Some(most) if shared.0 > most.0 => Some(format!("{shared} of shared memory where the limit is {most}")),
        _ if shared.0 > usual.0 => Some(format!(
            "probably its {shared} of shared memory, as the limit is {usual} until \
             cudaFuncAttributeMaxDynamicSharedMemorySize raises it"
        )),
        _ => None,
    }
}

/// What an error means whatever the call. `device` is the one in use, where that is known.
pub fn of_call(error: &str, architectures: &[String], device: Option<&Device>, devices: &Devices) -> Option<String> {
    let of_devices = |fact: fn(&Device) -> &Option<String>| {
        let used = device.map_or_else(|| devices.values().collect(), |it| vec![it]);
        let facts: BTreeSet<_> = used.into_iter().filter_map(|it| fact(it).clone()).collect();
        (!facts.is_empty()).then(|| Vec::from_iter(facts).join(" or "))
    };
    if is_missing_code(error) {
        let mut text = "no code for this GPU".to_owned();
        if let Some(capability) = of_devices(|device| &device.compute_capability) {
            text += &format!(", of compute capability {capability}");
        }
        if !architectures.is_empty() {
            text += &format!("; the image has {}", architectures.join(", "));
        }
        return Some(text);
    }
    let cause = match error {
        "cudaErrorUnsupportedPtxVersion" => {
            let cuda = of_devices(|device| &device.cuda).map(|it| format!(" (CUDA {it})"));
            let cuda = cuda.unwrap_or_default();
            return Some(format!("its PTX is newer than the driver{cuda}"));
        }
        "cudaErrorInsufficientDriver" => "there is no CUDA driver, or it is older than the program's runtime",
        "cudaErrorStubLibrary" => "the libcuda that was loaded is the toolkit's stub",
        "cudaErrorNoDevice" => "no GPU is visible to the process",
        "cudaErrorMemoryAllocation" => "out of memory",
        "cudaErrorInvalidPtx" => "the driver could not compile its PTX",
        "cudaErrorInvalidKernelImage" => "the image is not valid",
        "cudaErrorSymbolNotFound" => "the image has no such name",
        "cudaErrorInvalidDeviceFunction" => "the function is not a kernel that this GPU can run",
        "cudaErrorInvalidResourceHandle" => "a handle is not valid: it was destroyed, or belongs to another device",
        "cudaErrorDeviceUninitialized" => "the thread has no current context",
        "cudaErrorContextIsDestroyed" => "the context has been destroyed",
        "cudaErrorCudartUnloading" => "the process was exiting, and CUDA had shut down",
        "cudaErrorCooperativeLaunchTooLarge" => "a cooperative launch has more blocks than the GPU can run at once",
        "cudaErrorLaunchOutOfResources" => "a block needs more than the GPU can give it",
        "cudaErrorInvalidClusterSize" => "the kernel or the GPU does not allow that cluster size",
        "cudaErrorStreamCaptureUnsupported" => "that is not allowed while a stream is captured",
        "cudaErrorStreamCaptureInvalidated" => "an earlier error spoiled the stream's capture",
        "cudaErrorStreamCaptureImplicit" => "the default stream cannot be used while a blocking stream is captured",
        _ => return None,
    };
    Some(cause.to_owned())
}
