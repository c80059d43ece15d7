//! Keeps a traced program's text from steering the terminal or forging a line.

use std::fmt::{self, Display, Write};

/// Displays text with control and direction characters spelled out.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a str);

impl Escaped<'_> {
    fn is_plain(&self) -> bool {
        // Without a short circuit the loop vectorises.
        self.0.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte))
    }

    pub(crate) fn push_to(&self, out: &mut String) {
        if self.is_plain() {
            return out.push_str(self.0);
        }
        for c in self.0.chars() {
            let reorders = matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders {
                let _ = write!(out, "{}", c.escape_default());
            } else {
                out.push(c);
            }
        }
    }
}

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::with_capacity(self.0.len());
        self.push_to(&mut text);
        f.pad(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::Escaped;

    #[test]
    fn controls_are_spelled_out_and_letters_kept() {
        assert_eq!(Escaped("a\n\x1b[2Jé\u{9b}\u{202e}").to_string(), "a\\n\\u{1b}[2Jé\\u{9b}\\u{202e}");
    }
}
