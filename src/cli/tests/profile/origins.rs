//! Rows by operator, by module, and by a line inside an installed package.

use serde_json::{Value, json};

use crate::script::frame;
use crate::{Recording, assert_has, column};

/// A block of an installed model, its backward pass, and a launch outside both.
fn training() -> Recording {
    let installed = |path: &str| format!("/venv/lib/python3.12/site-packages/{path}");
    let forward = [
        frame(&installed("torch/nn/modules/linear.py"), 5, "forward", Some("Linear")),
        frame(&installed("flash_attn/block.py"), 7, "forward", Some("Block")),
        frame("/srv/train.py", 9, "step", None),
    ];
    Recording::of(|job| {
        job.set_stack(&forward, &[]).inside(&["aten::linear", "aten::mm"], 4).launch("gemm", 400);
        job.set_stack(&[], &forward).inside(&["MmBackward0", "aten::mm"], 4).launch("gemm", 800);
        let by_hand = [frame("/srv/ops.py", 3, "backward", None)];
        job.set_stack(&by_hand, &forward[1..]).inside(&["aten::mul"], 4).launch("scale", 200);
        job.at(12).launch("update", 100);
    })
}

fn rows(recording: &Recording, flags: &[&str]) -> Value {
    let groups = &recording.json(flags)["groups"];
    json!([column(groups, "name"), column(groups, "total_ns")])
}

#[test]
fn rows_are_the_innermost_operator_or_module_in_either_pass() {
    let recording = training();
    assert_eq!(
        rows(&recording, &["--by", "op"]),
        json!([["aten::mm", "aten::mul", "(no operator)"], [1200, 200, 100]])
    );
    assert_eq!(
        rows(&recording, &["--by", "module"]),
        json!([["Linear", "Block", "(outside any module)"], [1200, 200, 100]])
    );
}

#[test]
fn a_package_is_looked_inside_however_it_is_spelled() {
    let recording = training();
    for (package, site) in [
        ("flash_attn", "block.py:7 in forward"),
        ("Flash-Attn", "block.py:7 in forward"),
        ("flash_attn.block", "block.py:7 in forward"),
        ("/venv/lib/python3.12/site-packages/flash_attn/", "block.py:7 in forward"),
        ("flash_attn,torch.nn", "linear.py:5 in forward"),
        ("flash", "train.py:9 in step"),
    ] {
        let sites =
            json!([format!("{site} (backward)"), site, "ops.py:3 in backward (backward)", "train.py:12 in step"]);
        assert_eq!(rows(&recording, &["--inside", package])[0], sites, "{package}");
    }
    assert_has(&recording.report(&["--inside", "flash"]), &["no call stack passes through", "called flash."]);
    assert_has(&recording.run("report", &["--inside", ""]).stderr, &["name an installed package"]);
}

#[test]
fn a_trace_that_lacks_a_key_says_which_flag_records_it() {
    let plain = Recording::of(|job| job.launch("a", 100));
    assert_has(&plain.report(&["--by", "op"]), &["(no operator)", "record --ops"]);
    assert_has(&plain.report(&["--by", "module"]), &["(no stack)", "record --ops --stacks"]);
    assert_has(&plain.report(&["--inside", "torch"]), &["record --stacks"]);
}
