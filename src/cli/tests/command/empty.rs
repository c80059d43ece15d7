//! A trace is never silently empty.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use tempfile::tempdir;

use crate::support::Build;
use crate::{assert_has, cudatrace_in, done, names_in, paced, saxpy, say_skipped};

const EMPTY: &str = "no kernel launch was traced";

/// What both verbs say of `cudatrace VERB ARGS`.
fn assert_explains(args: &[&str], parts: &[&str]) {
    for verb in ["run", "record"] {
        let folder = tempdir().unwrap();
        let ended = done(cudatrace_in(&folder, &[verb]).args(args));
        assert!(ended.status.success(), "{}", ended.stderr);
        assert_has(&ended.stderr, parts);
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn idle(flags: &[&str]) -> PathBuf {
    Build::cc().source("command/idle.c").args(flags).output("idle")
}

#[test]
fn cuda_was_never_loaded() {
    assert_explains(&[text(&idle(&[]))], &[EMPTY, "idle, which never loaded CUDA", "likely"]);
    let folder = tempdir().unwrap();
    done(&mut cudatrace_in(&folder, &["record", "true"]));
    assert!(names_in(&folder).is_empty());
}

#[test]
fn the_driver_was_loaded_and_nothing_launched() {
    assert_explains(&[text(&saxpy()), "0"], &[EMPTY, "saxpy loaded the CUDA driver"]);
}

#[test]
fn the_filter_left_nothing() {
    assert_explains(&["--kernel", "gemm", text(&saxpy()), "2"], &[EMPTY, "none matches --kernel 'gemm'"]);
}

#[test]
fn the_program_or_its_interpreter_is_static() {
    let program = idle(&["-static"]);
    assert_explains(&[text(&program)], &[EMPTY, "idle is statically linked"]);
    let folder = tempdir().unwrap();
    std::os::unix::fs::symlink(idle(&["-static-pie"]), folder.path().join("idle")).unwrap();
    let script = folder.path().join("script");
    fs::write(&script, format!("#!{}/idle -x\n", text(folder.path()))).unwrap();
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    assert_explains(&[text(&script)], &[EMPTY, "its interpreter", "statically linked"]);
}

#[test]
fn the_program_is_setuid() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("id");
    done(std::process::Command::new("cp").arg("/usr/bin/id").arg(&program));
    let is_given_away = chown(&program, Some(65534), None).is_ok();
    fs::set_permissions(&program, PermissionsExt::from_mode(0o4755)).unwrap();
    if !is_given_away || !done(&mut std::process::Command::new(&program)).stdout.contains("euid=") {
        return say_skipped("a setuid program", "it takes root, and a mount that honours the bit");
    }
    assert_explains(&[text(&program)], &[EMPTY, "is setuid"]);
}

#[test]
fn a_program_that_drops_its_privileges_is_still_heard() {
    let as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "true"];
    if !done(std::process::Command::new(as_nobody[0]).args(&as_nobody[1..])).status.success() {
        return say_skipped("dropped privileges", "it takes root");
    }
    let cache = tempdir().unwrap();
    fs::set_permissions(&cache, PermissionsExt::from_mode(0o755)).unwrap();
    let ended = done(cudatrace_in("/", &["run"]).env("XDG_CACHE_HOME", cache.path()).args(as_nobody));
    assert_has(&ended.stderr, &["the shim was in setpriv, true"]);
}

#[test]
fn the_command_line_drops_the_preload() {
    for how in ["-i", "--unset=LD_PRELOAD"] {
        assert_explains(&["env", how, text(&idle(&[]))], &[EMPTY, "likely `env` dropped the preload"]);
    }
}

#[test]
fn a_descendant_without_the_shim_is_named_even_when_others_launched() {
    let script = "$0 1; (echo 1; sleep 3) | env -i $1";
    let parts = ["paced (pid ", "loaded CUDA without the shim", "dropped the preload"];
    assert_explains(&["sh", "-c", script, text(&saxpy()), text(&paced())], &parts);
}
