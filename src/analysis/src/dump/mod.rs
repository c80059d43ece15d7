//! Reads the ELF file that the driver leaves when a kernel faults.
//!
//! Only tables and one cubin are read, so a dump that holds all of the GPU's memory costs no more
//! than a small one.

mod code;
mod error;
mod exception;
mod tables;

use std::io::{Read, Seek};

use cudatrace_trace::event::{Blame, Dim3, Fault, MAX_ARGUMENT_BYTES};
use object::{ReadCache, ReadRef};

use code::Cubin;
pub use error::Error;
use tables::{Dump, Row, Table};

/// Since compute capability 7.0.
const INSTRUCTION_BYTES: u64 = 16;
/// Among the flags that the dump was made with.
const SKIP_ABORT: u32 = 1 << 4;

/// An exception, with as much of its place as the dump still has.
#[derive(Clone, Copy, Default)]
struct Site<'a> {
    exception: u32,
    device: usize,
    pc: Option<u64>,
    block: Option<Row<'a>>,
    thread_index: Option<Dim3>,
}

/// What a dump says of the kernel that faulted.
pub fn read(file: impl Read + Seek) -> Result<Fault, Error> {
    let cache = ReadCache::new(file);
    let dump = Dump::parse(&cache)?;
    let site = best_site(&dump)?.ok_or(Error::NoException)?;
    let grids = dump.rows(Table::Grids)?;
    let grids: Vec<Row<'_>> = grids.into_iter().filter(|grid| grid.parent.1 == site.device).collect();

    let (grid, symbol, blame) = match site.block {
        Some(block) => {
            let id = block.u64(tables::block::GRID_ID);
            let grid = grids.iter().find(|grid| grid.u64(tables::grid::ID) == id);
            let precise = exception::is_precise(site.exception);
            let blame = if precise { Blame::Warp } else { Blame::Running };
            (grid, grid.and_then(|grid| kernel_of(&dump, grid)), blame)
        }
        None => by_code(&dump, &grids, site.pc),
    };
    let source = site.pc.and_then(|pc| {
        let mut cubins = dump.cubins(grid.and_then(|grid| grid.u64(tables::grid::MODULE)));
        cubins.find_map(|bytes| Cubin::parse(bytes)?.line_at(pc))
    });

    Ok(Fault {
        exception: exception::name(site.exception),
        symbol,
        grid_id: grid.and_then(|grid| grid.u64(tables::grid::ID)),
        grid: grid.and_then(|grid| grid.dim3(tables::grid::GRID)),
        block: grid.and_then(|grid| grid.dim3(tables::grid::BLOCK)),
        params: grid.and_then(|grid| dump.params(grid)).map(|bytes| {
            let bytes = &bytes[..bytes.len().min(MAX_ARGUMENT_BYTES)];
            hex_simd::encode_to_string(bytes, hex_simd::AsciiCase::Lower)
        }),
        block_index: site.block.and_then(|it| it.dim3(tables::block::INDEX)),
        thread_index: site.thread_index,
        address: site.pc.map(|pc| pc & !(INSTRUCTION_BYTES - 1)),
        line: source.as_ref().map(|(_, line)| *line),
        file: source.map(|(file, _)| file),
        blame,
        unix_s: dump.metadata(tables::metadata::TIMESTAMP),
        aborts: (dump.metadata(tables::metadata::FLAGS)).is_some_and(|it| it & SKIP_ABORT == 0),
    })
}

/// A thread's, else that of a warp whose threads have gone, else a multiprocessor's.
fn best_site<'a>(dump: &Dump<'a, impl ReadRef<'a>>) -> Result<Option<Site<'a>>, Error> {
    use tables::{multiprocessor, thread, warp};
    let of_multiprocessor = |row: Row<'a>| Site {
        exception: row.u32(multiprocessor::EXCEPTION).unwrap_or(0),
        device: row.parent.1,
        pc: row.valid_u64(multiprocessor::ERROR_PC, multiprocessor::ERROR_PC_VALID),
        ..Site::default()
    };
    let of_warp = |row: Row<'a>| {
        let block = dump.parent(&row)?;
        Some(Site {
            pc: row.valid_u64(warp::ERROR_PC, warp::ERROR_PC_VALID),
            block: Some(block),
            ..of_multiprocessor(dump.parent(&block)?)
        })
    };
    let of_thread = |row: Row<'a>| {
        let exception = row.u32(thread::EXCEPTION).filter(|&code| code != 0)?;
        let warp = of_warp(dump.parent(&row)?)?;
        // An assert stops in the driver's code, which the kernel called.
        let in_driver = row.u32(thread::SYSCALL_DEPTH).filter(|&depth| depth > 0);
        let call = in_driver.and_then(|depth| dump.return_address(&row, depth - 1));
        Some(Site {
            exception,
            pc: (call.map(|address| address.saturating_sub(1))).or(warp.pc).or(row.u64(thread::PC)),
            thread_index: row.dim3(thread::INDEX),
            ..warp
        })
    };
    let threads = dump.rows(Table::Threads)?.into_iter().filter_map(of_thread);
    let warps = dump.rows(Table::Warps)?.into_iter().filter_map(of_warp);
    let multiprocessors = dump.rows(Table::Multiprocessors)?.into_iter();
    let multiprocessors = multiprocessors.map(of_multiprocessor);
    Ok(threads
        .chain(warps.filter(|site| site.pc.is_some()))
        .chain(multiprocessors.filter(|site| site.exception != 0))
        .next())
}

/// With no warp to ask, finds the kernel that holds `pc`, and its grid if only one was running.
fn by_code<'a, 'g>(
    dump: &Dump<'a, impl ReadRef<'a>>,
    grids: &'g [Row<'a>],
    pc: Option<u64>,
) -> (Option<&'g Row<'a>>, Option<String>, Blame) {
    let symbol = pc.and_then(|pc| {
        let mut cubins = dump.cubins(None);
        cubins.find_map(|bytes| Cubin::parse(bytes)?.kernel_at(pc))
    });
    if symbol.is_none() {
        let grid = grids.first().filter(|_| grids.len() == 1);
        let symbol = grid.and_then(|grid| kernel_of(dump, grid));
        return (grid, symbol, Blame::Running);
    }
    let mut running = grids.iter().filter(|grid| kernel_of(dump, grid) == symbol);
    let only = running.next().filter(|_| running.next().is_none());
    (only, symbol, Blame::Code)
}

fn kernel_of<'a>(dump: &Dump<'a, impl ReadRef<'a>>, grid: &Row<'a>) -> Option<String> {
    let entry = grid.u64(tables::grid::ENTRY)?;
    let mut cubins = dump.cubins(grid.u64(tables::grid::MODULE));
    cubins.find_map(|bytes| Cubin::parse(bytes)?.kernel_at(entry))
}
