//! The pointers among a launch's arguments, and what they point at.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use cudatrace_trace::event::{Argument, Launch, Memory};
use cudatrace_trace::names::ArgClass;
use cudatrace_trace::text::{Bytes, Escaped};

use super::memory::{Allocation, Cause, Release};
use super::order::StreamOp;
use super::process::{Given, ProcessModel};
use super::tensors::TensorRef;
use crate::fmt::{after_launch, counted};
use crate::stacks::is_cuda_library;

/// `show` names this many of the pointers that it finds in one struct.
const SHOWN_IN_STRUCT: usize = 4;
/// The driver maps memory in blocks of this size, and smaller allocations share one.
const BLOCK_BYTES: u64 = 2 << 20;

/// Why some bytes are taken for a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// The kernel's name says that the parameter is one.
    Typed,
    /// An argument of eight bytes and no known type.
    Untyped,
    /// A word at this offset in a struct. It may be padding, which holds stale stack contents.
    Field(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Null,
    Live(Arc<Allocation>),
    /// One past the end, as an end iterator is.
    End(Arc<Allocation>),
    Freed(Arc<Allocation>, Release, Option<Doubt>),
    Unknown,
}

/// Why an address in freed memory may be sound after all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doubt {
    AlsoAnEnd,
    OtherStream,
    HostMemory,
}

impl Doubt {
    /// The end of a sentence that says that memory was freed.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::AlsoAnEnd => ", unless it marks the end of the live one before it",
            Self::OtherStream => ", unless that stream runs the free later",
            Self::HostMemory => ", unless it is now plain host memory",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pointer {
    pub argument: usize,
    pub origin: Origin,
    /// Its type says that it is a pointer: it is a typed one, or an element of an array of them.
    pub is_declared: bool,
    pub address: u64,
    pub target: Target,
    /// For a graph's kernel, the one that it was captured with.
    pub tensor: Option<TensorRef>,
}

/// These need [`Options::memory`](super::process::Options::memory).
impl ProcessModel {
    /// Hands over every typed pointer of a launch, and the other words that seem to be pointers.
    pub fn for_each_pointer(&self, launch: &Launch<'_>, mut visit: impl FnMut(Pointer)) {
        let mut visit = |mut pointer: Pointer| {
            // cuBLAS passes its kernels addresses on a thread's stack, which they leave alone.
            if pointer.may_be_remapped()
                && launch.kernel().facts.object.as_deref().is_some_and(is_cuda_library)
                && let Target::Freed(_, _, doubt @ None) = &mut pointer.target
            {
                *doubt = Some(Doubt::HostMemory);
            }
            visit(pointer);
        };
        for (index, argument) in launch.arguments().enumerate() {
            self.scan_argument(launch.stream, index, &argument, &mut visit);
        }
    }

    /// Appends what an argument of a launch on `stream` points at, such as ` [alloc 3+512]`. A
    /// question mark ends what is only a guess.
    pub fn annotate(&self, out: &mut String, stream: u32, argument: &Argument<'_>) {
        if self.memory.is_empty() {
            return;
        }
        let mut found = 0;
        self.scan_argument(stream, 0, argument, &mut |pointer: Pointer| {
            if pointer.target != Target::Null {
                found += 1;
                if found <= SHOWN_IN_STRUCT {
                    out.push_str(if found == 1 { " [" } else { "; " });
                    let _ = pointer.write_brief(out);
                }
            }
        });
        if found > SHOWN_IN_STRUCT {
            let _ = write!(out, "; {} more", found - SHOWN_IN_STRUCT);
        }
        if found > 0 {
            out.push(']');
        }
    }

    fn scan_argument(&self, stream: u32, index: usize, argument: &Argument<'_>, visit: &mut impl FnMut(Pointer)) {
        let Some(bytes) = argument.bytes else { return };
        let origin = match argument.ty {
            // A pointer to a function is in no allocation.
            Some(ty) if ty.class == ArgClass::Pointer && ty.name.ends_with(')') => return,
            Some(ty) if ty.class == ArgClass::Pointer => Some(Origin::Typed),
            Some(ty) if ty.class != ArgClass::Opaque => return,
            None if bytes.len() == 8 => Some(Origin::Untyped),
            _ => None,
        };
        let is_declared = origin == Some(Origin::Typed) || argument.ty.is_some_and(|ty| ty.is_pointer_array());
        for (at, word) in bytes.as_chunks::<8>().0.iter().enumerate() {
            let address = u64::from_le_bytes(*word);
            let origin = origin.unwrap_or(Origin::Field(8 * at as u32));
            let is_element = is_declared && origin != Origin::Typed;
            let target = if is_element { self.locate_data(address, stream) } else { self.locate(address, stream) };
            let counts = match (&target, origin) {
                (_, Origin::Typed) => true,
                (Target::Unknown, Origin::Untyped) => self.memory.is_near_allocations(address),
                (Target::Null | Target::Unknown, _) => false,
                _ => true,
            };
            if counts {
                let tensor = match self.given {
                    _ if self.tensors.is_empty() => None,
                    // Padding is full of the addresses of freed tensors.
                    Given::Now if !is_declared && origin != Origin::Untyped => {
                        self.tensors.live_at(address).map(TensorRef::now)
                    }
                    Given::Now => self.tensors.at(address),
                    Given::AtCapture(id) => id.and_then(|id| self.tensors.at_capture(id, address)),
                };
                visit(Pointer { argument: index, origin, is_declared, address, target, tensor });
            }
        }
    }

    /// What `address` refers to, for work that is now put on `stream`.
    pub fn locate(&self, address: u64, stream: u32) -> Target {
        match self.locate_data(address, stream) {
            Target::Freed(allocation, release, _) if self.memory.live_ending_at(address).is_some() => {
                Target::Freed(allocation, release, Some(Doubt::AlsoAnEnd))
            }
            target => target,
        }
    }

    /// The same for an address that is known to be of data, and so marks no end.
    pub fn locate_data(&self, address: u64, stream: u32) -> Target {
        if address == 0 {
            return Target::Null;
        }
        let Some(extent) = self.memory.extent_at(address) else {
            return self.memory.live_ending_at(address).cloned().map_or(Target::Unknown, Target::End);
        };
        let allocation = extent.allocation.clone();
        let Some(release) = extent.release else {
            return Target::Live(allocation);
        };
        let doubt = if release.queued.is_some_and(|free| !self.runs_first(&free, stream)) {
            Some(Doubt::OtherStream)
        } else if release.cause == Cause::Unregister
 // Pinned memory that went with its context may have been only registered.
 || allocation.facts.memory == Memory::Pinned && (release.cause == Cause::ContextEnd || self.may_use_host_memory())
        {
            Some(Doubt::HostMemory)
        } else {
            None
        };
        Target::Freed(allocation, release, doubt)
    }

    /// Whether a stream-ordered free happens before the work that is now put on `stream`.
    fn runs_first(&self, free: &StreamOp, stream: u32) -> bool {
        free.stream == stream
            || self.order.has_finished(free)
            || self.order.latest(stream).is_some_and(|work| self.order.is_before(free, work))
    }

    /// Whether kernels may be able to use plain host memory: a device says so, or none says.
    fn may_use_host_memory(&self) -> bool {
        self.devices.values().filter_map(|device| device.pageable_access).max() != Some(false)
    }
}

impl Pointer {
    /// Whether it points at freed memory or at none that is known.
    pub fn is_bad(&self) -> bool {
        matches!(self.target, Target::Freed(..) | Target::Unknown)
    }

    /// An unknown address never is: globals that the host did not look up, the device's heap and
    /// plain host memory are in no recorded allocation.
    pub fn is_surely_bad(&self) -> bool {
        self.is_declared && matches!(self.target, Target::Freed(_, _, None))
    }

    /// Whether it points inside freed memory that was unmapped, where the host may since have put a thread's
    /// stack. An access that reaches for the old memory faults.
    pub fn may_be_remapped(&self) -> bool {
        let Target::Freed(allocation, release, _) = &self.target else { return false };
        let facts = &allocation.facts;
        release.queued.is_none()
            && facts.memory != Memory::Pool
            && facts.bytes >= BLOCK_BYTES
            && self.address != facts.address
    }

    /// Whether it is a whole argument or is declared, and so is no stale word in a struct's padding.
    pub fn is_meant(&self) -> bool {
        self.is_declared || self.origin == Origin::Untyped
    }

    pub fn has_lost_its_tensor(&self) -> bool {
        self.tensor.as_ref().is_some_and(|it| it.is_gone)
    }

    /// Whether `launch` is a graph's kernel that was surely captured with a tensor which is now gone.
    pub fn is_outlived_by(&self, launch: &Launch<'_>) -> bool {
        launch.graph.is_some() && self.is_meant() && self.has_lost_its_tensor()
    }

    pub fn allocation(&self) -> Option<&Arc<Allocation>> {
        match &self.target {
            Target::Live(it) | Target::End(it) | Target::Freed(it, ..) => Some(it),
            Target::Null | Target::Unknown => None,
        }
    }

    /// From the start of its allocation.
    pub fn offset(&self) -> Option<u64> {
        Some(self.address - self.allocation()?.facts.address)
    }

    fn write_brief(&self, out: &mut String) -> fmt::Result {
        if let Origin::Field(offset) = self.origin {
            write!(out, "at {offset}: ")?;
        }
        if matches!(self.target, Target::Freed(..)) {
            out.push_str("freed ");
        }
        match self.allocation().zip(self.offset()) {
            Some((allocation, offset)) => match &allocation.facts.name {
                Some(name) => write!(out, "{}+{offset}", Escaped(name))?,
                None => write!(out, "alloc {}+{offset}", allocation.number)?,
            },
            None => out.push_str("unknown"),
        }
        if let Some(TensorRef { tensor, is_gone }) = &self.tensor {
            let facts = &tensor.block.facts;
            out.push_str(if *is_gone { ", freed " } else { ", " });
            match facts.tensor_type() {
                Some(ty) => write!(out, "{ty}")?,
                None => write!(out, "tensor[{}]", Bytes(facts.bytes))?,
            }
            if self.address != facts.address {
                write!(out, "+{}", self.address - facts.address)?;
            }
        }
        if !self.is_declared || matches!(self.target, Target::Freed(_, _, Some(_))) {
            out.push('?');
        }
        Ok(())
    }
}

/// A sentence: `argument 0 points 512 bytes into a 4 MiB allocation that was freed after launch #31`.
/// The alternate form is for a word that is otherwise known to be a pointer.
impl Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (argument, address) = (self.argument, self.address);
        let doubt = if f.alternate() { "" } else { ", if it is a pointer," };
        match self.origin {
            Origin::Typed => write!(f, "argument {argument} ")?,
            Origin::Untyped => write!(f, "argument {argument}{doubt} ")?,
            Origin::Field(at) if self.is_declared => write!(f, "element {} of argument {argument} ", at / 8)?,
            Origin::Field(at) => write!(f, "{address:#x} at byte {at} of argument {argument}{doubt} ")?,
        }
        let holder = self.tensor.as_ref().map(|it| &it.tensor.block).or(self.allocation());
        match (holder, &self.target) {
            (None, Target::Null) => f.write_str("is null")?,
            (None, _) => f.write_str("points into no known allocation")?,
            (Some(it), Target::End(_)) => write!(f, "points one past the end of {it}")?,
            (Some(it), _) if address == it.facts.address => write!(f, "points at the start of {it}")?,
            (Some(it), _) => write!(f, "points {} into {it}", counted(address - it.facts.address, "byte"))?,
        }
        if let Some(end) = self.tensor.as_ref().filter(|it| it.is_gone).and_then(|it| it.tensor.end()) {
            write!(f, ", which was freed {}", after_launch(end.after_id))?;
        }
        let Target::Freed(allocation, release, doubt) = &self.target else {
            return Ok(());
        };
        if self.tensor.is_some() {
            write!(f, ", in {allocation}")?;
        }
        write!(f, " that was {release}")?;
        f.write_str(doubt.map_or("", Doubt::in_words))
    }
}
