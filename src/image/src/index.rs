//! Finds one kernel of a loaded module, doing as little as that takes.

use std::cmp::Reverse;

use crate::entry::Entry;
use crate::kernel::{Budget, Depth, KernelInfo, Table};
use crate::list::list;
use crate::{Arch, ComputeCapability, Decoder, Error, ptx};

/// The lazily parsed kernels of one module. It holds no borrow and no decompressed code.
///
/// Every call must pass the same `parts`: one fatbin, cubin or PTX text, or a version 2 wrapper's
/// main fatbin followed by its list. A part may have other bytes after its image.
#[derive(Debug, Default)]
pub struct Index {
    contents: Option<Contents>,
}

#[derive(Debug, Default)]
struct Contents {
    slots: Vec<Slot>,
    /// Every readable cubin and PTX text, in the driver's order of preference.
    candidates: Vec<Candidate>,
    /// The first reason why `candidates` may not be all the module's code.
    error: Option<Error>,
    budget: Budget,
}

#[derive(Debug)]
struct Slot {
    part: usize,
    entry: Entry,
    /// One for each member once the entry is parsed, with kernels sorted by symbol.
    tables: Option<Vec<Table>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    arch: Arch,
    slot: usize,
    member: usize,
}

impl Index {
    /// The kernel `symbol`, from the entry that the driver would pick for `device`, or failing
    /// that from the next that fits. With no device, or when nothing fits, any entry will do.
    ///
    /// Each entry is parsed at most once, and no other entry's payload is touched.
    pub fn find(
        &mut self,
        parts: &[&[u8]],
        symbol: &str,
        device: Option<ComputeCapability>,
    ) -> Result<KernelInfo, Error> {
        self.locate(parts, symbol, device).map(|(info, _)| info)
    }

    pub(crate) fn locate(
        &mut self,
        parts: &[&[u8]],
        symbol: &str,
        device: Option<ComputeCapability>,
    ) -> Result<(KernelInfo, Candidate), Error> {
        let contents = self.contents.get_or_insert_with(|| Contents::of(parts));
        let candidates = contents.candidates.iter();
        let device = device.filter(|&device| candidates.clone().any(|c| c.arch.runs_on(device)));
        let mut first_error = None;
        for candidate in candidates.filter(|c| device.is_none_or(|device| c.arch.runs_on(device))) {
            let tables = contents.slots[candidate.slot].tables(parts, &mut contents.budget);
            let Table { kernels, error, .. } = &tables[candidate.member];
            if let Ok(at) = kernels.binary_search_by(|kernel| kernel.symbol.as_str().cmp(symbol)) {
                let info = match device.filter(|_| candidate.arch.is_ptx()) {
                    Some(device) => ptx::for_device(&kernels[at], device),
                    None => kernels[at].info.clone(),
                };
                return Ok((info, *candidate));
            }
            first_error = first_error.or_else(|| error.clone());
        }
        let error = first_error.or_else(|| contents.error.clone());
        Err(error.unwrap_or(Error::NoSuchKernel))
    }

    /// The cubin or PTX text that [`locate`](Self::locate) gave.
    pub(crate) fn bytes(&self, parts: &[&[u8]], place: Candidate) -> Result<Vec<u8>, Error> {
        let slot = self.contents.as_ref().and_then(|it| it.slots.get(place.slot)).ok_or(Error::NoSuchKernel)?;
        Decoder::default().member(parts.get(slot.part).copied().unwrap_or_default(), &slot.entry, place.member)
    }

    /// What the module has code for, from its headers alone: cubins before PTX, each oldest first.
    pub fn architectures(&mut self, parts: &[&[u8]]) -> Vec<Arch> {
        let candidates = &self.contents.get_or_insert_with(|| Contents::of(parts)).candidates;
        let mut architectures: Vec<_> = candidates.iter().map(|candidate| candidate.arch).collect();
        architectures.sort_unstable_by_key(|&arch| (arch.is_ptx(), arch));
        architectures.dedup();
        architectures
    }

    /// Whether every entry has been parsed, after which `parts` may be empty.
    pub fn is_complete(&self) -> bool {
        self.contents.as_ref().is_some_and(|contents| contents.slots.iter().all(|slot| slot.tables.is_some()))
    }
}

impl Contents {
    fn of(parts: &[&[u8]]) -> Contents {
        let mut contents = Contents::default();
        for (part, bytes) in parts.iter().enumerate() {
            let listing = list(bytes);
            contents.error = contents.error.or(listing.error);
            for entry in listing.entries {
                contents.add(part, entry);
            }
        }
        // The sort is stable, so linked code in the main fatbin comes before the list's.
        contents.candidates.sort_by_key(|c| Reverse(c.arch));
        contents
    }

    fn add(&mut self, part: usize, entry: Entry) {
        let slot = self.slots.len();
        for (member, code) in entry.members.iter().enumerate() {
            match code.arch.clone() {
                Ok(arch) => self.candidates.push(Candidate { arch, slot, member }),
                Err(error) => _ = self.error.get_or_insert(error),
            }
        }
        self.slots.push(Slot { part, entry, tables: None });
    }
}

impl Slot {
    fn tables(&mut self, parts: &[&[u8]], budget: &mut Budget) -> &[Table] {
        self.tables.get_or_insert_with(|| {
            let image = parts.get(self.part).copied().unwrap_or_default();
            let mut tables = Decoder::default().tables(image, &self.entry, Depth::Code, budget);
            for Table { kernels, .. } in &mut tables {
                kernels.sort_unstable_by(|a, b| a.symbol.cmp(&b.symbol));
                kernels.shrink_to_fit();
            }
            tables
        })
    }
}
