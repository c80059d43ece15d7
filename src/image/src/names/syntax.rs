//! Just enough C++ syntax to take a demangled name apart.

use std::ops::Range;

/// Stands for each byte that an [`Outline`] hides.
const HIDDEN: u8 = b'_';

/// A name with everything inside its brackets blanked out, so that plain searches see only the
/// top level: `f<a, b>(c)` is `f<____>(_)`. Offsets are those of the name.
pub(super) struct Outline<'a> {
    pub text: &'a str,
    pub top: String,
}

impl<'a> Outline<'a> {
    /// `None` if the brackets do not pair up.
    pub fn of(text: &'a str) -> Option<Self> {
        let bytes = text.as_bytes();
        let mut top = Vec::with_capacity(bytes.len());
        let mut awaited = Vec::new();
        loop {
            let rest = &bytes[top.len()..];
            let ordinary = rest.iter().take_while(|&&byte| is_ordinary(byte)).count();
            match awaited.is_empty() {
                true => top.extend_from_slice(&rest[..ordinary]),
                false => top.resize(top.len() + ordinary, HIDDEN),
            }
            let (before, rest) = bytes.split_at(top.len());
            let Some(&byte) = rest.first() else { break };
            if let Some(length) = operator_length(before, rest) {
                top.resize(top.len() + length, HIDDEN);
                continue;
            }
            let outer_depth = awaited.len();
            match byte {
                b'(' => awaited.push(b')'),
                b'[' => awaited.push(b']'),
                b'{' => awaited.push(b'}'),
                // Within other brackets `<` may be a comparison, and need not be understood.
                b'<' if awaited.last().is_none_or(|&last| last == b'>') => awaited.push(b'>'),
                b'>' if awaited.last().is_some_and(|&last| last != b'>') => {}
                b')' | b']' | b'}' | b'>' if awaited.pop() != Some(byte) => return None,
                _ => {}
            }
            let visible = outer_depth.min(awaited.len()) == 0 && byte.is_ascii();
            top.push(if visible { byte } else { HIDDEN });
        }
        let top = String::from_utf8(top).ok()?;
        awaited.is_empty().then_some(Outline { text, top })
    }

    /// The extents of the parts between top-level `separator`s, without surrounding spaces.
    pub fn spans(&self, separator: &str) -> Vec<Range<usize>> {
        let mut next = 0;
        let span = |part: &str| {
            let start = next + part.len() - part.trim_start().len();
            next += part.len() + separator.len();
            start..start + part.trim().len()
        };
        self.top.split(separator).map(span).collect()
    }

    /// The non-empty parts between top-level `separator`s.
    pub fn split(&self, separator: &str) -> Vec<&'a str> {
        let spans = self.spans(separator).into_iter();
        let spans = spans.filter(|span| !span.is_empty());
        spans.map(|span| &self.text[span]).collect()
    }

    /// What the first top-level `open` bracket encloses.
    pub fn inside(&self, open: char) -> Option<&'a str> {
        let start = self.top.find(open)? + 1;
        let length = self.top[start..].find(['>', ')', ']', '}'])?;
        Some(&self.text[start..start + length])
    }
}

/// Whether a byte can be neither a bracket nor the start of an operator that looks like one.
fn is_ordinary(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b':' | b'_' | b' ')
}

/// The length of the operator that starts `rest`, if it is one that looks like a bracket.
fn operator_length(before: &[u8], rest: &[u8]) -> Option<usize> {
    const NAMED: [&str; 14] = ["()", "[]", "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">", ","];
    const INFIX: [&str; 5] = ["<<(", "<=(", "<(", ">=(", "->"];
    let starts_rest = |operator: &&&str| rest.starts_with(operator.as_bytes());
    if let Some(earlier) = before.strip_suffix(b"operator") {
        let in_word = |&byte: &u8| byte.is_ascii_alphanumeric() || byte == b'_';
        let operator = NAMED.iter().find(starts_rest)?;
        (!earlier.last().is_some_and(in_word)).then_some(operator.len())
    } else if before.ends_with(b")") && !before.ends_with(b"operator()") {
        // The demangler puts the operands of an expression in parentheses.
        Some(INFIX.iter().find(starts_rest)?.trim_end_matches('(').len())
    } else {
        None
    }
}

/// The type without its top-level `const`, `volatile` and `restrict`.
pub(super) fn unqualified(mut name: &str) -> &str {
    loop {
        name = name.trim();
        let shorter = ["const", "volatile", "restrict", "__restrict__"].iter().find_map(|word| {
            let before = name.strip_suffix(word).filter(|s| s.ends_with([' ', '*']));
            before.or_else(|| name.strip_prefix(word).filter(|s| s.starts_with(' ')))
        });
        match shorter {
            Some(shorter) => name = shorter,
            None => return name,
        }
    }
}
