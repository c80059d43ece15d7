//! Picks out the calls that can hold a job up.

use cudatrace_trace::event::{Body, Direction, Event, Memory, Note, Transfer};
use rangemap::RangeMap;

use super::suspect::{Manner, Role, Suspect};

/// Pinning gains little on a smaller copy, whose cost is the wait that comes with it.
const LARGE_COPY_BYTES: u64 = 256 << 10;
/// A quicker allocation or free was served from a pool.
const SLOW_ALLOCATION_NS: u64 = 20_000;

#[derive(Debug, Default)]
pub(super) struct HostCalls {
    /// The memory that the driver can copy without staging, with each allocation's start. The model has
    /// it too, but only by following every launch, which would slow the report.
    pinned: RangeMap<u64, u64>,
}

impl HostCalls {
    /// A thread that `launches` nothing, such as a watchdog, holds up no launch by waiting.
    pub fn suspect(&mut self, note: &Note, launches: impl FnOnce() -> bool) -> Option<Suspect> {
        let host_ns = note.call.as_ref().filter(|call| call.status == Some(0))?.host_ns.unwrap_or(0);
        self.follow_memory(&note.body);
        let (role, bytes) = match &note.body {
            Body::Load(_) => (Role::Load, 0),
            Body::Copy(copy) => (self.copy_role(copy, launches())?, copy.bytes),
            _ if !launches() => return None,
            Body::Sync(_) => (Role::Wait, 0),
            Body::Alloc(_) if host_ns >= SLOW_ALLOCATION_NS => (Role::Allocate, 0),
            Body::Free(_) if host_ns >= SLOW_ALLOCATION_NS => (Role::Free, 0),
            _ => return None,
        };
        let is_aside = matches!(role, Role::Copy(_, Manner::Queued, _));
        Some(Suspect::new(role, Event::Note(note), if is_aside { 0 } else { host_ns }, bytes))
    }

    fn follow_memory(&mut self, body: &Body) {
        match body {
            Body::Alloc(alloc) if matches!(alloc.memory, Memory::Pinned | Memory::Managed | Memory::Mapped) => {
                let range = alloc.address..alloc.address.saturating_add(alloc.bytes);
                if !range.is_empty() {
                    self.pinned.insert(range, alloc.address);
                }
            }
            Body::Free(free) if !free.tensor => {
                if let Some((range, _)) = self.pinned.get_key_value(&free.address) {
                    self.pinned.remove(range.clone());
                }
            }
            _ => {}
        }
    }

    fn copy_role(&self, copy: &Transfer, launches: bool) -> Option<Role> {
        let host_address = match copy.direction {
            Direction::HostToDevice => copy.from,
            Direction::DeviceToHost => copy.to,
            _ => None,
        };
        let is_pageable = host_address.is_some_and(|address| !self.pinned.contains_key(&address));
        let manner = match host_address {
            _ if !launches => Manner::Queued,
            _ if is_pageable && copy.bytes >= LARGE_COPY_BYTES => Manner::Pageable,
            Some(_) if copy.blocking || is_pageable && copy.direction == Direction::DeviceToHost => Manner::Blocking,
            _ => Manner::Queued,
        };
        let gpu = copy.gpu.map(|span| (span.start_ns, span.end_ns));
        // A copy to the GPU is kept even so, since it tells what a pause before it was for.
        let matters =
            manner != Manner::Queued || gpu.is_some() || launches && copy.direction == Direction::HostToDevice;
        matters.then_some(Role::Copy(copy.direction, manner, gpu))
    }
}
