//! On a long recording `show` reads only a part, and prints what the listing of the whole has there.

use std::fs::{self, File};
use std::path::Path;

use cudatrace_trace::amend;
use cudatrace_trace::event::*;
use cudatrace_trace::write::Writer;
use tempfile::{TempDir, tempdir};

use crate::done;
use crate::support::{cudatrace_without_shim as cudatrace, succeed};

const LAUNCHES: u64 = 12_000;
const POOL: u64 = 0x7f00_0000_0000;

/// Launches, a microsecond apart, that point at one allocation after another, and last at one that was freed.
fn record(folder: &Path, pid: u32, has_ordered_free: bool) {
    let process = Process { key: pid.to_string(), pid, ..Process::default() };
    let mut writer = Writer::new(File::create(folder.join(format!("{pid}.ctrace"))).unwrap(), &process).unwrap();
    let [usual, rare] = ["_Z5usualPf", "_Z4rarePf"].map(|symbol| {
        let layout = Some(Layout { from: ArgsFrom::Cubin, params: vec![Param { offset: 0, size: 8 }] });
        let kernel = Kernel::new(0, KernelFacts { symbol: Some(symbol.to_owned()), layout, ..KernelFacts::default() });
        Shape { kernel: kernel.into(), grid: [1; 3], block: [1; 3], shared_bytes: 0, cluster: None, cooperative: false }
    });
    for id in 1..=LAUNCHES {
        let address = POOL + 4096 * (id.min(LAUNCHES - 1001) / 1000);
        let body = match id {
            11_000 => Some(Body::Free(Free { address, stream: has_ordered_free.then_some(2), ..Free::default() })),
            3500 => Some(Body::Free(Free { address: POOL, stream: has_ordered_free.then_some(2), ..Free::default() })),
            5500 => Some(Body::Sync(Wait { stream: Some(2), before_id: id, ..Wait::default() })),
            _ if id == 1 || id % 1000 == 0 && id < 11_000 => {
                Some(Body::Alloc(Alloc { address, bytes: 4096, memory: Memory::Device, ..Alloc::default() }))
            }
            _ => None,
        };
        if let Some(body) = body {
            writer.note(&Note { next_id: id, time_ns: 1000 * id - 1, ..Note::bare(body) }).unwrap();
        }
        let args = if id == 9001 { POOL } else { address }.to_le_bytes();
        let launch = Launch::new(id, "cuLaunchKernel", if id % 3000 == 7 { &rare } else { &usual });
        writer.launch(&Launch { time_ns: 1000 * id, stream: 1, args: Some(&args), status: Some(0), ..launch }).unwrap();
    }
    writer.finish().unwrap();
}

/// Two processes whose launches fall at the very same times.
fn job() -> TempDir {
    let folder = tempdir().unwrap();
    record(folder.path(), 1, false);
    record(folder.path(), 2, true);
    folder
}

fn show(trace: &Path, flags: &str) -> String {
    succeed(cudatrace().arg("show").arg(trace).args(flags.split_whitespace()))
}

#[test]
fn each_part_is_as_in_the_listing_of_the_whole() {
    let job = job();
    let whole = show(job.path(), "");
    let lines = Vec::from_iter(whole.lines());
    let launches = |first: usize, last: usize| lines[2 * first - 2..2 * last].to_vec();
    assert!(launches(9001, 9001).iter().all(|line| line.ends_with("[freed alloc 1+0])")), "{:?}", launches(9001, 9001));
    let rare = Vec::from_iter(lines.iter().copied().filter(|line| line.contains("rare")));
    let expected = [
        ("--id 1,9001,11999-20000", [launches(1, 1), launches(9001, 9001), launches(11_999, 12_000)].concat()),
        ("--last 5", lines[lines.len() - 5..].to_vec()),
        ("--last 7000", lines[lines.len() - 7000..].to_vec()),
        ("--last 5 --kernel rare", rare[rare.len() - 5..].to_vec()),
        ("--last 99 --kernel rare", rare),
        ("--last 4 --until 6ms", launches(5999, 6000)),
        ("--last 2 --id 5-4000", launches(4000, 4000)),
        ("--until 3ms", launches(1, 3000)),
        ("--since 8ms --until 9500us", launches(8000, 9500)),
        ("--since 1s", Vec::new()),
    ];
    for is_compacted in [false, true] {
        for file in fs::read_dir(job.path()).unwrap().filter(|_| is_compacted).collect::<Vec<_>>() {
            amend::compact(&file.unwrap().path()).unwrap();
        }
        for (flags, expected) in &expected {
            assert!(Vec::from_iter(show(job.path(), flags).lines()) == *expected, "{flags}, {is_compacted}");
        }
    }
}

#[test]
fn damage_far_from_the_part_is_told() {
    let job = job();
    let path = job.path().join("1.ctrace");
    // This gives the header the file's length, as the recorder does. Damage beyond that passes for a kill's.
    amend::append_note(&path, &Note::bare(Body::End)).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&path, bytes).unwrap();
    let warnings = |flags: &[&str]| done(cudatrace().arg("show").arg(&path).args(flags)).stderr;
    let of_whole = warnings(&[]);
    assert!(of_whole.contains("the recording is damaged"), "{of_whole}");
    for flags in [["--id", "1"], ["--last", "1"], ["--until", "1ms"]] {
        assert_eq!(warnings(&flags), of_whole, "{flags:?}");
    }
}
