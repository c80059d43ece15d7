//! The program cannot tell that it is traced. `Case::run` checks in every test that the driver is
//! given no extra work; these cases go beyond that.

use std::time::Duration;

use crate::case::{Case, program};
use crate::streamed::preloaded;
use crate::support::{Format, finish};

#[test]
fn no_lock_is_held_across_a_call_to_the_driver() {
    let case = Case::new("busy_driver").with_extra_calls();
    case.exact();
    case.clone().env("CUDATRACE_MARKS", "1").exact();
    case.env("CUDATRACE_TIMING", "events").exact();
}

#[test]
fn descriptors_signals_and_children_stay_the_programs_own() {
    for output in ["out.log", "out.jsonl", "out", "/dev/null"] {
        let launches = if output == "out" { "500000" } else { "100" };
        let run = Case::new("process_state").arg(launches).env("CUDATRACE_OUTPUT", output).unlogged().run();
        assert!(run.status.success() && run.stdout.starts_with("descriptor 0\n"), "{}", run.stdout);
    }
}

#[test]
fn a_launch_is_no_cancellation_point() {
    for format in Format::ALL {
        let run = Case::new("cancelled").arg("3000").format(format).unlogged().run();
        assert_eq!(run.stdout, "3000 launches, cancelled: 1\n");
        assert_eq!(run.log.lines().filter(|line| line.contains("saxpy")).count(), 3000);
    }
}

#[test]
fn exit_does_not_wait_for_or_trip_over_launching_threads() {
    let app = program("exit_while_launching", &[]);
    for output in ["out.log", "out.jsonl", "out"] {
        for _ in 0..10 {
            let folder = tempfile::tempdir().unwrap();
            let run = finish(&mut preloaded(&app, folder.path().join(output)), Duration::from_secs(60));
            assert!(run.status.success() && run.stderr.is_empty(), "{output}: {run:?}");
        }
    }
}
