//! Why CUDA refused a call, in words.

use std::collections::{BTreeMap, BTreeSet};

use cudatrace_trace::event::{Body, Device, Dim3, Direction, Free, Note, Shape, Transfer};
use cudatrace_trace::names::Names;
use cudatrace_trace::text::{Bytes, Dims};

use super::occupancy::{Excess, block_registers, block_shared_bytes, volume};
use super::{meanings, memory};
use crate::findings::OwnedLaunch;
use crate::fmt::{counted, number};
use crate::model::{ProcessModel, Target};

// What every GPU since compute capability 3.0 allows, for a trace that does not say.
const MAX_THREADS: u32 = 1024;
const MAX_BLOCK: Dim3 = [1024, 1024, 64];
const MAX_GRID: Dim3 = [i32::MAX as u32, 65_535, 65_535];
const MAX_SHARED_BYTES: u32 = 48 << 10;

type Devices = BTreeMap<u32, Device>;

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
    if error == "cudaErrorCooperativeLaunchTooLarge"
        && let Some(excess) = Excess::of(shape, limits)
    {
        return Some(format!("a cooperative launch of {excess}"));
    }
    let broken = || dimensions(shape, limits).or_else(|| resources(shape, limits));
    let architectures = &shape.kernel.facts.architectures;
    (may_be_its_shape.then(broken).flatten()).or_else(|| of_call(error, architectures, device, devices))
}

fn dimensions(shape: &Shape, device: &Device) -> Option<String> {
    let too_long = |what, unit, dims: Dim3, limits: Dim3| {
        let axis = (0..3).find(|&axis| dims[axis] > limits[axis])?;
        let (length, limit) = (number(dims[axis].into()), number(limits[axis].into()));
        let axis = ["x", "y", "z"][axis];
        Some(format!("a {what} of {length} {unit} in {axis} where the limit is {limit}"))
    };
    for (what, dims) in [("grid", shape.grid), ("block", shape.block)] {
        if let Some(side) = dims.into_iter().map(u32::cast_signed).find(|&side| side < 0) {
            return Some(format!(
                "a {what} with a side of {side} as a signed number, which can only have wrapped or gone negative"
            ));
        }
    }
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
    if let (Some(each), Some(needed), Some(limit)) = (facts.registers, block_registers(shape), device.max_registers)
        && needed > limit.into()
    {
        let (needed, limit) = (number(needed), number(limit.into()));
        return Some(format!("{threads} threads of {each} registers take {needed} where a block has {limit}"));
    }
    // The driver's launch calls take this size in 32 bits.
    if let signed @ ..0 = (shape.shared_bytes as u32).cast_signed() {
        return Some(format!(
            "shared memory of {signed} bytes as a signed number, which can only have wrapped or gone negative"
        ));
    }
    let shared = Bytes(block_shared_bytes(shape, device));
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
    if meanings::is_missing_code(error) {
        let mut text = "no code for this GPU".to_owned();
        if let Some(capability) = of_devices(|device| &device.compute_capability) {
            text += &format!(", of compute capability {capability}");
        }
        if !architectures.is_empty() {
            text += &format!("; the image has {}", architectures.join(", "));
        }
        return Some(text);
    }
    if error == "cudaErrorUnsupportedPtxVersion" {
        let cuda = of_devices(|device| &device.cuda).map(|it| format!(" (CUDA {it})"));
        return Some(format!("its PTX is newer than the driver{}", cuda.unwrap_or_default()));
    }
    meanings::of(error).map(str::to_owned)
}

/// What a call that is not a kernel launch could not do.
pub fn failure_of(api: &str, body: &Body) -> String {
    let size = |bytes| if memory::wrapped(bytes).is_some() { "memory".to_owned() } else { Bytes(bytes).to_string() };
    match body {
        Body::GraphLaunch(it) => format!("launch #{} of graph {} was rejected", it.id, it.graph),
        Body::Alloc(alloc) => format!("{} could not be allocated", size(alloc.bytes)),
        Body::Free(free) => format!("{:#x} could not be freed", free.address),
        Body::Copy(copy) if copy.direction == Direction::Memset => format!("{} could not be set", size(copy.bytes)),
        Body::Copy(copy) => format!("{} could not be copied", size(copy.bytes)),
        Body::Load(image) | Body::Error(image) => {
            let file = image.object.as_deref().and_then(|path| path.rsplit('/').next());
            let from = file.map(|file| format!(" from {file}")).unwrap_or_default();
            match (&image.symbol, image.module, body) {
                (Some(symbol), ..) => {
                    format!("the kernel or global {}{from} could not be looked up", Names::of(symbol).short)
                }
                (None, None, Body::Error(_)) => format!("{api} failed"),
                _ => format!("an image{from} could not be loaded"),
            }
        }
        Body::Collective(collective) => format!("NCCL refused {collective}"),
        _ => format!("{api} failed"),
    }
}

/// What a refused call's own operands say, held against memory as it stands at the call.
pub fn of_note(error: &str, note: &Note, model: &ProcessModel) -> Option<String> {
    let is_about_operands = matches!(error, "cudaErrorInvalidValue" | "cudaErrorInvalidDevicePointer");
    let can_tell = is_about_operands && !model.memory.is_empty() && !model.gaps.may_lack_anything();
    match &note.body {
        Body::Alloc(alloc) => memory::wrapped(alloc.bytes),
        Body::Copy(copy) => memory::wrapped(copy.bytes).or_else(|| can_tell.then(|| of_copy(copy, model))?),
        Body::Free(free) if can_tell => of_free(free, model),
        _ => None,
    }
}

fn of_free(free: &Free, model: &ProcessModel) -> Option<String> {
    Some(match model.locate(free.address, free.stream.unwrap_or(0)) {
        Target::Live(it) if it.facts.address == free.address => format!("it is {it}, which this call does not free"),
        Target::Live(it) => {
            format!("it is {} into {it}, not its start", counted(free.address - it.facts.address, "byte"))
        }
        Target::Freed(it, release, _) => format!("it is in {it} that was already {release}"),
        Target::End(_) | Target::Unknown => "it is in no recorded allocation".to_owned(),
        Target::Null => return None,
    })
}

fn of_copy(copy: &Transfer, model: &ProcessModel) -> Option<String> {
    use Direction::{DeviceToDevice, DeviceToHost, HostToDevice, Memset};
    let source = ("source", copy.from, copy.from_span, matches!(copy.direction, DeviceToHost | DeviceToDevice));
    let destination =
        ("destination", copy.to, copy.to_span, matches!(copy.direction, HostToDevice | DeviceToDevice | Memset));
    [source, destination].into_iter().find_map(|(side, address, span, is_on_gpu)| {
        let address = address?;
        Some(match model.locate(address, copy.stream) {
            Target::Null => format!("its {side} is null"),
            Target::Live(it) => {
                let room = it.facts.address.saturating_add(it.facts.bytes) - address;
                let excess = span.unwrap_or(copy.bytes).checked_sub(room).filter(|&excess| excess > 0)?;
                format!("it runs {} past the end of its {side}, {it}", counted(excess, "byte"))
            }
            Target::Freed(it, release, _) if is_on_gpu => format!("its {side} is in {it} that was {release}"),
            Target::End(_) | Target::Unknown if is_on_gpu => {
                format!("its {side}, {address:#x}, should be GPU memory and is in no recorded allocation")
            }
            _ => return None,
        })
    })
}
