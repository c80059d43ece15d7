//! Where events go. Callers have a [`Trace`] and a [`ThreadWriter`], and never learn whether the recorder
//! or the live log is behind them.

mod identity;
mod interface;
mod live;
mod recorder;
mod thread_writer;
mod timeline;
mod trace;

pub use interface::{
    Annotations, Api, CallSite, ChunkLaunches, Definition, Keeper, LateResult, LaunchRecord, LaunchShape, Lease,
    Moment, NodeRecord, PendingRecord, ReplayRecord, ReplayedCollectives, StoredChanges, StoredShape, Time,
};
pub use recorder::WarmRecord;
pub use thread_writer::ThreadWriter;
pub use timeline::Interrupted;
pub use trace::Trace;
