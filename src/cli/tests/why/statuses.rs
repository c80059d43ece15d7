//! The tables of result codes, held against CUDA's own headers.

use cudatrace_trace::status::{driver_name, is_fatal, runtime_name};

use crate::story::*;
use crate::support::kit;

/// Each member of a header's enum whose name begins with `prefix`: its code, its name and its comment.
fn documented(header: &str, prefix: &str) -> Vec<(i32, String, String)> {
    let text = std::fs::read_to_string(kit("13.5").join("include").join(header)).unwrap();
    let members = text.split("/**").filter_map(|part| {
        let (comment, rest) = part.split_once("*/")?;
        let (name, value) = rest.trim_start().strip_prefix(prefix)?.split_once('=')?;
        let code = value.trim_start().split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()?;
        Some((code, format!("{prefix}{}", name.trim()), comment.to_owned()))
    });
    // The runtime's last member is the base of a range that it no longer uses.
    members.filter(|(code, ..)| *code < 10_000).collect()
}

#[test]
fn every_code_has_its_header_s_name_and_no_other_has_any() {
    let driver: fn(i32) -> _ = driver_name;
    for (header, prefix, name) in [("cuda.h", "CUDA_ERROR_", driver), ("driver_types.h", "cudaError", runtime_name)] {
        let expected = Vec::from_iter(documented(header, prefix).into_iter().map(|(code, name, _)| (code, name)));
        let found = Vec::from_iter((1..10_000).filter_map(|code| Some((code, name(code)?.to_owned()))));
        assert_eq!(found, expected);
    }
}

#[test]
fn the_fatal_errors_are_those_after_which_the_process_must_be_relaunched() {
    for (_, name, comment) in documented("driver_types.h", "cudaError") {
        // The header says of these only that they were detected during execution.
        let is_uncorrectable = name.ends_with("Uncorrectable");
        assert_eq!(is_fatal(&name), comment.contains("relaunched") || is_uncorrectable, "{name}");
    }
}

#[test]
fn the_calls_that_repeat_a_fatal_error_are_one_finding() {
    for code in [810, 911] {
        let mut story = Story::new();
        story.scale(X).returning(code).wait().returning(code).scale(X).returning(code).free(X);
        let answer = story.ask("why");
        assert_eq!(answer.exits(1).findings().len(), 1, "{}", answer.text);
        assert_eq!(answer.findings()[0]["kind"], "device_fault");
    }
}
