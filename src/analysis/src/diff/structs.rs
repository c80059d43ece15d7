//! `--structs`: compares the arguments whose fields or type are not known.
//!
//! A struct's padding and unused fields hold stale bytes, which differ between any two runs. So a
//! word counts only if it reads as the same sort of ordinary number on both sides.

use std::fmt;
use std::ops::RangeInclusive;

use super::address::{ADDRESS, bits_of, comparable_bits};
use crate::model::AddressSpace;

/// Half of a stale pointer seldom falls within these.
const ORDINARY_FLOATS: RangeInclusive<f32> = 1e-6..=1e6;
const ORDINARY_INTEGERS: RangeInclusive<i32> = -(1 << 24)..=1 << 24;

/// A larger struct is mostly arrays that are filled only in part, and its stale bytes would bury any change.
pub const LARGEST_STRUCT: usize = 128;

/// An argument that is neither a scalar nor a pointer, as far as its kernel's name says.
#[derive(Clone, Copy, Debug)]
pub struct Opaque {
    pub index: usize,
    /// Its place among the packed arguments.
    pub at: usize,
    pub size: usize,
    /// It has no type and is the size of a scalar, as Triton's arguments are, so it has no padding.
    pub is_bare: bool,
}

/// A part of an argument, as it most likely reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// `None` for the whole of a bare argument.
    offset: Option<usize>,
    reading: Reading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    Integer(i64),
    /// The bits of a `float`, and of a `double`.
    Float(u32),
    Double(u64),
    Address,
}

impl Field {
    pub fn whole(reading: Reading) -> Self {
        Self { offset: None, reading }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reading {
            Reading::Integer(value) => write!(f, "{value}")?,
            Reading::Float(bits) => write!(f, "{:?}", f32::from_bits(bits))?,
            Reading::Double(bits) => write!(f, "{:?}", f64::from_bits(bits))?,
            Reading::Address => f.write_str("an address")?,
        }
        match self.offset {
            Some(offset) => write!(f, " at byte {offset}"),
            None => Ok(()),
        }
    }
}

impl Opaque {
    /// Appends its bytes among `args` to `out`, with every address made the same.
    pub fn copy(&self, args: &[u8], memory: &AddressSpace, out: &mut Vec<u8>) {
        for word in args.get(self.at..self.at + self.size).unwrap_or_default().chunks(8) {
            out.extend_from_slice(&comparable_bits(word, memory).to_le_bytes()[..word.len()]);
        }
    }

    /// The first field that differs between two copies of it.
    pub fn difference(&self, a: &[u8], b: &[u8]) -> Option<[Field; 2]> {
        if self.is_bare {
            return (a != b).then(|| [a, b].map(|bytes| Field::whole(read_bare(bytes))));
        }
        let words = (0..).step_by(8).zip(a.chunks(8).zip(b.chunks(8)));
        let mut unequal = words.filter(|(_, (a, b))| a != b && !may_be_pointers([bits_of(a), bits_of(b)]));
        unequal.find_map(|(start, (a, b))| {
            let mut halves = (start..).step_by(4).zip(a.chunks_exact(4).zip(b.chunks_exact(4)));
            halves.find_map(|(offset, (a, b))| {
                let readings = read_alike([a, b].map(|bytes| bits_of(bytes) as u32))?;
                Some(readings.map(|reading| Field { offset: Some(offset), reading }))
            })
        })
    }
}

/// The heap of a program that is not position-independent, as Python often is, lies below 4 GiB.
pub fn may_be_pointers(words: [u64; 2]) -> bool {
    words.contains(&ADDRESS)
        || words.iter().all(|word| (1 << 24..1 << 32).contains(word) && word % 16 == 0 && word % 4096 != 0)
}

/// `None` unless they differ and are ordinary numbers of one sort. Stale bytes are often zero on one side.
pub fn read_alike(bits: [u32; 2]) -> Option<[Reading; 2]> {
    if bits[0] == bits[1] || bits.contains(&0) {
        None
    } else if bits.iter().all(|&bits| ORDINARY_INTEGERS.contains(&bits.cast_signed())) {
        Some(bits.map(|bits| Reading::Integer(bits.cast_signed().into())))
    } else if bits.iter().all(|&bits| ORDINARY_FLOATS.contains(&f32::from_bits(bits).abs())) {
        Some(bits.map(Reading::Float))
    } else {
        None
    }
}

pub fn read_bare(bytes: &[u8]) -> Reading {
    let bits = bits_of(bytes);
    match bytes.len() {
        8 if bits == ADDRESS => Reading::Address,
        8 if ORDINARY_FLOATS.contains(&(f64::from_bits(bits).abs() as f32)) => Reading::Double(bits),
        4 if ORDINARY_FLOATS.contains(&f32::from_bits(bits as u32).abs()) => Reading::Float(bits as u32),
        4 => Reading::Integer((bits as i32).into()),
        _ => Reading::Integer(bits.cast_signed()),
    }
}
