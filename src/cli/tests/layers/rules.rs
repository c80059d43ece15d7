//! What a crate's imports are held to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::imports::{Crate, Import};

/// Whatever these say, sibling modules may form no cycle, at any depth. The items in a parent's own
/// file count as one more sibling, `self`.
pub struct Rules {
    /// Every top-level module, bottom layer first. None may import from a higher layer than its
    /// own. The root file's items are above them all, unless a layer lists `self`.
    pub layers: &'static [&'static [&'static str]],
    /// Groups whose members may not import one another. A member may lie deeper, as `a::b`.
    pub independent: &'static [&'static [&'static str]],
}

/// Among the children of one module, where each first imports each other.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, &'a str>>;

impl Rules {
    pub const NONE: Self = Self { layers: &[], independent: &[] };

    pub fn breaches(&self, subject: &Crate) -> Vec<String> {
        let imports = subject.imports();
        let mut breaches = cycles(&imports);
        breaches.extend(self.misnamed(subject));
        breaches.extend(imports.iter().filter_map(|import| self.forbids(import)).collect::<BTreeSet<_>>());
        breaches
    }

    /// A rule about a module that has been renamed would hold nothing.
    fn misnamed(&self, subject: &Crate) -> Vec<String> {
        let root = &subject.root_file;
        let modules: BTreeSet<String> = subject.modules().map(|module| module.join("::")).collect();
        let named = self.layers.iter().chain(self.independent).copied().flatten();
        let absent = named.filter(|&&name| name != "self" && !modules.contains(name));
        let mut breaches: Vec<_> = absent.map(|name| format!("{root} has no module {name}")).collect();
        for module in subject.modules().filter(|module| module.len() == 1) {
            if !self.layers.is_empty() && self.layer_of(&module[0]).is_none() {
                breaches.push(format!("{} is in no layer of {root}", module[0]));
            }
        }
        breaches
    }

    fn forbids(&self, Import { from, to, place }: &Import) -> Option<String> {
        let height = |module| self.layer_of(child_at(module, 0)).unwrap_or(usize::MAX);
        if height(from) < height(to) {
            let (from, to) = (child_at(from, 0), child_at(to, 0));
            return Some(format!("{from} imports {to}, which is in a higher layer, at {place}"));
        }
        self.independent.iter().find_map(|group| {
            let member = |module: &[String]| {
                let module = module.join("::") + "::";
                group.iter().find(|name| module.starts_with(&format!("{name}::")))
            };
            let (from, to) = (member(from)?, member(to)?);
            (from != to).then(|| format!("{from} imports {to}, and they must not know of each other, at {place}"))
        })
    }

    fn layer_of(&self, name: &str) -> Option<usize> {
        self.layers.iter().position(|layer| layer.contains(&name))
    }
}

fn child_at(module: &[String], depth: usize) -> &str {
    module.get(depth).map_or("self", String::as_str)
}

/// The shortest cycle through each module that is on one.
fn cycles(imports: &[Import]) -> Vec<String> {
    let mut graphs: BTreeMap<&[String], Graph> = BTreeMap::new();
    for Import { from, to, place } in imports {
        let depth = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        let edges = graphs.entry(&from[..depth]).or_default().entry(child_at(from, depth)).or_default();
        edges.entry(child_at(to, depth)).or_insert(place);
    }
    let mut found = Vec::new();
    for (parent, graph) in &graphs {
        let parent: String = parent.iter().flat_map(|name| ["::", name]).collect();
        let mut reported = BTreeSet::new();
        for cycle in graph.keys().filter_map(|start| shortest_cycle(graph, start)) {
            if reported.insert(cycle.iter().copied().collect::<BTreeSet<_>>()) {
                let mut text = format!("a cycle in crate{parent}:");
                for step in cycle.windows(2) {
                    text += &format!("\n  {} -> {} at {}", step[0], step[1], graph[step[0]][step[1]]);
                }
                found.push(text);
            }
        }
    }
    found
}

/// The modules on the way from `start` back to it, with it at both ends.
fn shortest_cycle<'a>(graph: &Graph<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for &next in graph.get(route.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            } else if seen.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}
