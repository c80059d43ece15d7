//! The records of a cubin's `.nv.info` sections.

use crate::bytes::{u16_at, u32_at};
use crate::kernel::{KernelInfo, Param};
use crate::{Error, MAX_PARAM_BYTES};

const FORMAT_NO_VALUE: u8 = 1;
const FORMAT_U16: u8 = 3;
const FORMAT_PAYLOAD: u8 = 4;

const MAX_THREADS: u8 = 0x05;
const REQUIRED_THREADS: u8 = 0x10;
const PARAM: u8 = 0x17;
const PARAMS_END: u8 = 0x19;
const WIDE_PARAM: u8 = 0x45;
pub const REGISTERS: u8 = 0x2f;

/// One attribute of a kernel or a module.
pub struct Record<'a> {
    pub attribute: u8,
    pub value: &'a [u8],
}

/// The records of a section, up to and including the first that is damaged.
pub fn records(mut rest: &[u8]) -> impl Iterator<Item = Result<Record<'_>, Error>> {
    std::iter::from_fn(move || {
        let bytes = Some(std::mem::take(&mut rest)).filter(|bytes| !bytes.is_empty())?;
        Some(match split_record(bytes) {
            Some((record, after)) => {
                rest = after;
                Ok(record)
            }
            None => Err(damaged("an attribute record is malformed")),
        })
    })
}

fn split_record(bytes: &[u8]) -> Option<(Record<'_>, &[u8])> {
    let (head, rest) = bytes.split_first_chunk::<4>()?;
    let (value, rest) = match head[0] {
        FORMAT_NO_VALUE..=FORMAT_U16 => (&head[2..], rest),
        FORMAT_PAYLOAD => rest.split_at_checked(u16_at(head, 2)?.into())?,
        _ => return None,
    };
    let attribute = head[1];
    Some((Record { attribute, value }, rest))
}

/// Fills in the parameters and launch bounds from a kernel's own section.
pub fn read_kernel(section: &[u8], info: &mut KernelInfo) {
    info.params = read_records(section, &mut info.max_threads);
}

fn read_records(section: &[u8], max_threads: &mut Option<u32>) -> Result<Vec<Param>, Error> {
    let mut params = Vec::with_capacity(32);
    let mut declared_end = 0;
    for record in records(section) {
        let Record { attribute, value } = record?;
        match attribute {
            PARAM | WIDE_PARAM if params.len() >= MAX_PARAM_BYTES as usize => {
                return Err(Error::ParamsTooLarge);
            }
            PARAM | WIDE_PARAM => {
                params.push(param(attribute, value).ok_or_else(|| damaged("a parameter record is short"))?)
            }
            PARAMS_END => declared_end = u16_at(value, 0).map_or(0, u32::from),
            MAX_THREADS | REQUIRED_THREADS => *max_threads = thread_count(value),
            _ => {}
        }
    }
    in_order(params, declared_end)
}

/// A parameter and its ordinal.
fn param(attribute: u8, value: &[u8]) -> Option<(u16, Param)> {
    let packed = u32_at(value, 8)?;
    let size = match attribute {
        PARAM => packed >> 18,
        _ => packed & 0xffff,
    };
    let offset = u16_at(value, 6)?.into();
    Some((u16_at(value, 4)?, Param { offset, size }))
}

fn thread_count(value: &[u8]) -> Option<u32> {
    let mut sides = [0, 4, 8].into_iter();
    sides.try_fold(1, |count, at| u32_at(value, at)?.checked_mul(count))
}

/// The shim reads a program's memory by this layout, so one with any flaw is refused.
fn in_order(mut params: Vec<(u16, Param)>, declared_end: u32) -> Result<Vec<Param>, Error> {
    params.sort_unstable_by_key(|&(ordinal, _)| ordinal);
    let mut end = 0;
    for (position, &(ordinal, param)) in params.iter().enumerate() {
        if usize::from(ordinal) != position {
            return Err(damaged("a parameter is missing or repeated"));
        }
        if param.offset < end {
            return Err(damaged("parameters overlap"));
        }
        end = param.offset + param.size;
    }
    if end > MAX_PARAM_BYTES {
        return Err(Error::ParamsTooLarge);
    }
    if declared_end != 0 && end != declared_end {
        return Err(damaged("the parameters do not add up to their stated size"));
    }
    Ok(params.iter().map(|&(_, param)| param).collect())
}

pub fn damaged(why: impl ToString) -> Error {
    Error::damaged("cubin", why)
}
