//! Writes images field by field, so that tests need no compiler and can make what none would.

pub const PTX: u16 = 1;
pub const CUBIN: u16 = 2;
pub const LTO_IR: u16 = 8;
pub const LZ4: u64 = 0x2000;
pub const ZSTD: u64 = 0x8000;
pub const SUFFIX_A: u64 = 0x10_0000;
pub const SUFFIX_F: u64 = 0x20_0000;

/// The low `width` bytes of each value, back to back.
pub fn fields(values: &[(u64, usize)]) -> Vec<u8> {
    let bytes = |&(value, width): &(u64, usize)| value.to_le_bytes().into_iter().take(width);
    values.iter().flat_map(bytes).collect()
}

fn pad(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
}

/// An attribute record with a payload.
pub fn record(attribute: u8, payload: &[(u64, usize)]) -> Vec<u8> {
    let payload = fields(payload);
    let head = fields(&[(4, 1), (attribute.into(), 1), (payload.len() as u64, 2)]);
    [head, payload].concat()
}

pub fn param_record(ordinal: u64, offset: u64, size: u64) -> Vec<u8> {
    let (attribute, packed) = match size {
        ..=4352 => (0x17, size << 18 | 0x1f000),
        _ => (0x45, size),
    };
    record(attribute, &[(0, 4), (ordinal, 2), (offset, 2), (packed, 4)])
}

#[derive(Clone, Default)]
pub struct Kernel {
    pub name: String,
    pub records: Vec<u8>,
    pub code: Vec<u8>,
    pub registers: u64,
    pub shared: u64,
}

/// A kernel whose parameters are packed, and listed last first as nvcc does.
pub fn kernel(name: &str, sizes: &[u64]) -> Kernel {
    let record = |at: usize| param_record(at as u64, sizes[..at].iter().sum(), sizes[at]);
    Kernel {
        name: name.to_owned(),
        records: (0..sizes.len()).rev().flat_map(record).collect(),
        code: vec![0x18; 32],
        registers: 16,
        shared: 0,
    }
}

/// An ELF file being put together. Section 1 holds every name.
struct Elf {
    body: Vec<u8>,
    headers: Vec<u8>,
    names: Vec<u8>,
}

impl Elf {
    fn new() -> Elf {
        Elf { body: vec![0; 64], headers: vec![0; 128], names: vec![0] }
    }

    fn name(&mut self, name: &str) -> u64 {
        let at = self.names.len();
        self.names.extend(name.bytes().chain([0]));
        at as u64
    }

    /// Returns the section's index.
    fn section(&mut self, name: &str, kind: u64, info: u64, data: &[u8]) -> u64 {
        const NOBITS: u64 = 8;
        pad(&mut self.body);
        let (name, offset) = (self.name(name), self.body.len() as u64);
        let place = [(0, 8), (0, 8), (offset, 8), (data.len() as u64, 8)];
        self.headers.extend(fields(&[(name, 4), (kind, 4)]));
        self.headers.extend(fields(&place));
        self.headers.extend(fields(&[(1, 4), (info, 4), (8, 8), (24, 8)]));
        if kind != NOBITS {
            self.body.extend(data);
        }
        self.headers.len() as u64 / 64 - 1
    }

    fn finish(mut self, machine: u64, abi: u8, flags: u64) -> Vec<u8> {
        self.section("", 3, 0, &self.names.clone());
        let names = self.headers.split_off(self.headers.len() - 64);
        self.headers[64..128].copy_from_slice(&names);
        pad(&mut self.body);
        let (table, count) = (self.body.len() as u64, self.headers.len() as u64 / 64);
        let header = [
            vec![0x7f, b'E', b'L', b'F', 2, 1, 1, 0, abi, 0, 0, 0, 0, 0, 0, 0],
            fields(&[(2, 2), (machine, 2), (1, 4), (0, 8), (0, 8), (table, 8)]),
            fields(&[(flags, 4), (64, 2), (0, 4), (64, 2), (count, 2), (1, 2)]),
        ];
        self.body[..64].copy_from_slice(&header.concat());
        [self.body, self.headers].concat()
    }
}

/// With ABI 7 the register counts are only in the text sections' headers, as in cuBLASLt.
pub fn cubin(abi: u8, arch: u64, kernels: &[Kernel]) -> Vec<u8> {
    const INFO: u64 = 0x7000_0000;
    let mut elf = Elf::new();
    let (mut symbols, mut module) = (vec![0; 24], Vec::new());
    for (symbol, kernel) in (1..).zip(kernels) {
        let name = &kernel.name;
        let mut info = symbol;
        match abi {
            7 => info |= kernel.registers << 24,
            _ => module.extend(record(0x2f, &[(symbol, 4), (kernel.registers, 4)])),
        }
        let text = elf.section(&format!(".text.{name}"), 1, info, &kernel.code);
        elf.section(&format!(".nv.info.{name}"), INFO, text, &kernel.records);
        let repeat = format!(".nv.merc.nv.info.{name}");
        elf.section(&repeat, INFO + 0x83, text, &kernel.records);
        let shared = vec![0; kernel.shared as usize];
        elf.section(&format!(".nv.shared.{name}"), 8, text, &shared);
        let name = elf.name(name);
        symbols.extend(fields(&[(name, 4), (0x1012, 2), (text, 2), (0, 8), (0, 8)]));
    }
    elf.section(".nv.info", INFO, 0, &module);
    elf.section(".symtab", 2, 0, &symbols);
    elf.finish(190, abi, if abi == 7 { arch } else { arch << 8 })
}

/// An x86-64 executable with these data sections.
pub fn executable(sections: &[(&str, &[u8])]) -> Vec<u8> {
    let mut elf = Elf::new();
    for (name, data) in sections {
        elf.section(name, 1, 0, data);
    }
    elf.finish(62, 0, 0)
}

pub fn ptx(target: &str, body: &str) -> Vec<u8> {
    format!("\n// made up\n.version 8.0\n.target {target}\n.address_size 64\n{body}\n\0").into()
}

/// The fixed 64 bytes that start an entry or a group's member.
#[derive(Clone, Copy, Default)]
pub struct Header {
    pub kind: u16,
    pub arch: u64,
    pub flags: u64,
    pub payload_offset: u64,
    pub stored_size: u64,
    pub compressed_size: u64,
    pub decompressed_size: u64,
    pub extra_offset: u64,
}

impl Header {
    fn bytes(self) -> Vec<u8> {
        let kind = self.kind.into();
        let parts = [
            fields(&[(kind, 2), (0x101, 2), (self.payload_offset, 4)]),
            fields(&[(self.stored_size, 8), (self.compressed_size, 4)]),
            fields(&[(self.extra_offset, 4), (0, 4), (self.arch, 4), (0, 8)]),
            fields(&[(self.flags | 0x11, 8), (0, 8), (self.decompressed_size, 8)]),
        ];
        parts.concat()
    }

    /// An entry of `stored` bytes as they are, with `extra` before them.
    pub fn around(mut self, extra: &[u8], stored: &[u8]) -> Vec<u8> {
        self.payload_offset = 64 + extra.len() as u64;
        self.stored_size = stored.len().next_multiple_of(8) as u64;
        self.compressed_size = stored.len() as u64;
        let mut bytes = [&self.bytes(), extra, stored].concat();
        pad(&mut bytes);
        bytes
    }

    fn compressing(mut self, extra: &[u8], code: &[u8]) -> Vec<u8> {
        self.decompressed_size = code.len() as u64;
        match self.flags & (LZ4 | ZSTD) {
            LZ4 => self.around(extra, &lz4_flex::block::compress(code)),
            ZSTD => self.around(extra, &zstd::bulk::compress(code, 1).unwrap()),
            _ => self.around(extra, code),
        }
    }
}

pub fn header(kind: u16, arch: u64, flags: u64) -> Header {
    Header { kind, arch, flags, ..Header::default() }
}

pub fn entry(kind: u16, arch: u64, flags: u64, code: &[u8]) -> Vec<u8> {
    header(kind, arch, flags).compressing(&[0; 16], code)
}

/// A group of `(kind, arch, code)`.
pub fn group(flags: u64, members: &[(u16, u64, &[u8])]) -> Vec<u8> {
    let count = members.len() as u64;
    let mut table = fields(&[(count, 4), (8 + 64 * count, 4)]);
    let mut payload = Vec::new();
    for &(kind, arch, code) in members {
        let mut member = header(kind, arch, 0);
        (member.payload_offset, member.stored_size) = (payload.len() as u64, code.len() as u64);
        table.extend(member.bytes());
        payload.extend(code);
    }
    let mut group = header(0x100, 0, flags);
    group.extra_offset = 64;
    group.compressing(&table, &payload)
}

/// A small zstd entry that decompresses to `text` and then NULs, `size` bytes in all.
pub fn inflated_ptx(arch: u64, text: &[u8], size: u64) -> Vec<u8> {
    let mut frame = fields(&[(0xfd2f_b528, 4), (0xe0, 1), (size, 8)]);
    frame.extend(fields(&[((text.len() as u64) << 3, 3)]));
    frame.extend(text);
    let mut left = size - text.len() as u64;
    while left > 0 {
        let run = left.min(128 << 10);
        left -= run;
        frame.extend(fields(&[(run << 3 | 2 | u64::from(left == 0), 3), (0, 1)]));
    }
    let mut header = header(PTX, arch, ZSTD);
    header.decompressed_size = size;
    header.around(&[], &frame)
}

pub fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    let length = entries.len() as u64;
    let header = fields(&[(0xba55_ed50, 4), (1, 2), (16, 2), (length, 8)]);
    [header, entries].concat()
}
