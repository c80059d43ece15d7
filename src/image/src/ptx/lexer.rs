//! Splits PTX into tokens.

use memchr::{memchr, memchr2, memmem};

use crate::Error;

/// Yields words, directives with their dot, and single characters. Skips comments and strings.
#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a [u8],
}

pub fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let rest = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        Lexer { rest }
    }

    /// Takes the next token if it is `token`.
    pub fn eat(&mut self, token: &str) -> bool {
        let mut ahead = self.clone();
        let found = ahead.next() == Some(token.as_bytes());
        if found {
            *self = ahead;
        }
        found
    }

    /// Takes an integer, in any of C's notations.
    pub fn number(&mut self) -> Option<u32> {
        let token = str::from_utf8(self.next()?).ok()?.trim_end_matches('U');
        let (digits, radix) = match token.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&token[2..], 16),
            [b'0', b'b' | b'B', ..] => (&token[2..], 2),
            [b'0', ..] => (token, 8),
            _ => (token, 10),
        };
        u32::from_str_radix(digits, radix).ok()
    }

    /// Moves past the next use of the directive that `finder` looks for; false if there is none.
    ///
    /// Nearly all of a text is function bodies, which this crosses without tokenising them.
    pub fn skip_past(&mut self, finder: &memmem::Finder) -> bool {
        'search: while let Some(at) = finder.find(self.rest) {
            let hit = &self.rest[at..];
            while let Some(opener) = memchr2(b'/', b'"', &self.rest[..self.rest.len() - hit.len()]) {
                self.rest = &self.rest[opener..];
                self.rest = &self.rest[ignored_length(self.rest).max(1)..];
                if self.rest.len() < hit.len() {
                    continue 'search;
                }
            }
            self.rest = &hit[finder.needle().len()..];
            if !self.rest.first().copied().is_some_and(is_word_byte) {
                return true;
            }
        }
        false
    }
}

/// The length of the comment or string that `text` starts with, or 0.
fn ignored_length(text: &[u8]) -> usize {
    let length = match text {
        [b'/', b'/', ..] => memchr(b'\n', text),
        [b'/', b'*', rest @ ..] => memmem::find(rest, b"*/").map(|at| at + 4),
        [b'"', rest @ ..] => memchr2(b'"', b'\n', rest).map(|at| at + 2),
        _ => Some(0),
    };
    length.unwrap_or(text.len())
}

impl<'a> Iterator for Lexer<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            match ignored_length(self.rest) {
                0 => break,
                length => self.rest = &self.rest[length..],
            }
        }
        let (&first, tail) = self.rest.split_first()?;
        let mut length = 1;
        if first == b'.' || is_word_byte(first) {
            length += tail.iter().take_while(|&&byte| is_word_byte(byte)).count();
        }
        let (token, rest) = self.rest.split_at(length);
        self.rest = rest;
        Some(token)
    }
}

pub fn damaged(why: &str) -> Error {
    Error::damaged("PTX", why)
}
