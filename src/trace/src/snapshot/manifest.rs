//! What a snapshot says of its launch. The field names are those of the stored JSON.

use serde::{Deserialize, Serialize};

use crate::event::{Dim3, Dtype, KernelFacts, LaunchId, Memory, hex};

/// Some bytes, as the numbers of the chunks that hold them. Equal chunks have one number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub bytes: u64,
    pub chunks: Vec<u32>,
}

/// The launch, and the state that it found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Before {
    /// The version of cudatrace that took it.
    pub version: String,
    pub process: String,
    pub id: LaunchId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<NodePlace>,
    /// The kernel that it was asked for as, where the launch with that id was of another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_kernel: Option<String>,
    /// The innermost open operator, with its inputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// Of the GPU.
    pub compute_capability: Option<[u32; 2]>,
    pub multiprocessors: Option<u32>,
    pub kernel: KernelFacts,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    pub cluster: Option<Dim3>,
    pub cooperative: bool,
    /// The `CUfunction_attribute`s that a program can set, each with its value.
    pub attributes: Vec<(u32, i32)>,
    /// End to end, as in a trace.
    #[serde(with = "hex_bytes")]
    pub args: Vec<u8>,
    /// One cubin or PTX text.
    pub image: Option<Blob>,
    pub variables: Vec<Variable>,
    /// In order of address.
    pub regions: Vec<Region>,
    /// Why it cannot be run alone.
    pub obstacles: Vec<String>,
    /// What it lacks, which may or may not matter.
    pub omissions: Vec<String>,
}

/// Which kernel of which graph. Each counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodePlace {
    pub graph: u32,
    pub node: u32,
}

/// A `__device__`, `__constant__` or `__managed__` variable of the kernel's module.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    #[serde(with = "hex")]
    pub address: u64,
    pub contents: Blob,
}

/// A tensor or an allocation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Region {
    #[serde(with = "hex")]
    pub address: u64,
    pub memory: Memory,
    /// The first argument that points into it; `None` if it is reached in another way.
    pub argument: Option<u16>,
    pub dtype: Option<Dtype>,
    /// Where its elements lie in the order of their indices.
    pub shape: Option<Vec<u64>>,
    pub contents: Blob,
}

impl Region {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.contents.bytes)
    }
}

/// What the launch left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct After {
    /// The driver's error if the launch faulted, or [`REFUSED`](super::REFUSED). There are then no contents.
    pub status: i32,
    /// One for each of [`Before`]'s.
    pub variables: Vec<Blob>,
    pub regions: Vec<Blob>,
}

mod hex_bytes {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex_simd::encode_to_string(bytes, hex_simd::AsciiCase::Lower))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        hex_simd::decode_to_vec(String::deserialize(deserializer)?)
            .map_err(|_| D::Error::custom("the arguments are not in hex"))
    }
}
