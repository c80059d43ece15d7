//! A key dies with its owner, and nothing points into memory that the program may free.

use serde_json::{Value, json};

use crate::case::{Case, ROUTES, column, library, program};

#[test]
fn a_reused_handle_is_the_new_kernel_however_the_old_one_died() {
    for route in ROUTES {
        for how in ["module", "library", "context", "reset", "release"] {
            for run in Case::of(program("reload", &[route])).args([how, "6"]).exact() {
                let mut launches = run.launches();
                let dead = launches.pop().unwrap();
                assert_eq!(column(&[dead], "symbol"), json!([null]), "{how}: {dead}");
                assert_eq!(dead["args"], Value::Null);
                assert!(launches.iter().all(|launch| launch["args_from"] == "ptx"), "{how}");
                assert_ne!(launches[0]["module"], launches[launches.len() - 1]["module"]);
            }
        }
    }
}

#[test]
fn an_image_outlives_the_plugin_that_held_it() {
    let plugins = [64, 16, 32].map(|bits| library("image_plugin").arg(format!("-DWIDTH={bits}")).output("libimage.so"));
    for run in Case::new("closed_plugins").args(&plugins).exact() {
        let launches = run.launches();
        assert_eq!(column(&launches, "args_from"), json!(["ptx", "ptx", "ptx"]));
        assert_eq!(column(&launches, "object"), json!(plugins));
    }
}
