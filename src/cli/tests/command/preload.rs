//! `cudatrace lib`, and where the shim is put.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::tempdir;

use crate::support::{Traced, cudatrace, shim, succeed};
use crate::{assert_has, can_unshare, cudatrace_in, done, saxpy, wrapped};

fn printed(command: &mut Command) -> PathBuf {
    succeed(command).strip_suffix('\n').unwrap().into()
}

fn lib(cache: &Path, temporary: &Path) -> PathBuf {
    let mut command = cudatrace();
    command.arg("lib").env("XDG_CACHE_HOME", cache).env("TMPDIR", temporary);
    printed(command.env("HOME", "/proc"))
}

#[test]
fn the_printed_path_traces_a_program_and_does_not_look_like_the_driver() {
    let path = printed(cudatrace().arg("lib"));
    assert!(!path.to_str().unwrap().contains("libcuda"), "{path:?}");
    let run = Traced::new(saxpy()).arg("2").preload(path).run().success();
    assert_eq!(run.launches().len(), 2);
}

#[test]
fn a_sound_copy_is_left_alone_and_a_damaged_one_replaced() {
    let folder = tempdir().unwrap();
    let path = lib(folder.path(), folder.path());
    let inode = path.metadata().unwrap().ino();
    assert_eq!(lib(folder.path(), folder.path()).metadata().unwrap().ino(), inode);
    fs::remove_file(&path).unwrap();
    fs::write(&path, "cut").unwrap();
    assert_eq!(lib(folder.path(), folder.path()), path);
    assert!(fs::read(path).unwrap() == fs::read(shim()).unwrap());
}

#[test]
fn an_unfit_cache_folder_is_passed_over() {
    let folder = tempdir().unwrap();
    let open_to_all = folder.path().join("open/cudatrace");
    fs::create_dir_all(&open_to_all).unwrap();
    fs::set_permissions(&open_to_all, PermissionsExt::from_mode(0o777)).unwrap();
    let temporary = folder.path().join("temporary");
    for cache in ["a space", "a:colon", "open", "/proc/read-only"] {
        let path = lib(&folder.path().join(cache), &temporary);
        assert!(path.starts_with(&temporary), "{cache}: {path:?}");
    }
}

#[test]
fn to_puts_it_in_the_named_folder_or_says_why_not() {
    let folder = tempdir().unwrap();
    let path = printed(&mut cudatrace_in(&folder, &["lib", "--to", "shared/tools"]));
    assert_eq!(path.parent().unwrap(), folder.path().canonicalize().unwrap().join("shared/tools"));
    assert!(fs::read(path).unwrap() == fs::read(shim()).unwrap());
    let refused = done(&mut cudatrace_in(&folder, &["lib", "--to", "my tools"]));
    assert_eq!((refused.status.code(), &*refused.stdout), (Some(2), ""));
    assert_has(&refused.stderr, &["my tools", "space"]);
}

#[test]
fn where_every_folder_is_noexec_lib_says_so_and_run_still_traces() {
    // The checkout may itself be under /tmp, so each cache folder is mounted over, not its parent.
    let folder = tempdir().unwrap();
    let mount = "for base in /tmp /var/tmp /dev/shm; do
            mkdir -p $base/cudatrace-0 && mount -t tmpfs -o noexec,mode=755 none $base/cudatrace-0 || exit
        done
        exec \"$@\"";
    let container = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"];
    if !can_unshare("noexec folders", &container) {
        return;
    }
    let homeless = |args: &[&str]| {
        let mut command = cudatrace_in(&folder, args);
        for name in ["HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "TMPDIR"] {
            command.env_remove(name);
        }
        done(&mut wrapped(&container, &command))
    };
    let refused = homeless(&["lib"]);
    assert_eq!(refused.status.code(), Some(2));
    assert_has(&refused.stderr, &["noexec", "XDG_CACHE_HOME"]);
    let traced = homeless(&["run", "sh", "-c", "$0 2; true", saxpy().to_str().unwrap()]);
    assert_eq!(traced.stderr.matches("saxpy<<<").count(), 2, "{}", traced.stderr);
}
