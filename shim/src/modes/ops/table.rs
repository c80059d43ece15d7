//! The distinct operators of one process.

use std::sync::Arc;

use cudatrace_trace::event::{LossKind, Operator};

use super::key;
use crate::output::{Definition, Trace};
use crate::sys::Map;

/// A job whose shapes keep changing has no other bound. As many again can follow without their inputs.
const MAX_WITH_INPUTS: usize = 100_000;

#[derive(Default)]
pub struct OperatorTable(Map<Box<[u64]>, Arc<Operator>>);

impl OperatorTable {
    /// Defines it in the trace, if it is new. Past the limits it is recorded as its parent.
    pub fn intern(
        &mut self,
        key: &mut [u64],
        parent: Option<&Arc<Operator>>,
        trace: &'static Trace,
    ) -> Option<Arc<Operator>> {
        key::set_parent(key, parent);
        self.0.get(key).cloned().or_else(|| self.add(key, parent, trace))
    }

    #[cold]
    fn add(&mut self, mut key: &[u64], parent: Option<&Arc<Operator>>, trace: &'static Trace) -> Option<Arc<Operator>> {
        if self.0.len() >= MAX_WITH_INPUTS {
            key = key::without_inputs(key);
            if let Some(known) = self.0.get(key) {
                return Some(Arc::clone(known));
            }
            if self.0.len() >= 2 * MAX_WITH_INPUTS {
                trace.declare_loss(LossKind::Ops, "too many distinct operators; later new ones are left out");
                return parent.cloned();
            }
            trace.declare_loss(LossKind::Ops, "too many distinct shapes; operators with later new ones have no inputs");
        }
        let operator = Arc::new(key::operator(key, self.0.len() as u32 + 1, parent));
        trace.define(Definition::Operator(&operator));
        self.0.insert(key.into(), Arc::clone(&operator));
        Some(operator)
    }
}
