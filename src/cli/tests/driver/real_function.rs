//! Hooks forward to what the caller would have bound, and load nothing themselves.

use std::fs;
use std::path::PathBuf;

use crate::case::{Case, ROUTES, done, files_under, plugin, program};
use crate::support::{Build, Format, cudatrace, shim};

fn no_cuda() -> PathBuf {
    Build::for_driver("hazards/no_cuda.c").args(["-fPIE", "-pie"]).output("no_cuda")
}

#[test]
fn without_cuda_look_ups_miss_and_weak_calls_fail() {
    assert!(Case::of(no_cuda()).run().status.success());
}

#[test]
fn a_process_that_never_uses_cuda_prints_and_creates_nothing() {
    for format in Format::ALL {
        let case = Case::of(no_cuda()).arg("libc.so").format(format);
        let run = case.env("CUDATRACE_MARKS", "1").env("CUDATRACE_TIMING", "1").env("CUDATRACE_KEEP", "nonsense").run();
        assert_eq!(fs::read_dir(&run.folder).unwrap().count(), 0, "{:?}", files_under(run.folder.path()));
    }
}

#[test]
fn the_copy_that_the_command_preloads_is_not_taken_for_the_driver() {
    for (name, mapped) in [("libcuda", 0), ("libc.so", 1)] {
        let run = done(cudatrace().args(["run", "--"]).arg(no_cuda()).arg(name));
        assert_eq!(run.stdout, format!("{name} is mapped: {mapped}\n"), "{run:?}");
    }
}

#[test]
fn a_driver_that_is_closed_and_opened_again_is_found_again() {
    let host = Build::for_driver("hazards/plugin_host.c").output("plugin_host");
    for run in Case::of(host).arg(plugin()).arg("3").exact() {
        assert_eq!(run.launches().len(), 9);
    }
}

#[test]
fn two_copies_of_the_shim_make_one_record() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join(shim().file_name().unwrap());
    fs::copy(shim(), &copy).unwrap();
    for route in ROUTES {
        for second in [shim(), &copy] {
            for run in Case::of(program("saxpy", &[route])).arg("3").preload(&[shim(), second]).exact() {
                assert_eq!(run.of_type("process").len(), 1, "{route}");
            }
        }
    }
    let probe = Case::of(no_cuda()).preload(&[shim(), &copy]).run();
    assert!(probe.status.success());
}
