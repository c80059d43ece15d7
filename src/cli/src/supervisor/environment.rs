//! The variables that put the shim into the program.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use cudatrace_trace::settings::var;

use crate::shim::{BUILT_NAME, COPY_NAME};

pub fn add_shim(command: &mut Command, shim: &Path) {
    let inherited = |name| env::var_os(name).unwrap_or_default();
    let (preload, has_sanitizer) = preload_list(&inherited("LD_PRELOAD"), shim);
    command.env("LD_PRELOAD", preload);
    if !has_sanitizer {
        // A program linked to AddressSanitizer refuses to start behind any preload, in case that
        // replaces `malloc`. The shim does not. The user's own options come later, and so win.
        let mut options = OsString::from("verify_asan_link_order=0:");
        options.push(inherited("ASAN_OPTIONS"));
        command.env("ASAN_OPTIONS", options);
    }
    let injection = inherited(var::NVTX_INJECTION);
    if injection.is_empty() || is_shim(injection.as_bytes()) {
        command.env(var::NVTX_INJECTION, shim);
    }
}

/// AddressSanitizer, which insists on being first; then the shim, ahead of any preloaded CUDA
/// library; then the rest, less any other copy of the shim. Also says whether the first is there.
fn preload_list(inherited: &OsStr, shim: &Path) -> (OsString, bool) {
    let entries = inherited.as_bytes().split(|byte| b" :".contains(byte));
    let (mut list, rest): (Vec<_>, Vec<_>) = entries
        .filter(|entry| !entry.is_empty() && !is_shim(entry))
        .partition(|entry| is_named(entry, &["libasan", "libhwasan", "libclang_rt.asan"]));
    let has_sanitizer = !list.is_empty();
    list.push(shim.as_os_str().as_bytes());
    list.extend(rest);
    (OsString::from_vec(list.join(&b':')), has_sanitizer)
}

fn is_shim(path: &[u8]) -> bool {
    is_named(path, &[COPY_NAME, BUILT_NAME])
}

fn is_named(path: &[u8], starts: &[&str]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    starts.iter().any(|start| name.starts_with(start.as_bytes()))
}
