//! Makes a driver's core dump from nothing, laid out as CUDA's `cudacoredump.h` documents.

use crate::story::{SCALE, scale_args};

/// Where `scale` was loaded, and the instruction on its line 15. Line 14 comes before it.
pub const SCALE_AT: u64 = 0x7f00_1000_0000;
pub const FAULT_PC: u64 = SCALE_AT + 0x40;
/// After any run of the tests.
pub const WRITTEN_S: u32 = u32::MAX;
const OTHER_AT: u64 = SCALE_AT + 0x1000;

/// Which of the dump's tables still hold the exception.
#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    Thread,
    Warp,
    Multiprocessor,
    Nowhere,
}

pub struct Core {
    pub held: Held,
    pub exception: u32,
    pub pointer: u64,

    /// Bytes at the end of each row, as a newer driver adds.
    pub growth: usize,
    /// Drivers write it from 565 on.
    pub has_metadata: bool,
}

impl Core {
    pub fn of(pointer: u64) -> Self {
        Self { held: Held::Thread, exception: 14, pointer, growth: 0, has_metadata: true }
    }

    /// Two grids are running, and in each table the row that matters is not the first.
    pub fn bytes(&self) -> Vec<u8> {
        let mut elf = Elf::default();
        let mut table = |kind: u32, parent: (u32, u32), rows: &[Vec<u8>]| {
            let grown = |row: &Vec<u8>| [row.clone(), vec![0xee; self.growth]].concat();
            let bytes: Vec<u8> = rows.iter().flat_map(grown).collect();
            elf.add("", 0x8000_0000 + kind, parent, bytes.len() / rows.len(), bytes)
        };
        let devices = table(9, (0, 0), &[vec![0; 80]]);
        let contexts = table(10, (devices, 0), &[vec![0; 40]]);
        let modules = table(16, (contexts, 0), &[longs(&[0xaa]), longs(&[0xbb])]);
        let grid = |id, entry| {
            let dims = ints(&[0, 0, 0, 32, 4096, 1, 1, 256, 1, 1, 0, 0]);
            [longs(&[id, 1, 0, entry, 0xbb, 0, 0x210]), dims].concat()
        };
        let grids = table(12, (devices, 0), &[grid(37, OTHER_AT), grid(38, SCALE_AT)]);

        let in_multiprocessor = u32::from(self.held != Held::Nowhere);
        let multiprocessor = |on| [ints(&[0, 0, on * self.exception, on]), longs(&[FAULT_PC])].concat();
        let multiprocessors = table(11, (devices, 0), &[multiprocessor(0), multiprocessor(in_multiprocessor)]);
        let block = |id, x| [longs(&[id]), ints(&[x, 0, 0, 0])].concat();
        let blocks = table(13, (multiprocessors, 1), &[block(37, 0), block(38, 3)]);
        let in_warp = u32::from(matches!(self.held, Held::Thread | Held::Warp));
        let warp = |on| [longs(&[FAULT_PC]), ints(&[0, !0, !0, 0, on, 0])].concat();
        let warps = table(14, (blocks, 1), &[warp(0), warp(in_warp)]);
        let in_thread = u32::from(self.held == Held::Thread);
        let thread = |x, on| [longs(&[FAULT_PC + 0x80, 0]), ints(&[x, x, 0, 0, on * self.exception, 0, 0, 0])].concat();
        table(15, (warps, 1), &[thread(6, 0), thread(7, in_thread)]);

        elf.add("", 0x8000_0012, (grids, 0), 0, vec![0; 12]);
        elf.add("", 0x8000_0012, (grids, 1), 0, scale_args(self.pointer));
        elf.add("", 0x8000_0007, (modules, 0), 0, b"not a cubin".to_vec());
        elf.add("", 0x8000_0007, (modules, 1), 0, cubin());
        if self.has_metadata {
            elf.add("", 0x8000_0016, (0, 0), 0, ints(&[0, 0, 580, 178, 13, 0, 0x2f, WRITTEN_S]));
        }
        elf.finish(4)
    }
}

fn cubin() -> Vec<u8> {
    let names = format!("\0other\0{SCALE}\0");
    let symbol = |name, address| [ints(&[name]), vec![0x12, 0x10, 1, 0], longs(&[address, 0x100])].concat();
    let mut elf = Elf::default();
    let strings = elf.add(".strtab", 3, (0, 0), 0, names.into_bytes());
    let symbols = [vec![0; 24], symbol(1, OTHER_AT), symbol(7, SCALE_AT)].concat();
    elf.add(".symtab", 2, (strings, 1), 24, symbols);
    let lines = [line_program("other.cu", OTHER_AT), line_program("scale.cu", SCALE_AT)];
    elf.add(".debug_line", 1, (0, 0), 0, lines.concat());
    elf.finish(2)
}

/// DWARF 2, with one of the vendor's own operations, as nvcc writes it.
fn line_program(file: &str, address: u64) -> Vec<u8> {
    let settings = [1, 1, 0xfb, 14, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1];
    let header = [&settings, &b"/src\0\0"[..], file.as_bytes(), &[0, 1, 0, 0, 0]].concat();
    let set_address = [vec![0, 9, 2], longs(&[address])].concat();
    let line_14 = [3, 13, 1];
    let vendor = [0, 3, 0x90, 0, 0];
    let line_15 = [2, 0x40, 3, 1, 1];
    let line_16 = [2, 0x10, 3, 1, 1];
    let end = [2, 0x70, 0, 1, 1];
    let version_and_length = [vec![2, 0], ints(&[header.len() as u32])].concat();
    let unit = [&version_and_length[..], &header, &set_address, &line_14, &vendor, &line_15, &line_16, &end].concat();
    [ints(&[unit.len() as u32]), unit].concat()
}

fn ints(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|it| it.to_le_bytes()).collect()
}

pub fn longs(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|it| it.to_le_bytes()).collect()
}

#[derive(Default)]
struct Elf {
    contents: Vec<u8>,
    headers: Vec<Vec<u8>>,
    names: String,
}

impl Elf {
    const HEADER_LEN: usize = 64;

    /// Returns the section's index.
    fn add(&mut self, name: &str, kind: u32, (link, info): (u32, u32), row_len: usize, bytes: Vec<u8>) -> u32 {
        let offset = (Self::HEADER_LEN + self.contents.len()) as u64;
        let header = [
            ints(&[self.names.len() as u32, kind]),
            longs(&[0, 0, offset, bytes.len() as u64]),
            ints(&[link, info]),
            longs(&[8, row_len as u64]),
        ];
        self.headers.push(header.concat());
        self.names += &format!("{name}\0");
        self.contents.extend(bytes);
        self.contents.resize(self.contents.len().next_multiple_of(8), 0);
        self.headers.len() as u32
    }

    fn finish(mut self, file_type: u32) -> Vec<u8> {
        let names = format!("{}\0", self.names).into_bytes();
        let last = self.add("", 3, (0, 0), 0, names);
        let table_at = (Self::HEADER_LEN + self.contents.len()) as u64;
        let parts = [
            b"\x7fELF\x02\x01\x01\x33\x07\0\0\0\0\0\0\0".to_vec(),
            ints(&[190 << 16 | file_type, 1]),
            longs(&[0, 0, table_at]),
            ints(&[0, 64, 64 << 16, last << 16 | (last + 1)]),
            self.contents,
            vec![0; 64],
            self.headers.concat(),
        ];
        parts.concat()
    }
}
