//! Matches NCCL's calls across the ranks of a job, for `why` and `diff --ranks`.
//!
//! A verb's own pass feeds a [`Ledger`] for each process. [`compare`] joins them, and reads processes again only
//! where their calls do not simply agree.

mod absence;
mod channel;
mod comparison;
mod coverage;
mod disagreement;
mod job;
mod ledger;
mod ordering;
mod queue;
mod search;
mod sightings;
mod waits;
mod words;

pub use comparison::{Comparison, compare};
pub use coverage::Coverage;
pub use ledger::{Account, Ledger};
pub use words::Problem;
