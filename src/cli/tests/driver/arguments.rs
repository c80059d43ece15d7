//! Handles and arguments: read only with a known layout, and never guessed.

use serde_json::{Value, json};

use crate::case::{Case, SAXPY, column, of_args};
use crate::support::{Format, stand_in_with};

#[test]
fn odd_launches_are_recorded_without_reading_what_is_not_there() {
    for run in Case::new("odd_launches").exact() {
        let launches = run.launches();
        let numbered = |number: u64| {
            let found = launches.iter().find(|launch| launch["grid"][0] == number);
            *found.unwrap_or_else(|| panic!("no launch {number} in {}", run.log))
        };
        assert_eq!(of_args(numbered(2), "offset"), json!([0, 8, 16]));
        assert_eq!(numbered(5)["args"], json!([]));
        for number in 6..=12 {
            let launch = numbered(number);
            assert_eq!((&launch["symbol"], &launch["error"]), (&json!("padded"), &json!("CUDA_ERROR_INVALID_VALUE")));
            assert_eq!(of_args(launch, "size"), json!([1, 8, 2]));
            assert_eq!(launch["args"][1].get("bytes"), None, "{launch}");
        }
        for launch in [13, 14].map(numbered) {
            let facts = ["symbol", "name", "args", "status"].map(|fact| &launch[fact]);
            assert_eq!(json!(facts), json!([null, null, null, 400]));
        }
        assert_eq!(column(&[15, 16, 17, 18].map(numbered), "status"), json!([1, 400, 1, 201]));
        assert_eq!(of_args(numbered(15), "bytes"), of_args(numbered(1), "bytes"));
        assert_eq!(numbered(18)["device"], Value::Null);

        // With no configuration there is no launch to describe, but the failure is still told.
        let failures = |api: &str| run.records.iter().filter(|line| line["api"] == api && line["status"] == 1).count();
        assert_eq!(
            ["cuLaunchKernelEx", "cuLaunchCooperativeKernelMultiDevice", "cuGraphLaunch"].map(failures),
            [2, 1, 1]
        );
    }
}

#[test]
fn text_spells_out_every_failure() {
    let run = Case::new("odd_launches").format(Format::Text).run();
    let failures = |text: &str, marker: &str| text.lines().filter(|line| line.contains(marker)).count();
    let failed_calls = failures(&run.stdout, ", errno") - failures(&run.stdout, ": 0, errno");
    assert_eq!(failures(&run.log, "CUDA_ERROR_"), failed_calls, "{}", run.log);
}

#[test]
fn parameters_of_every_size_are_whole() {
    let sizes = [1, 2, 3, 7, 8, 9, 255, 256, 320, 4000, 4096, 5000, 32_000, 32_764];
    for run in Case::new("parameter_sizes").args(sizes.map(|size| size.to_string())).exact() {
        assert_eq!(run.launches().pop().unwrap()["args"].as_array().unwrap().len(), 100);
    }
}

#[test]
fn parameters_past_the_limit_cost_only_the_layout() {
    for run in Case::new("parameter_sizes").arg("32765").sharing_stderr().structured() {
        let launches = run.launches();
        assert_eq!(column(&launches, "symbol"), json!(["one", "one", "many", "many"]));
        assert_eq!(column(&launches[..2], "args"), json!([null, null]));
    }
}

#[test]
fn the_driver_describes_what_the_shim_could_not_read_or_did_not_see() {
    for run in Case::new("unseen_handles").sharing_stderr().exact() {
        assert_eq!(column(&run.launches(), "args_from"), json!(vec!["driver"; 8]));
        assert!(run.stderr.lines().count() <= 1, "{}", run.stderr);
    }
}

#[test]
fn a_driver_without_queries_leaves_layouts_unknown_and_says_why_once() {
    let case = Case::new("unseen_handles").sharing_stderr();
    let old = case.clone().driver(&stand_in_with(&["-DSTAND_IN_OLD"]));
    for run in [old, case.env("STAND_IN_NO_QUERIES", "1")].iter().flat_map(Case::structured) {
        let launches = run.launches();
        assert_eq!(column(&launches, "symbol"), json!([SAXPY, SAXPY, null, null, null, null, null, null]));
        assert_eq!(column(&launches, "args"), json!(vec![Value::Null; 8]));
        assert_eq!(column(&launches, "grid"), column(&run.ran(), "grid"));
        assert_eq!(run.stderr.matches("cannot read argument layouts").count(), 1, "{}", run.stderr);
    }
}
