//! Finds the device code in a file: an executable, library, object or archive, or a bare image.

use memchr::memmem;
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader};
use object::{archive, elf};

use crate::bytes::span;
use crate::cubin::{self, Header, LE};
use crate::entry::{Entry, Listing};
use crate::list::list;
use crate::{Error, fatbin};

/// One fatbin, cubin or PTX text of a file, or damage that may have hidden some.
#[derive(Debug)]
pub struct Module<'a> {
    /// The name of the archive's member that holds it.
    pub member: Option<&'a [u8]>,
    /// What to give a [`Decoder`](crate::Decoder) along with each entry.
    pub image: &'a [u8],
    pub entries: Vec<Entry>,
    /// What kept further entries from being listed.
    pub error: Option<Error>,
}

/// The modules of a file, in their order there. Fails only if the file is of no known kind.
pub fn modules(file: &[u8]) -> Result<Vec<Module<'_>>, Error> {
    let mut finder = Finder::default();
    if file.starts_with(&archive::THIN_MAGIC) {
        return Err(Error::Unsupported("a thin archive, which only names files,"));
    } else if file.starts_with(&archive::MAGIC) {
        if let Err(error) = finder.archive(file) {
            finder.fail(Error::damaged("archive", error));
        }
    } else {
        finder.file(file)?;
    }
    Ok(finder.modules)
}

#[derive(Default)]
struct Finder<'a> {
    modules: Vec<Module<'a>>,
    member: Option<&'a [u8]>,
}

impl<'a> Finder<'a> {
    fn add(&mut self, image: &'a [u8], listing: Listing) {
        self.modules.push(Module { member: self.member, image, entries: listing.entries, error: listing.error });
    }

    fn fail(&mut self, error: Error) {
        self.add(&[], Listing::failed(error));
    }

    fn archive(&mut self, file: &'a [u8]) -> object::Result<()> {
        for member in ArchiveFile::parse(file)?.members() {
            let member = member?;
            self.member = Some(member.name());
            // An archive may hold anything besides objects.
            _ = self.file(member.data(file)?);
            self.member = None;
        }
        Ok(())
    }

    fn file(&mut self, file: &'a [u8]) -> Result<(), Error> {
        if file.starts_with(&fatbin::MAGIC) {
            self.fatbins(file);
        } else if file.starts_with(&elf::ELFMAG) && !cubin::is_cubin(file) {
            if let Err(error) = self.host_elf(file) {
                self.search(file);
                self.fail(Error::damaged("ELF file", format_args!("{error}; was it cut short?")));
            }
        } else {
            let listing = list(file);
            if listing.error == Some(Error::NotAnImage) {
                return Err(Error::UnknownFile);
            }
            self.add(file, listing);
        }
        Ok(())
    }

    /// Adds nothing if it fails.
    fn host_elf(&mut self, file: &'a [u8]) -> object::Result<()> {
        let header = Header::parse(file)?;
        let sections = header.sections(LE, file)?;
        if sections.is_empty() {
            self.search(file);
            return Ok(());
        }
        let names = sections.section(header.section_strings_index(LE, file)?)?;
        let names = names.data(LE, file)?;
        let mut holding_data: Vec<_> = (sections.iter())
            .filter(|section| section.sh_type(LE) == elf::SHT_PROGBITS)
            .filter(|section| section.sh_flags(LE).0 & elf::SHF_EXECINSTR.0 == 0)
            .collect();
        holding_data.sort_by_key(|section| section.sh_offset(LE));

        let first = self.modules.len();
        let mut linker_inputs = None;
        let mut seen_to = 0;
        for section in holding_data {
            let start = usize::try_from(section.sh_offset(LE)).unwrap_or(usize::MAX);
            let Some(extent) = span(start, section.sh_size(LE), file.len()) else {
                self.fail(Error::Truncated("ELF file"));
                break;
            };
            // Were sections to overlap, no byte is searched twice.
            let contents = file.get(start.max(seen_to)..extent.end).unwrap_or_default();
            seen_to = seen_to.max(extent.end);
            let name = names.get(section.sh_name(LE) as usize..);
            let named = |start: &str| name.is_some_and(|name| name.starts_with(start.as_bytes()));
            if named("__nv_relfatbin\0") && header.e_type(LE) != elf::ET_REL {
                linker_inputs = Some(contents);
            } else if named("__nv_relfatbin\0") || named(".nv_fatbin\0") {
                self.fatbins(contents);
            } else if !named(".debug_") {
                self.search(contents);
            }
        }
        // A program keeps what went into its device link. That only repeats the linked code,
        // unless it was all PTX: then the link leaves an empty fatbin, and the driver does the rest.
        let is_empty = |module: &Module| module.entries.is_empty();
        if let Some(inputs) = linker_inputs
            && self.modules[first..].iter().any(is_empty)
        {
            self.ptx_of_fatbins(inputs);
        }
        Ok(())
    }

    fn ptx_of_fatbins(&mut self, bytes: &'a [u8]) {
        let first = self.modules.len();
        self.fatbins(bytes);
        for Module { entries, .. } in &mut self.modules[first..] {
            for entry in entries.iter_mut() {
                let members = &mut entry.members;
                members.retain(|member| member.arch.as_ref().is_ok_and(|arch| arch.is_ptx()));
            }
            entries.retain(|entry| !entry.members.is_empty());
        }
    }

    /// Bytes that should hold only fatbins and the zeros that align them.
    fn fatbins(&mut self, mut bytes: &'a [u8]) {
        while let Some(start) = bytes.iter().position(|&byte| byte != 0) {
            bytes = &bytes[start..];
            let listing = match bytes.starts_with(&fatbin::MAGIC) {
                true => fatbin::list(bytes),
                false => Listing::failed(Error::damaged("fatbin", "it has no header")),
            };
            let (damaged, rest) = (listing.error.is_some(), &bytes[listing.length.max(1)..]);
            self.add(bytes, listing);
            if damaged {
                return self.search(rest);
            }
            bytes = rest;
        }
    }

    /// Bytes that may hold anything: only whole fatbins count.
    fn search(&mut self, mut bytes: &'a [u8]) {
        while let Some(start) = memmem::find(bytes, &fatbin::MAGIC) {
            let candidate = &bytes[start..];
            let listing = fatbin::list(candidate);
            let whole = listing.error.is_none() && !listing.entries.is_empty();
            // A chance match's header length means nothing, but entries need no second walk.
            let walked = if listing.entries.is_empty() { 1 } else { listing.length };
            if whole {
                self.add(candidate, listing);
            }
            bytes = &candidate[walked..];
        }
    }
}
