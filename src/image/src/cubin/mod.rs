//! Cubins: ELF files of GPU machine code.

mod info;
mod instructions;

use std::collections::{HashMap, HashSet};

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian, SectionIndex, SymbolIndex};

use self::info::damaged;
use self::instructions::Uses;
use crate::Error;
use crate::arch::{Arch, Form, Reach};
use crate::bytes::{u16_at, u32_at};
use crate::calls::{CallGraph, Callee, Target};
use crate::kernel::{Budget, Depth, Kernel, Needs, Param};

pub type Header = FileHeader64<LittleEndian>;
pub type Section = SectionHeader64<LittleEndian>;
pub const LE: LittleEndian = LittleEndian;

const MACHINE_CUDA: u16 = 190;
const SECTION_INFO: u32 = 0x7000_0000;
const SECTION_CALL_GRAPH: u32 = 0x7000_0001;
const SECTION_COMPATIBILITY: u32 = 0x7000_0086;
const COMPATIBILITY_EXACT: u8 = 9;
/// In a symbol's `st_other`.
const SYMBOL_IS_KERNEL: u8 = 0x10;
/// The call graph is pairs of numbers, in parts that each start with 0 and one of these.
const CALLS: i32 = -1;
const ADDRESSES_TAKEN: i32 = -2;
const POINTER_CALLS: i32 = -3;

pub fn is_cubin(bytes: &[u8]) -> bool {
    bytes.starts_with(&elf::ELFMAG) && u16_at(bytes, 18) == Some(MACHINE_CUDA)
}

pub fn header(bytes: &[u8]) -> Result<&Header, Error> {
    if bytes.len() < size_of::<Header>() {
        return Err(Error::Truncated("cubin"));
    }
    let header = Header::parse(bytes).ok().filter(|_| is_cubin(bytes));
    header.ok_or_else(|| damaged("it has no 64-bit CUDA ELF header"))
}

/// The architecture of a cubin that is not in a fatbin.
pub fn arch(bytes: &[u8]) -> Result<Arch, Error> {
    let header = header(bytes)?;
    let flags = header.e_flags(LE).0;
    let (number, exact) = match header.e_ident.abi_version {
        ..8 => (flags & 0xff, flags & 0x800 != 0),
        _ => (flags >> 8 & 0xff, flags & 8 != 0 || declares_exact(bytes)),
    };
    Ok(Arch { form: Form::Cubin, number, reach: if exact { Reach::Exact } else { Reach::Usual } })
}

/// CUDA 13 moved the `a` suffix from the header to a section.
fn declares_exact(bytes: &[u8]) -> bool {
    let cubin = Cubin::parse(bytes).ok();
    let section = cubin.and_then(|cubin| cubin.section_of_type(SECTION_COMPATIBILITY));
    info::records(section.unwrap_or_default())
        .flatten()
        .any(|record| record.attribute == COMPATIBILITY_EXACT && record.value.first() == Some(&1))
}

/// Reads every kernel of a cubin.
pub fn read(bytes: &[u8], arch: Arch, depth: Depth, budget: &mut Budget) -> Result<Vec<Kernel>, Error> {
    let mut cubin = Cubin::parse(bytes)?;
    let mut found = cubin.find_kernels(arch, budget)?;
    cubin.read_sections(&mut found, budget)?;
    if depth == Depth::Code {
        cubin.read_code(&mut found)?;
    }
    Ok(found.into_iter().map(|found| found.kernel).collect())
}

/// The PTX that a cubin with line information was made of.
pub fn source_ptx(bytes: &[u8]) -> Option<Vec<u8>> {
    let (_, section) = Cubin::parse(bytes).ok()?.sections.section_by_name(LE, b".nv_debug_ptx_txt")?;
    // Each line is a C string.
    Some(section.data(LE, bytes).ok()?.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect())
}

pub fn needs(bytes: &[u8], symbol: &str, arch: Arch) -> Result<Needs, Error> {
    let (cubin, mut needs) = (Cubin::parse(bytes)?, Needs::default());
    let (mut own, mut others, mut seen) = (Uses::default(), Uses::default(), HashSet::new());
    for (index, entry) in cubin.symbols.enumerate() {
        let Some(home) = cubin.symbols.symbol_section(LE, entry, index).ok().flatten() else { continue };
        let (name, section) =
            (cubin.symbols.symbol_name(LE, entry).map_err(damaged)?, cubin.sections.section(home).map_err(damaged)?);
        let section_name = cubin.sections.section_name(LE, section).map_err(damaged)?;
        // The compiler's own names, of strings and of the functions inside a kernel, begin so.
        let is_named = !name.starts_with(b"$") && !name.starts_with(b"__unnamed_");
        let code = || section.data(LE, bytes).ok().filter(|_| arch.number >= 70).unwrap_or_default();
        match entry.st_type() {
            elf::STT_FUNC if name == symbol.as_bytes() && seen.insert(home) => own.add(code()),
            elf::STT_FUNC if is_named && !is_kernel(entry) && seen.insert(home) => others.add(code()),
            elf::STT_FUNC | elf::STT_SECTION => {}
            _ if is_named
                && entry.st_size(LE) > 0
                && (section_name.starts_with(b".nv.global") || section_name == b".nv.constant3") =>
            {
                needs.variables.push(String::from_utf8_lossy(name).into_owned());
            }
            _ => {}
        }
    }
    let links_by_pointer = cubin.call_graph_entries().any(|(part, ..)| part == POINTER_CALLS);
    needs.textures = own.textures || own.outside_calls && others.textures;
    needs.function_pointers = own.pointer_calls || own.outside_calls && links_by_pointer;
    Ok(needs)
}

/// A kernel, with the indices by which the cubin's sections refer to it.
struct Found {
    kernel: Kernel,
    symbol: u32,
    text: SectionIndex,
}

struct Cubin<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, Header>,
    section_names: &'a [u8],
    symbols: SymbolTable<'a, Header>,
    symbol_names: &'a [u8],
    /// Sections do not overlap, so reading more than the file holds would be a crafted slowdown.
    unread: usize,
}

impl<'a> Cubin<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = header(bytes)?;
        let table_size = u64::from(header.e_shnum(LE)) * size_of::<Section>() as u64;
        if header.e_shoff(LE).saturating_add(table_size) > bytes.len() as u64 {
            return Err(Error::Truncated("cubin"));
        }
        let parse = || {
            let sections = header.sections(LE, bytes)?;
            let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB)?;
            let contents = |index| sections.section(index)?.data(LE, bytes);
            Ok::<_, object::Error>(Cubin {
                bytes,
                section_names: contents(header.section_strings_index(LE, bytes)?)?,
                symbol_names: contents(symbols.string_section())?,
                sections,
                symbols,
                unread: bytes.len(),
            })
        };
        parse().map_err(damaged)
    }

    fn section_of_type(&self, wanted: u32) -> Option<&'a [u8]> {
        let section = self.sections.iter().find(|s| s.sh_type(LE).0 == wanted)?;
        section.data(LE, self.bytes).ok()
    }

    fn contents(&mut self, section: &Section) -> Result<&'a [u8], Error> {
        let contents = section.data(LE, self.bytes).map_err(damaged)?;
        let unread = self.unread.checked_sub(contents.len());
        self.unread = unread.ok_or_else(|| damaged("sections overlap"))?;
        Ok(contents)
    }

    fn find_kernels(&self, arch: Arch, budget: &mut Budget) -> Result<Vec<Found>, Error> {
        let mut found = Vec::new();
        for (index, symbol) in self.symbols.enumerate().filter(|(_, s)| is_kernel(s)) {
            let text = self.symbols.symbol_section(LE, symbol, index);
            let Some(text) = text.map_err(damaged)? else {
                continue;
            };
            let name = self.symbols.symbol_name(LE, symbol).map_err(damaged)?;
            let mut kernel = Kernel::new(name, arch, budget)?;
            kernel.info.params = Err(Error::NoAttributes);
            kernel.info.static_shared_bytes = Some(0);
            // Some libraries' cubins have no register records, and keep the count only here.
            let registers = self.sections.section(text).map_err(damaged)?.sh_info(LE) >> 24;
            kernel.info.registers = Some(registers).filter(|&count| count != 0);
            let symbol = index.0 as u32;
            found.push(Found { kernel, symbol, text });
        }
        Ok(found)
    }

    /// A section that belongs to a kernel names its text section in `sh_info`.
    fn read_sections(&mut self, found: &mut [Found], budget: &mut Budget) -> Result<(), Error> {
        let owners = found.iter().enumerate().map(|(at, f)| (f.text.0, at));
        let owners: HashMap<_, _> = owners.collect();
        for section in self.sections.iter() {
            let name = self.section_names.get(section.sh_name(LE) as usize..);
            let name = name.unwrap_or_default();
            let owner = || owners.get(&(section.sh_info(LE) as usize));
            if section.sh_type(LE).0 == SECTION_INFO {
                if name.starts_with(b".nv.info\0") {
                    read_registers(self.contents(section)?, found);
                } else if let Some(&at) = owner() {
                    let info = &mut found[at].kernel.info;
                    info::read_kernel(self.contents(section)?, info);
                    budget.spend(info.params.as_ref().map_or(0, Vec::len) * size_of::<Param>())?;
                }
            } else if name.starts_with(b".nv.shared.")
                && let Some(&at) = owner()
            {
                found[at].kernel.info.static_shared_bytes = section.sh_size(LE).try_into().ok();
            }
        }
        Ok(())
    }

    fn read_code(&mut self, found: &mut [Found]) -> Result<(), Error> {
        let reachable = self.call_graph().solve();
        for Found { kernel, symbol, text } in found {
            let text = self.sections.section(*text).map_err(damaged)?;
            let code = self.contents(text).ok();
            kernel.info.code_hash = code.map(twox_hash::XxHash3_64::oneshot);
            reachable.describe(*symbol, &mut kernel.info);
        }
        Ok(())
    }

    /// Who calls whom, by symbol index. The calls are read only if some function is worth reaching.
    fn call_graph(&self) -> CallGraph<u32> {
        let mut graph = CallGraph::new();
        for (index, symbol) in self.symbols.enumerate() {
            let name = self.symbol_names.get(symbol.st_name(LE) as usize..);
            if symbol.st_type() == elf::STT_FUNC
                && let Some(target) = name.and_then(|name| Target::of(name, !symbol.is_undefined(LE)))
            {
                graph.add_target(index.0 as u32, target);
            }
        }
        if !graph.has_targets() {
            return graph;
        }
        // Old toolkits write no call graph.
        if self.section_of_type(SECTION_CALL_GRAPH).is_none() {
            graph.mark_incomplete();
        }
        for (part, function, other) in self.call_graph_entries() {
            let symbol = self.symbols.symbol(SymbolIndex(function as usize));
            match part {
                CALLS => graph.add_call(function, Callee::Function(other)),
                ADDRESSES_TAKEN if !symbol.is_ok_and(is_kernel) => graph.add_pointee(function),
                POINTER_CALLS => graph.add_call(function, Callee::Pointer),
                _ => {}
            }
        }
        graph
    }

    /// Each with the part that it is in.
    fn call_graph_entries(&self) -> impl Iterator<Item = (i32, u32, u32)> {
        let (pairs, mut part) = (self.section_of_type(SECTION_CALL_GRAPH).unwrap_or_default().chunks_exact(8), CALLS);
        pairs.filter_map(move |pair| {
            let (function, other) = u32_at(pair, 0).zip(u32_at(pair, 4))?;
            if function == 0 {
                part = other.cast_signed();
            }
            (function != 0).then_some((part, function, other))
        })
    }
}

fn is_kernel(symbol: &Sym64<LittleEndian>) -> bool {
    symbol.st_type() == elf::STT_FUNC && symbol.st_other().0 & SYMBOL_IS_KERNEL != 0
}

/// Takes register counts from the module's own section. `found` is in the order of symbols.
fn read_registers(section: &[u8], found: &mut [Found]) {
    for record in info::records(section).flatten() {
        if record.attribute == info::REGISTERS
            && let Some(symbol) = u32_at(record.value, 0)
            && let Ok(at) = found.binary_search_by_key(&symbol, |found| found.symbol)
        {
            found[at].kernel.info.registers = u32_at(record.value, 4);
        }
    }
}
