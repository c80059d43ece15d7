//! Each way of installing, into a path with a space, used from a read-only home folder.
//!
//! These make release builds, so they are by far the slowest tests. `scripts/test --quick` leaves
//! out every test whose name holds `installs_`.

mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use support::{Build, finish, repo, succeed};
use tempfile::TempDir;

fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// The file of `scripts/package` whose name has this ending.
fn packaged(ending: &str) -> &'static str {
    static PATHS: OnceLock<String> = OnceLock::new();
    let package = || succeed(Command::new(repo().join("scripts/package")).arg(scratch().join("dist")));
    let mut paths = PATHS.get_or_init(package).lines();
    paths.find(|path| path.ends_with(ending)).unwrap()
}

fn prefix() -> TempDir {
    tempfile::Builder::new().prefix("my tools ").tempdir().unwrap()
}

fn assert_traces(prefix: &Path) {
    let on_runtime = Build::nvcc("13").source("cuda/saxpy.cu").arg("-cudart=shared").output("saxpy");
    let on_driver = Build::for_driver("hazards/saxpy.c").arg("-DVIA_PROC_ADDRESS").output("saxpy");
    let launch = "saxpy<<<4096, 256>>>(int:4=1048576, float:4=2, ";
    let recorded = "cudatrace record --stacks -o $TMPDIR/t -- \"$0\" 3 && cudatrace show $TMPDIR/t >&2";
    let left_on = "cudatrace record --keep 1M --marks=8 --timing=sampled -o $TMPDIR/t -- \"$0\" 100000 2>$TMPDIR/log \
                   && cudatrace why $TMPDIR/t >&2 && cudatrace top $TMPDIR/t >&2 && cudatrace report $TMPDIR/t >&2";
    let scanned =
        "cudatrace record --scan --snapshot 1 -o $TMPDIR/t -- \"$0\" 3 && cudatrace inspect $TMPDIR/t/*.cusnap >&2";
    let path = [prefix.join("bin"), "/usr/bin".into(), "/bin".into()];
    for (script, app, line, count) in [
        ("cudatrace run -- \"$0\"", &on_runtime, launch, 1),
        ("LD_PRELOAD=$(cudatrace lib) \"$0\"", &on_runtime, launch, 1),
        // A package has another linker and unwinder, which these parts of the shim depend on most.
        (recorded, &on_driver, "\n    from ", 3),
        (left_on, &on_driver, "are estimates from", 1),
        (scanned, &on_driver, "saxpy<<<2, 256>>>(int:4=1, ", 1),
    ] {
        let temporary = tempfile::tempdir().unwrap();
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .arg(app)
            .current_dir("/")
            .env_clear()
            .env("PATH", std::env::join_paths(&path).unwrap())
            // Not even root can make a folder here.
            .env("HOME", "/proc")
            .env("TMPDIR", temporary.path());
        let log = finish(&mut shell, Duration::from_secs(60)).stderr;
        assert_eq!(log.matches(line).count(), count, "{script}: {log}");
    }
}

#[test]
fn installs_from_the_wheel() {
    let (prefix, wheel) = (prefix(), packaged(".whl"));
    assert!(wheel.contains("manylinux_2_17_x86_64"), "{wheel}");
    succeed(Command::new("python3").args(["-m", "venv"]).arg(prefix.path()));
    let python = prefix.path().join("bin/python");
    succeed(Command::new(python).args(["-m", "pip", "install", "--no-index", wheel]));
    assert_traces(prefix.path());
}

#[test]
fn installs_from_the_tarball() {
    let prefix = prefix();
    let unpack = ["-xf", packaged(".tar.gz"), "--strip-components=1"];
    succeed(Command::new("tar").args(unpack).current_dir(&prefix));
    assert_traces(prefix.path());
    for file in ["LICENSE-MIT", "LICENSE-APACHE", "lib/libcudatrace.so"] {
        assert!(prefix.path().join(file).is_file(), "{file}");
    }
}

#[test]
fn installs_by_cargo_from_git() {
    let prefix = prefix();
    let url = format!("file://{}", snapshot().display());
    succeed(
        Command::new(env!("CARGO"))
            .args(["install", "--locked", "--git", &url, "cudatrace", "--root"])
            .arg(prefix.path())
            // The checkout's own target folder has many of the dependencies built already.
            .arg("--target-dir")
            .arg(scratch().parent().unwrap())
            // Optimising these two is most of the rest, and the packages test them optimised.
            .args(["cudatrace", "cudatrace-analysis"].map(unoptimised))
            .env_remove("CUDATRACE_EMBED"),
    );
    assert_traces(prefix.path());
}

fn unoptimised(package: &str) -> String {
    format!("--config=profile.release.package.{package}.opt-level=0")
}

/// A repository of the working tree as it stands, which may be uncommitted or a shallow clone.
fn snapshot() -> PathBuf {
    let folder = scratch().join("snapshot.git");
    let _ = fs::remove_dir_all(&folder);
    succeed(Command::new("git").args(["init", "--bare"]).arg(&folder));
    for args in [&["add", "--all"][..], &["commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot"]] {
        let mut git = Command::new("git");
        git.current_dir(repo()).env("GIT_DIR", &folder).env("GIT_WORK_TREE", repo());
        // The same tree gives the same commit, which cargo has then built before.
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.invalid")
                .env(format!("GIT_{role}_DATE"), "2020-01-01T00:00:00Z");
        }
        succeed(git.args(args));
    }
    folder
}
