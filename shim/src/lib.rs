//! The library that is preloaded into the traced program. `docs/architecture.md` is its map.
//!
//! Its state is constant-initialised and never dropped, because hooks run before the constructor
//! and after `exit` has begun.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("the shim's hooks are written for x86-64 Linux with glibc");

mod calls;
mod clock;
mod config;
mod cuda;
mod diagnostics;
mod fork;
mod gpu;
mod graph;
mod hook;
mod loader;
mod milestone;
mod output;
mod registry;
mod session;
mod stacks;
mod sys;
mod thread;

use std::ffi::c_int;

use output::Live;

#[global_allocator]
static ALLOCATOR: sys::allocator::Allocator = sys::allocator::Allocator;

type Map<K, V> = foldhash::HashMap<K, V>;
type SharedMap<K, V> = dashmap::DashMap<K, V, foldhash::fast::RandomState>;

/// The default shard count would cost a scan of the cgroup files, and these maps are off the hot path.
fn shared_map<K: Eq + std::hash::Hash, V>() -> SharedMap<K, V> {
    SharedMap::with_hasher_and_shard_amount(Default::default(), 16)
}

/// Reads the settings before the program can change its directory or environment.
#[ctor::ctor(unsafe)]
fn start() {
    sys::contained(|| {
        config::get();
        milestone::reach(cudatrace_trace::settings::Milestone::Preloaded);
    });
}

/// A preloaded library is finalised after the program's own exit handlers.
#[used]
// SAFETY: the loader calls each entry of this section as a function without arguments.
#[unsafe(link_section = ".fini_array")]
static FINISH: extern "C" fn() = {
    extern "C" fn finish() {
        if let Some(session) = session::existing() {
            thread::local().shielded(|| {
                session.end();
                if live_log().is_some() {
                    sys::after_destructors(last_of_all);
                }
            });
        }
    }
    finish
};

/// Other libraries' destructors run after ours, and may wait for threads that launch.
extern "C" fn last_of_all(_status: c_int, _: usize) {
    thread::local().shielded(|| live_log().map(Live::hold_other_threads));
}

fn live_log() -> Option<&'static Live> {
    session::existing()?.live_log()
}
