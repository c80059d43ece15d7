//! The operator and the line that a launch came from.

use std::collections::BTreeMap;
use std::sync::Arc;

use cudatrace_trace::event::{Launch, Operator, Stack};
use foldhash::HashMap;
use serde::Serialize;

use crate::stacks::{Symbolizer, called_operator};

/// A place among the [`Origins`], from 1; 0 where the trace does not say.
pub type OriginId = u32;

/// Both are the traced program's text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Origin {
    /// The operator that the line called, which is the outermost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_site: Option<String>,
}

type Recorded = (Option<Arc<Operator>>, Option<Arc<Stack>>);

/// Of both traces. Stacks are looked up only for the few that are shown.
#[derive(Debug, Default)]
pub struct Origins {
    known: Vec<Recorded>,
    /// By the numbers that the process being read gives them.
    ids: HashMap<(u32, u32), OriginId>,
}

impl Origins {
    pub fn begin_process(&mut self) {
        self.ids.clear();
    }

    #[inline]
    pub fn add(&mut self, launch: &Launch<'_>) -> OriginId {
        if launch.op.is_none() && launch.stack.is_none() {
            return 0;
        }
        let key = (launch.op.map_or(0, |op| op.id), launch.stack.map_or(0, |stack| stack.id));
        *self.ids.entry(key).or_insert_with(|| {
            self.known.push((launch.op.cloned(), launch.stack.cloned()));
            self.known.len() as OriginId
        })
    }

    pub fn op(&self, id: OriginId) -> Option<&str> {
        let (op, _) = self.known.get(id.checked_sub(1)? as usize)?;
        Some(&called_operator(op.as_ref()?).name)
    }

    /// The commonest origin among launches on sides A and B; B's operator there, if it is another; and
    /// whether there are other origins.
    pub fn commonest(
        &self,
        launches: impl Iterator<Item = [OriginId; 2]>,
        symbolizer: &mut Symbolizer,
    ) -> (Origin, Option<String>, bool) {
        let mut counts = BTreeMap::<Origin, (u64, Option<&str>)>::new();
        for [a, b] in launches {
            let origin = self.get(if a == 0 { b } else { a }, symbolizer);
            let by_op = self.op(b).filter(|&op| origin.op.as_ref().is_some_and(|own| own != op));
            counts.entry(origin).or_insert((0, by_op)).0 += 1;
        }
        let is_spread = counts.len() > 1;
        let (origin, (_, by_op)) = counts.into_iter().max_by_key(|&(_, (count, _))| count).unwrap_or_default();
        (origin, by_op.map(str::to_owned), is_spread)
    }

    pub fn get(&self, id: OriginId, symbolizer: &mut Symbolizer) -> Origin {
        let stack = id.checked_sub(1).and_then(|at| self.known[at as usize].1.as_ref());
        Origin { op: self.op(id).map(str::to_owned), call_site: stack.and_then(|stack| symbolizer.call_site(stack)) }
    }
}
