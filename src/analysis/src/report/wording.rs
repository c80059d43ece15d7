//! Numbers and things as the report words them.

use cudatrace_trace::text::{Dims, Duration};

use super::Dimensions;

/// `1,234,567`
pub(crate) fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// `1 launch`, `2 launches`
pub(crate) fn counted(count: u64, noun: &str) -> String {
    let plural = match noun.strip_suffix('y') {
        _ if count == 1 => noun.to_owned(),
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if noun.ends_with("ch") || noun.ends_with('s') => format!("{noun}es"),
        _ => format!("{noun}s"),
    };
    format!("{} {plural}", number(count))
}

/// Never rounds something to nothing, or a part to the whole.
pub(super) fn percent(share: f64) -> String {
    match share * 100.0 {
        value if value > 0.0 && value < 1.0 => "<1%".into(),
        value if value > 99.0 && value < 100.0 => ">99%".into(),
        value => format!("{value:.0}%"),
    }
}

pub(super) fn time(ns: f64) -> Duration {
    Duration(ns.round() as u64)
}

/// The time of one among `count`.
pub(super) fn each(total_ns: u64, count: u64) -> Duration {
    time(total_ns as f64 / count.max(1) as f64)
}

pub(super) fn process(rank: Option<u32>, pid: u32) -> String {
    match rank {
        Some(rank) => format!("rank {rank}"),
        None => format!("pid {pid}"),
    }
}

/// `<<<(64,64), 256, 4096>>>`
pub(super) fn shape(shape: Dimensions) -> String {
    let (grid, block) = (Dims(shape.grid), Dims(shape.block));
    match shape.shared_bytes {
        0 => format!("<<<{grid}, {block}>>>"),
        shared => format!("<<<{grid}, {block}, {shared}>>>"),
    }
}
