//! Numbers as text. A live line is written on the launching thread, where `write!` would cost more
//! than the rest of the hook.

pub fn push_int(out: &mut String, value: impl itoa::Integer) {
    out.push_str(itoa::Buffer::new().format(value));
}

pub fn push_hex(out: &mut String, bytes: &[u8]) {
    hex_simd::encode_append(bytes, out, hex_simd::AsciiCase::Lower);
}

pub fn push_address(out: &mut String, address: u64) {
    use hex_simd::AsOut;
    let mut buffer = [0; 16];
    let digits =
        hex_simd::encode_as_str(&address.to_be_bytes(), buffer.as_mut_slice().as_out(), hex_simd::AsciiCase::Lower);
    out.push_str("0x");
    out.push_str(&digits[(address | 1).leading_zeros() as usize / 4..]);
}

/// The shortest digits that read back as the same number, which must be finite.
pub fn push_float(out: &mut String, value: impl ryu::Float) {
    let mut buffer = ryu::Buffer::new();
    let digits = buffer.format_finite(value);
    // `-0` would be read as the integer zero.
    out.push_str(digits.strip_suffix(".0").filter(|whole| *whole != "-0").unwrap_or(digits));
}

pub fn non_finite(value: f64) -> &'static str {
    match value {
        f64::INFINITY => "inf",
        f64::NEG_INFINITY => "-inf",
        _ => "nan",
    }
}
