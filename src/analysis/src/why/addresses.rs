//! What is wrong with the pointers that a launch was given.

use std::collections::VecDeque;
use std::ops::Range;

use cudatrace_trace::event::{Direction, Launch, Memory, Transfer, Value};
use cudatrace_trace::names::{ArgClass, ArgType};
use cudatrace_trace::text::Bytes;
use foldhash::{HashMap, HashSet};

use super::occupancy::volume;
use super::sign::{DAMNING, FITTING, LIKELY, Place, SLIGHT, STRONG, Sign};
use super::symptom::Symptom;
use crate::fmt::{counted, number};
use crate::model::{Allocation, Origin, Pointer, ProcessModel, Target};
use crate::stacks::is_cuda_library;

const MAX_FAMILIAR: usize = 1 << 16;
const RECENT_COPIES: usize = 256;
/// A signed 32-bit offset in bytes reaches no further.
const TWO_GIB: u64 = 1 << 31;
/// An allocation with more pointers into it than this is some allocator's arena, and not one array.
const ARENA_POINTERS: usize = 8;
/// Linux puts the main thread's stack above this, and a position-independent program's heap in this range.
const HOST_STACK: u64 = 0x7ffc_0000_0000;
const HOST_HEAP: Range<u64> = 0x5500_0000_0000..0x6600_0000_0000;

/// What earlier work says about addresses.
#[derive(Debug, Default)]
pub struct Addresses {
    /// By kernel, the bad-looking addresses that it has been given and has survived.
    familiar: HashSet<(usize, u64)>,
    /// A GPU, and another whose memory one of its launches has survived.
    peers: HashSet<(u32, u32)>,
    /// By the number of a live allocation past 2 GiB, the first few addresses in it that launches were given.
    large: HashMap<u64, Vec<u64>>,
    /// The newest first.
    copies: VecDeque<Transfer>,
    /// How many of them have come since the last launch that is known to have finished.
    fresh_copies: usize,
}

impl Addresses {
    pub fn add_copy(&mut self, copy: &Transfer) {
        if matches!(copy.direction, Direction::HostToDevice | Direction::DeviceToHost) {
            self.copies.truncate(RECENT_COPIES - 1);
            self.copies.push_front(*copy);
            self.fresh_copies += 1;
        }
    }

    pub fn add(&mut self, launch: &Launch<'_>, pointer: &Pointer, has_finished: bool) {
        if has_finished {
            self.fresh_copies = 0;
        }
        let Target::Live(allocation) = &pointer.target else {
            if has_finished && self.familiar.len() < MAX_FAMILIAR {
                self.familiar.insert(likeness(launch, pointer));
            }
            return;
        };
        if has_finished {
            self.peers.extend(other_device(launch, allocation));
        }
        if allocation.facts.bytes > TWO_GIB {
            if self.large.len() >= MAX_FAMILIAR {
                self.large.clear();
            }
            let seen = self.large.entry(allocation.number).or_default();
            if seen.len() <= ARENA_POINTERS && !seen.contains(&pointer.address) {
                seen.push(pointer.address);
            }
        }
    }

    pub fn sign(&self, model: &ProcessModel, launch: &Launch<'_>, pointer: &Pointer, symptom: Symptom) -> Option<Sign> {
        let sign = match (&pointer.target, symptom) {
            _ if pointer.is_surely_bad() => Some(Sign::new(DAMNING, pointer.to_string())),
            // The memory is still mapped, so only what another tensor has put there can do harm.
            (Target::Live(_), _) if pointer.is_outlived_by(launch) => {
                let can_be_the_data = symptom == Symptom::Assert || symptom.may_be_an_address();
                can_be_the_data.then(|| Sign::new(LIKELY, pointer.to_string()).given_bad_data())
            }
            (Target::Live(_), Symptom::Assert) => self.fresh_from_the_host(launch, pointer),
            (Target::Live(_), Symptom::Misaligned) => misalignment(launch, pointer),
            (Target::Live(allocation), _) if symptom.may_be_an_address() => {
                self.of_live_memory(launch, pointer, allocation)
            }
            (Target::Live(_) | Target::End(_), _) | (_, Symptom::Assert | Symptom::Hang | Symptom::Outside(_)) => None,
            _ if self.familiar.contains(&likeness(launch, pointer)) => None,
            (Target::Null, _) => symptom.may_be_an_address().then(|| Sign::new(SLIGHT, pointer.to_string())),
            (Target::Unknown, _) if model.memory.is_empty() => None,
            (Target::Unknown, _) => self.of_unknown_memory(model, launch, pointer),
            (Target::Freed(..), _) => Some(Sign::new(weight_if_bad(pointer), pointer.to_string())),
        };
        sign.map(|sign| sign.at(place_of(pointer)))
    }

    /// Indices and labels that are out of range mostly come straight from the data set.
    fn fresh_from_the_host(&self, launch: &Launch<'_>, pointer: &Pointer) -> Option<Sign> {
        let pointee = launch.kernel().types()[pointer.argument].as_ref()?.name.strip_suffix('*')?;
        let is_index = |size| {
            ArgType::parse(pointee, size).is_some_and(|it| matches!(it.class, ArgClass::Signed | ArgClass::Unsigned))
        };
        let mut uploads =
            self.copies.iter().take(self.fresh_copies).filter(|copy| copy.direction == Direction::HostToDevice);
        let upload = uploads.find(|copy| copy.to == Some(pointer.address))?;
        let (place, size) = (place_of(pointer), Bytes(upload.bytes));
        let text = format!("{place} points where a recent copy put {size} from the host");
        (is_index(4) || is_index(8)).then(|| Sign::new(SLIGHT, text).given_bad_data())
    }

    fn of_live_memory(&self, launch: &Launch<'_>, pointer: &Pointer, allocation: &Allocation) -> Option<Sign> {
        let (place, facts) = (place_of(pointer), &allocation.facts);
        let room = facts.address.saturating_add(facts.bytes).saturating_sub(pointer.address);
        if let Some((own, other)) = other_device(launch, allocation).filter(|pair| !self.peers.contains(pair)) {
            let text = format!("{place} is memory of GPU {other}, which a launch on GPU {own} needs peer access for");
            return Some(Sign::new(if place.offset.is_none() { LIKELY } else { FITTING }, text));
        }
        let is_one_array = || self.large.get(&allocation.number).is_none_or(|seen| seen.len() <= ARENA_POINTERS);
        let array = match &pointer.tensor {
            Some(it) => Some(&*it.tensor.block),
            None => Some(allocation).filter(|_| room > TWO_GIB && is_one_array()),
        };
        if let Some(array) = array.filter(|it| it.range().end - pointer.address > TWO_GIB) {
            // The libraries that pass pointers in structs mostly split such work, or use 64 bits.
            let weight = if place.offset.is_none() { FITTING } else { SLIGHT };
            let text = format!("{place} points into {array}: past 2 GiB, a 32-bit offset can wrap");
            return Some(Sign::new(weight, text).given_bad_data());
        }
        overrun(launch, pointer, room)
    }

    fn of_unknown_memory(&self, model: &ProcessModel, launch: &Launch<'_>, pointer: &Pointer) -> Option<Sign> {
        let address = pointer.address;
        let on_host = |copy: &Transfer| if copy.direction == Direction::HostToDevice { copy.from } else { copy.to };
        let is_copied = |copy: &Transfer| on_host(copy).is_some_and(|it| address.wrapping_sub(it) < copy.bytes);
        let host = match address {
            _ if self.copies.iter().any(is_copied) => Some("it is host memory, which a copy used as such"),
            HOST_STACK..0x8000_0000_0000 => Some("it looks like the host's stack"),
            _ if HOST_HEAP.contains(&address) => Some("it looks like the host's heap"),
            _ => None,
        };
        let device = launch.device.and_then(|device| model.devices.get(&device));
        // cuBLAS passes its kernels the host's addresses of scalars, which they leave alone.
        let is_harmless = device.is_some_and(|it| it.pageable_access == Some(true))
            || launch.kernel().facts.object.as_deref().is_some_and(is_cuda_library);
        Some(match host {
            Some(_) if is_harmless => return None,
            Some(host) => Sign::new(weight_if_bad(pointer), format!("{pointer}: {host}")),
            None if is_cut_to_32_bits(model, address) => {
                Sign::new(weight_if_bad(pointer), format!("{pointer}: it is a live address cut to 32 bits"))
            }
            None => Sign::new(weight_if_bad(pointer), pointer.to_string()),
        })
    }
}

fn place_of(pointer: &Pointer) -> Place {
    let offset = if let Origin::Field(offset) = pointer.origin { Some(offset) } else { None };
    Place { argument: pointer.argument, offset }
}

fn weight_if_bad(pointer: &Pointer) -> u32 {
    if pointer.origin == Origin::Typed { STRONG } else { LIKELY }
}

/// The launch's GPU and the allocation's, where the memory is another GPU's own.
fn other_device(launch: &Launch<'_>, allocation: &Allocation) -> Option<(u32, u32)> {
    let is_private = matches!(allocation.facts.memory, Memory::Device | Memory::Pitched | Memory::Pool);
    launch.device.zip(allocation.facts.device).filter(|(own, other)| is_private && own != other)
}

/// As happens to a pointer that passes through an `int`, which is ctypes' default.
fn is_cut_to_32_bits(model: &ProcessModel, address: u64) -> bool {
    let holds = |(range, _): (Range<u64>, _)| range.contains(&(range.start >> 32 << 32 | address & 0xffff_ffff));
    matches!(address >> 32, 0 | 0xffff_ffff) && model.memory.live().take(MAX_FAMILIAR).any(holds)
}

fn misalignment(launch: &Launch<'_>, pointer: &Pointer) -> Option<Sign> {
    let (place, address) = (place_of(pointer), pointer.address);
    if let Some(size) = pointee_size(launch, pointer).filter(|&size| !address.is_multiple_of(size)) {
        return Some(Sign::new(DAMNING, format!("{place} is misaligned for its type: it is not a multiple of {size}")));
    }
    let own = counted(1 << address.trailing_zeros(), "byte");
    let text = format!("{place} is aligned to only {own}, too little for a vector load or store of 16");
    (!address.is_multiple_of(16)).then(|| Sign::new(if place.offset.is_none() { FITTING } else { SLIGHT }, text))
}

/// A count that the grid was sized for, and which is more elements than the pointer's allocation has left.
fn overrun(launch: &Launch<'_>, pointer: &Pointer, room: u64) -> Option<Sign> {
    // Less room than a page is a scalar or a table, and a shorter overrun seldom leaves mapped memory.
    const PAGE: u64 = 4096;
    let (size, block) = (pointee_size(launch, pointer)?, volume(launch.shape.block));
    let threads = volume(launch.shape.grid).saturating_mul(block);
    let (index, count) = launch.arguments().enumerate().find_map(|(index, argument)| {
        let count = match argument.value()? {
            Value::Signed(count) => u64::try_from(count).ok()?,
            Value::Unsigned(count) => count,
            _ => return None,
        };
        (count <= threads && threads - count < block).then_some((index, count))
    })?;
    let (place, fitting) = (place_of(pointer), number(room / size));
    let text =
        format!("{place} has room for {fitting} elements, and argument {index} and the grid say {}", number(count));
    (room >= PAGE && count.saturating_mul(size) >= room.saturating_add(PAGE)).then(|| Sign::new(FITTING, text))
}

/// Unknown addresses that lie close together count as one, as those on the host's stack do.
fn likeness(launch: &Launch<'_>, pointer: &Pointer) -> (usize, u64) {
    const NEAR: u64 = 1 << 20;
    let address = match pointer.target {
        Target::Unknown => pointer.address | (NEAR - 1),
        // An optional argument is null in one place only.
        Target::Null => pointer.argument as u64,
        _ => pointer.address,
    };
    (launch.kernel().index, address)
}

/// The size, and so the alignment, of what a pointer points at, where the type is one of CUDA's own.
fn pointee_size(launch: &Launch<'_>, pointer: &Pointer) -> Option<u64> {
    let pointee = launch.kernel().types()[pointer.argument].as_ref()?.name.strip_suffix('*')?;
    let is_scalar = |&size: &u32| ArgType::parse(pointee, size).is_some_and(|it| it.class != ArgClass::Opaque);
    match pointee.trim_end_matches(" const") {
        "float4" | "int4" | "uint4" | "double2" | "longlong2" | "ulonglong2" => Some(16),
        "float2" | "int2" | "uint2" | "short4" | "ushort4" => Some(8),
        "__half2" | "__nv_bfloat162" | "char4" | "uchar4" | "short2" | "ushort2" => Some(4),
        _ => [2, 4, 8].into_iter().find(is_scalar).map(u64::from),
    }
}
