//! Launches at any point of a process's life, and however it ends.

use std::collections::BTreeMap;

use serde_json::json;

use crate::case::{Case, caller, column, distinct, done, plugin, program, saxpy_lines};
use crate::streamed::{Tally, memory_growth, preloaded};
use crate::support::{Build, Format, Traced, debug_shim, shim, stand_in};

#[test]
fn every_ending_leaves_whole_records_in_every_format() {
    for how in ["return", "_exit", "quick_exit", "pthread_exit", "abort", "segv", "term", "kill", "exec"] {
        let case = Case::new("endings").args(["300", how]);
        let lives = if how == "exec" { 2 } else { 1 };
        for run in case.exact() {
            assert_eq!(distinct(&run.launches(), "process"), lives, "{how}");
            assert_eq!(distinct(&run.launches(), "id"), 300);
        }
        let text = case.format(Format::Text).run();
        assert_eq!(saxpy_lines(&text.log).len(), 300 * lives, "{how}");
        assert!(text.log.ends_with('\n'));
    }
}

#[test]
fn an_exit_cuts_no_line_of_a_thread_that_is_launching() {
    let traced = Traced::new(program("busy_exit", &[]));
    // Left to chance, about one exit in ten falls within a write.
    for _ in 0..100 {
        let run = traced.run().success();
        assert!(run.log.ends_with('\n') && run.launches().len() >= 2);
    }
}

#[test]
fn the_last_exit_handler_can_wait_for_threads_that_launch() {
    for run in Case::new("busy_exit").arg("join").unlogged().structured() {
        assert_eq!(run.stdout, "joined\n");
        assert_eq!(run.launches().iter().filter(|launch| launch["grid"][0] == 2).count(), 2);
    }
}

#[test]
fn constructors_destructors_and_exit_handlers_can_launch() {
    let app = Build::for_driver("hazards/late_launches.c").arg(plugin()).arg(stand_in()).output("late_launches");
    for shim in [shim(), debug_shim()] {
        let case = Case::of(&app).preload(&[shim]);
        for run in case.exact() {
            assert_eq!(run.launches().len(), 16);
        }
        assert_eq!(saxpy_lines(&case.clone().format(Format::Text).run().log).len(), 15);
        case.env("CUDATRACE_LOG", "trace").sharing_stderr().exact();
    }
}

#[test]
fn each_forked_child_that_launches_gets_a_trace_of_its_own() {
    for run in Case::new("forks").exact() {
        assert_eq!(run.of_type("process").len(), 51);
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for launch in run.launches().into_iter().filter(|launch| launch["pid"] != run.pid) {
            assert_eq!(launch["tid"], launch["pid"]);
            children.entry(caller(launch)).or_default().push(launch);
        }
        assert_eq!(children.len(), 50);
        for launches in children.values() {
            assert_eq!(column(launches, "id"), json!([1, 2, 3]));
        }
    }
}

#[test]
fn a_fork_that_runs_no_handlers_does_not_write_in_its_parents_trace() {
    for run in Case::new("bare_fork").exact() {
        assert_eq!(distinct(&run.launches(), "process"), 2);
    }
}

#[test]
fn first_launches_do_not_deadlock_with_the_loader() {
    for route in ["-DVIA_LINKING", "-DVIA_DLSYM"] {
        // The driver stays open, so that it is torn down only once.
        Case::of(program("loader_race", &[route])).arg(plugin()).preload(&[shim(), stand_in()]).exact();
    }
}

#[test]
fn ten_thousand_threads_leave_their_launches_and_little_else() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["trace", "trace.jsonl"] {
        let (trace, memory) = (folder.path().join(name), folder.path().join(format!("{name}.memory")));
        let run = done(preloaded(program("short_threads", &[]), &trace).arg("10000").env("MEMORY_LOG", &memory));
        assert!(run.status.success() && run.stdout.is_empty() && run.stderr.is_empty(), "{run:?}");
        let tally = Tally::of(&trace);
        assert_eq!((tally.callers.len(), tally.returned, tally.last_id), (10_000, 10_000, 10_000));
        assert!(memory_growth(&memory) < 16 << 10, "{} KiB", memory_growth(&memory));
    }
    let bytes = crate::case::bytes_under(&folder.path().join("trace"));
    assert!(bytes < 8 << 20, "{bytes} bytes");
}

#[test]
fn a_first_launch_fits_a_small_stack() {
    let nested = |depth: usize| format!("_Z4deepI{}i{}Evv", "3boxI".repeat(depth), "E".repeat(depth));
    let symbols = [nested(10), nested(60), nested(5000), format!("_Z70000{}v", "x".repeat(70_000))];
    for shim in [shim(), debug_shim()] {
        let case = Case::new("small_stack").arg("64").args(&symbols).preload(&[shim]);
        for run in case.exact() {
            let launches = run.launches();
            assert!(launches[0]["name"].as_str().unwrap().contains("box<box<"));
            assert_eq!(launches[3]["name"], symbols[3], "a symbol over 64 KiB is left mangled");
        }
        assert_eq!(case.format(Format::Text).run().log.matches("<<<1, 1>>>").count(), 4);
    }
}

#[test]
fn a_panic_stops_the_tracing_and_not_the_program() {
    // With no room for a stack to read the new kernel on, the shim panics.
    for run in Case::new("no_memory").sharing_stderr().structured() {
        assert!(run.status.success());
        assert_eq!((run.launches().len(), run.ran().len()), (3, 7));
        assert_eq!(column(&run.of_type("loss"), "kind"), json!(["unrecorded"]));
        assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    }
}
