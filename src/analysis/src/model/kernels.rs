//! What counts as one kernel, in a way that holds across processes.

use cudatrace_trace::event::Kernel;
use foldhash::HashMap;

/// One symbol with different code is different kernels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelIdentity {
    symbol: Option<String>,
    variant: Variant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Variant {
    Code(u64),
    /// Where the code is unknown: which of its process's images with that symbol it came from.
    Nth(usize),
}

/// The kernels of one process.
#[derive(Debug, Default)]
pub struct KernelIdentities {
    modules: HashMap<Option<String>, Vec<Option<u32>>>,
}

impl KernelIdentities {
    pub fn of(&mut self, kernel: &Kernel) -> KernelIdentity {
        let facts = &kernel.facts;
        let variant = facts.code_hash.map(Variant::Code).unwrap_or_else(|| {
            let modules = self.modules.entry(facts.symbol.clone()).or_default();
            let known = modules.iter().position(|&module| module == facts.module);
            Variant::Nth(known.unwrap_or_else(|| {
                modules.push(facts.module);
                modules.len() - 1
            }))
        });
        KernelIdentity { symbol: facts.symbol.clone(), variant }
    }
}

/// Whether a kernel with this short name is one of NCCL's.
pub fn is_collective(name: &str) -> bool {
    name.starts_with("nccl")
}
