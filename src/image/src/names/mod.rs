//! Kernel names: demangled, shortened for text, and read for parameter types.

mod demangle;
mod filter;
mod short;
mod stable;
mod syntax;
mod types;

pub use filter::Filter;
pub use stable::stable_symbol;
pub use types::{ArgClass, ArgType};

/// The ways to spell one kernel's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    /// Demangled, without nvcc's per-build prefixes. The symbol itself if it is not mangled, or
    /// too long or deep to demangle.
    pub full: String,
    /// For text: no return type or parameter list. A long name is cut to what tells it apart, and
    /// then ends in `#tag`.
    pub short: String,
    /// A short hash in hex, the same across rebuilds.
    pub tag: String,
    /// The parameters' types, if the symbol holds them.
    params: Option<Vec<String>>,
}

impl Names {
    /// Names the kernel `symbol`. Needs under 1 MiB of stack whatever the symbol.
    pub fn of(symbol: &str) -> Names {
        let hash = twox_hash::XxHash3_64::oneshot(stable_symbol(symbol).as_bytes());
        let tag = format!("{:06x}", hash >> 40);
        match demangle::signature(symbol) {
            Some(signature) => Names {
                short: short::kernel(signature.name(), &tag),
                full: signature.text,
                params: signature.params,
                tag,
            },
            None => {
                let full = stable::without_static_prefix(symbol);
                Names { short: short::plain(full, &tag), full: full.to_owned(), params: None, tag }
            }
        }
    }

    /// One entry a size: `None` where the name gives no type or its type does not fit the size.
    pub fn arg_types(&self, sizes: &[u32]) -> Vec<Option<ArgType>> {
        match &self.params {
            Some(params) if params.len() == sizes.len() => {
                std::iter::zip(params, sizes).map(|(name, &size)| ArgType::parse(name, size)).collect()
            }
            _ => vec![None; sizes.len()],
        }
    }
}
