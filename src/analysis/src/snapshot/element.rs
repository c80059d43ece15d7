//! A buffer's elements as numbers.

use cudatrace_trace::event::Dtype;
use cudatrace_trace::names::ArgType;

/// The type that a pointer is declared to point to. `char*` and `void*` point to anything.
pub fn pointee(pointer: &ArgType) -> Option<Dtype> {
    let (pointee, _) = pointer.name.split_once('*').filter(|(_, rest)| !rest.contains('*'))?;
    Dtype::named(match pointee.trim_end_matches(" const").trim_start_matches("const ") {
        "float" => "float",
        "double" => "double",
        "__half" | "c10::Half" => "half",
        "__nv_bfloat16" | "c10::BFloat16" => "bfloat16",
        "int" => "int32",
        "unsigned int" => "uint32",
        "long" | "long long" => "int64",
        "unsigned long" | "unsigned long long" => "uint64",
        _ => return None,
    })
}

fn bits(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Reads one element, or one part of a complex one.
pub fn reader(dtype: Dtype) -> Option<fn(&[u8]) -> f64> {
    Some(match dtype.component().name() {
        "half" => |it| half::f16::from_bits(bits(it) as u16).into(),
        "bfloat16" => |it| half::bf16::from_bits(bits(it) as u16).into(),
        "float" => |it| f32::from_bits(bits(it) as u32).into(),
        "double" => |it| f64::from_bits(bits(it)),
        "bool" | "uint8" | "uint16" | "uint32" | "uint64" => |it| bits(it) as f64,
        "int8" | "int16" | "int32" | "int64" => |it| {
            let unused = 64 - 8 * it.len();
            ((bits(it) << unused).cast_signed() >> unused) as f64
        },
        _ => return None,
    })
}
