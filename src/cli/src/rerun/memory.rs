//! GPU memory at the addresses that a snapshot's buffers had.

use std::ops::Range;

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{MemAccess, MemLocation, MemProperties, location, mapping};
use cudatrace_trace::snapshot::Region;

use super::gpu::{Failure, Gpu, must};
use super::layout;

/// The driver ignores a wish for an address that is less aligned.
const RESERVATION: u64 = 32 << 20;

/// The regions, rounded outwards and joined where they then touch.
fn spans(regions: &[Region], unit: u64) -> Vec<Range<u64>> {
    let mut spans: Vec<Range<u64>> = Vec::new();
    for region in regions {
        let own = region.address / unit * unit..region.end().next_multiple_of(unit);
        match spans.last_mut().filter(|last| last.end >= own.start) {
            Some(last) => last.end = own.end,
            None => spans.push(own),
        }
    }
    spans
}

/// Before there is a context, whose own memory could take the addresses. If they are taken, the command starts again.
pub fn reserve(gpu: &Gpu, regions: &[Region]) -> Result<(), Failure> {
    for span in spans(regions, RESERVATION) {
        if ask(|address| gpu.call.reserve(address, span.end - span.start, 0, span.start, 0)) != Some(span.start) {
            layout::try_another();
            let (address, attempts) = (span.start, layout::MOST_ATTEMPTS);
            return Err(Failure::unrestorable(format!("the driver gave {address:#x} to none of {attempts} processes")));
        }
    }
    Ok(())
}

/// Returns the padding: what had to be mapped, and is in no region.
pub fn map(gpu: &Gpu, regions: &[Region]) -> Result<Vec<Range<u64>>, Failure> {
    let (call, location) = (&gpu.call, MemLocation { kind: location::DEVICE, id: 0 });
    let properties = MemProperties { kind: mapping::PINNED, location, ..MemProperties::default() };
    let unit: u64 = must("mapping memory", |unit| call.granularity(unit, &properties, mapping::LEAST_GRANULARITY))?;
    let (mut padding, mut rest) = (Vec::new(), regions.iter().peekable());
    for span in spans(regions, unit.max(1)) {
        let (length, access) = (span.end - span.start, MemAccess { location, flags: mapping::READ_AND_WRITE });
        let handle = must("allocating its memory", |handle| call.create_memory(handle, length, &properties, 0))?;
        must("mapping memory", |()| call.map(span.start, length, 0, handle, 0))?;
        must("mapping memory", |()| call.set_access(span.start, length, &access, 1))?;
        let mut start = span.start;
        while let Some(region) = rest.next_if(|region| region.address < span.end) {
            padding.push(start..region.address);
            start = region.end();
        }
        padding.push(start..span.end);
    }
    padding.retain(|gap| !gap.is_empty());
    Ok(padding)
}
