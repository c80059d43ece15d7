//! Chooses the shim that the command embeds, since `cargo install` and wheels ship only binaries.
//!
//! The shim is a dependency of this crate, so cargo has built it by the time that the command is
//! compiled. A debug build embeds nothing, which keeps it quick, and uses the shim beside the binary.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

const SHIM_FILE: &str = "libcudatrace.so";

fn main() {
    println!("cargo::rerun-if-env-changed=CUDATRACE_EMBED");
    let out = PathBuf::from(variable("OUT_DIR"));
    let shim = match env::var_os("CUDATRACE_EMBED") {
        Some(path) => fs::canonicalize(path).expect("CUDATRACE_EMBED names a file"),
        None if variable("PROFILE") == "release" => dependency_path(&out).unwrap_or_else(|| build_again(&out)),
        None => out.join("no-shim"),
    };
    // `cargo check` links nothing, and needs a file all the same. The linker replaces an empty one.
    let _ = File::create_new(&shim);
    println!("cargo::rustc-env=CUDATRACE_EMBEDDED={}", shim.display());
}

/// Cargo does not say where it puts a dependency's shared library. `None` if its build folder is
/// laid out in another way than this, as under `-Zbuild-dir-new-layout`.
fn dependency_path(out: &Path) -> Option<PathBuf> {
    let deps = out.ancestors().nth(3)?.join("deps");
    deps.is_dir().then(|| deps.join(SHIM_FILE))
}

/// Cargo holds the lock on its own target folder, so a second cargo builds into another.
fn build_again(out: &Path) -> PathBuf {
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
    out.join(target).join("release").join(SHIM_FILE)
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
