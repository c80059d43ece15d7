//! A PTX kernel's parameter list.

use super::lexer::{Lexer, damaged, is_word_byte};
use crate::kernel::Param;
use crate::{Error, MAX_PARAM_BYTES};

/// Past this many bytes, older GPUs keep parameters elsewhere in the constant bank.
const MAX_ORDINARY_BYTES: u64 = 4352;

/// A parameter before it is given an offset.
#[derive(Clone, Copy)]
pub struct Declared {
    pub size: u32,
    pub alignment: u32,
    pub class: Class,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Float,
    Pointer,
    Integer,
    Other,
}

/// Reads a list whose `(` has been taken, through its `)`.
pub fn read(lexer: &mut Lexer) -> Result<Vec<Declared>, Error> {
    let mut params = Vec::with_capacity(32);
    if lexer.eat(")") {
        return Ok(params);
    }
    loop {
        params.push(declaration(lexer).ok_or_else(not_understood)?);
        if params.len() > MAX_PARAM_BYTES as usize {
            return Err(Error::ParamsTooLarge);
        }
        match lexer.next() {
            Some(b",") => {}
            Some(b")") => return Ok(params),
            _ => return Err(not_understood()),
        }
    }
}

fn not_understood() -> Error {
    damaged("a parameter's declaration is not understood")
}

fn declaration(lexer: &mut Lexer) -> Option<Declared> {
    lexer.eat(".param").then_some(())?;
    let (mut element, mut lanes, mut alignment) = (None, 1, 1);
    // After `.ptr`, an alignment describes what is pointed at.
    let (mut of_pointee, mut class) = (false, Class::Other);
    loop {
        match lexer.next()? {
            b".ptr" => of_pointee = true,
            b".global" | b".shared" | b".const" | b".local" => {}
            b".align" if of_pointee => _ = lexer.number()?,
            b".align" => alignment = lexer.number().filter(|n| n.is_power_of_two())?,
            b".v2" => lanes = 2,
            b".v4" => lanes = 4,
            [b'.', name @ ..] => {
                element = Some(type_size(name)?);
                class = match name {
                    b"f32" | b"f64" => Class::Float,
                    [b'u' | b's', ..] => Class::Integer,
                    _ => Class::Other,
                };
            }
            name if is_word_byte(name[0]) => break,
            _ => return None,
        }
    }
    let mut size: u32 = element? * lanes;
    let alignment = alignment.max(size);
    while lexer.eat("[") {
        size = size.saturating_mul(lexer.number()?);
        lexer.eat("]").then_some(())?;
    }
    let class = if of_pointee { Class::Pointer } else { class };
    Some(Declared { size, alignment, class: if Some(size) == element { class } else { Class::Other } })
}

/// Empty if none is known. PTX has no sign, and an integer of 64 bits may be a pointer unless those are marked.
pub fn c_types(declared: &[Declared]) -> Vec<Option<&'static str>> {
    let marks_pointers = declared.iter().any(|param| param.class == Class::Pointer);
    let types = Vec::from_iter(declared.iter().map(|param| match (param.class, param.size) {
        (Class::Float, 4) => Some("float"),
        (Class::Float, 8) => Some("double"),
        (Class::Pointer, 8) => Some("void*"),
        (Class::Integer, 4) if marks_pointers => Some("int"),
        (Class::Integer, 8) if marks_pointers => Some("long"),
        _ => None,
    }));
    if types.iter().any(Option::is_some) { types } else { Vec::new() }
}

fn type_size(name: &[u8]) -> Option<u32> {
    Some(match name {
        b"b8" | b"u8" | b"s8" => 1,
        b"b16" | b"u16" | b"s16" | b"f16" | b"bf16" => 2,
        b"b32" | b"u32" | b"s32" | b"f32" | b"f16x2" | b"bf16x2" => 4,
        b"b64" | b"u64" | b"s64" | b"f64" => 8,
        b"b128" => 16,
        _ => return None,
    })
}

/// Gives the offsets that compiling for the architecture numbered `arch` would.
///
/// Alignment applies to the address in the constant bank, and where parameters start there
/// differs between architectures. That shows only with an alignment above 16.
pub fn lay_out(declared: &[Declared], arch: u32) -> Result<Vec<Param>, Error> {
    let total: u64 = declared.iter().map(|param| u64::from(param.size)).sum();
    let base: u64 = match arch {
        ..70 => 0x140,
        70..90 if total > MAX_ORDINARY_BYTES => 0x1a80,
        70..90 => 0x160,
        90..100 => 0x210,
        _ => 0x380,
    };
    let mut end = base;
    let place = |&Declared { size, alignment, .. }| {
        let start = end.next_multiple_of(u64::from(alignment));
        end = start + u64::from(size);
        if end - base > MAX_PARAM_BYTES.into() {
            return Err(Error::ParamsTooLarge);
        }
        let offset = (start - base) as u32;
        Ok(Param { offset, size })
    };
    declared.iter().map(place).collect()
}
