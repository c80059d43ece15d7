//! Copies and memsets.

use cudatrace_image::abi::cuda::{
    Copy3d, Copy3dOperand, Decompression, FabricCopy, FabricCopyOperand, Memcpy2d, Memcpy3d, copy_operand, memory_type,
    pointer_attribute,
};
use cudatrace_trace::event::{Body, Direction, Transfer};

use super::call::{Arg, Call, Status};
use super::observe::record_parts;
use crate::knowledge::Driver;
use crate::modes::Event;
use crate::session;
use crate::sys::foreign;

/// A larger batch is recorded as one copy with no addresses.
const MOST_PARTS: usize = 256;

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
    /// One [`Copy3d`].
    Single3d,
    /// Arrays of destinations, sources and sizes, and their length.
    Batch,
    /// A length, and an array of [`Copy3d`].
    Batch3d,
    /// A length, and an array of [`FabricCopy`].
    FabricBatch,
    /// An array of [`Decompression`], and its length.
    Decompress,
    /// Of elements this many bytes wide.
    Set(u64),
    Set2d(u64),
}

/// With a stream it is an `Async` form.
pub fn handle(call: &Call, form: CopyForm, stream: Option<Arg>) -> Status {
    let (mut numbered, mut scans) = (None, Vec::new());
    let status = record_parts(call, |thread| {
        let handle = stream.map_or_else(|| call.stream_handle(0), |stream| call.stream(stream));
        if stream.is_some() && thread.cuda.streams.is_capturing(handle) {
            return None;
        }
        let (on, mut parts) = (thread.stream(handle), read_parts(call, form));
        for part in &mut parts {
            if part.direction == Direction::Unknown {
                part.direction = thread.cuda.driver.get().and_then(|it| ask_direction(it, part)).unwrap_or_default();
            }
            (part.stream, part.blocking) = (on.number, stream.is_none());
        }
        thread.modes.before_copy(&on, &mut parts);
        numbered = parts.first()?.number.map(|first| (first, parts.len() as u64));
        if let Some(scanner) = thread.modes.scanner() {
            scans.extend(parts.iter_mut().filter_map(|part| scanner.before_copy(&on, part)));
        }
        let mut bodies = parts.into_iter().map(Body::Copy);
        Some((bodies.next()?, bodies.collect()))
    });
    if let Some((first, count)) = numbered {
        session::with_thread(|thread| {
            thread.modes.notify(Event::CopyReturned { first, count, succeeded: status.is_ok() })
        });
    }
    if !scans.is_empty() {
        session::with_thread(|thread| {
            let scanner = thread.modes.scanner()?;
            scans.into_iter().for_each(|scan| scanner.finish(scan, status.is_ok()));
            stream.is_none().then(|| thread.modes.notify(Event::Waited))
        });
    }
    status
}

fn read_parts(call: &Call, form: CopyForm) -> Vec<Transfer> {
    let count = part_count(call, form);
    let parts = (0..count).map_while(|index| read_part(call, form, index));
    if count > MOST_PARTS {
        return vec![Transfer {
            bytes: parts.map(|part| part.bytes).fold(0, u64::saturating_add),
            ..Transfer::default()
        }];
    }
    parts.collect()
}

fn part_count(call: &Call, form: CopyForm) -> usize {
    match form {
        CopyForm::Batch => call.word(3),
        CopyForm::Batch3d | CopyForm::FabricBatch => call.word(0),
        CopyForm::Decompress => call.word(1),
        _ => 1,
    }
}

/// `index` is below the call's [`part_count`].
fn read_part(call: &Call, form: CopyForm, index: usize) -> Option<Transfer> {
    let word = |index| call.u64(index);
    let linear = |from, to, bytes| Transfer { from, to, bytes, ..Transfer::default() };
    let set = |side, extent| Transfer { direction: Direction::Memset, ..between(Side::default(), side, extent) };
    // SAFETY: each arm reads what its form says that the arguments are, and arrays only below their length.
    Some(unsafe {
        match form {
            CopyForm::Linear { direction, to, from, bytes } => {
                Transfer { direction, ..linear(from.map(word), to.map(word), word(bytes)) }
            }
            CopyForm::Described2d => described_2d(&call.read(0)?),
            CopyForm::Described3d => described_3d(&call.read(0)?),
            CopyForm::Single3d => of_operands(&call.read(0)?),
            CopyForm::Batch => {
                let item = |array| foreign::read_at::<u64>(call.pointer(array), index);
                linear(item(1), item(0), item(2)?)
            }
            CopyForm::Batch3d => of_operands(&foreign::read_at(call.pointer(1), index)?),
            CopyForm::FabricBatch => {
                let copy: FabricCopy = foreign::read_at(call.pointer(1), index)?;
                let address = |it: FabricCopyOperand| (it.kind == copy_operand::FABRIC_POINTER).then_some(it.address);
                linear(address(copy.from), address(copy.to), copy.bytes)
            }
            CopyForm::Decompress => {
                let part: Decompression = foreign::read_at(call.pointer(0), index)?;
                let to_span = Some(part.to_bytes).filter(|&room| room > part.from_bytes);
                Transfer { to_span, ..linear(Some(part.from), Some(part.to), part.from_bytes.min(part.to_bytes)) }
            }
            CopyForm::Set(width) => set(Side::at(word(0)), [width.saturating_mul(word(2)), 1, 1]),
            CopyForm::Set2d(width) => {
                set(Side { pitch: word(1), ..Side::at(word(0)) }, [width.saturating_mul(word(3)), word(4), 1])
            }
        }
    })
}

fn described_2d(copy: &Memcpy2d) -> Transfer {
    let from = Side::of_type(copy.from_type, copy.from_host, copy.from_device);
    let to = Side::of_type(copy.to_type, copy.to_host, copy.to_device);
    between(
        Side { pitch: copy.from_pitch, origin: [copy.from_x_bytes, copy.from_y, 0], ..from },
        Side { pitch: copy.to_pitch, origin: [copy.to_x_bytes, copy.to_y, 0], ..to },
        [copy.width_bytes, copy.height, 1],
    )
}

fn described_3d(copy: &Memcpy3d) -> Transfer {
    let from = Side::of_type(copy.from_type, copy.from_host, copy.from_device);
    let to = Side::of_type(copy.to_type, copy.to_host, copy.to_device);
    let (from_origin, to_origin) =
        ([copy.from_x_bytes, copy.from_y, copy.from_z], [copy.to_x_bytes, copy.to_y, copy.to_z]);
    between(
        Side { pitch: copy.from_pitch, height: copy.from_height, origin: from_origin, ..from },
        Side { pitch: copy.to_pitch, height: copy.to_height, origin: to_origin, ..to },
        [copy.width_bytes, copy.height, copy.depth],
    )
}

/// Where a side is an array, the size of its elements is not known, and each counts as one byte.
fn of_operands(copy: &Copy3d) -> Transfer {
    let side = |operand: Copy3dOperand| match operand.kind {
        copy_operand::POINTER => {
            Side { pitch: operand.row_length, height: operand.layer_height, ..Side::at(operand.address) }
        }
        _ => Side { is_host: Some(false), ..Side::default() },
    };
    between(side(copy.from), side(copy.to), copy.extent)
}

/// One side of a 2D or 3D copy.
#[derive(Clone, Copy, Default)]
struct Side {
    /// `None` for an address that could be either.
    is_host: Option<bool>,
    /// `None` for an array.
    base: Option<u64>,
    /// The bytes from row to row, and the rows from layer to layer; 0 where they lie end to end.
    pitch: u64,
    height: u64,
    /// The byte, row and layer at which the copy starts.
    origin: [u64; 3],
}

impl Side {
    fn at(address: u64) -> Self {
        Self { base: Some(address), ..Self::default() }
    }

    fn of_type(kind: u32, host: u64, device: u64) -> Self {
        match kind {
            memory_type::HOST => Self { is_host: Some(true), ..Self::at(host) },
            memory_type::ARRAY => Self { is_host: Some(false), ..Self::default() },
            memory_type::UNIFIED => Self::at(device),
            _ => Self { is_host: Some(false), ..Self::at(device) },
        }
    }

    /// The address of the first byte that is touched, and how many bytes there are from it to the last.
    fn reach(&self, [width, rows, layers]: [u64; 3]) -> Option<(u64, u64)> {
        let pitch = if self.pitch == 0 { width } else { self.pitch };
        let height = if self.height == 0 { rows } else { self.height };
        let offset =
            |[x, y, z]: [u64; 3]| z.saturating_mul(height).saturating_add(y).saturating_mul(pitch).saturating_add(x);
        Some((
            self.base?.wrapping_add(offset(self.origin)),
            offset([width, rows.saturating_sub(1), layers.saturating_sub(1)]),
        ))
    }
}

fn between(from: Side, to: Side, extent: [u64; 3]) -> Transfer {
    let bytes = extent.into_iter().fold(1, u64::saturating_mul);
    let direction = from.is_host.zip(to.is_host).map_or(Direction::Unknown, |(from, to)| direction(from, to));
    let ((from, from_span), (to, to_span)) = (from.reach(extent).unzip(), to.reach(extent).unzip());
    let if_pitched = |span: Option<u64>| span.filter(|&span| bytes > 0 && span > bytes);
    let (from_span, to_span) = (if_pitched(from_span), if_pitched(to_span));
    Transfer { direction, from, to, bytes, from_span, to_span, ..Transfer::default() }
}

/// Memory that the driver does not know has type 0, and is the host's.
fn ask_direction(driver: &Driver, copy: &Transfer) -> Option<Direction> {
    let is_host =
        |address| Some(driver.pointer_attribute(pointer_attribute::MEMORY_TYPE, address)? <= memory_type::HOST);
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
