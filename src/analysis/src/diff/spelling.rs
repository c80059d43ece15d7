//! Counts, lists and long names as people read them.

use std::fmt::{self, Write};

use cudatrace_trace::text::Escaped;

use super::caveats::Caveat;

/// With its `#`.
const TAG_LEN: usize = 7;
/// Names that start with less than this in common are both spelled out.
const LEAST_PREFIX: usize = 8;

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
    let runs = ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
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
    let tail = TAG_LEN.min(width / 2);
    let head = width - tail - 1;
    chars[..head].iter().chain(&['…']).chain(&chars[chars.len() - tail..]).collect()
}

/// `old -> new` in about `width`, with what the two share written once: `add<{float -> half}, 4>`.
pub fn renamed(old: &str, new: &str, width: usize) -> String {
    let [a, b] = [old, new].map(|name| {
        let untagged = name.rsplit_once('#').map_or(name, |(name, _)| name);
        Vec::from_iter(untagged.split_inclusive(|c: char| !c.is_alphanumeric()))
    });
    let head = a.iter().zip(&b).take_while(|(a, b)| a == b).count();
    let ends = a[head..].iter().rev().zip(b[head..].iter().rev());
    let tail = ends.take_while(|(a, b)| a == b).count();
    let (prefix, suffix) = (a[..head].concat(), a[a.len() - tail..].concat());
    let [from, to] = [&a, &b].map(|words| words[head..words.len() - tail].concat());
    // Each word has kept the mark that ended it, which belongs outside the braces.
    let marks = from.chars().rev().zip(to.chars().rev());
    let marks = marks.take_while(|(a, b)| a == b && a.is_ascii() && !a.is_alphanumeric()).count();
    let (from, marks, to) = (&from[..from.len() - marks], &from[from.len() - marks..], &to[..to.len() - marks]);
    if prefix.len() < LEAST_PREFIX || from == to {
        return format!("{} -> {}", clipped(old, width / 2), clipped(new, width / 2));
    }
    let [from, to] = [from, to].map(|part| clipped(part, width / 3));
    let suffix = clipped(&format!("{marks}{suffix}"), width / 4);
    format!("{}{{{from} -> {to}}}{suffix}", clipped(&prefix, width / 2))
}

pub fn write_caveats(out: &mut String, caveats: &[Caveat]) -> fmt::Result {
    caveats.iter().try_for_each(|caveat| {
        let label = if caveat.is_blocking { "Warning" } else { "Note" };
        writeln!(out, "{label}: {}.", Escaped(&caveat.text))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_counts_are_brief() {
        assert_eq!(rank_list(&[0, 1, 2, 4, 6, 7]), "ranks 0-2,4,6-7");
        assert_eq!(renamed("transpose<float, 4>#ab", "transpose<half, 4>#cd", 80), "transpose<{float -> half}, 4>");
        assert_eq!(renamed("transpose<…#ab", "transpose<…#cd", 80), "transpose<…#ab -> transpose<…#cd");
        assert_eq!(counted(1_002_030, "launch"), "1,002,030 launches");
        assert_eq!(clipped("abcdefghijklmnop", 9), "abcd…mnop");
    }
}
