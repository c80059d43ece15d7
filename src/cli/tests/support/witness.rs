//! Holding a trace against what its program says it launched (`test-programs/cuda/witness.cuh`).

use serde_json::Value;

use super::{Format, Run, Traced, json_lines};

/// The lines of a program's output that have `key`.
pub fn said(stdout: &str, key: &str) -> Vec<Value> {
    let mut lines = json_lines(stdout);
    lines.retain(|line| line.get(key).is_some());
    lines
}

impl Traced {
    /// Runs the program in every format, checks that each trace holds just the launches that the
    /// program reports and that its results are as untraced, and returns the runs that have records.
    pub fn witnessed(&self) -> [Run; 2] {
        let untraced = self.untraced();
        let [jsonl, recording, text] = Format::ALL.map(|format| {
            let run = self.clone().format(format).run().success();
            assert_eq!(run.stderr, untraced.stderr, "{format:?}");
            assert_eq!(outcome(&run.stdout), outcome(&untraced.stdout), "{format:?}");
            run
        });
        check_records(&jsonl);
        check_records(&recording);
        check_text(&text);
        [jsonl, recording]
    }
}

/// The part of a program's output that holds no address.
fn outcome(stdout: &str) -> (Vec<Value>, Vec<Value>) {
    let launches = said(stdout, "launched");
    assert!(!launches.is_empty(), "no launch in {stdout:?}");
    let statuses = launches.iter().map(|launch| launch["status"].clone());
    (statuses.collect(), said(stdout, "result"))
}

fn check_records(run: &Run) {
    let (made, traced) = (said(&run.stdout, "launched"), run.launches());
    assert_eq!(traced.len(), made.len(), "{}", run.log);
    for (index, (made, traced)) in made.iter().zip(traced).enumerate() {
        let name = made["launched"].as_str().unwrap();
        let traced_name = traced["name"].as_str().unwrap_or_default();
        assert!(traced_name.contains(name), "{name}: {traced}");
        assert_eq!(traced["id"], index + 1, "{name}");
        for field in ["grid", "block", "shared_bytes", "status"] {
            assert_eq!(traced[field], made[field], "{field} of {name}");
        }
        let given = made["args"].as_array().unwrap();
        let count = traced["args"].as_array().map(Vec::len);
        assert_eq!(count, Some(given.len()), "{traced}");
        for (index, argument) in given.iter().enumerate() {
            for (field, value) in argument.as_object().unwrap() {
                let found = &traced["args"][index][field];
                assert_eq!(found, value, "{field} of argument {index} of {name}");
            }
        }
    }
    assert!(run.of_type("loss").is_empty(), "{}", run.log);
}

/// The layout of text is free to change, so this asks only that a line holds the facts.
fn check_text(run: &Run) {
    let made = said(&run.stdout, "launched");
    let lines: Vec<_> = run.log.lines().filter(|line| line.contains("<<<")).collect();
    assert_eq!(lines.len(), made.len(), "{}", run.log);
    for (made, line) in made.iter().zip(lines) {
        let (head, rest) = line.split_once("<<<").unwrap();
        let (shape, tail) = rest.split_once(">>>").unwrap();
        let name = made["launched"].as_str().unwrap();
        let bare_name = name.split(['<', '(']).next().unwrap().rsplit(':').next();
        assert!(head.contains(bare_name.unwrap()), "{name}: {line}");
        for extent in [&made["grid"][0], &made["block"][0]] {
            assert!(shape.contains(&extent.to_string()), "{extent}: {line}");
        }
        for argument in made["args"].as_array().unwrap() {
            let size = &argument["size"];
            assert!(tail.contains(&size.to_string()), "size {size}: {line}");
        }
        assert_eq!(tail.contains("->"), made["status"] != 0, "{line}");
    }
}
