//! Selects kernels by name, as `--kernel` and `CUDATRACE_KERNEL` do.

use std::fmt;

use super::Names;

/// Shorter text, such as `add`, would match tags by chance; `#add` still does.
const MIN_BARE_TAG: usize = 4;

/// Keeps kernels whose name, symbol or tag contains some text. Spaces are ignored, and `|`
/// separates alternatives.
#[derive(Clone, Debug)]
pub struct Filter {
    alternatives: Vec<String>,
}

impl Filter {
    /// `None` if `text` is blank, which filters nothing.
    pub fn parse(text: &str) -> Option<Filter> {
        let alternatives = text.split('|').map(without_spaces);
        let alternatives: Vec<_> = alternatives.filter(|text| !text.is_empty()).collect();
        (!alternatives.is_empty()).then_some(Filter { alternatives })
    }

    /// Short names match too, so that one can be pasted from a log.
    pub fn matches(&self, symbol: &str, names: &Names) -> bool {
        let tag = format!("#{}", names.tag);
        let untagged = names.short.strip_suffix(&tag).unwrap_or(&names.short);
        let [symbol, full, untagged] = [symbol, &names.full, untagged].map(without_spaces);
        let tagged = format!("{untagged}{tag}");
        self.alternatives.iter().any(|text| {
            let may_hold_tag = text.len() >= MIN_BARE_TAG || text.contains('#');
            let short = if may_hold_tag { &tagged } else { &untagged };
            [&symbol, &full, short].iter().any(|s| s.contains(text))
        })
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.alternatives.join("|"))
    }
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}
