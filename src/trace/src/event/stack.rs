//! Where a call was made from.

use serde::{Deserialize, Serialize};

/// A call stack, innermost frame first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Stack {
    /// From 1 in each process.
    #[serde(rename = "stack")]
    pub id: u32,
    pub native: Vec<NativeFrame>,
    pub python: Vec<PythonFrame>,
    /// Of a call in PyTorch's backward pass: the Python frames of the operator that it is the gradient of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forward: Vec<PythonFrame>,
    /// Why a Python process has no Python frames here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python_missing: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NativeFrame {
    /// The file that holds the code; empty for code in no file.
    pub object: String,
    /// In hex, so that a rebuilt file is not mistaken for this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// The return address, less the object's load bias.
    #[serde(with = "super::note::hex")]
    pub address: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PythonFrame {
    pub file: String,
    pub line: u32,
    pub function: String,
    /// Of a `forward`: the class that defines it. Python tells it from 3.11 on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
}

/// A note names its stack by number. What is read holds only that number, until a reader resolves it.
pub(crate) mod by_number {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Stack;

    pub fn serialize<S: Serializer>(stack: &Option<Arc<Stack>>, serializer: S) -> Result<S::Ok, S::Error> {
        stack.as_ref().map(|stack| stack.id).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<Stack>>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|id| Arc::new(Stack { id, ..Stack::default() })))
    }
}
