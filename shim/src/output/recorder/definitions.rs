//! Under `--keep`: the dictionary's entries for what can end, such as a graph, a module's kernel or a stream.
//!
//! They are records in a lane of their own, whose chunks stay until all that they define is gone.

use std::sync::Arc;

use cudatrace_trace::format::{Entry, flag};

use super::file::SharedFile;
use super::lane::Lane;
use crate::output::interface::Lease;

/// So many bytes of them go to the dictionary itself, which spares most jobs the lane.
const PERMANENT_LEN: usize = 48 << 10;
/// An entry is cut into pieces of this length, so that little of a chunk is left empty.
const PIECE_LEN: usize = 2 << 10;

#[derive(Default)]
pub struct Definitions {
    lane: Option<Lane>,
    written_len: usize,
    count: u64,
}

impl Definitions {
    pub fn add(&mut self, file: &'static SharedFile, entry: &Entry) -> Lease {
        let json = entry.to_json();
        self.written_len = self.written_len.saturating_add(json.len());
        if self.lane.is_none() && self.written_len > PERMANENT_LEN {
            self.lane = Lane::new(file, 0, flag::TIMES | flag::DEFINITIONS);
        }
        let Some(lane) = &mut self.lane else {
            file.define(entry);
            return Lease::default();
        };
        self.count += 1;
        let mut chunks: Vec<Arc<()>> = Vec::new();
        for (piece, offset) in json.chunks(PIECE_LEN).zip((0..).step_by(PIECE_LEN)) {
            let chunk = lane.define(self.count, offset, json.len(), piece);
            if chunks.last().is_none_or(|last| !Arc::ptr_eq(last, chunk)) {
                chunks.push(chunk.clone());
            }
        }
        Lease(chunks)
    }
}
