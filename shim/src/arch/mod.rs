//! All that is particular to x86-64, and the page size. Another processor needs another such module.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("the shim is written for x86-64 Linux with glibc");

mod cpu;
pub mod entry;
mod thread_local;
pub mod unwind;

pub use cpu::{GLIBC_BASE_VERSION, PAGE, counter, counter_is_invariant, load_word, prefetch};
pub(crate) use thread_local::zeroed_thread_local;
