//! Counts, lists and long names as people read them.

use std::fmt::{self, Write};

use cudatrace_trace::text::Escaped;

use super::caveats::Caveat;

/// `1,048,576`
pub fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// `1 launch`, `2 launches`
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with(['h', 's']) => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(count))
}

/// `rank 3`, `ranks 0-2,4`, from ranks in rising order.
pub fn rank_list(ranks: &[u32]) -> String {
    let runs = ranks
        .chunk_by(|a, b| a.checked_add(1) == Some(*b))
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    let plural = if ranks.len() == 1 { "" } else { "s" };
    format!("rank{plural} {}", runs.collect::<Vec<_>>().join(","))
}

/// A traced program's text, escaped and cut to `width`. The end stays, since a name's tag is there.
pub fn clipped(text: &str, width: usize) -> String {
    let chars: Vec<char> = Escaped(text).to_string().chars().collect();
    if chars.len() <= width {
        return String::from_iter(chars);
    }
    let (head, tail) = (width / 3, width - width / 3 - 1);
    chars[..head]
        .iter()
        .chain(&['…'])
        .chain(&chars[chars.len() - tail..])
        .collect()
}

pub fn write_caveats(out: &mut String, caveats: &[Caveat]) -> fmt::Result {
    caveats.iter().try_for_each(|caveat| {
        let label = if caveat.is_blocking {
            "Warning"
        } else {
            "Note"
        };
        writeln!(out, "{label}: {}.", Escaped(&caveat.text))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_counts_are_brief() {
        assert_eq!(rank_list(&[0, 1, 2, 4, 6, 7]), "ranks 0-2,4,6-7");
        assert_eq!(counted(1_002_030, "launch"), "1,002,030 launches");
        assert_eq!(clipped("abcdefghijklmnop", 9), "abc…lmnop");
    }
}
