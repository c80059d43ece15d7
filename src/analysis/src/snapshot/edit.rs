//! `--arg`: a new value for an argument, or for a part of one.

use cudatrace_trace::event::{Argument, Param};
use cudatrace_trace::names::{ArgClass, ArgType};
use cudatrace_trace::text::Escaped;

use super::Call;
use crate::fields;
use crate::fmt::{counted, listed};

impl Call {
    /// `4=1024`, `stride=256`, `0.stride=256`, or `0+24:i64=256`.
    pub fn edit(&mut self, text: &str) -> Result<(), String> {
        let (target, value) = text.split_once('=').ok_or("it has no =; write it as 4=1024, or stride=256")?;
        let (target, class) = match target.split_once(':') {
            Some((target, name)) => (target, Some(named_type(name.trim())?)),
            None => (target, None),
        };
        let (argument, within, ty) = self.locate(target.trim())?;
        let params = self.shape.kernel.params();
        let (class, size) = match (class, ty) {
            (Some((class, size)), _) => (Some(class), size),
            (None, Some(ty)) if ty.class != ArgClass::Opaque => (Some(ty.class), within.size),
            (None, _) if matches!(within.size, 1 | 2 | 4 | 8) => (None, within.size),
            _ => return Err(format!("name a field of the struct, or a byte and a type, as in {argument}+24:i64=256")),
        };
        if within.offset.saturating_add(size) > params[argument].size {
            return Err(format!("argument {argument} has only {}", counted(params[argument].size.into(), "byte")));
        }
        let start = (params[..argument].iter().map(|it| it.size).sum::<u32>() + within.offset) as usize;
        let bits = encode(value, class, size).ok_or_else(|| {
            let kind = class.map_or("number".to_owned(), |class| format!("{class:?} value").to_lowercase());
            format!("{} is no {kind} of {}", Escaped(value.trim()), counted(size.into(), "byte"))
        })?;
        self.args[start..][..size as usize].copy_from_slice(&bits.to_le_bytes()[..size as usize]);
        Ok(())
    }

    /// The argument, the bytes within it, and their type. A bare byte has no size.
    fn locate(&self, target: &str) -> Result<(usize, Param, Option<ArgType>), String> {
        let kernel = &self.shape.kernel;
        let (index, rest) = target.split_at(target.find(|it: char| !it.is_ascii_digit()).unwrap_or(target.len()));
        let (index, count) = (index.parse::<usize>().ok(), kernel.params().len());
        if let Some(index) = index {
            let Some(Argument { param, ty, .. }) = kernel.arguments(None).nth(index) else {
                return Err(format!("the kernel has {}, numbered from 0", counted(count as u64, "argument")));
            };
            if let Some(byte) = rest.trim().strip_prefix('+') {
                let offset = byte.trim().parse().map_err(|_| "a byte's number must follow the +")?;
                return Ok((index, Param { offset, size: 0 }, None));
            } else if rest.is_empty() {
                return Ok((index, Param { offset: 0, ..param }, ty.cloned()));
            }
        }
        let arguments = (0..count).filter(|&at| index.is_none_or(|index| index == at));
        let known =
            Vec::from_iter(arguments.flat_map(|at| fields::of(kernel, at).iter().map(move |field| (at, field))));
        let name = rest.trim_start_matches('.');
        match Vec::from_iter(known.iter().filter(|(_, field)| field.name == name))[..] {
            [&(argument, field)] => Ok((argument, field.place, Some(field.ty.clone()))),
            [] if known.is_empty() => Err("no field's name is known, which takes the binary, built with -g; \
                 give the argument's number, as in 4=1024 or 0+24:i64=256"
                .to_owned()),
            [] => {
                let names = Vec::from_iter(known.iter().take(40).map(|(_, field)| Escaped(&field.name).to_string()));
                Err(format!("there is no such field among {}", listed(&names)))
            }
            [(argument, _), ..] => Err(format!("several structs have that field; write {argument}.{}", Escaped(name))),
        }
    }
}

fn named_type(name: &str) -> Result<(ArgClass, u32), String> {
    let size = |bits: &str| bits.parse().ok().filter(|it| [8, 16, 32, 64].contains(it)).map(|bits: u32| bits / 8);
    let found = match name.to_lowercase().as_str() {
        "f16" => Some((ArgClass::Half, 2)),
        "bf16" => Some((ArgClass::BFloat16, 2)),
        "f32" => Some((ArgClass::Float, 4)),
        "f64" => Some((ArgClass::Float, 8)),
        name => [("i", ArgClass::Signed), ("u", ArgClass::Unsigned)]
            .into_iter()
            .find_map(|(letter, class)| Some((class, size(name.strip_prefix(letter)?)?))),
    };
    found.ok_or_else(|| "the type must be i8 to i64, u8 to u64, f16, bf16, f32 or f64".to_owned())
}

/// Without a class, a number with a point or an exponent is a float. Numbers may be grouped as answers print them.
fn encode(text: &str, class: Option<ArgClass>, size: u32) -> Option<u64> {
    let text = text.trim().to_lowercase().replace('_', "");
    let is_grouped = text.split('.').next()?.split(',').skip(1).all(|group| group.len() == 3);
    let text = if is_grouped { text.replace(',', "") } else { text };
    let integer = match text.as_str() {
        "true" => Some(1),
        "false" | "null" | "nullptr" => Some(0),
        text => text.strip_prefix("0x").map_or(text.parse(), |digits| i128::from_str_radix(digits, 16)).ok(),
    };
    let float = || text.parse::<f64>().or_else(|_| text.trim_end_matches('f').parse()).ok();
    let span = 1_i128 << (8 * size);
    match (class, integer, size) {
        (Some(ArgClass::Half), ..) => Some(half::f16::from_f64(float()?).to_bits().into()),
        (Some(ArgClass::BFloat16), ..) => Some(half::bf16::from_f64(float()?).to_bits().into()),
        (Some(ArgClass::Float), _, 4) | (None, None, 4) => Some((float()? as f32).to_bits().into()),
        (Some(ArgClass::Float), _, 8) | (None, None, 8) => Some(float()?.to_bits()),
        (Some(ArgClass::Bool), ..) => integer.filter(|it| (0..2).contains(it)).map(|it| it as u64),
        (Some(ArgClass::Signed), ..) if !text.starts_with("0x") => {
            integer.filter(|it| (-span / 2..span / 2).contains(it)).map(|it| it as u64)
        }
        _ => integer.filter(|it| (-span / 2..span).contains(it)).map(|it| it as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        for text in ["1024", " 1,024 ", "1_024", "0X400", "+1024"] {
            assert_eq!(encode(text, Some(ArgClass::Signed), 4), Some(1024), "{text}");
        }
        for text in ["0.5", ".5f", "5e-1"] {
            assert_eq!(encode(text, None, 4), Some(0x3f00_0000), "{text}");
        }
        assert_eq!(encode("2", Some(ArgClass::Float), 4), Some(0x4000_0000));
        assert_eq!(encode("-inf", Some(ArgClass::Half), 2), Some(0xfc00));
        assert_eq!(encode("True", Some(ArgClass::Bool), 1), Some(1));
        for (text, class) in [("0,5", ArgClass::Float), ("0.5", ArgClass::Signed), ("2147483648", ArgClass::Signed)] {
            assert_eq!(encode(text, Some(class), 4), None, "{text}");
        }
    }
}
