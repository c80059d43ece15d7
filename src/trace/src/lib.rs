//! Trace events; their binary format, written and read; their text and JSON forms.
//!
//! To read a trace, open it with [`read::Trace::open`] and walk each process's [`read::Events`].
#![forbid(unsafe_code)]

pub mod event;
pub mod format;
pub mod json;
pub mod launcher;
pub mod read;
pub mod settings;
pub mod status;
pub mod text;
pub mod write;

pub use cudatrace_image::names;

// A live line is written on the launching thread, where `write!` would cost more than the rest of
// the hook.
fn push_int(out: &mut String, value: impl itoa::Integer) {
    out.push_str(itoa::Buffer::new().format(value));
}

fn push_hex(out: &mut String, bytes: &[u8]) {
    hex_simd::encode_append(bytes, out, hex_simd::AsciiCase::Lower);
}

fn push_address(out: &mut String, address: u64) {
    use hex_simd::AsOut;
    let mut buffer = [0; 16];
    let digits =
        hex_simd::encode_as_str(&address.to_be_bytes(), buffer.as_mut_slice().as_out(), hex_simd::AsciiCase::Lower);
    out.push_str("0x");
    out.push_str(&digits[(address | 1).leading_zeros() as usize / 4..]);
}

/// The shortest digits that read back as the same number, which must be finite.
fn push_float(out: &mut String, value: impl ryu::Float) {
    let mut buffer = ryu::Buffer::new();
    let digits = buffer.format_finite(value);
    // `-0` would be read as the integer zero.
    out.push_str(digits.strip_suffix(".0").filter(|whole| *whole != "-0").unwrap_or(digits));
}
