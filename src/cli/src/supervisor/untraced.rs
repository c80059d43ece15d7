//! Looks in `/proc` for descendants of the program that run without the shim, or beyond its reach.
//!
//! It samples, so a process that lives for only a moment can go unseen.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;

use crate::shim::{BUILT_NAME, COPY_NAME};

pub struct UntracedProcess {
    pub pid: u32,
    pub program: PathBuf,
    pub uses_cuda: bool,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// Its environment no longer names the shim.
    Dropped,
    /// It does, so it was the loader that left the shim out.
    Refused,
    /// It has the shim, but also a second linker namespace, which has not.
    Namespace,
}

pub struct Watch {
    /// Our own pid as `/proc` counts; `None` without one.
    own: Option<u32>,
    /// Every process at the last look, and whether it descends from us.
    known: HashMap<u32, bool>,
    /// The programs that were seen to have the shim and CUDA. Reading a process's maps stalls its
    /// `mmap` calls, so it is done again only after an `exec`.
    traced: HashMap<u32, PathBuf>,
    untraced: BTreeMap<u32, UntracedProcess>,
}

impl Watch {
    pub fn new() -> Self {
        let own = fs::read_link("/proc/self").ok();
        Self {
            own: own.and_then(|pid| pid.to_str()?.parse().ok()),
            known: HashMap::new(),
            traced: HashMap::new(),
            untraced: BTreeMap::new(),
        }
    }

    pub fn look(&mut self) {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let pids: Vec<u32> = pids.collect();
        self.known = pids.into_iter().map(|pid| (pid, self.descends(pid))).collect();
        self.traced.retain(|pid, _| self.known.contains_key(pid));
        let descendants = self.known.iter().filter(|(_, descends)| **descends);
        for pid in descendants.map(|(&pid, _)| pid).collect::<Vec<_>>() {
            self.examine(pid);
        }
    }

    pub fn finish(self) -> Vec<UntracedProcess> {
        self.untraced.into_values().collect()
    }

    fn descends(&self, mut pid: u32) -> bool {
        loop {
            if let Some(true) = self.known.get(&pid) {
                return true;
            }
            let is_stranger = self.known.contains_key(&pid);
            match (!is_stranger).then(|| parent(pid)).flatten() {
                None | Some(0) => return false,
                parent if parent == self.own => return true,
                Some(parent) => pid = parent,
            }
        }
    }

    fn examine(&mut self, pid: u32) -> Option<()> {
        let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let is_settled = self.untraced.get(&pid).is_some_and(|process| process.uses_cuda);
        if is_settled || self.traced.get(&pid) == Some(&program) {
            return None;
        }
        let read = |name| fs::read(format!("/proc/{pid}/{name}")).ok();
        let maps = read("maps")?;
        let (maps, variables) = (String::from_utf8_lossy(&maps), read("environ")?);
        let uses_cuda = maps.contains("/libcuda.so") || maps.contains("/libcudart");
        let is_libc = |line: &&str| line.contains(" r-xp ") && (line.contains("/libc.so") || line.contains("/libc-"));
        let libcs = maps.lines().filter(is_libc).count();
        if maps.contains(COPY_NAME) || maps.contains(BUILT_NAME) {
            self.untraced.remove(&pid);
            // Each namespace has a libc of its own.
            if uses_cuda && libcs > 1 {
                self.untraced.insert(pid, UntracedProcess { pid, program, uses_cuda, cause: Cause::Namespace });
            } else if uses_cuda {
                self.traced.insert(pid, program);
            }
        // The loader maps preloads before libc; without libc, it may not have got that far.
        } else if libcs > 0 {
            let mut variables = variables.split(|&byte| byte == 0).map(String::from_utf8_lossy);
            let has_variable = variables.any(|v| v.starts_with("LD_PRELOAD=") && v.contains(COPY_NAME));
            let cause = if has_variable { Cause::Refused } else { Cause::Dropped };
            self.untraced.insert(pid, UntracedProcess { pid, program, uses_cuda, cause });
        }
        Some(())
    }
}

/// The name in `stat` may hold anything, so the fields are counted from its closing bracket.
fn parent(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let fields = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(fields).ok()?.split_whitespace().nth(1)?.parse().ok()
}
