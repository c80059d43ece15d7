//! Where calls came from, as texts of the page. Tabs part a text's lines, since escaped text has none.

use std::io;

use cudatrace_trace::event::{Event, Operator};
use cudatrace_trace::text::Escaped;
use foldhash::HashMap;

use super::packed::Packer;
use crate::stacks::{Package, Symbolizer, called_operator};

#[derive(Default)]
pub(super) struct Origins {
    symbolizer: Symbolizer,
    /// By the number of a stack, and of an operator.
    sites: HashMap<u32, u64>,
    operators: HashMap<u32, u64>,
}

impl Origins {
    pub fn new(inside: &[Package]) -> Self {
        Self { symbolizer: Symbolizer::looking_inside(inside), ..Self::default() }
    }

    /// Stacks and operators are numbered by process.
    pub fn begin_process(&mut self) {
        self.sites.clear();
        self.operators.clear();
    }

    /// A bar's `site` and `operators`.
    pub fn of(&mut self, event: Event<'_>, packer: &mut Packer) -> io::Result<(u64, u64)> {
        let mut site = 0;
        if let Some(stack) = event.stack() {
            site = remembered(&mut self.sites, stack.id, packer, || {
                let site = self.symbolizer.site(stack);
                Vec::from_iter(site.into_iter().flat_map(|site| [site.line].into_iter().chain(site.around)))
            })?;
        }
        let Some(operator) = event.op() else { return Ok((site, 0)) };
        // The engine's frame around a node of the backward pass only repeats the node's name.
        let is_telling = |it: &&Operator| {
            it.id == operator.id || !it.name.ends_with(&format!(": {}", called_operator(operator).name))
        };
        let outwards = || operator.outwards().filter(is_telling).map(described).collect();
        Ok((site, remembered(&mut self.operators, operator.id, packer, outwards)?))
    }
}

fn described(operator: &Operator) -> String {
    match &operator.forward {
        Some(forward) => format!("{operator}, the gradient of {forward}"),
        None => operator.to_string(),
    }
}

fn remembered(
    known: &mut HashMap<u32, u64>,
    id: u32,
    packer: &mut Packer,
    lines: impl FnOnce() -> Vec<String>,
) -> io::Result<u64> {
    if let Some(&text) = known.get(&id) {
        return Ok(text);
    }
    let mut lines = Vec::from_iter(lines().iter().map(|line| Escaped(line).to_string()));
    // An operator that dispatches to itself is open twice.
    lines.dedup();
    let text = if lines.is_empty() { 0 } else { packer.origin(&lines.join("\t"))? + 1 };
    known.insert(id, text);
    Ok(text)
}
