//! Pitched, batched and recent forms of copy.

use serde_json::json;

use crate::case::{column, newer_programs};

#[test]
fn every_form_of_copy_moves_what_it_does_untraced() {
    for case in newer_programs("copies") {
        for run in case.exact() {
            assert!(run.stdout.starts_with("cuStreamSynchronize: 0,"), "{}", run.stdout);
            assert_eq!(column(&run.copied(), "bytes"), json!([30, 60, 11, 12, 90, 120, 13, 150, 14, 15, 16]));
            // Rows lie 32 bytes apart and layers 128, and a layer has three rows of ten.
            assert_eq!(column(&run.copied()[..2], "to_span"), json!([74, 202]));
            assert_eq!(column(&run.of_type("copy")[..2], "bytes"), json!([30, 60]));
        }
    }
}

#[test]
fn a_copy_of_any_form_that_faults_fails_the_next_wait() {
    let case = newer_programs("copies").remove(0).env("STAND_IN_FAULT_ERROR", "716");
    for copy in 1..=11 {
        let run = case.clone().env("STAND_IN_COPY_FAULT_AT", copy.to_string()).run();
        run.assert_exact();
        assert_eq!(column(&run.of_type("sync"), "status"), json!([0, 716]), "copy {copy}");
    }
}
