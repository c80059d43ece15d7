//! Fitting text to a width, which is in a terminal's columns: a character takes none, one or two.

use std::borrow::Cow;

use cudatrace_trace::text::Escaped;
use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthChar;

/// The width of a kernel name's tag, with its `#`.
const TAG_WIDTH: usize = 7;
/// Names that start with less than this in common are both spelled out.
const LEAST_PREFIX: usize = 8;
/// Broken over lines narrower than this, a name could no longer be read, so it overhangs instead.
const NARROWEST_BROKEN_WORD: usize = 36;

pub fn width(text: &str) -> usize {
    text.chars().map(char_width).sum()
}

fn char_width(c: char) -> usize {
    c.width().unwrap_or(0)
}

/// The length in bytes of as many of `chars` as fit in `room`.
fn fitting_len(chars: impl Iterator<Item = char>, room: usize) -> usize {
    let mut used = 0;
    let fitting = chars.take_while(|&c| {
        used += char_width(c);
        used <= room
    });
    fitting.map(char::len_utf8).sum()
}

/// As much of the start as fits in `room`.
pub fn head(text: &str, room: usize) -> &str {
    &text[..fitting_len(text.chars(), room)]
}

fn tail(text: &str, room: usize) -> &str {
    &text[text.len() - fitting_len(text.chars().rev(), room)..]
}

/// Text that is too wide for `room` loses its middle, and keeps up to `head_room` of its start.
pub fn elided(text: &str, room: usize, head_room: usize) -> String {
    if width(text) <= room {
        return text.to_owned();
    }
    format!("{}…{}", head(text, head_room), tail(text, room.saturating_sub(head_room + 1)))
}

/// A traced program's text, escaped and cut to `room`. The end stays, since a name's tag is there.
pub fn clipped(text: &str, room: usize) -> String {
    elided(&Escaped(text).to_string(), room, room.saturating_sub(TAG_WIDTH.min(room / 2) + 1))
}

/// Breaks lines at spaces only, since flags and kernels' names hold hyphens. `None` is no limit.
pub fn wrapped(text: &str, room: Option<usize>) -> Vec<Cow<'_, str>> {
    let Some(room) = room else { return vec![text.into()] };
    let options = Options::new(room).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options.break_words(room >= NARROWEST_BROKEN_WORD))
}

/// `old -> new` in about `room`, with what the two share written once: `add<{float -> half}, 4>`.
pub fn renamed(old: &str, new: &str, room: usize) -> String {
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
    if width(&prefix) < LEAST_PREFIX || from == to {
        return format!("{} -> {}", clipped(old, room / 2), clipped(new, room / 2));
    }
    let [from, to] = [from, to].map(|part| clipped(part, room / 3));
    let suffix = clipped(&format!("{marks}{suffix}"), room / 4);
    format!("{}{{{from} -> {to}}}{suffix}", clipped(&prefix, room / 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_keep_their_ends() {
        assert_eq!(renamed("transpose<float, 4>#ab", "transpose<half, 4>#cd", 80), "transpose<{float -> half}, 4>");
        assert_eq!(renamed("transpose<…#ab", "transpose<…#cd", 80), "transpose<…#ab -> transpose<…#cd");
        assert_eq!(clipped("abcdefghijklmnop", 9), "abcd…mnop");
    }

    #[test]
    fn widths_are_in_columns() {
        assert_eq!(clipped("前向传播和反向传播", 9), "前向…传播");
        assert_eq!(clipped("étape déjà", 10), "étape déjà");
        assert_eq!(wrapped("前向 传播 --since start-up", Some(9)), ["前向 传播", "--since", "start-up"]);
        assert_eq!(wrapped("前向 传播", Some(8)), ["前向", "传播"]);
    }
}
