//! A function's parameters in DWARF. nvcc gives a kernel's host stub the kernel's own symbol and parameters.

use std::collections::HashMap;

use addr2line::gimli::{self, AttributeValue, DebugInfoOffset, EndianSlice, LittleEndian, UnitOffset};
use cudatrace_trace::event::{Field, Kernel, Param};
use cudatrace_trace::names::ArgType;
use object::{Object, ObjectSection};

/// Bounds on one function's types, which a damaged file can make endless.
const DEEPEST: usize = 48;
const MOST_STEPS: usize = 1 << 16;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

pub struct DebugInfo {
    sections: gimli::DwarfSections<Vec<u8>>,
    /// By symbol, where each function's unit and entry are.
    functions: HashMap<Vec<u8>, (DebugInfoOffset, UnitOffset)>,
}

impl DebugInfo {
    pub fn of(elf: &[u8]) -> Option<Self> {
        let file = object::File::parse(elf).ok()?;
        let load = |id: gimli::SectionId| match file.section_by_name(id.name()) {
            Some(section) => section.uncompressed_data().map(Vec::from),
            None => Ok(Vec::new()),
        };
        let sections = gimli::DwarfSections::load(load).ok()?;
        let (dwarf, mut functions) = (sections.borrow(|it| EndianSlice::new(it, LittleEndian)), HashMap::new());
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            let Some((start, unit)) = header.debug_info_offset().zip(dwarf.unit(header).ok()) else { continue };
            let mut entries = unit.entries();
            while let Ok(Some(entry)) = entries.next_dfs() {
                let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name];
                if entry.tag() == gimli::DW_TAG_subprogram
                    && let Some(name) = names.into_iter().find_map(|name| entry.attr_value(name))
                    && let Ok(name) = dwarf.attr_string(&unit, name)
                {
                    functions.entry(name.to_vec()).or_insert((start, entry.offset()));
                }
            }
        }
        (!functions.is_empty()).then_some(Self { sections, functions })
    }

    /// The fields of each, unless their sizes are not the kernel's.
    pub fn parameters(&self, kernel: &Kernel) -> Option<Vec<Vec<Field>>> {
        let &(start, function) = self.functions.get(kernel.facts.symbol.as_ref()?.as_bytes())?;
        let dwarf = self.sections.borrow(|it| EndianSlice::new(it, LittleEndian));
        let unit = dwarf.unit(dwarf.debug_info.header_from_offset(start).ok()?).ok()?;
        let mut walk = Walk { unit: unit.unit_ref(&dwarf), fields: Vec::new(), steps: 0 };
        let mut own = Vec::new();
        for child in walk.children(function)? {
            match child.tag() {
                gimli::DW_TAG_formal_parameter => own.push(child),
                gimli::DW_TAG_GNU_formal_parameter_pack => own.extend(walk.children(child.offset())?),
                _ => {}
            }
        }
        (own.len() == kernel.params().len()).then_some(())?;
        let fields = |(entry, param): (_, &Param)| {
            (walk.add(&walk.type_of(entry)?, "", 0, 0)? == param.size).then_some(())?;
            let is_member = |it: &Field| !it.name.is_empty() && it.place.offset + it.place.size <= param.size;
            Some(std::mem::take(&mut walk.fields).into_iter().filter(is_member).collect())
        };
        own.iter().zip(kernel.params()).map(fields).collect()
    }
}

struct Walk<'a> {
    unit: gimli::UnitRef<'a, Bytes<'a>>,
    fields: Vec<Field>,
    steps: usize,
}

fn number(entry: &Entry<'_>, name: gimli::DwAt) -> Option<u32> {
    entry.attr_value(name)?.udata_value()?.try_into().ok()
}

impl<'a> Walk<'a> {
    fn children(&self, parent: UnitOffset) -> Option<Vec<Entry<'a>>> {
        let mut tree = self.unit.entries_tree(Some(parent)).ok()?;
        let (mut nodes, mut all) = (tree.root().ok()?.children(), Vec::new());
        while let Some(node) = nodes.next().ok()? {
            all.push(node.entry().clone());
        }
        Some(all)
    }

    fn name(&self, entry: &Entry<'a>) -> Option<String> {
        Some(self.unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?.to_string_lossy().into_owned())
    }

    fn type_of(&self, entry: &Entry<'a>) -> Option<Entry<'a>> {
        let offset = match entry.attr_value(gimli::DW_AT_type)? {
            AttributeValue::UnitRef(offset) => offset,
            AttributeValue::DebugInfoRef(offset) => offset.to_unit_offset(&self.unit.header)?,
            _ => return None,
        };
        self.unit.entry(offset).ok()
    }

    /// Adds the fields of a value of this type, and returns its size.
    fn add(&mut self, ty: &Entry<'a>, name: &str, offset: u32, depth: usize) -> Option<u32> {
        self.steps += 1;
        (depth < DEEPEST && self.steps < MOST_STEPS && offset < 1 << 16).then_some(())?;
        let size = number(ty, gimli::DW_AT_byte_size).filter(|&size| size < 1 << 16);
        let (spelled, size) = match ty.tag() {
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                ("void*".to_owned(), 8)
            }
            gimli::DW_TAG_base_type => {
                (scalar(ty, size?).map_or_else(|| self.name(ty), |it| Some(it.to_owned()))?, size?)
            }
            gimli::DW_TAG_enumeration_type => (integer(true, size?)?.to_owned(), size?),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                match self.name(ty).unwrap_or_default().as_str() {
                    "__half" | "Half" | "half_t" if size == Some(2) => ("__half".to_owned(), 2),
                    "__nv_bfloat16" | "BFloat16" | "bfloat16_t" if size == Some(2) => ("__nv_bfloat16".to_owned(), 2),
                    _ => return self.add_members(ty, name, offset, depth).and(size),
                }
            }
            gimli::DW_TAG_array_type => {
                let length = |range: &Entry<'_>| {
                    let last = || number(range, gimli::DW_AT_upper_bound)?.checked_add(1);
                    number(range, gimli::DW_AT_count).or_else(last).unwrap_or(0)
                };
                let lengths = Vec::from_iter(self.children(ty.offset())?.iter().take(DEEPEST).map(length));
                return self.add_elements(&self.type_of(ty)?, &lengths, name, offset, depth + 1);
            }
            // Another name, or a qualifier.
            _ => return self.add(&self.type_of(ty)?, name, offset, depth + 1),
        };
        let field = |ty| Field { name: name.to_owned(), place: Param { offset, size }, ty };
        self.fields.extend(ArgType::parse(&spelled, size).map(field));
        Some(size)
    }

    /// Bit fields and static members are left out.
    fn add_members(&mut self, ty: &Entry<'a>, outer: &str, offset: u32, depth: usize) -> Option<()> {
        for member in self.children(ty.offset())? {
            let is_left_out = [gimli::DW_AT_bit_size, gimli::DW_AT_declaration].iter().any(|&it| member.has_attr(it));
            if is_left_out || !matches!(member.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance) {
                continue;
            }
            let at = match member.attr_value(gimli::DW_AT_data_member_location) {
                None => 0,
                Some(AttributeValue::Exprloc(place)) => match place.operations(self.unit.encoding()).next().ok()? {
                    Some(gimli::Operation::PlusConstant { value }) => value.try_into().ok()?,
                    _ => return None,
                },
                Some(_) => number(&member, gimli::DW_AT_data_member_location)?,
            };
            // Device code has a base class as a member of that name.
            let own = self.name(&member).filter(|name| !name.starts_with("__b_")).unwrap_or_default();
            let dot = if outer.is_empty() || own.is_empty() { "" } else { "." };
            self.add(&self.type_of(&member)?, &format!("{outer}{dot}{own}"), offset.checked_add(at)?, depth + 1)?;
        }
        Some(())
    }

    fn add_elements(&mut self, ty: &Entry<'a>, lengths: &[u32], name: &str, offset: u32, depth: usize) -> Option<u32> {
        let Some((&length, inner)) = lengths.split_first() else { return self.add(ty, name, offset, depth) };
        (0..length).try_fold(0, |done, index| {
            let own = self.add_elements(ty, inner, &format!("{name}[{index}]"), offset + done, depth)?;
            (own > 0).then_some(done + own)
        })
    }
}

/// As a demangler spells it, which is not as a compiler does.
fn scalar(ty: &Entry<'_>, size: u32) -> Option<&'static str> {
    let AttributeValue::Encoding(encoding) = ty.attr_value(gimli::DW_AT_encoding)? else { return None };
    match encoding {
        gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => integer(true, size),
        gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char => integer(false, size),
        _ => None,
    }
}

fn integer(is_signed: bool, size: u32) -> Option<&'static str> {
    let names = match size {
        1 => ["unsigned char", "signed char"],
        2 => ["unsigned short", "short"],
        4 => ["unsigned int", "int"],
        8 => ["unsigned long", "long"],
        _ => return None,
    };
    Some(names[usize::from(is_signed)])
}
