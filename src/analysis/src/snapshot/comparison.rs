//! How what a rerun left in one buffer differs from what the original did.

use cudatrace_trace::event::Dtype;
use serde::Serialize;

use super::element;
use crate::fmt::{counted, number};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    /// Whether it counts elements of a known type, or else bytes.
    #[serde(skip)]
    is_typed: bool,
    pub compared: u64,
    pub different: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest: Option<Difference>,
}

/// JSON has null for what is not finite.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Difference {
    pub index: u64,
    pub original: f64,
    pub rerun: f64,
}

impl Difference {
    /// A number against NaN outweighs any two numbers.
    fn size(self) -> f64 {
        match (self.original - self.rerun).abs() {
            _ if self.original.is_nan() && self.rerun.is_nan() => 0.0,
            size if size.is_nan() => f64::INFINITY,
            size => size,
        }
    }
}

impl Comparison {
    /// Takes the next whole elements of both.
    pub fn add(&mut self, dtype: Option<Dtype>, original: &[u8], rerun: &[u8]) {
        let typed = dtype.and_then(|dtype| dtype.component().element_bytes().zip(element::reader(dtype)));
        let (size, start) = (typed.map_or(1, |(size, _)| size as usize), self.compared);
        (self.is_typed, self.compared) = (typed.is_some(), start + (original.len() / size) as u64);
        if original == rerun {
            return;
        }
        let pairs = (start..).zip(original.chunks_exact(size).zip(rerun.chunks_exact(size)));
        for (index, (original, rerun)) in pairs.filter(|(_, (original, rerun))| original != rerun) {
            (self.different, self.first) = (self.different + 1, self.first.or(Some(index)));
            let own = typed.map(|(_, read)| Difference { index, original: read(original), rerun: read(rerun) });
            self.largest = self.largest.filter(|known| own.is_none_or(|own| known.size() >= own.size())).or(own);
        }
    }

    pub fn in_words(&self) -> String {
        let Some(first) = self.first else { return "same".to_owned() };
        let all = counted(self.compared, if self.is_typed { "element" } else { "byte" });
        let largest = self.largest.map(|it| {
            let [original, rerun] = [it.original, it.rerun].map(|value| match value as f32 {
                short if f64::from(short) == value => format!("{short:?}"),
                _ => format!("{value:?}"),
            });
            let (size, index) = (it.size(), number(it.index));
            format!("; the largest difference is {size:.3e}, at {index}: {rerun} where the original had {original}")
        });
        format!(
            "{} of {all} differ, the first at {}{}",
            number(self.different),
            number(first),
            largest.unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(values: &[f32]) -> Vec<u8> {
        values.iter().flat_map(|it| it.to_le_bytes()).collect()
    }

    #[test]
    fn the_largest_difference_is_found_across_chunks() {
        let mut found = Comparison::default();
        found.add(Some(Dtype::FLOAT), &floats(&[1.0, 2.0]), &floats(&[1.0, 2.5]));
        found.add(Some(Dtype::FLOAT), &floats(&[3.0, 4.0, 5.0]), &floats(&[3.0, -4.0, 5.25]));
        let expected = "3 of 5 elements differ, the first at 1; the largest difference is 8.000e0, at 3: -4.0 where the original had 4.0";
        assert_eq!(found.in_words(), expected);
        found.add(Some(Dtype::FLOAT), &floats(&[1.0]), &floats(&[f32::NAN]));
        assert!(found.in_words().ends_with("at 5: NaN where the original had 1.0"), "{}", found.in_words());
    }

    #[test]
    fn signed_integers_keep_their_sign_and_unknown_types_are_bytes() {
        let (mut typed, mut untyped) = <(Comparison, Comparison)>::default();
        typed.add(Dtype::named("int16"), &[0xff, 0xff], &[1, 0]);
        assert_eq!(typed.largest.map(|it| (it.original, it.rerun)), Some((-1.0, 1.0)));
        untyped.add(None, &[1, 2, 3], &[1, 2, 4]);
        assert_eq!(untyped.in_words(), "1 of 3 bytes differ, the first at 2");
    }
}
