//! The flags that narrowed a trace, so that an answer about a part is not taken for one about the whole.

use std::ops::RangeInclusive;

use cudatrace_trace::read::Selection;
use cudatrace_trace::text::Escaped;

/// `--since 2.5s --range 'serve'`, escaped; `None` if nothing was left out.
pub fn narrowing(selection: &Selection) -> Option<String> {
    let seconds = |ns: u64| format!("{}s", ns as f64 / 1e9);
    let quoted = |text: &str| format!("'{}'", Escaped(text));
    let flags = [
        ("pid", spans(&selection.pids)),
        ("rank", spans(&selection.ranks)),
        ("stream", spans(&selection.streams)),
        ("kernel", selection.kernel.as_ref().map(|filter| quoted(&filter.to_string()))),
        ("since", selection.since_ns.map(seconds)),
        ("until", selection.until_ns.map(seconds)),
        ("range", selection.range.as_deref().map(quoted)),
    ];
    let given: Vec<String> =
        flags.into_iter().filter_map(|(name, value)| Some(format!("--{name} {}", value?))).collect();
    (!given.is_empty()).then(|| given.join(" "))
}

fn spans(spans: &[RangeInclusive<u32>]) -> Option<String> {
    let spell = |span: &RangeInclusive<u32>| match (span.start(), span.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    (!spans.is_empty()).then(|| Vec::from_iter(spans.iter().map(spell)).join(","))
}
