//! Words as they are typed into a shell.

use cudatrace_trace::text::Escaped;

pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@%,=:".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", Escaped(&word.replace('\'', "'\\''"))),
    }
}
