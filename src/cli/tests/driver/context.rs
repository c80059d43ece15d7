//! What happens between launches: allocations, copies, waits and ranges.

use std::time::Instant;

use serde_json::{Value, json};

use crate::case::{Case, PER_THREAD, ROUTES, column, done, launches_in, library, program};
use crate::support::{Format, cudatrace, shim, without_settings};

#[test]
fn allocations_copies_and_waits_are_recorded_in_their_place() {
    for route in ROUTES {
        for flags in [&[route][..], &[route, PER_THREAD]] {
            for run in Case::of(program("memory", flags)).exact() {
                let addresses = run.stdout.lines().find_map(|line| line.strip_prefix("at ")).unwrap();
                let addresses: Value = addresses.split(' ').collect();
                let (allocs, copies, waits) = (run.of_type("alloc"), run.of_type("copy"), run.of_type("sync"));
                assert_eq!(column(&allocs[..5], "address"), addresses);
                assert_eq!(column(&run.of_type("free"), "address"), addresses);
                assert_eq!(column(&allocs, "bytes"), json!([4096, 3 * 512, 300, 400, 500, 1u64 << 50]));
                assert_eq!(column(&allocs[..5], "memory"), json!(["device", "pitched", "managed", "pool", "pinned"]));
                assert_eq!(allocs[5]["error"], "CUDA_ERROR_OUT_OF_MEMORY");

                let (up, down) = ("host_to_device", "device_to_host");
                let directions = json!([up, "device_to_device", down, up, down, "memset", "memset", up, down, up]);
                assert_eq!(column(&copies, "direction"), directions);
                assert_eq!(column(&copies, "bytes"), json!([11, 12, 13, 14, 15, 16, 4 * 17, 300, 18, 19]));
                assert_eq!(column(&copies, "stream"), json!([2, 2, 2, 1, 1, 2, 1, 2, 1, 1]));
                assert_eq!((&copies[1]["from"], &copies[1]["to"]), (&addresses[0], &addresses[3]));
                assert_eq!(column(&copies, "next_id"), json!(vec![2; 10]));

                // The event was recorded before the second launch, so it does not vouch for it.
                assert_eq!(column(&waits, "stream"), json!([1, 1, null]));
                assert_eq!(column(&waits, "before_id"), json!([2, 3, 3]));
            }
        }
    }
}

#[test]
fn a_wait_is_as_long_as_the_kernels_before_it() {
    // Three launches of 2, 3 and 1 blocks, at 20 ms a block.
    for run in Case::new("saxpy").arg("3").env("STAND_IN_BLOCK_NS", "20000000").exact() {
        let (first, wait) = (run.launches()[0], run.of_type("sync")[0]);
        let [launched, began, waited] =
            [&first["time_ns"], &wait["time_ns"], &wait["host_ns"]].map(|ns| ns.as_u64().unwrap());
        assert!((119_000_000..20_000_000_000).contains(&(began + waited - launched)), "{first}\n{wait}");
    }
}

#[test]
fn times_longer_than_thirty_two_bits_of_ticks_are_right() {
    let case = Case::new("memory").env("STAND_IN_BLOCK_NS", "1000000000");
    let began = Instant::now();
    let run = case.format(Format::Recording).run();
    // The first launch has two blocks and the second three, and the stream's wait follows both.
    let (wait, free) = (run.of_type("sync")[1], run.of_type("free")[0]);
    let [waited, freed_at] = [&wait["host_ns"], &free["time_ns"]].map(|ns| ns.as_u64().unwrap());
    assert!(waited > 2_000_000_000 && waited < freed_at, "{wait}");
    assert!((5_000_000_000..began.elapsed().as_nanos() - 5_000_000_000).contains(&freed_at.into()), "{free}");
}

fn labels() -> Value {
    json!([null, "step", "wide é", null, "process-wide", "registered", null])
}

#[test]
fn nvtx_ranges_label_launches() {
    for run in Case::new("ranges").env("NVTX_INJECTION64_PATH", shim()).exact() {
        let trace = run.trace.to_str().unwrap();
        let launches = launches_in(&run.cudatrace(&["show", "--json", trace]).stdout);
        assert_eq!(column(&launches.iter().collect::<Vec<_>>(), "range"), labels());
        let inside = launches_in(&run.cudatrace(&["show", "--json", "--range", "step", trace]).stdout);
        assert_eq!(column(&inside.iter().collect::<Vec<_>>(), "id"), json!([2, 3]));
    }
}

#[test]
fn record_gets_ranges_and_another_nvtx_tool_keeps_working() {
    let (app, tool) = (program("ranges", &[]), library("nvtx_tool").output("libtool.so"));
    for other in [None, Some(&tool)] {
        let folder = tempfile::tempdir().unwrap();
        let variable = other.map(|tool| ("NVTX_INJECTION64_PATH", tool));
        let depths = other.map(|_| "depths");
        let untraced = done(without_settings(&app).args(depths).envs(variable));
        let traced =
            done(cudatrace().args(["record", "-o"]).arg(folder.path()).arg("--").arg(&app).args(depths).envs(variable));
        assert_eq!((traced.status, &traced.stdout), (untraced.status, &untraced.stdout));
        assert_eq!(traced.stdout.contains("tool: push step"), other.is_some());

        let launches = launches_in(&done(cudatrace().args(["show", "--json"]).arg(folder.path())).stdout);
        let seen = column(&launches.iter().collect::<Vec<_>>(), "range");
        assert!(seen == labels() || other.is_some() && traced.stderr.contains("NVTX"), "{seen}\n{}", traced.stderr);
    }
}
