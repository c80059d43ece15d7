//! A kernel, its parameter layout, and what its argument bytes mean.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::names::{ArgClass, ArgType, Names};

/// CUDA's own limit on the parameters of one kernel.
pub const MAX_ARGUMENT_BYTES: usize = 32_764;

/// What was recorded about a kernel. Whatever is unknown is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelFacts {
    pub symbol: Option<String>,
    /// The number of its image in the process.
    pub module: Option<u32>,
    /// The file that the image came from.
    pub object: Option<String>,
    #[serde(with = "super::note::optional_hex")]
    pub host_fn: Option<u64>,
    pub layout: Option<Layout>,
    pub registers: Option<u32>,
    pub static_shared_bytes: Option<u32>,
    /// Threads a block, from its launch bounds.
    pub max_threads: Option<u32>,
    /// Of its machine code.
    #[serde(with = "super::note::optional_hex")]
    pub code_hash: Option<u64>,
    /// All that its image has code for, such as `sm_90a` and `compute_75`.
    pub architectures: Vec<String>,
    /// Whether its code can reach a device-side assertion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub can_assert: Option<bool>,
    /// The types of its parameters as its PTX declares them, where its symbol does not give them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub param_types: Vec<Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub from: ArgsFrom,
    pub params: Vec<Param>,
}

impl Layout {
    /// The length of all arguments laid end to end, which is how a trace stores them.
    pub fn packed_len(&self) -> usize {
        self.params.iter().map(|param| param.size as usize).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Param {
    pub offset: u32,
    pub size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArgsFrom {
    Cubin,
    Ptx,
    Driver,
    /// The legacy API, whose calls give each argument's size.
    Call,
}

/// A kernel's facts, and what is worked out from them on first use.
#[derive(Debug)]
pub struct Kernel {
    /// Small and unique among the kernels of one reader, so it can index a table.
    pub index: usize,
    pub facts: KernelFacts,
    names: OnceLock<Option<Names>>,
    types: OnceLock<Vec<Option<ArgType>>>,
    pub(crate) json: OnceLock<KernelJson>,
    /// For each parameter, the fields of its struct. Whoever can read debug information fills it in.
    pub fields: OnceLock<Vec<Vec<Field>>>,
}

/// A scalar or a pointer inside a struct, however deep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Such as `stride`, or `tile.sizes[2]`.
    pub name: String,
    /// Within its parameter.
    pub place: Param,
    pub ty: ArgType,
}

impl Field {
    /// The field as an argument of its own, given its struct's bytes.
    pub fn of<'a>(&'a self, bytes: &'a [u8]) -> Argument<'a> {
        let bytes = bytes.get(self.place.offset as usize..).and_then(|rest| rest.get(..self.place.size as usize));
        Argument { param: self.place, ty: Some(&self.ty), bytes }
    }
}

/// The parts of a launch's JSON line that depend only on its kernel, kept here so that the renderer
/// needs no table.
#[derive(Debug)]
pub(crate) struct KernelJson {
    pub identity: String,
    /// Each argument's object up to its value.
    pub params: Vec<String>,
    pub resources: String,
}

impl Kernel {
    pub fn new(index: usize, facts: KernelFacts) -> Self {
        Self {
            index,
            facts,
            names: OnceLock::new(),
            types: OnceLock::new(),
            json: OnceLock::new(),
            fields: OnceLock::new(),
        }
    }

    /// `None` where the symbol is unknown.
    pub fn names(&self) -> Option<&Names> {
        self.names.get_or_init(|| self.facts.symbol.as_deref().map(Names::of)).as_ref()
    }

    /// The name for a line of text. It is the traced program's text: escape it.
    pub fn short_name(&self) -> &str {
        self.names().map_or("<unknown kernel>", |names| &names.short)
    }

    pub fn matches(&self, filter: &crate::names::Filter) -> bool {
        let named = self.facts.symbol.as_deref().zip(self.names());
        named.is_some_and(|(symbol, names)| filter.matches(symbol, names))
    }

    /// Empty where the layout is unknown, too.
    pub fn params(&self) -> &[Param] {
        self.facts.layout.as_ref().map_or(&[], |layout| &layout.params)
    }

    /// One entry a parameter.
    pub fn types(&self) -> &[Option<ArgType>] {
        self.types.get_or_init(|| {
            let sizes: Vec<u32> = self.params().iter().map(|param| param.size).collect();
            let declared = &self.facts.param_types;
            match self.names() {
                _ if declared.len() == sizes.len() => {
                    declared.iter().zip(sizes).map(|(name, size)| ArgType::parse(name.as_ref()?, size)).collect()
                }
                Some(names) => names.arg_types(&sizes),
                None => sizes.iter().map(|_| None).collect(),
            }
        })
    }

    /// Pairs each parameter with its part of `packed`.
    pub fn arguments<'a>(&'a self, mut packed: Option<&'a [u8]>) -> impl Iterator<Item = Argument<'a>> {
        self.params().iter().zip(self.types()).map(move |(&param, ty)| {
            let split = packed.and_then(|bytes| bytes.split_at_checked(param.size as usize));
            packed = split.map(|(_, rest)| rest);
            Argument { param, ty: ty.as_ref(), bytes: split.map(|(own, _)| own) }
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    pub param: Param,
    pub ty: Option<&'a ArgType>,
    /// `None` where values were not recorded or could not be read.
    pub bytes: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Signed(i64),
    Unsigned(u64),
    Bool(bool),
    /// Half-precision values too.
    F32(f32),
    F64(f64),
    Pointer(u64),
}

impl Argument<'_> {
    /// The value of a scalar or pointer whose type is known.
    #[inline]
    pub fn value(&self) -> Option<Value> {
        let bits = match *self.bytes? {
            [a] => u64::from(a),
            [a, b] => u64::from(u16::from_le_bytes([a, b])),
            [a, b, c, d] => u64::from(u32::from_le_bytes([a, b, c, d])),
            ref bytes => u64::from_le_bytes(bytes.try_into().ok()?),
        };
        let unused = 64 - 8 * self.param.size;
        Some(match (self.ty?.class, self.param.size) {
            (ArgClass::Signed, _) => Value::Signed((bits << unused) as i64 >> unused),
            (ArgClass::Unsigned, _) => Value::Unsigned(bits),
            (ArgClass::Bool, _) => Value::Bool(bits != 0),
            (ArgClass::Float, 4) => Value::F32(f32::from_bits(bits as u32)),
            (ArgClass::Float, 8) => Value::F64(f64::from_bits(bits)),
            (ArgClass::Half, 2) => Value::F32(half::f16::from_bits(bits as u16).to_f32()),
            (ArgClass::BFloat16, 2) => Value::F32(half::bf16::from_bits(bits as u16).to_f32()),
            (ArgClass::Pointer, 8) => Value::Pointer(bits),
            _ => return None,
        })
    }
}
