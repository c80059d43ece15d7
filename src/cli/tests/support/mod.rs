//! What the integration tests share: the built products, the kits, a compile cache and a runner.

// Each test binary compiles this module afresh and uses a part of it.
#![allow(dead_code, unused_imports)]

mod build;
mod process;
mod stand_in;
mod toolchain;
mod traced;
mod witness;

pub use build::Build;
pub use process::{Finished, finish, succeed};
pub use stand_in::{stand_in, stand_in_cupti, stand_in_nccl, stand_in_with};
pub use toolchain::{cudatrace, cudatrace_without_shim, debug_shim, kit, repo, shim, test_program, without_settings};
pub use traced::{Format, Run, Traced, json_lines};
pub use witness::said;
