//! Which launches get a snapshot.

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::names::Filter;
use cudatrace_trace::wanted::Wanted;

use crate::knowledge::kernels::ResolvedKernel;
use crate::sys::guard::on_large_stack;
use crate::sys::{Map, Set};

#[derive(Clone, Default)]
pub struct Chosen {
    /// The kernel that its id was expected to be of, if it is not.
    pub expected_kernel: Option<String>,
    /// Any launch of its kernel would do.
    pub is_any: bool,
}

pub struct Choices {
    /// Each with how many launches have matched it.
    wanted: Vec<(Wanted, u64)>,
    /// By kernel, which of them its name matches.
    matches: Map<u32, Vec<bool>>,
    /// The kernels that have had their turn under `each`.
    done: Set<(Option<u32>, u64)>,
    /// A launch comes again if it is better known once it has reached the driver.
    last: Option<(LaunchId, Option<Chosen>)>,
}

impl Choices {
    pub fn new(wanted: Vec<Wanted>) -> Self {
        let (matches, done, last) = Default::default();
        Self { wanted: wanted.into_iter().map(|it| (it, 0)).collect(), matches, done, last }
    }

    /// Call it for every launch. Without `has_room`, one that is not asked for by itself is left for later.
    pub fn choose(&mut self, id: LaunchId, kernel: &ResolvedKernel, has_room: bool) -> Option<Chosen> {
        if let Some((_, chosen)) = self.last.as_ref().filter(|(last, _)| *last == id) {
            return chosen.clone();
        }
        let matches = self.matches.entry(kernel.id).or_insert_with(|| {
            let is_named = |filter: &Filter| on_large_stack(|| kernel.kernel.matches(filter));
            let matches = |(wanted, _): &(Wanted, u64)| match wanted {
                Wanted::Id(_, Some(filter)) | Wanted::Nth(filter, _) => is_named(filter),
                Wanted::Id(_, None) | Wanted::Each => true,
            };
            self.wanted.iter().map(matches).collect()
        });
        let mut chosen: Option<Chosen> = None;
        for ((wanted, count), &is_named) in self.wanted.iter_mut().zip(&*matches) {
            let own = match wanted {
                Wanted::Id(own, expected) if *own == id => {
                    let expected_kernel = expected.as_ref().filter(|_| !is_named).map(Filter::to_string);
                    Some(Chosen { expected_kernel, is_any: false })
                }
                Wanted::Nth(_, nth) if is_named => (*count + 1 == *nth).then(Chosen::default),
                Wanted::Each if has_room && self.done.insert((kernel.kernel.facts.module, kernel.symbol_hash)) => {
                    Some(Chosen { expected_kernel: None, is_any: true })
                }
                _ => continue,
            };
            *count += 1;
            chosen = chosen.filter(|it| !it.is_any || own.is_none()).or(own);
        }
        self.last = Some((id, chosen.clone()));
        chosen
    }

    /// What was asked for and never came, in words.
    pub fn unmet(&self) -> impl Iterator<Item = String> {
        self.wanted.iter().filter_map(|(wanted, count)| match wanted {
            Wanted::Id(..) if *count == 0 => Some(format!("{wanted}: no kernel was launched with that id")),
            Wanted::Nth(_, nth) if count < nth => Some(format!("{wanted}: there were {count} such launches")),
            _ => None,
        })
    }
}
