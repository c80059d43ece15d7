//! Reads a loaded object's dynamic symbols directly.
//!
//! `dlsym` would do, but it waits while any thread runs a library's constructor, which may be
//! waiting for the launch that we are in. It also clears the program's `dlerror`.

use std::ffi::CStr;
use std::marker::PhantomData;

use libc::Elf64_Sym;

use super::objects::Object;

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_VERDEF: usize = 0x6fff_fffc;
const DT_VERNEED: usize = 0x6fff_fffe;
const STT_GNU_IFUNC: u8 = 10;

/// The addresses of an object's tables, 0 where it has none.
#[derive(Default)]
pub struct Symbols<'a> {
    bias: usize,
    strings: usize,
    symbols: usize,
    hash: usize,
    gnu_hash: usize,
    versions: usize,
    defined_versions: usize,
    needed_versions: usize,
    soname: Option<usize>,
    object: PhantomData<Object<'a>>,
}

pub struct Definition<'a> {
    pub address: usize,
    pub version: Option<&'a CStr>,
    /// `address` is not the function, but one that chooses it.
    pub is_indirect: bool,
}

impl<'a> Object<'a> {
    pub fn symbols(&self) -> Option<Symbols<'a>> {
        let dynamic = self.range_of(self.headers().iter().find(|header| header.p_type == libc::PT_DYNAMIC)?);
        let mut tables = Symbols { bias: self.bias(), ..Symbols::default() };
        for entry in dynamic.step_by(16) {
            let [tag, value]: [usize; 2] = tables.read(entry);
            // The loader relocates some of these entries in place, and leaves others as they were.
            let address = if self.segment_at(value).is_some() { value } else { value.wrapping_add(self.bias()) };
            match tag {
                0 => break,
                DT_STRTAB => tables.strings = address,
                DT_SYMTAB => tables.symbols = address,
                DT_HASH => tables.hash = address,
                DT_GNU_HASH => tables.gnu_hash = address,
                DT_VERSYM => tables.versions = address,
                DT_VERDEF => tables.defined_versions = address,
                DT_VERNEED => tables.needed_versions = address,
                DT_SONAME => tables.soname = Some(value),
                _ => {}
            }
        }
        (tables.strings != 0 && tables.symbols != 0).then_some(tables)
    }

    /// This shim, or another copy of it.
    pub fn is_shim(&self) -> bool {
        self.symbols().and_then(|symbols| symbols.soname()) == Some(c"libcudatrace.so")
    }

    /// The address of a function that this object itself defines.
    pub fn function(&self, name: &str) -> Option<usize> {
        self.symbols()?.definition(name).filter(|found| !found.is_indirect).map(|found| found.address)
    }
}

impl<'a> Symbols<'a> {
    pub fn soname(&self) -> Option<&'a CStr> {
        self.soname.map(|offset| self.string(offset))
    }

    pub fn definition(&self, name: &str) -> Option<Definition<'a>> {
        let defines = |&index: &usize| self.symbol(index).st_shndx != 0 && self.is_named(index, name);
        let index =
            if self.gnu_hash == 0 { (1..self.unhashed_count()).find(defines) } else { self.chain(name).find(defines) }?;
        let symbol = self.symbol(index);
        Some(Definition {
            address: self.bias.wrapping_add(symbol.st_value as usize),
            version: self.version_index(index).and_then(|wanted| self.defined_version(wanted)),
            is_indirect: symbol.st_info & 15 == STT_GNU_IFUNC,
        })
    }

    /// `None` if the object does not import `name`; else the version that it asks for, if any.
    pub fn import(&self, name: &str) -> Option<Option<&'a CStr>> {
        // An executable that takes an import's address has it among the hashed symbols.
        let mut candidates = (1..self.unhashed_count()).chain(self.chain(name));
        let index = candidates.find(|&index| self.symbol(index).st_shndx == 0 && self.is_named(index, name))?;
        Some(self.version_index(index).and_then(|wanted| self.needed_version(wanted)))
    }

    /// The symbols that a GNU hash table leaves out, or all of them if there is only the older kind.
    fn unhashed_count(&self) -> usize {
        let table = if self.gnu_hash == 0 { self.hash } else { self.gnu_hash };
        if table == 0 { 0 } else { self.read::<u32>(table + 4) as usize }
    }

    /// The symbols that share `name`'s bucket in the GNU hash table.
    fn chain(&self, name: &str) -> impl Iterator<Item = usize> {
        let header: [u32; 3] = if self.gnu_hash == 0 { [0; 3] } else { self.read(self.gnu_hash) };
        let [bucket_count, first_hashed, bloom_words] = header.map(|field| field as usize);
        let hash = name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let buckets = self.gnu_hash + 16 + 8 * bloom_words;
        let first =
            (hash as usize).checked_rem(bucket_count).map(|bucket| self.read::<u32>(buckets + 4 * bucket) as usize);
        let is_last =
            move |index: usize| self.read::<u32>(buckets + 4 * (bucket_count + index - first_hashed)) & 1 == 1;
        let first = first.filter(|&index| index != 0 && index >= first_hashed);
        std::iter::successors(first, move |&index| (!is_last(index)).then_some(index + 1))
    }

    /// 0 and 1 stand for no version.
    fn version_index(&self, symbol: usize) -> Option<u16> {
        (self.versions != 0).then(|| self.read::<u16>(self.versions + 2 * symbol) & 0x7fff).filter(|&index| index > 1)
    }

    fn defined_version(&self, wanted: u16) -> Option<&'a CStr> {
        let definition = self.list(self.defined_versions, 16).find(|&at| self.read::<u16>(at + 4) == wanted)?;
        let name = definition + self.read::<u32>(definition + 12) as usize;
        Some(self.string(self.read::<u32>(name) as usize))
    }

    fn needed_version(&self, wanted: u16) -> Option<&'a CStr> {
        let files = self.list(self.needed_versions, 12);
        let mut needs = files.flat_map(|file| self.list(file + self.read::<u32>(file + 8) as usize, 12));
        let need = needs.find(|&at| self.read::<u16>(at + 6) == wanted)?;
        Some(self.string(self.read::<u32>(need + 8) as usize))
    }

    /// A list whose items each give, `link` bytes in, the distance to the next.
    fn list(&self, first: usize, link: usize) -> impl Iterator<Item = usize> {
        let next = move |&at: &usize| Some(at + self.read::<u32>(at + link) as usize).filter(|&next| next != at);
        std::iter::successors(Some(first).filter(|&first| first != 0), next)
    }

    fn symbol(&self, index: usize) -> Elf64_Sym {
        self.read(self.symbols + index * size_of::<Elf64_Sym>())
    }

    fn is_named(&self, index: usize, name: &str) -> bool {
        self.string(self.symbol(index).st_name as usize).to_bytes() == name.as_bytes()
    }

    fn string(&self, offset: usize) -> &'a CStr {
        // SAFETY: the offset is from the object's own tables, which the loader has already trusted.
        unsafe { CStr::from_ptr((self.strings + offset) as *const _) }
    }

    fn read<T: Copy>(&self, address: usize) -> T {
        // SAFETY: as for `string`; `T` is always plain integers.
        unsafe { (address as *const T).read_unaligned() }
    }
}
