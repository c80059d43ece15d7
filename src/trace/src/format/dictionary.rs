//! What records refer to by number. An entry is written before its first use, and outlasts every record that needs it.

use serde::{Deserialize, Serialize};

use super::{BlockHeader, block};
use crate::event::{Dim3, GraphCollectives, GraphNode, KernelFacts, Note, Operator, Process, Stack};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum Entry {
    /// The first block of every file.
    Process(Process),
    /// The names of calls, numbered on from `first`.
    Apis {
        first: u16,
        names: Vec<String>,
    },
    Kernel {
        id: u32,
        facts: KernelFacts,
    },
    Graph(GraphEntry),
    Collectives(GraphCollectives),
    Stack(Stack),
    /// It follows its parent.
    Operator(Operator),
    /// A note that must outlive eviction, or that was added after the process ended.
    Note {
        note: Note,
    },
    #[serde(other)]
    Unknown,
}

impl Entry {
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("entries have only string keys")
    }

    /// The bytes of the block that holds this entry.
    pub fn to_block(&self) -> Vec<u8> {
        BlockHeader::new(block::DICTIONARY).frame(&self.to_json())
    }
}

/// An executable graph's kernel nodes as they were at its first replay, in an order that they can
/// run in.
#[derive(Debug, Serialize, Deserialize)]
pub struct GraphEntry {
    pub id: u32,
    pub nodes: Vec<NodeEntry>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeEntry {
    pub kernel: u32,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    pub cluster: Option<Dim3>,
    pub cooperative: bool,
    /// In hex.
    pub args: Option<String>,
    pub enabled: bool,
    pub hidden: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub op: Option<u32>,
}

impl NodeEntry {
    /// `kernel` is the number of the node's kernel in the dictionary.
    pub fn new(kernel: u32, node: &GraphNode) -> Self {
        let shape = &node.shape;
        Self {
            kernel,
            grid: shape.grid,
            block: shape.block,
            shared_bytes: shape.shared_bytes,
            cluster: shape.cluster,
            cooperative: shape.cooperative,
            args: node.args.as_ref().map(|args| hex_simd::encode_to_string(args, hex_simd::AsciiCase::Lower)),
            enabled: node.enabled,
            hidden: node.hidden,
            device: node.device,
            stack: node.stack.as_ref().map(|stack| stack.id),
            op: node.op.as_ref().map(|op| op.id),
        }
    }
}
