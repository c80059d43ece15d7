//! Quantities as people read them.

use std::fmt::{self, Display};

use crate::digits::push_int;
use crate::event::Dim3;

/// A time since the process began: `+2.104000s`.
#[derive(Clone, Copy, Debug)]
pub struct Elapsed(pub u64);

impl Elapsed {
    pub(super) fn push_to(self, out: &mut String) {
        out.push('+');
        push_int(out, self.0 / 1_000_000_000);
        out.push('.');
        // The leading 1 keeps the zeros.
        out.push_str(&itoa::Buffer::new().format(1_000_000 + self.0 / 1000 % 1_000_000)[1..]);
        out.push('s');
    }
}

impl Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.push_to(&mut text);
        f.pad(&text)
    }
}

/// A grid or block without its trailing ones: `256`, `(16,16)`.
#[derive(Clone, Copy, Debug)]
pub struct Dims(pub Dim3);

impl Dims {
    pub(super) fn push_to(self, out: &mut String) {
        let shown = match self.0 {
            [x, 1, 1] => return push_int(out, x),
            [_, _, 1] => &self.0[..2],
            _ => &self.0[..],
        };
        for (at, &extent) in shown.iter().enumerate() {
            out.push(if at == 0 { '(' } else { ',' });
            push_int(out, extent);
        }
        out.push(')');
    }
}

impl Display for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.push_to(&mut text);
        f.pad(&text)
    }
}

/// Nanoseconds to three digits: `840 ns`, `12.3 us`, `1.50 s`.
#[derive(Clone, Copy, Debug)]
pub struct Duration(pub u64);

impl Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, unit) = match self.0 {
            0..1_000 => return f.pad(&format!("{} ns", self.0)),
            1_000..999_500 => (1e3, "us"),
            999_500..999_500_000 => (1e6, "ms"),
            _ => (1e9, "s"),
        };
        let value = self.0 as f64 / scale;
        let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

/// A size: `512 B`, `4 MiB`, `1.5 GiB`.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let scale = 1u64 << (10 * power);
        let decimals = usize::from(!self.0.is_multiple_of(scale));
        f.pad(&format!("{:.decimals$} {}", self.0 as f64 / scale as f64, UNITS[power]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_at_a_glance() {
        assert_eq!(Elapsed(2_000_412_999).to_string(), "+2.000412s");
        assert_eq!(Dims([4, 1, 2]).to_string(), "(4,1,2)");
        assert_eq!(Duration(999_999).to_string(), "1.00 ms");
        assert_eq!(Duration(12_345).to_string(), "12.3 us");
        assert_eq!(Bytes(4 << 20).to_string(), "4 MiB");
        assert_eq!(Bytes(1536).to_string(), "1.5 KiB");
    }
}
