//! Counts, shares, times and lists.

use cudatrace_trace::event::Dim3;
use cudatrace_trace::text::{Bytes, Duration};

/// `1,234,567`
pub fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// `1 launch`, `2 launches`
pub fn counted(count: u64, noun: &str) -> String {
    let plural = match noun.strip_suffix('y') {
        _ if count == 1 => noun.to_owned(),
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if noun.ends_with("ch") || noun.ends_with('s') => format!("{noun}es"),
        _ => format!("{noun}s"),
    };
    format!("{} {plural}", number(count))
}

/// `7 kernels`, or `22 kernels with 7 names` where some were compiled more than once.
pub fn kernel_count(kernels: usize, names: usize) -> String {
    let count = counted(kernels as u64, "kernel");
    if names < kernels { format!("{count} with {}", counted(names as u64, "name")) } else { count }
}

/// `a, b and c`
pub fn listed(items: &[impl AsRef<str>]) -> String {
    match &Vec::from_iter(items.iter().map(AsRef::as_ref))[..] {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        few => few.concat(),
    }
}

/// Never rounds something to nothing, or a part to the whole.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        value if value > 0.0 && value < 1.0 => "<1%".into(),
        value if value > 99.0 && value < 100.0 => ">99%".into(),
        value => format!("{value:.0}%"),
    }
}

pub fn time(ns: f64) -> Duration {
    Duration(ns.round() as u64)
}

/// The time of one among `count`.
pub fn mean_time(total_ns: u64, count: u64) -> Duration {
    time(total_ns as f64 / count.max(1) as f64)
}

/// The change from one time to another: `+1.20 ms`.
pub fn signed_time(from_ns: u64, to_ns: u64) -> String {
    format!("{}{}", if to_ns < from_ns { '-' } else { '+' }, Duration(from_ns.abs_diff(to_ns)))
}

/// `2.00 ms -> 3.00 ms (+1.00 ms, +50.0%)`
pub fn growth(from_ns: u64, to_ns: u64) -> String {
    let percent = 100.0 * (to_ns as f64 - from_ns as f64) / from_ns.max(1) as f64;
    format!("{} -> {} ({}, {percent:+.1}%)", Duration(from_ns), Duration(to_ns), signed_time(from_ns, to_ns))
}

/// A size that is to be compared with another, which rounding could make read the same.
pub fn exact_bytes(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 if bytes.is_multiple_of(1024) => Bytes(bytes).to_string(),
        _ => format!("{bytes} B"),
    }
}

/// A block's or thread's index, without the axes that are 0 at its end: `3`, `(3,1)`.
pub fn index3(index: Dim3) -> String {
    match index {
        [x, 0, 0] => x.to_string(),
        [x, y, 0] => format!("({x},{y})"),
        [x, y, z] => format!("({x},{y},{z})"),
    }
}

/// `rank 3`, `ranks 0-2,4`, from ranks in rising order.
pub fn rank_list(ranks: &[u32]) -> String {
    let runs = ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let plural = if ranks.len() == 1 { "" } else { "s" };
    format!("rank{plural} {}", runs.collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_counts_are_brief() {
        assert_eq!(rank_list(&[0, 1, 2, 4, 6, 7]), "ranks 0-2,4,6-7");
        assert_eq!(counted(1_002_030, "launch"), "1,002,030 launches");
        let plurals = ["copy", "replay", "graph", "process"].map(|noun| counted(2, noun));
        assert_eq!(plurals, ["2 copies", "2 replays", "2 graphs", "2 processes"]);
    }
}
