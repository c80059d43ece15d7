//! Copies and memsets.

use cudatrace_trace::event::{Body, Direction, Transfer};

use super::memory::uncaptured;
use super::noted;
use crate::cuda::{Driver, StreamHandle};
use crate::hook::{Arg, Call, CopyForm, Status};
use crate::sys::memory::Pointer;

/// Values of `CUmemorytype`.
const HOST: u32 = 1;
const ARRAY: u32 = 3;
const UNIFIED: u32 = 4;

pub fn handle(call: &Call, form: CopyForm, stream: Option<Arg>) -> Status {
    noted(call, |thread| {
        let number = match stream {
            Some(stream) => uncaptured(thread, call, stream)?,
            None => thread.stream(StreamHandle::new(call, 0)).number,
        };
        let mut copy = Transfer { stream: number, blocking: stream.is_none(), ..read(call, form)? };
        if copy.direction == Direction::Unknown {
            copy.direction =
                thread.session.cuda.driver().and_then(|driver| ask_direction(driver, &copy)).unwrap_or_default();
        }
        Some(Body::Copy(copy))
    })
}

fn read(call: &Call, form: CopyForm) -> Option<Transfer> {
    let word = |index| call.word(index) as u64;
    let set = |bytes| Transfer { direction: Direction::Memset, to: Some(word(0)), bytes, ..Transfer::default() };
    Some(match form {
        CopyForm::Linear { direction, to, from, bytes } => {
            Transfer { direction, to: to.map(word), from: from.map(word), bytes: word(bytes), ..Transfer::default() }
        }
        CopyForm::Described2d => described(call.pointer(0), 16, 72, product(call.pointer(0).read::<[u64; 2]>(112)?))?,
        CopyForm::Described3d => described(call.pointer(0), 32, 120, product(call.pointer(0).read::<[u64; 3]>(176)?))?,
        CopyForm::Batch => {
            let sizes = (0..call.word(3)).map_while(|index| call.pointer(2).at::<u64>(index));
            Transfer { bytes: sizes.fold(0, u64::saturating_add), ..Transfer::default() }
        }
        CopyForm::Set(width) => set(product([width, word(2)])),
        CopyForm::Set2d(width) => set(product([width, word(3), word(4)])),
    })
}

fn product<const N: usize>(factors: [u64; N]) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul)
}

/// Each side of a 2D or 3D copy is its memory type, then a host and a device address.
fn described(copy: Pointer, source: usize, destination: usize, bytes: u64) -> Option<Transfer> {
    let side = |offset| {
        let kind: u32 = copy.read(offset)?;
        let address = copy.read(offset + if kind == HOST { 8 } else { 16 }).filter(|_| kind != ARRAY);
        Some((kind, address))
    };
    let ((from_kind, from), (to_kind, to)) = (side(source)?, side(destination)?);
    let is_known = from_kind != UNIFIED && to_kind != UNIFIED;
    let direction = if is_known { direction(from_kind == HOST, to_kind == HOST) } else { Direction::Unknown };
    Some(Transfer { direction, from, to, bytes, ..Transfer::default() })
}

/// Memory that the driver does not know has type 0, and is the host's.
fn ask_direction(driver: &Driver, copy: &Transfer) -> Option<Direction> {
    const MEMORY_TYPE: u32 = 2;
    let is_host = |address| {
        let mut kind = 0;
        driver.call.pointer_attributes(1, &MEMORY_TYPE, &&raw mut kind, address).ok().map(|()| kind <= HOST)
    };
    Some(direction(is_host(copy.from?)?, is_host(copy.to?)?))
}

fn direction(from_host: bool, to_host: bool) -> Direction {
    match (from_host, to_host) {
        (true, true) => Direction::HostToHost,
        (true, false) => Direction::HostToDevice,
        (false, true) => Direction::DeviceToHost,
        (false, false) => Direction::DeviceToDevice,
    }
}
