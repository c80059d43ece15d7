//! How far the GPU had come on each stream.

use serde::{Deserialize, Serialize};

use super::LaunchId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    pub streams: Vec<StreamMark>,
    /// When they were read.
    pub read_unix_ns: u64,
    /// A stream up to this number that is not listed is gone, and all of its launches finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retired_stream: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamMark {
    pub stream: u32,
    /// The last launch that finished (of a graph launch, its last id); 0 if none did.
    pub finished_id: LaunchId,
    /// The last launch that a mark was queued behind. Nothing is known of later ones.
    pub marked_id: LaunchId,
    /// Under `--keep`: the recording has the stream's launches after `finished_id` and up to this id, however old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_id: Option<LaunchId>,
}

impl StreamMark {
    /// Whether the recording has this launch of the stream because it has not finished.
    pub fn keeps(&self, id: LaunchId) -> bool {
        self.finished_id < id && self.kept_id.is_some_and(|kept| id <= kept)
    }
}
