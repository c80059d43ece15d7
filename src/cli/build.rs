//! Chooses the shim that the command embeds, since `cargo install` and wheels ship only binaries.
//!
//! A release build builds it here, unless `CUDATRACE_EMBED` names one that is already built.
//! A debug build embeds nothing, which keeps it quick, and uses the shim beside the binary.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-env-changed=CUDATRACE_EMBED");
    let out = PathBuf::from(variable("OUT_DIR"));
    let shim = match env::var_os("CUDATRACE_EMBED") {
        Some(path) => fs::canonicalize(path).expect("CUDATRACE_EMBED names a file"),
        None if variable("PROFILE") == "release" => build_shim(&out),
        None => {
            fs::write(out.join("no-shim"), []).expect("OUT_DIR is writable");
            out.join("no-shim")
        }
    };
    println!("cargo::rustc-env=CUDATRACE_EMBEDDED={}", shim.display());
}

/// Cargo cannot depend on a cdylib, and holds the lock on its own target folder, so a second
/// cargo builds into another.
fn build_shim(out: &Path) -> PathBuf {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    for input in ["shim", "src/image/src", "src/trace/src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .current_dir(root)
        .args(["build", "--release", "--package", "cudatrace-shim"])
        .args(["--target", &target, "--target-dir"])
        .arg(out)
        // Under `cargo clippy` this is clippy, which has the shim to check already.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        // A build folder shared with the outer cargo would wait for its lock for ever.
        .env("CARGO_BUILD_BUILD_DIR", out)
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "the shim did not build");
    out.join(target).join("release/libcudatrace.so")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
