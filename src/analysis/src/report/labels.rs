//! Fits rows' names into a width while keeping them apart.

use std::collections::HashMap;

use cudatrace_trace::text::Escaped;

use super::schema::{Dimensions, Label, Row};
use crate::fmt::{self, elided};

/// One escaped label a row, of at most `width` columns, and unique among rows of one shape.
pub(super) fn fit(rows: &[Row], width: usize, by_shape: bool) -> Vec<String> {
    let mut labels: Vec<String> = rows.iter().map(|row| cut(&row.label, "", false, width)).collect();
    // Each round adds more to the labels that still clash.
    for round in 0..3 {
        let mut places: HashMap<(String, Option<Dimensions>), Vec<usize>> = HashMap::new();
        for (at, (label, row)) in labels.iter().zip(rows).enumerate() {
            let key = (label.clone(), row.shape.filter(|_| by_shape));
            places.entry(key).or_default().push(at);
        }
        for clash in places.into_values().filter(|places| places.len() > 1) {
            let same_tag = clash.iter().all(|&at| rows[at].label.tag == rows[clash[0]].label.tag);
            for (nth, &at) in clash.iter().enumerate() {
                let label = &rows[at].label;
                let suffix = match (round, label.module) {
                    (0, _) if !same_tag => String::new(),
                    (0 | 1, Some(module)) => format!(" [module {module}]"),
                    _ => format!(" [{}]", nth + 1),
                };
                labels[at] = cut(label, &suffix, !same_tag, width);
            }
        }
    }
    labels
}

/// Cuts from the middle, since a name's end (for PyTorch, the functor) says as much as its start.
fn cut(label: &Label, suffix: &str, needs_tag: bool, width: usize) -> String {
    let whole = Escaped(&label.text).to_string();
    if !needs_tag && fmt::width(&whole) + suffix.len() <= width {
        return whole + suffix;
    }
    let tag = format!("#{}", label.tag);
    let room = width.saturating_sub(tag.len() + suffix.len());
    elided(whole.strip_suffix(&tag).unwrap_or(&whole), room, room.saturating_mul(2) / 5) + &tag + suffix
}
