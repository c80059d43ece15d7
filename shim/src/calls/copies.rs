//! Copies and memsets.

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{Memcpy2d, Memcpy3d, memory_type, pointer_attribute};
use cudatrace_trace::event::{Body, Direction, Transfer};

use super::call::{Arg, Call, Status};
use super::observe::{record_call, uncaptured_stream};
use crate::knowledge::Driver;
use crate::sys::foreign;

#[derive(Clone, Copy, Debug)]
pub enum CopyForm {
    /// `None` for an array. With [`Direction::Unknown`] the driver is asked.
    Linear {
        direction: Direction,
        to: Option<Arg>,
        from: Option<Arg>,
        bytes: Arg,
    },
    Described2d,
    Described3d,
    Batch,
    /// Of elements this many bytes wide.
    Set(u64),
    Set2d(u64),
}

/// With a stream it is an `Async` form.
pub fn handle(call: &Call, form: CopyForm, stream: Option<Arg>) -> Status {
    record_call(call, |thread| {
        let number = match stream {
            Some(stream) => uncaptured_stream(thread, call, stream)?,
            None => thread.stream(call.stream_handle(0)).number,
        };
        let mut copy = Transfer { stream: number, blocking: stream.is_none(), ..read(call, form)? };
        if copy.direction == Direction::Unknown {
            copy.direction = thread.cuda.driver.get().and_then(|it| ask_direction(it, &copy)).unwrap_or_default();
        }
        Some(Body::Copy(copy))
    })
}

fn read(call: &Call, form: CopyForm) -> Option<Transfer> {
    let word = |index| call.u64(index);
    let set = |bytes| Transfer { direction: Direction::Memset, to: Some(word(0)), bytes, ..Transfer::default() };
    Some(match form {
        CopyForm::Linear { direction, to, from, bytes } => {
            Transfer { direction, to: to.map(word), from: from.map(word), bytes: word(bytes), ..Transfer::default() }
        }
        CopyForm::Described2d => {
            // SAFETY: the first argument is the description.
            let copy: Memcpy2d = unsafe { call.read(0) }?;
            let from = Side::new(copy.from_type, copy.from_host, copy.from_device);
            between(from, Side::new(copy.to_type, copy.to_host, copy.to_device), [copy.width_bytes, copy.height, 1])
        }
        CopyForm::Described3d => {
            // SAFETY: as above.
            let copy: Memcpy3d = unsafe { call.read(0) }?;
            let from = Side::new(copy.from_type, copy.from_host, copy.from_device);
            let to = Side::new(copy.to_type, copy.to_host, copy.to_device);
            between(from, to, [copy.width_bytes, copy.height, copy.depth])
        }
        CopyForm::Batch => {
            // SAFETY: the third argument is an array of sizes, and the fourth its length.
            let sizes = (0..call.word(3)).map_while(|index| unsafe { foreign::read_at::<u64>(call.pointer(2), index) });
            Transfer { bytes: sizes.fold(0, u64::saturating_add), ..Transfer::default() }
        }
        CopyForm::Set(width) => set(product([width, word(2)])),
        CopyForm::Set2d(width) => set(product([width, word(3), word(4)])),
    })
}

fn product<const N: usize>(factors: [u64; N]) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul)
}

/// One side of a 2D or 3D copy.
struct Side {
    /// `None` for a unified address, which could be either.
    is_host: Option<bool>,
    /// `None` for an array.
    address: Option<u64>,
}

impl Side {
    fn new(kind: u32, host: u64, device: u64) -> Self {
        match kind {
            memory_type::HOST => Self { is_host: Some(true), address: Some(host) },
            memory_type::ARRAY => Self { is_host: Some(false), address: None },
            memory_type::UNIFIED => Self { is_host: None, address: Some(device) },
            _ => Self { is_host: Some(false), address: Some(device) },
        }
    }
}

fn between(from: Side, to: Side, extent: [u64; 3]) -> Transfer {
    let direction = from.is_host.zip(to.is_host).map_or(Direction::Unknown, |(from, to)| direction(from, to));
    Transfer { direction, from: from.address, to: to.address, bytes: product(extent), ..Transfer::default() }
}

/// Memory that the driver does not know has type 0, and is the host's.
fn ask_direction(driver: &Driver, copy: &Transfer) -> Option<Direction> {
    let is_host = |address| {
        let query = |kind: &mut u32| {
            driver.call.pointer_attributes(1, &pointer_attribute::MEMORY_TYPE, &std::ptr::from_mut(kind), address)
        };
        ask(query).map(|kind| kind <= memory_type::HOST)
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
