//! What the shim uses of NCCL's interface.

use super::declare::{c_constants, c_functions};

c_constants! {
    pub mod result: i32 {
        SYSTEM_ERROR = 2, "ncclSystemError";
        IN_PROGRESS = 7, "ncclInProgress";
    }

    pub mod size: usize {
        UNIQUE_ID = 128, "NCCL_UNIQUE_ID_BYTES";
    }

    pub mod reduction: u32 {
        BUILT_IN = 5, "ncclNumOps";
    }
}

c_functions! {
    ranks = "ncclCommCount"(communicator: usize, ranks: &mut i32);
    rank = "ncclCommUserRank"(communicator: usize, rank: &mut i32);
}
