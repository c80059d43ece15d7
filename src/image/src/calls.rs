//! Which functions can launch work from the device, and which can fail an assertion.

use std::collections::HashSet;
use std::hash::Hash;

use crate::kernel::KernelInfo;

/// Past this many calls the graph is taken to be unknown, so that memory stays bounded.
const MAX_CALLS: usize = 1 << 20;

/// A function whose being called says something about a kernel.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// One of the device runtime's kernel or graph launches.
    Launch,
    /// What a failed `assert` calls.
    Assert,
    /// It is linked in later, so it may do anything.
    Unseen,
}

impl Target {
    /// What the function is whose name `name` starts with. The name ends at a NUL, if it has one.
    pub fn of(name: &[u8], is_defined: bool) -> Option<Target> {
        const LAUNCHES: [&str; 6] = [
            "cudaLaunchDevice",
            "cudaGraphLaunch",
            "__cudaCDP2LaunchDevice",
            "cnpLaunchDevice",
            // What is left of the above once link-time optimisation has inlined them.
            "__cuda_syscall_cnpv2LaunchDevice",
            "__cuda_syscall_cnpLaunchDevice",
        ];
        const FROM_DRIVER: [&str; 3] = ["vprintf", "malloc", "free"];
        const DRIVER_PREFIXES: [&str; 3] = ["__cuda", "cuda", "cnp"];
        let starts_with = |prefix: &&str| name.starts_with(prefix.as_bytes());
        let is = |whole: &&str| starts_with(whole) && name.get(whole.len()).is_none_or(|&next| next == 0);
        if LAUNCHES.iter().any(starts_with) {
            Some(Target::Launch)
        } else if is(&"__assertfail") {
            Some(Target::Assert)
        } else if is_defined || FROM_DRIVER.iter().any(is) || DRIVER_PREFIXES.iter().any(starts_with) {
            None
        } else {
            Some(Target::Unseen)
        }
    }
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
    targets: Vec<(F, Target)>,
    /// Which kinds of target the image has, even where `targets` had no room for them.
    kinds: [bool; 3],
    /// Some calls are missing, so any function may reach any target.
    incomplete: bool,
}

impl<F: Copy + Hash + Ord> CallGraph<F> {
    pub fn new() -> Self {
        CallGraph { calls: Vec::new(), targets: Vec::new(), kinds: [false; 3], incomplete: false }
    }

    pub fn add_target(&mut self, function: F, target: Target) {
        if self.has_room() {
            self.targets.push((function, target));
        }
        self.kinds[target as usize] = true;
    }

    pub fn has_targets(&self) -> bool {
        !self.targets.is_empty()
    }

    pub fn add_call(&mut self, caller: F, callee: Callee<F>) {
        self.add(Callee::Function(caller), callee);
    }

    /// Notes that a call through a pointer may land in `function`.
    pub fn add_pointee(&mut self, function: F) {
        self.add(Callee::Pointer, Callee::Function(function));
    }

    pub fn mark_incomplete(&mut self) {
        self.incomplete = true;
    }

    fn add(&mut self, caller: Callee<F>, callee: Callee<F>) {
        if self.has_room() {
            self.calls.push((callee, caller));
        }
    }

    fn has_room(&mut self) -> bool {
        self.incomplete |= self.calls.len() + self.targets.len() >= MAX_CALLS;
        !self.incomplete
    }

    fn has(&self, target: Target) -> bool {
        self.kinds[target as usize]
    }

    /// Works out what every function can reach.
    pub fn solve(mut self) -> Reachable<F> {
        self.calls.sort_unstable();
        let [launch, assert, unseen] = [Target::Launch, Target::Assert, Target::Unseen].map(|to| self.callers_of(to));
        Reachable { launch, assert, unseen }
    }

    /// `None` if any function may be among them.
    fn callers_of(&self, target: Target) -> Option<HashSet<Callee<F>>> {
        if self.incomplete && self.has(target) {
            return None;
        }
        let targets = self.targets.iter().filter(|known| known.1 == target);
        let mut pending: Vec<_> = targets.map(|known| Callee::Function(known.0)).collect();
        let mut reaching: HashSet<_> = pending.iter().copied().collect();
        while let Some(callee) = pending.pop() {
            let first = self.calls.partition_point(|call| call.0 < callee);
            let calls = self.calls[first..].iter().take_while(|c| c.0 == callee);
            pending.extend(calls.map(|call| call.1).filter(|&c| reaching.insert(c)));
        }
        Some(reaching)
    }
}

/// The functions that reach each kind of target, or `None` where any may.
pub struct Reachable<F> {
    launch: Option<HashSet<Callee<F>>>,
    assert: Option<HashSet<Callee<F>>>,
    unseen: Option<HashSet<Callee<F>>>,
}

impl<F: Copy + Hash + Ord> Reachable<F> {
    /// Fills in what the kernel `function` can do.
    pub fn describe(&self, function: F, info: &mut KernelInfo) {
        let reaches = |callers: &Option<HashSet<_>>| Some(callers.as_ref()?.contains(&Callee::Function(function)));
        info.may_launch_from_device = reaches(&self.launch).unwrap_or(true);
        info.can_assert = match reaches(&self.assert) {
            Some(false) if reaches(&self.unseen) != Some(false) => None,
            known => known,
        };
    }
}
