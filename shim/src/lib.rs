//! The library that is preloaded into the traced program. `docs/architecture.md` is its map.
//!
//! Its state is constant-initialised and never dropped, because hooks run before the constructor
//! and after `exit` has begun.

mod arch;
mod calls;
mod config;
mod diagnostics;
mod hooks;
mod knowledge;
mod loader;
mod milestone;
mod modes;
mod output;
mod session;
mod sys;

use cudatrace_trace::settings::Milestone;

#[global_allocator]
static ALLOCATOR: sys::allocator::Allocator = sys::allocator::Allocator;

/// Reads the settings before the program can change its directory or environment.
#[ctor::ctor(unsafe)]
fn start() {
    sys::guard::catch_panic(|| {
        modes::Modes::prepare_environment(config::get());
        milestone::reach(Milestone::Preloaded);
    });
}

/// A preloaded library is finalised after the program's own exit handlers.
#[used]
// SAFETY: the loader calls each entry of this section as a function without arguments.
#[unsafe(link_section = ".fini_array")]
static FINISH: extern "C" fn() = {
    extern "C" fn finish() {
        if let Some(session) = session::existing() {
            session.end();
        }
    }
    finish
};
