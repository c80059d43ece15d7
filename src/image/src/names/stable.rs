//! Takes nvcc's per-build identifiers out of symbols.
//!
//! nvcc keeps file-local names apart with a module id, `_<hash>_<length>_<file>_<hash>`, whose
//! hashes change with the source's path.

use std::ops::Range;

/// What precedes the module id in an anonymous namespace's name.
const ANONYMOUS: &str = "_GLOBAL__N_";
/// What precedes it in the namespace that nvcc invents around `static` device entities.
const INTERNAL: &str = "_INTERNAL";

/// A kernel's identity across rebuilds in other folders: its symbol without nvcc's per-build
/// hashes. The source file's name stays, so anonymous kernels of two files still differ.
pub fn stable_symbol(symbol: &str) -> String {
    let mut stable = without_static_prefix(symbol).to_owned();
    for marker in [ANONYMOUS, INTERNAL] {
        stable = replace_namespaces(&stable, marker, |file| format!("{marker}_{file}"));
    }
    stable
}

/// The symbol to demangle: nvcc's invented namespaces become ordinary anonymous ones.
pub(super) fn portable_symbol(symbol: &str) -> String {
    replace_namespaces(without_static_prefix(symbol), INTERNAL, |_| format!("{ANONYMOUS}1"))
}

/// Drops the `__nv_static_<length>_<module id>_` that separate compilation puts before local kernels.
pub(super) fn without_static_prefix(symbol: &str) -> &str {
    let inner = || {
        let (length, rest) = symbol.strip_prefix("__nv_static_")?.split_once('_')?;
        let inner = rest.get(length.parse().ok()?..)?.strip_prefix('_')?;
        (!inner.is_empty()).then_some(inner)
    };
    inner().unwrap_or(symbol)
}

/// Renames each namespace `<marker><module id>` to `rename(file)`, keeping the mangling valid.
fn replace_namespaces(symbol: &str, marker: &str, rename: impl Fn(&str) -> String) -> String {
    let mut out = String::with_capacity(symbol.len());
    let mut copied = 0;
    for (at, _) in symbol.match_indices(marker) {
        if let Some((span, file)) = namespace_at(symbol, at, marker)
            && span.start >= copied
        {
            let name = rename(file);
            out += &symbol[copied..span.start];
            out += &format!("{}{name}", name.len());
            copied = span.end;
        }
    }
    out + &symbol[copied..]
}

/// The extent, length prefix included, and the file of the namespace whose marker is at `at`.
fn namespace_at<'a>(symbol: &'a str, at: usize, marker: &str) -> Option<(Range<usize>, &'a str)> {
    // The identifier before may itself end in digits, so take the shortest length that fits.
    [2, 3].into_iter().find_map(|digits| {
        let start = at.checked_sub(digits)?;
        let end = at + symbol.get(start..at)?.parse::<usize>().ok()?;
        let id = symbol.get(at + marker.len()..end)?.strip_prefix('_')?;
        let (_hash, rest) = id.split_once('_')?;
        let (length, rest) = rest.split_once('_')?;
        Some((start..end, rest.get(..length.parse().ok()?)?))
    })
}
