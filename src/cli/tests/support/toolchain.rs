//! Where the products under test and the outside tools are.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::{json_lines, succeed};

/// The root of the checkout.
pub fn repo() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is two folders below the root")
}

/// A file under `test-programs/`. An absolute path is left as it is.
pub fn test_program(path: impl AsRef<Path>) -> PathBuf {
    repo().join("test-programs").join(path)
}

/// The built `cudatrace` command with the release shim, and none of the developer's own settings.
pub fn cudatrace() -> Command {
    let mut command = cudatrace_without_shim();
    command.env("CUDATRACE_SHIM", shim()).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// The same for verbs that only read, which need not wait for the shim to be built.
pub fn cudatrace_without_shim() -> Command {
    without_settings(env!("CARGO_BIN_EXE_cudatrace"))
}

/// Any program, with none of the developer's own settings.
pub fn without_settings(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    forget_settings(&mut command);
    command
}

/// Keeps variables that happen to be set around the tests from changing what they see.
pub(super) fn forget_settings(command: &mut Command) {
    // On a GPU machine it would put the real driver in the stand-in's place.
    command.env_remove("LD_LIBRARY_PATH");
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CUDATRACE_") {
            command.env_remove(name);
        }
    }
}

/// `libcudatrace.so` as it is released; or the one that `CUDATRACE_TEST_SHIM` names, such as a packaged one.
pub fn shim() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| std::env::var_os("CUDATRACE_TEST_SHIM").map_or_else(build_shim, PathBuf::from))
}

/// `libcudatrace.so` without optimisation, where no call becomes a jump and stack frames are large.
pub fn debug_shim() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    // The command depends on the shim, so cargo has built it, beside the tests.
    PATH.get_or_init(|| std::env::current_exe().unwrap().with_file_name("libcudatrace.so"))
}

/// The tests are a debug build, so they ask cargo for the release shim themselves.
fn build_shim() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(repo())
        // Naming the command, which has no library, gives the dependencies the features that they have
        // in a whole build. The shim is then the released one, and they are compiled only once.
        .args(["build", "--lib", "--package", "cudatrace-shim", "--package", "cudatrace", "--release"])
        .arg("--message-format=json-render-diagnostics");
    // Build scripts watch some of the variables that cargo sets for a test, and would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    json_lines(&succeed(&mut cargo))
        .iter()
        .flat_map(|message| message["filenames"].as_array().into_iter().flatten())
        .filter_map(|file| file.as_str())
        .find(|file| file.ends_with("/libcudatrace.so"))
        .expect("cargo names libcudatrace.so among what it built")
        .into()
}

/// The root of a kit of `scripts/toolchain` (`13`, `12`, `9.2` or `python`), installed if need be.
pub fn kit(name: &str) -> PathBuf {
    static ROOTS: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut roots = ROOTS.lock().unwrap_or_else(PoisonError::into_inner);
    let install = || succeed(Command::new(repo().join("scripts/toolchain")).arg(name));
    roots.entry(name.to_owned()).or_insert_with(|| install().trim_end().into()).clone()
}
