//! Which launches `--snapshot` asks for.

use crate::names::Filter;
use crate::settings::Expected;

#[derive(Clone, Debug)]
pub enum Wanted {
    /// With the kernel that it is expected to be of.
    Id(u64, Option<Filter>),
    /// That launch, from 1, among those of the kernels that match.
    Nth(Filter, u64),
    /// The first launch of every kernel.
    Each,
}

impl Wanted {
    /// Commas separate several, but not inside the brackets of a kernel's name.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, Expected> {
        let mut depth = 0_i32;
        let parts = text.split(|it: char| {
            depth += i32::from("<([".contains(it)) - i32::from(">)]".contains(it));
            it == ',' && depth <= 0
        });
        let all = Option::from_iter(parts.map(str::trim).filter(|part| !part.is_empty()).map(Self::parse));
        all.filter(|all: &Vec<_>| !all.is_empty())
            .ok_or(Expected("a launch's id from 1, a part of a kernel's name with @N for its Nth launch, or each"))
    }

    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.trim().parse::<u64>().ok();
        let (id, kernel) = text.split_once(':').map_or((text, None), |(id, kernel)| (id, Some(kernel)));
        // The log prints an id with `#`, and a kernel's tag too, which has six digits.
        let is_tag = id.strip_prefix('#').is_some_and(|digits| digits.len() == 6 && digits.starts_with('0'));
        if let Some(id) = number(id.trim_start_matches('#')).filter(|_| !is_tag) {
            return (id > 0).then(|| Self::Id(id, kernel.and_then(Filter::parse)));
        } else if text.eq_ignore_ascii_case("each") {
            return Some(Self::Each);
        }
        let (name, nth) = text.rsplit_once('@').map_or((text, Some(1)), |(name, nth)| (name, number(nth)));
        Some(Self::Nth(Filter::parse(name)?, nth.filter(|&nth| nth > 0)?))
    }
}

/// As it is typed.
impl std::fmt::Display for Wanted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Id(id, None) => write!(f, "{id}"),
            Self::Id(id, Some(kernel)) => write!(f, "{id}:{kernel}"),
            Self::Nth(kernel, nth) => write!(f, "{kernel}@{nth}"),
            Self::Each => f.write_str("each"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Option<String> {
        Some(Vec::from_iter(Wanted::parse_list(text).ok()?.iter().map(Wanted::to_string)).join(" "))
    }

    #[test]
    fn launches_are_asked_for_as_people_type_them() {
        let cases = [
            (" #12, 13 ,", "12 13"),
            ("12:softmax,EACH", "12:softmax each"),
            ("add<float, 4>@ 3,ns::scale", "add<float,4>@3 ns::scale@1"),
            ("#012345,#e5bd52@2", "#012345@1 #e5bd52@2"),
        ];
        cases.into_iter().for_each(|(text, expected)| assert_eq!(parsed(text).as_deref(), Some(expected)));
        ["", ",", "0", "scale@0", "scale@x", "@3"]
            .into_iter()
            .for_each(|text| assert_eq!(parsed(text), None, "{text}"));
    }
}
