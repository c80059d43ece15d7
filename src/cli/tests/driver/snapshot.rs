//! `--snapshot`, and what the command makes of one. The stand-in's kernel really computes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::case::{Case, Outcome, done, files_under, program};
use crate::support::{Finished, Format, cudatrace, stand_in};

fn taking(way: &str, which: &str) -> Case {
    Case::new("alone").arg(way).env("CUDATRACE_SNAPSHOT", which).with_extra_calls().format(Format::Recording)
}

fn snapshots(run: &Outcome) -> Vec<PathBuf> {
    let mut files = files_under(&run.trace);
    files.retain(|path| path.extension().is_some_and(|it| it == "cusnap"));
    files.sort();
    files
}

fn rerun(file: &Path) -> Command {
    let mut command = cudatrace();
    command.env("LD_PRELOAD", program("alone", &["-shared", "-fPIC", "-DKERNEL_ONLY"]));
    command.env("LD_LIBRARY_PATH", stand_in().parent().unwrap()).arg("rerun").arg(file);
    command
}

#[track_caller]
fn assert_ends(finished: Finished, code: i32, words: &str) {
    let said = format!("{}{}", finished.stdout, finished.stderr);
    assert!(finished.status.code() == Some(code) && said.contains(words), "not {code}, {words:?}: {finished:#?}");
}

fn listed(file: &Path) -> Value {
    serde_json::from_str(&done(cudatrace().args(["inspect", "--json"]).arg(file)).stdout).unwrap()
}

/// The header of a NumPy file, and its floats.
fn floats(path: &Path) -> (String, Vec<f32>) {
    let bytes = fs::read(path).unwrap();
    let (header, data) = bytes.split_at(10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]])));
    assert!(header.starts_with(b"\x93NUMPY\x01\x00") && header.len() % 64 == 0 && header.ends_with(b"\n"));
    let values = data.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it)).collect();
    (String::from_utf8_lossy(&header[10..]).trim().to_owned(), values)
}

#[test]
fn a_launch_gives_the_same_bytes_alone_through_tables_and_variables() {
    let run = taking("plain", "2").run();
    let [file] = &snapshots(&run)[..] else { panic!("{run:#?}", run = run.stderr) };
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let roles = Vec::from_iter(listed(file)["buffers"].as_array().unwrap().iter().map(|it| it["role"].clone()));
    assert_eq!(
        roles,
        ["argument 0, 3.9 KiB of float", "3.9 KiB, reached indirectly", "argument 1, 8 B", "state, 16 B"]
    );
    assert_ends(
        done(rerun(file).args(["--repeat", "3"])),
        0,
        "the same bytes as the original in 3 runs, which changed 2",
    );
    assert_ends(done(&mut rerun(&run.trace)), 0, "the same bytes");
}

#[test]
fn a_graphs_kernel_is_saved_from_the_middle_of_its_replay() {
    let (run, out) = (taking("graph", "apply@5").run(), tempfile::tempdir().unwrap());
    assert_eq!(listed(&run.trace)["graph"], json!({"graph": 1, "node": 2}));
    assert_ends(done(cudatrace().arg("extract").arg(&run.trace).arg("-o").arg(out.path())), 0, "wrote them to");
    for (side, launches) in [("before", 4.0), ("after", 5.0)] {
        let (header, values) = floats(&out.path().join(format!("buffer-0.{side}.npy")));
        assert_eq!(header, "{'descr': '<f4', 'fortran_order': False, 'shape': (1000,), }");
        assert_eq!(values, Vec::from_iter((0..1000).map(|it| launches * (2.0 * it as f32 + 0.5))));
    }
    assert!(fs::read_to_string(out.path().join("kernel.ptx")).unwrap().contains(".entry _Z5applyPf5Inputf("));
    assert_ends(done(cudatrace().arg("extract").arg(&run.trace).arg("-o").arg(out.path())), 2, "File exists");
    // Its kernels count themselves in a variable, which cannot be read between them.
    assert_ends(done(&mut rerun(&run.trace)), 3, "variables were read before and after the whole replay");
}

#[test]
fn arguments_dimensions_and_code_can_be_changed() {
    let (run, out) = (taking("plain", "1").run(), tempfile::tempdir().unwrap());
    let with = |flags: &[&str]| done(rerun(&run.trace).args(flags));
    let largest = "1,000 of 1,000 elements differ, the first at 0; the largest difference is 2.500e0, at 0: 3.0 where";
    assert_ends(with(&["--arg", "2=3"]), 1, largest);
    assert_ends(with(&["--arg", "1+20:i32=990"]), 1, "10 of 1,000 elements differ, the first at 990");
    assert_ends(with(&["--grid", "(2, 2)", "--shared", "1K"]), 0, "apply<<<(2,2), 256, 1024>>>");
    assert_ends(with(&["--block", "64x64"]), 1, "the driver refuses it with");
    for (edit, cause) in [
        ("3=1", "the kernel has 3 arguments"),
        ("2=half", "half is no float value"),
        ("1=5", "name a field of the struct"),
        ("1+20:i64=5", "argument 1 has only 24 bytes"),
        ("count=5", "no field's name is known"),
        ("2", "it has no ="),
    ] {
        assert_ends(with(&["--arg", edit]), 2, cause);
    }
    done(cudatrace().arg("extract").arg(&run.trace).arg("-o").arg(out.path()));
    let image = out.path().join("kernel.ptx");
    assert_ends(with(&["--image", image.to_str().unwrap()]), 0, "the same bytes");
    fs::write(&image, fs::read_to_string(&image).unwrap().replace("[24]", "[32]")).unwrap();
    assert_ends(with(&["--image", image.to_str().unwrap()]), 2, "other sizes");
}

#[test]
fn what_is_not_the_same_says_why() {
    for (way, code, cause) in [
        ("unsteady", 1, "not deterministic: 2 runs gave 2 results"),
        ("reads", 3, "depends on memory beside its buffers"),
        ("writes", 3, "outside all that the snapshot holds"),
        ("unreadable", 3, "its code could not be had"),
    ] {
        assert_ends(done(&mut rerun(&taking(way, "1").sharing_stderr().run().trace)), code, cause);
    }
}

#[test]
fn a_fault_has_its_snapshot_and_why_ends_with_the_command_for_it() {
    let faulting = |case: Case| case.env("STAND_IN_FAULT_AT", "1").sharing_stderr();
    let first = faulting(
        Case::new("alone").arg("plain").env("CUDATRACE_MARKS", "1").with_extra_calls().format(Format::Recording),
    )
    .run();
    let answer = first.cudatrace(&["why", first.trace.to_str().unwrap()]).stdout;
    let command = answer.lines().last().unwrap();
    assert!(
        command.contains("cudatrace record -o snapshot --snapshot 1:apply -- /") && command.ends_with(" plain"),
        "{answer}"
    );
    // The wait for its result shows the fault a call sooner.
    let folder = tempfile::tempdir().unwrap();
    let mut record = cudatrace();
    record.env("STAND_IN_FAULT_AT", "1").args(["record", "--snapshot", "1:apply", "-o"]).arg(folder.path());
    assert!(done(record.arg(program("alone", &[])).arg("plain")).stderr.contains("took 1 snapshot"));
    let again = |name: &str| done(rerun(folder.path()).args(["--time-limit", "50ms"]).env(name, "1"));
    assert_ends(again("STAND_IN_FAULT_AT"), 1, "faults with cudaErrorIllegalAddress, as the original did");
    assert_ends(again("STAND_IN_HANG_AT"), 1, "did not end in 50.0 ms");
    assert_ends(done(&mut rerun(folder.path())), 1, "it runs to its end, though the original faulted");
    assert_ends(done(rerun(folder.path()).args(["--arg", "2=1"])), 0, "it now runs to its end");
}

#[test]
fn what_was_asked_for_and_not_had_is_said() {
    let other = taking("plain", "2:softmax").sharing_stderr().run();
    assert!(other.stderr.contains("launch #2 is of apply, not softmax"), "{}", other.stderr);
    assert_ends(done(cudatrace().arg("inspect").arg(&other.trace)), 0, "this is not softmax");
    let none = taking("plain", "apply@4,1").env("CUDATRACE_SNAPSHOT_LIMIT", "1K").sharing_stderr().run();
    for words in ["there were 3 such launches", "--snapshot-limit is 1 KiB"] {
        assert!(none.stderr.contains(words) && snapshots(&none).is_empty(), "{}", none.stderr);
    }
    assert_eq!(snapshots(&taking("plain", "each").run()).len(), 1);
    assert_ends(done(&mut rerun(&taking("plain", "1,3").run().trace)), 2, "it holds 2 snapshots; name one");
}

#[test]
fn snapshots_change_nothing_that_awkward_programs_see() {
    for name in ["graph_capture", "graph_build", "graph_update", "entry_points", "streams", "odd_launches", "forks"] {
        let case = Case::new(name).env("CUDATRACE_SNAPSHOT", "each").format(Format::Recording);
        assert!(!snapshots(&case.with_extra_calls().sharing_stderr().run()).is_empty(), "{name}");
    }
}

#[test]
fn a_bad_file_gets_exit_2_and_its_cause_within_2_gib() {
    let (run, folder) = (taking("plain", "1").run(), tempfile::tempdir().unwrap());
    let (whole, file) = (fs::read(&snapshots(&run)[0]).unwrap(), folder.path().join("a copy.CUSNAP"));
    let changed = |at: usize, to: u8| [&whole[..at], &[to], &whole[at + 1..]].concat();
    let cases: [(Vec<u8>, &[&str], &str); 6] = [
        (whole[..whole.len() - 1].to_vec(), &[], "it is cut short"),
        (whole[..12].to_vec(), &[], "it is cut short"),
        (changed(whole.len() / 2, !whole[whole.len() / 2]), &[], "it is damaged"),
        (changed(8, 2), &[], "a snapshot of version 2"),
        (Vec::new(), &[], "it is not a snapshot"),
        (whole.clone(), &["--snapshot-limit", "1k"], "it is too large"),
    ];
    for (bytes, flags, cause) in cases {
        fs::write(&file, bytes).unwrap();
        for verb in [&["inspect"][..], &["rerun"], &["extract", "-o", "out"]] {
            let mut capped = Command::new("sh");
            capped.args(["-c", "ulimit -v 2097152 && exec \"$@\"", "sh"]).arg(cudatrace().get_program());
            assert_ends(done(capped.current_dir(folder.path()).args(verb).args(flags).arg(&file)), 2, cause);
        }
    }
    assert_eq!(files_under(folder.path()), [file]);
}
