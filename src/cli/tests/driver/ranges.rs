//! NVTX's domains and extensions, and a tool that is linked into the program.

use serde_json::{Value, json};

use crate::case::{Case, Outcome, column, launches_in};
use crate::support::{Build, shim};

fn labels(run: &Outcome) -> Value {
    let launches = launches_in(&run.cudatrace(&["show", "--json", run.trace.to_str().unwrap()]).stdout);
    column(&launches.iter().collect::<Vec<_>>(), "range")
}

#[test]
fn a_pop_ends_only_its_own_domains_range() {
    for run in Case::new("domains").env("NVTX_INJECTION64_PATH", shim()).exact() {
        assert_eq!(labels(&run), json!(["inner", "inner", null]));
    }
}

#[test]
fn a_tool_that_is_linked_in_keeps_its_ranges() {
    let app = Build::on_driver("hazards/ranges.c").source("hazards/nvtx_tool.c").arg("-DLINKED_IN").output("ranges");
    // Timing names the shim as NVTX's library, and only in the traced run.
    let case = Case::of(app).arg("depths").env("CUDATRACE_TIMING", "events").with_extra_calls();
    for run in case.structured() {
        assert!(run.stdout.starts_with("tool: push step\n"), "{}", run.stdout);
        assert_eq!(labels(&run)[1], "step");
    }
}
