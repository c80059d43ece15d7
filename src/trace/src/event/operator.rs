//! PyTorch's operators, and the types of its tensors.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// An operator that was open during a call, inside those that were open around it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Operator {
    /// From 1 in each process.
    #[serde(rename = "op")]
    pub id: u32,
    /// Such as `aten::mm`, or `MmBackward0` for a node of the backward pass.
    pub name: Arc<str>,
    #[serde(with = "by_number", skip_serializing_if = "Option::is_none")]
    pub parent: Option<Arc<Operator>>,
    /// One for each argument, `None` where that is no tensor or could not be read. Empty if none was read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Option<TensorType>>,
    /// Of a node of the backward pass: the operator that made it, where that was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forward: Option<Arc<str>>,
}

impl Operator {
    /// A deeper operator is recorded as the one around it at this depth.
    pub const MAX_DEPTH: usize = 256;

    /// Itself, then each one around it.
    pub fn outwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |operator| operator.parent.as_deref())
    }

    /// The names of all that were open, outermost first.
    pub fn path(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.outwards().map(|operator| &*operator.name));
        names.reverse();
        names
    }

    /// The same, with the parent that its number stands for.
    #[cfg(feature = "read")]
    pub(crate) fn resolved(self, find: impl FnOnce(u32) -> Option<Arc<Self>>) -> Self {
        let parent = self.parent.and_then(|parent| find(parent.id));
        Self { parent: parent.filter(|parent| parent.outwards().count() < Self::MAX_DEPTH), ..self }
    }
}

/// `aten::mm(half[8, 128], half[128, 64])`, or the name alone.
impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        let tensors = Vec::from_iter(self.inputs.iter().flatten().map(TensorType::to_string));
        if tensors.is_empty() { Ok(()) } else { write!(f, "({})", tensors.join(", ")) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    pub dtype: Dtype,
    pub shape: Vec<u64>,
}

/// `half[8, 128]`
impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype.name(), self.shape)
    }
}

/// The type of a tensor's elements, by the number of its `c10::ScalarType`. In JSON it is its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "&str")]
pub struct Dtype(pub u8);

/// Number, name as in `torch.NAME`, and bytes an element. PyTorch never renumbers them: saved models hold them.
const DTYPES: [(u8, &str, u64); 25] = [
    (0, "uint8", 1),
    (1, "int8", 1),
    (2, "int16", 2),
    (3, "int32", 4),
    (4, "int64", 8),
    (5, "half", 2),
    (6, "float", 4),
    (7, "double", 8),
    (8, "complex32", 4),
    (9, "complex64", 8),
    (10, "complex128", 16),
    (11, "bool", 1),
    (12, "qint8", 1),
    (13, "quint8", 1),
    (14, "qint32", 4),
    (15, "bfloat16", 2),
    (23, "float8_e5m2", 1),
    (24, "float8_e4m3fn", 1),
    (25, "float8_e5m2fnuz", 1),
    (26, "float8_e4m3fnuz", 1),
    (27, "uint16", 2),
    (28, "uint32", 4),
    (29, "uint64", 8),
    (44, "float8_e8m0fnu", 1),
    (45, "float4_e2m1fn_x2", 1),
];

impl Dtype {
    pub const UNKNOWN: Self = Self(u8::MAX);
    pub const HALF: Self = Self(5);
    pub const FLOAT: Self = Self(6);
    pub const DOUBLE: Self = Self(7);
    pub const BFLOAT16: Self = Self(15);
    /// The types that a buffer of no known type is read as.
    pub const READINGS: [Self; 4] = [Self::HALF, Self::BFLOAT16, Self::FLOAT, Self::DOUBLE];

    pub fn named(name: &str) -> Option<Self> {
        DTYPES.iter().find(|row| row.1 == name).map(|row| Self(row.0))
    }

    /// The type of each part of a complex number; any other is its own.
    pub fn component(self) -> Self {
        match self.name() {
            "complex32" => Self::HALF,
            "complex64" => Self::FLOAT,
            "complex128" => Self::DOUBLE,
            _ => self,
        }
    }

    /// Whether it can hold NaN, which a 4-bit float cannot.
    pub fn is_floating(self) -> bool {
        Self::READINGS.contains(&self.component()) || self.name().starts_with("float8")
    }

    pub fn name(self) -> &'static str {
        DTYPES.iter().find(|row| row.0 == self.0).map_or("unknown", |row| row.1)
    }

    pub fn element_bytes(self) -> Option<u64> {
        DTYPES.iter().find(|row| row.0 == self.0).map(|row| row.2)
    }
}

impl From<String> for Dtype {
    fn from(name: String) -> Self {
        Self::named(&name).unwrap_or(Self::UNKNOWN)
    }
}

impl From<Dtype> for &str {
    fn from(dtype: Dtype) -> Self {
        dtype.name()
    }
}

/// An operator is named by its number. What is read holds only that number, until a reader resolves it.
pub(crate) mod by_number {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Operator;

    pub fn serialize<S: Serializer>(operator: &Option<Arc<Operator>>, serializer: S) -> Result<S::Ok, S::Error> {
        operator.as_ref().map(|operator| operator.id).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<Operator>>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|id| Arc::new(Operator { id, ..Operator::default() })))
    }
}
