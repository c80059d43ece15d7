//! Runs that are many windows long get the answer that they get where they fit in one.

use std::sync::Arc;

use cudatrace_trace::event::{ArgsFrom, Kernel, KernelFacts, Launch, Layout, Param, Process, Shape};
use cudatrace_trace::read::{Selection, Trace};
use cudatrace_trace::write::Writer;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::changes::Kind;
use super::compare::{Question, compare_within};
use super::digest::digest;
use super::gate::Condition;
use super::spool::Room;

const SMALL: Room = Room { launches: 1024, bytes: 40 << 10, whole_bytes: 100 << 10 };
const LAUNCHES: usize = 8000;
const KERNELS: usize = 40;

#[derive(Clone, Copy)]
struct Op {
    kernel: usize,
    grid: u32,
    value: u32,
    /// Inside a struct.
    field: u32,
    stream: u32,
}

/// Steps of `period` launches. A quarter of the kernels are told the step.
fn steps(seed: u64, period: usize, launches: usize) -> Vec<Op> {
    let op = |at: usize| {
        let random = digest((seed, at % period)) as usize;
        let value = if (random >> 8).is_multiple_of(4) { (at / period) as u32 } else { 7 };
        Op { kernel: random % KERNELS, grid: 1 + (at % period) as u32, value, field: 1, stream: 1 }
    };
    (0..launches).map(op).collect()
}

fn recording(ops: &[Op]) -> NamedTempFile {
    let kernel = |number: usize| {
        let params = [(0, 4), (4, 4)].map(|(offset, size)| Param { offset, size }).to_vec();
        let name = String::from_iter([number / 26, number % 26].map(|letter| char::from(b'a' + letter as u8)));
        let (symbol, layout) = (Some(format!("_Z2{name}i7Options")), Some(Layout { from: ArgsFrom::Cubin, params }));
        Arc::new(Kernel::new(0, KernelFacts { symbol, layout, ..KernelFacts::default() }))
    };
    let kernels = Vec::from_iter((0..2 * KERNELS).map(kernel));
    let mut writer = Writer::new(NamedTempFile::new().unwrap(), &Process::default()).unwrap();
    for (id, op) in (1..).zip(ops) {
        let (kernel, grid) = (kernels[op.kernel].clone(), [op.grid, 1, 1]);
        let shape = Shape { kernel, grid, block: [1; 3], shared_bytes: 0, cluster: None, cooperative: false };
        let args = [op.value, op.field].map(u32::to_le_bytes).concat();
        let launch = Launch::new(id, "cuLaunchKernel", &shape);
        writer.launch(&Launch { stream: op.stream, args: Some(&args), status: Some(0), ..launch }).unwrap();
    }
    writer.finish().unwrap()
}

fn answer(room: Room, runs: [&[Op]; 2], conditions: &[Condition]) -> Value {
    let (files, selection) = (runs.map(recording), &Selection::default());
    let [a, b] = files.each_ref().map(|file| Trace::open(file.path(), selection).unwrap());
    json!(compare_within(room, [&a, &b], Question { selection, conditions, structs: true }, &|_| {}).unwrap())
}

/// Holds the answer in small windows against that in one, both ways round. Returns its summary.
#[track_caller]
fn summary(a: &[Op], b: &[Op]) -> Value {
    let [_, forwards] = [[b, a], [a, b]].map(|runs| {
        let [small, whole] = [SMALL, Room::USUAL].map(|room| answer(room, runs, &[]));
        assert_eq!(small["summary"], whole["summary"]);
        assert_eq!(small["caveats"], whole["caveats"]);
        assert!(small == whole);
        small["summary"].clone()
    });
    forwards
}

#[test]
fn scattered_edits_are_found_in_steps_of_any_length() {
    for period in [15, 700, LAUNCHES] {
        let a = steps(1, period, LAUNCHES);
        let mut b = a.clone();
        for (number, at) in (100..LAUNCHES).step_by(131).enumerate().rev() {
            match number % 6 {
                0 => drop(b.remove(at)),
                1 => b.insert(at, Op { kernel: KERNELS, ..a[at] }),
                2 => b[at].kernel = KERNELS + 1,
                3 => b[at].grid += 10_000,
                4 => b[at].value = u32::MAX,
                _ => b[at].field = 2,
            }
        }
        let expected = json!({"same": 7949, "changed": 30, "replaced": 10, "moved": 0, "reordered": 0, "removed": 11, "added": 10});
        assert_eq!(summary(&a, &b), expected, "{period}");
    }
}

#[test]
fn a_change_in_every_step_lets_the_sides_drift_apart() {
    let a = steps(1, 10, LAUNCHES);
    let b = Vec::from_iter(a.chunks(10).flat_map(|step| [step, &[Op { kernel: KERNELS, ..step[0] }; 3]].concat()));
    assert_eq!(summary(&a, &b)["added"], 3 * LAUNCHES / 10);
}

#[test]
fn a_block_of_many_windows_is_crossed_wherever_it_is() {
    let (a, block) = (steps(1, 300, LAUNCHES), steps(2, 50, 5000));
    for at in [0, 40, 3333, LAUNCHES - 40, LAUNCHES] {
        let found = summary(&a, &[&a[..at], &block, &a[at..]].concat());
        assert_eq!([&found["same"], &found["added"]], [LAUNCHES, 5000], "{at}");
    }
}

#[test]
fn a_launch_is_found_at_the_other_end_of_its_run() {
    let a = [&[Op { kernel: KERNELS, ..steps(1, 1, 1)[0] }], &steps(1, 300, LAUNCHES)[..]].concat();
    assert_eq!(summary(&a, &[&a[1..], &a[..1]].concat())["reordered"], 1);
}

#[test]
fn more_launches_than_fit_are_found_on_another_stream() {
    let a = steps(1, 300, LAUNCHES);
    let b = Vec::from_iter(a.iter().map(|&op| Op { stream: 1 + u32::from(op.kernel < KERNELS / 4), ..op }));
    let moved = b.iter().filter(|op| op.stream == 2).count();
    assert!(moved > SMALL.launches);
    let found = answer(SMALL, [&a, &b], &[]);
    assert_eq!([&found["summary"]["same"], &found["summary"]["moved"]], [LAUNCHES - moved, moved]);
}

#[test]
fn what_was_too_far_apart_to_be_matched_is_not_said_to_be_absent() {
    let (start, end) = (steps(1, 300, LAUNCHES), steps(2, 300, 3000));
    let end = Vec::from_iter(end.iter().map(|&op| Op { kernel: op.kernel + KERNELS, ..op }));
    let (a, b) = ([&start[..], &end].concat(), [&end[..], &start].concat());
    let gate = [Condition::Kind(Kind::Moved)];
    assert_eq!(answer(Room::USUAL, [&a, &b], &gate)["verdict"], "pass");
    let found = answer(SMALL, [&a, &b], &gate);
    assert_eq!(found["verdict"], "inconclusive");
    assert!(found["caveats"].to_string().contains("a part at a time"), "{}", found["caveats"]);
}
