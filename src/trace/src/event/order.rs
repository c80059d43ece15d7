//! The notes that say what the GPU must do in which order.

use serde::{Deserialize, Serialize};

use super::LaunchId;

/// Declared once, at a stream's first use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stream {
    pub stream: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    /// From 1 in each process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<u32>,
    pub kind: StreamKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamKind {
    /// The default stream, which waits for its context's blocking streams, as they wait for it.
    Legacy,
    /// A thread's own default stream, which is a blocking one.
    PerThread,
    Blocking,
    NonBlocking,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A blocking wait, or a query that succeeded. Success means that what it covers has finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    /// The stream waited for; `None` for all of the current context's.
    pub stream: Option<u32>,
    pub device: Option<u32>,
    /// It covers launches with an id below this: `next_id`, or for an event the `next_id` of its
    /// recording. 0 where unknown.
    pub before_id: LaunchId,
    /// The event waited for. `stream` and `before_id` stand in for a recording that was evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<u32>,
}

/// The recording of an event, or a stream's wait for one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventUse {
    /// A small number, reused once its event is destroyed. `None` in a wait for an event whose
    /// recording was not seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<u32>,
    /// `None` where the call is about every stream of `context`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<u32>,
}

/// One end of a capture, on the thread that began or ended it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamCapture {
    pub stream: u32,
    pub edge: Edge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    Start,
    End,
}

/// A device reset, or a context's destruction or last release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContextEnd {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
}

/// An executable graph's edges, declared once before its first replay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Graph {
    pub graph: u32,
    /// Its kernel nodes; the first is node 1 of a [`GraphPlace`](super::GraphPlace).
    pub nodes: Vec<NodeEdges>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeEdges {
    /// The numbers of the nearest kernel nodes that must finish before this one starts.
    pub after: Vec<u32>,
    /// The captured launch that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capture: Option<LaunchId>,
}
