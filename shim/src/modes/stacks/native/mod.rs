//! Walking the native stack with unwind rules that are worked out once for each address.

mod memory;

use std::{fs, mem};

use cudatrace_trace::event::NativeFrame;
use rustc_hash::FxHashMap;

use crate::arch::unwind::{Registers, Rule};
use crate::loader::elf;
use crate::loader::objects::{self, Object};
use crate::sys::guard::without_cancellation;
use memory::StackMemory;

#[derive(Default)]
pub struct Unwinder {
    /// In the order in which they were met, so that a stack's lie together.
    sites: Vec<Site>,
    /// Indices into `sites`, by return address.
    by_address: FxHashMap<u64, u32>,
    files: Vec<File>,
}

#[derive(Clone, Copy, Default)]
struct Site {
    return_address: u64,
    /// The site that followed this one on the last walk. Trying it first saves most lookups.
    last_caller: u32,
    /// `None` ends the walk: to go on without unwind information would be to guess.
    rule: Option<Rule>,
    in_shim: bool,
    /// An index into [`Unwinder::files`].
    file: Option<u32>,
}

/// What a frame says of its object.
struct File {
    bias: u64,
    path: String,
    build_id: Option<String>,
}

impl Unwinder {
    /// How many objects the walks so far have passed through.
    pub fn objects(&self) -> usize {
        self.files.len()
    }

    /// Adds the calling thread's return addresses outside the shim, innermost first.
    #[inline(never)]
    pub fn walk(&mut self, addresses: &mut Vec<u64>, most: usize) {
        let mut registers = Registers::here();
        let mut memory = StackMemory::above(registers.sp);
        let mut index = self.index(registers.ip);
        while addresses.len() < most {
            let site = &self.sites[index as usize];
            if !site.in_shim {
                addresses.push(registers.ip);
            }
            match site.rule.and_then(|it| it.caller(registers, |address| memory.word(address))) {
                Some(caller) if caller.ip != 0 => registers = caller,
                _ => break,
            }
            let callee = mem::replace(&mut index, site.last_caller);
            if self.sites[index as usize].return_address != registers.ip {
                index = self.index(registers.ip);
                self.sites[callee as usize].last_caller = index;
            }
        }
    }

    fn index(&mut self, return_address: u64) -> u32 {
        match self.by_address.get(&return_address) {
            Some(&index) => index,
            None => self.learn(return_address),
        }
    }

    /// The frames at addresses that [`Self::walk`] gave.
    pub fn describe(&self, addresses: &[u64]) -> Vec<NativeFrame> {
        let frame = |&address| {
            let file = self.sites[self.by_address[&address] as usize].file.map(|it| &self.files[it as usize]);
            NativeFrame {
                object: file.map(|it| it.path.clone()).unwrap_or_default(),
                build_id: file.and_then(|it| it.build_id.clone()),
                address: address.wrapping_sub(file.map_or(0, |it| it.bias)),
            }
        };
        addresses.iter().map(frame).collect()
    }

    /// Reads the object's tables while the loader holds it in place, and keeps no pointer into it.
    #[cold]
    fn learn(&mut self, return_address: u64) -> u32 {
        // A call that never returns can be its function's last instruction.
        let call = return_address - 1;
        let site = objects::at(call as usize, |object| Site {
            rule: rule_at(object, call),
            in_shim: object.is_shim(),
            file: Some(self.file(object, call)),
            ..Site::default()
        });
        let index = self.sites.len() as u32;
        self.sites.push(Site { return_address, ..site.unwrap_or_default() });
        self.by_address.insert(return_address, index);
        index
    }

    fn file(&mut self, object: Object<'_>, inside: u64) -> u32 {
        let known = self.files.iter().position(|it| it.bias == object.bias() as u64);
        known.unwrap_or_else(|| {
            // A relative name was relative to a folder that the program may since have left.
            let name = object.name().to_string_lossy();
            let mapped = (!name.starts_with('/')).then(|| mapped_path(inside));
            self.files.push(File {
                bias: object.bias() as u64,
                path: mapped.flatten().unwrap_or_else(|| name.into_owned()),
                build_id: elf::build_id(object),
            });
            self.files.len() - 1
        }) as u32
    }
}

fn rule_at(object: Object<'_>, address: u64) -> Option<Rule> {
    let index = elf::contents(object, elf::headers(object, libc::PT_GNU_EH_FRAME).next()?)?;
    Rule::at(address, index, |frames| elf::bytes_from(object, frames))
}

/// The kernel's name for the file that is mapped at `address`.
fn mapped_path(address: u64) -> Option<String> {
    let maps = without_cancellation(|| fs::read("/proc/thread-self/maps")).ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let path = line[line.find('/')?..].trim_end_matches(" (deleted)");
        range.contains(&address).then(|| path.to_owned())
    })
}
