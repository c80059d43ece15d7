//! Which functions can launch work from the device.

use std::collections::HashSet;
use std::hash::Hash;

/// Past this many calls, every function is taken to reach a launch, so that memory stays bounded.
const MAX_CALLS: usize = 1 << 20;

/// Whether `name` starts like one of the device runtime's kernel or graph launches.
pub fn is_launch(name: &[u8]) -> bool {
    const PREFIXES: [&str; 6] = [
        "cudaLaunchDevice",
        "cudaGraphLaunch",
        "__cudaCDP2LaunchDevice",
        "cnpLaunchDevice",
        // What is left of the above once link-time optimisation has inlined them.
        "__cuda_syscall_cnpv2LaunchDevice",
        "__cuda_syscall_cnpLaunchDevice",
    ];
    let mut prefixes = PREFIXES.iter();
    prefixes.any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// A function, or the unknown target of a call through a pointer.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Callee<F> {
    Function(F),
    Pointer,
}

/// Who calls whom in one image.
pub struct CallGraph<F> {
    /// Callee first.
    calls: Vec<(Callee<F>, Callee<F>)>,
    launches: HashSet<F>,
}

impl<F: Copy + Hash + Ord> CallGraph<F> {
    pub fn new() -> Self {
        CallGraph { calls: Vec::new(), launches: HashSet::new() }
    }

    pub fn add_launch(&mut self, function: F) {
        if !self.overflowed() {
            self.launches.insert(function);
        }
    }

    pub fn has_launches(&self) -> bool {
        !self.launches.is_empty()
    }

    pub fn add_call(&mut self, caller: F, callee: Callee<F>) {
        self.add(Callee::Function(caller), callee);
    }

    /// Notes that a call through a pointer may land in `function`.
    pub fn add_pointee(&mut self, function: F) {
        self.add(Callee::Pointer, Callee::Function(function));
    }

    fn add(&mut self, caller: Callee<F>, callee: Callee<F>) {
        if !self.overflowed() {
            self.calls.push((callee, caller));
        }
    }

    fn overflowed(&self) -> bool {
        self.calls.len() + self.launches.len() >= MAX_CALLS
    }

    /// A test of whether a function can reach a launch.
    pub fn into_test(mut self) -> impl Fn(F) -> bool {
        let overflowed = self.overflowed();
        self.calls.sort_unstable();
        let mut pending: Vec<_> = self.launches.into_iter().map(Callee::Function).collect();
        let mut reaching: HashSet<_> = pending.iter().copied().collect();
        while let Some(callee) = pending.pop() {
            let first = self.calls.partition_point(|call| call.0 < callee);
            let calls = self.calls[first..].iter().take_while(|c| c.0 == callee);
            pending.extend(calls.map(|call| call.1).filter(|&c| reaching.insert(c)));
        }
        move |function| overflowed || reaching.contains(&Callee::Function(function))
    }
}
