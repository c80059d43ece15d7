//! Why a dump tells nothing.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not a CUDA core dump")]
    NotADump,
    #[error("it is cut off or damaged")]
    Damaged,
    #[error("it holds no exception")]
    NoException,
}
