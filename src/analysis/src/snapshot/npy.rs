//! A buffer as a NumPy file.

use std::io::{self, Write};

use cudatrace_trace::event::Dtype;

use super::Buffer;

/// NumPy's code for the elements, and how many of a buffer's bytes make one. It has no bfloat16, which is widened.
fn element(dtype: Option<Dtype>) -> (&'static str, u64) {
    match dtype.map_or("", Dtype::name) {
        "bool" => ("|b1", 1),
        "int8" | "qint8" => ("|i1", 1),
        "int16" => ("<i2", 2),
        "int32" | "qint32" => ("<i4", 4),
        "int64" => ("<i8", 8),
        "uint16" => ("<u2", 2),
        "uint32" => ("<u4", 4),
        "uint64" => ("<u8", 8),
        "half" | "complex32" => ("<f2", 2),
        "bfloat16" => ("<f4", 2),
        "float" => ("<f4", 4),
        "double" => ("<f8", 8),
        "complex64" => ("<c8", 8),
        "complex128" => ("<c16", 16),
        _ => ("|u1", 1),
    }
}

pub fn write_header(out: &mut impl Write, buffer: &Buffer<'_>) -> io::Result<()> {
    let (code, size) = element(buffer.dtype);
    let flat = [buffer.before.bytes / size];
    let shape = buffer.shape.filter(|_| buffer.dtype.and_then(Dtype::element_bytes) == Some(size)).unwrap_or(&flat);
    let extents: String = shape.iter().map(|extent| format!("{extent},")).collect();
    let text = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({extents}), }}");
    // The data begins at a multiple of 64, after ten bytes, the text and a newline.
    let width = (10 + text.len() + 1).next_multiple_of(64) - 11;
    out.write_all(b"\x93NUMPY\x01\x00")?;
    out.write_all(&(width as u16 + 1).to_le_bytes())?;
    writeln!(out, "{text:width$}")
}

pub fn write_chunk(out: &mut impl Write, buffer: &Buffer<'_>, chunk: &[u8]) -> io::Result<()> {
    match buffer.dtype {
        Some(Dtype::BFLOAT16) => {
            out.write_all(&Vec::from_iter(chunk.as_chunks().0.iter().flat_map(|&[low, high]| [0, 0, low, high])))
        }
        _ => out.write_all(chunk),
    }
}
