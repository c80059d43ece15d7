//! What the rows by line and by module are called.

use cudatrace_trace::event::Stack;
use foldhash::HashMap;

use crate::stacks::{Package, Symbolizer, library_below, python_frames};

pub(super) const NO_RANGE: &str = "(no range)";
pub(super) const NO_STACK: &str = "(no stack)";
pub(super) const NO_OPERATOR: &str = "(no operator)";
pub(super) const NO_MODULE: &str = "(outside any module)";
pub(super) const NO_PYTHON: &str = "(no Python frames)";

#[derive(Debug, Default)]
pub(super) struct GroupNames {
    pub symbolizer: Symbolizer,
    looks_inside: bool,
    /// The packages to look inside that no stack has passed through.
    pub unmet: Vec<Package>,
    pub has_met_a_stack: bool,
    /// By call site, an installed package that makes launches for it.
    pub libraries: HashMap<String, String>,
}

impl GroupNames {
    pub fn new(inside: &[Package]) -> Self {
        Self {
            symbolizer: Symbolizer::looking_inside(inside),
            looks_inside: !inside.is_empty(),
            unmet: inside.to_vec(),
            ..Self::default()
        }
    }

    pub fn meet(&mut self, stack: &Stack) {
        self.has_met_a_stack = true;
        let frames = || stack.python.iter().chain(&stack.forward);
        self.unmet.retain(|package| !frames().any(|frame| package.holds(&frame.file)));
    }

    pub fn line(&mut self, stack: &Stack) -> String {
        let site = self.symbolizer.call_site(stack).unwrap_or_else(|| "(unknown call site)".into());
        if let Some(library) = library_below(python_frames(stack).0).filter(|_| !self.looks_inside) {
            self.libraries.entry(site.clone()).or_insert_with(|| library.to_owned());
        }
        site
    }
}

/// The class of the innermost `forward`.
pub(super) fn module(stack: &Stack) -> String {
    let (frames, _) = python_frames(stack);
    // A hand-written `backward` is the user's code, and yet belongs to the module of its forward pass.
    match frames.iter().chain(&stack.forward).find(|frame| frame.function == "forward") {
        Some(frame) => frame.class.clone().unwrap_or_else(|| {
            let file = frame.file.rsplit('/').next().unwrap_or_default();
            format!("(a forward of unknown class in {file})")
        }),
        None if frames.is_empty() => NO_PYTHON.into(),
        None => NO_MODULE.into(),
    }
}
