//! Modules import in one direction, in every crate.

#[path = "layers/imports.rs"]
mod imports;
#[path = "layers/rules.rs"]
mod rules;

use std::fs;
use std::path::Path;

use imports::Crate;
use rules::Rules;

/// Each crate's root file, and what holds there besides having no cycle.
const CRATES: [(&str, Rules); 5] = [
    (
        "shim/src/lib.rs",
        Rules {
            layers: &[
                &["arch"],
                &["sys"],
                &["loader"],
                &["config"],
                &["diagnostics", "milestone"],
                &["output"],
                &["knowledge"],
                &["modes"],
                &["session"],
                &["calls"],
                &["hooks"],
            ],
            independent: &[
                &[
                    "modes::fault_dump",
                    "modes::marks",
                    "modes::ops",
                    "modes::scan",
                    "modes::snapshot",
                    "modes::stacks",
                    "modes::timing",
                ],
                &["output::live", "output::recorder"],
            ],
        },
    ),
    ("src/image/src/lib.rs", Rules::NONE),
    (
        "src/trace/src/lib.rs",
        Rules {
            layers: &[
                &["digits", "settings", "status"],
                &["event", "wanted"],
                &["format", "json", "launcher", "text"],
                &["snapshot", "write"],
                &["read"],
                &["amend"],
            ],
            independent: &[&["format", "json", "text"]],
        },
    ),
    (
        "src/analysis/src/lib.rs",
        Rules {
            layers: &[
                &["dump", "fields", "fmt", "output", "period", "spreadsheet", "stacks"],
                &["model"],
                &["activity", "findings", "pass"],
                &["collectives", "timeline", "usage", "values"],
                ANALYSES,
            ],
            independent: &[ANALYSES],
        },
    ),
    (
        "src/cli/src/main.rs",
        Rules {
            layers: &[
                &["console", "exit", "progress", "system", "values"],
                &["postmortem", "reading", "shim", "snapshots"],
                &["follow", "question", "supervisor"],
                VERBS,
            ],
            independent: &[VERBS],
        },
    ),
];

const ANALYSES: &[&str] = &["check", "diff", "export", "memory", "report", "snapshot", "top", "why"];

const VERBS: &[&str] = &[
    "check",
    "completions",
    "diff",
    "export",
    "extract",
    "inspect",
    "memory",
    "preload",
    "record",
    "report",
    "rerun",
    "run",
    "show",
    "top",
    "why",
];

#[test]
fn every_crate_imports_in_one_direction() {
    let repo = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    let mut breaches = Vec::new();
    for (root, rules) in CRATES {
        breaches.extend(rules.breaches(&Crate::parse(repo, root)));
    }
    assert!(breaches.is_empty(), "\n{}\n", breaches.join("\n"));
}

/// What `rules` find in a crate made of `files`.
fn planted(rules: Rules, files: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    rules.breaches(&Crate::parse(folder.path(), "lib.rs")).join("\n")
}

/// A crate in which `a` uses `b`, and `b` also holds `text`.
fn with_b(rules: Rules, text: &str) -> String {
    let b = format!("pub struct B;\n{text}");
    let root = "mod a; mod b; pub use a::A as Renamed; pub use a::*;";
    planted(rules, &[("lib.rs", root), ("a.rs", "use crate::b::B; pub struct A(B);"), ("b/mod.rs", &b)])
}

#[test]
fn a_cycle_is_found_however_it_is_spelled() {
    for text in [
        "use crate::a::A;",
        "use super::{a::{self}}; fn f(_: a::A) {}",
        "fn f() { super::a::A::new(); }",
        "fn f() { use crate::a::A; }",
        "type T = Vec<crate::Renamed>;",
        "use crate::A;",
        "use crate::a::*;",
        "fn f() { println!(\"{}\", [crate::a::A]); }",
        "macro_rules! m { () => { $crate::a::A } }",
        "#[error(\"{}\", crate::a::A)] struct E;",
        "mod inner { impl super::super::a::A {} }",
    ] {
        let expected = "a cycle in crate:\n  a -> b at a.rs:1\n  b -> a at b/mod.rs:2";
        assert_eq!(with_b(Rules::NONE, text), expected, "{text}");
    }
}

#[test]
fn tests_comments_and_other_crates_are_no_imports() {
    for text in [
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "impl B { #[cfg(test)] fn f(_: crate::A) {} }",
        "/// See [`crate::a::A`].\nfn f() {}",
        "use other::a::A;",
        "pub(in crate::b) fn f(a: u8) -> u8 { a }",
    ] {
        assert_eq!(with_b(Rules::NONE, text), "", "{text}");
    }
}

#[test]
fn a_parents_own_items_are_one_more_sibling() {
    let with_parent = |text: &str| {
        let parent = format!("mod child; pub use child::Child; struct Shared;\n{text}");
        let child = "pub struct Child(super::Shared);";
        planted(Rules::NONE, &[("lib.rs", "mod parent;"), ("parent.rs", &parent), ("parent/child.rs", child)])
    };
    assert_eq!(with_parent(""), "");
    assert_eq!(
        with_parent("fn f(_: Child) {}"),
        "a cycle in crate::parent:\n  child -> self at parent/child.rs:1\n  self -> child at parent.rs:2"
    );
}

#[test]
fn a_glob_does_not_pass_on_what_its_module_only_imports() {
    let root = "mod a; mod b; pub use a::*; pub use b::*; struct Whole(A);";
    let files = [("lib.rs", root), ("a.rs", "use super::B; pub struct A(B);"), ("b.rs", "pub struct B;")];
    assert_eq!(planted(Rules::NONE, &files), "");
}

#[test]
fn stated_layers_and_groups_are_held() {
    let layered = |layers| with_b(Rules { layers, independent: &[] }, "");
    assert_eq!(layered(&[&["b"], &["a"]]), "");
    assert_eq!(layered(&[&["a", "b"]]), "");
    assert_eq!(layered(&[&["a"], &["b"]]), "a imports b, which is in a higher layer, at a.rs:1");
    assert_eq!(layered(&[&["b"]]), "a is in no layer of lib.rs");
    assert_eq!(layered(&[&["b", "a", "gone"]]), "lib.rs has no module gone");
    assert_eq!(
        with_b(Rules { layers: &[], independent: &[&["a", "b"]] }, ""),
        "a imports b, and they must not know of each other, at a.rs:1"
    );
}
