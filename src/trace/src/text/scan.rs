//! What a scan found in one buffer.

use std::fmt;

use super::Bytes;
use crate::event::{Buffer, Contents, Counts, Dtype};

/// `half, 256 KiB at 0x7f00: changed; 41 Inf (none before); hash 00c0ffee00c0ffee`
pub struct ScannedBuffer<'a>(pub &'a Buffer);

impl fmt::Display for ScannedBuffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffer = self.0;
        let dtype = buffer.dtype.map_or("type unknown", Dtype::name);
        write!(f, "{dtype}, {} at {:#x}: ", Bytes(buffer.bytes), buffer.address)?;
        let Some(last) = buffer.after.or(buffer.before) else {
            return write!(f, "not scanned ({})", buffer.skipped.map_or("no result", |why| why.in_words()));
        };
        f.write_str(match (buffer.before, buffer.after) {
            (None, _) if buffer.new => "filled",
            (None, _) => "copied",
            (_, None) => "not scanned after the launch",
            _ if buffer.read_only => "only read",
            _ if buffer.is_changed() => "changed",
            _ => "unchanged",
        })?;
        if buffer.dtype.is_none_or(Dtype::is_floating) {
            write!(f, "; {}", Held(last))?;
        }
        let before = buffer.before.filter(|_| buffer.is_changed());
        if let Some(before) = before.filter(|it| buffer.dtype.is_some() && it.counts != last.counts) {
            write!(f, " ({}: {})", if buffer.new { "as stale bytes before" } else { "before" }, Held(before))?;
        }
        write!(f, "; hash ")?;
        before.iter().try_for_each(|before| write!(f, "{:016x} -> ", before.hash))?;
        write!(f, "{:016x}", last.hash)
    }
}

struct Held(Contents);

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(readings) = self.0.readings else { return self.0.counts.fmt(f) };
        let all = Dtype::READINGS.into_iter().filter_map(|dtype| Some((dtype, readings.of(dtype)?)));
        let odd = all.filter(|(_, counts)| *counts != Counts::default());
        let odd = Vec::from_iter(odd.map(|(dtype, counts)| format!("{counts} if {}", dtype.name())));
        if odd.is_empty() { f.write_str("finite as any type") } else { f.write_str(&odd.join(", ")) }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.nan, self.inf) {
            (0, 0) => f.write_str("finite"),
            (nan, 0) => write!(f, "{nan} NaN"),
            (0, inf) => write!(f, "{inf} Inf"),
            (nan, inf) => write!(f, "{nan} NaN and {inf} Inf"),
        }
    }
}
