//! Where a block of records lies.

use std::sync::Arc;

use crate::format::BlockHeader;

#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub offset: u64,
    pub header: BlockHeader,
    /// What is read in place of the file's bytes: a running lane's records, copied before the process could reuse
    /// their place, or the chunk's outline.
    pub copy: Option<Arc<[u8]>>,
}
