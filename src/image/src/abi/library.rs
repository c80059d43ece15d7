//! The libraries whose calls are traced.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Runtime,
    Driver,
    Cupti,
    Nvtx,
    Nccl,
    PyTorch,
}

impl Library {
    /// The library whose functions are named like this one. It neither locks nor allocates.
    #[inline]
    pub const fn of(function: &[u8]) -> Option<Self> {
        Some(match function {
            [b'c', b'u', b'd', b'a', ..] | [b'_', b'_', b'c', b'u', b'd', b'a', ..] => Self::Runtime,
            [b'c', b'u', b'p', b't', b'i', ..] => Self::Cupti,
            [b'c', b'u', b'A'..=b'Z', ..] => Self::Driver,
            [b'n', b'v', b't', b'x', ..] | b"InitializeInjectionNvtx2" | b"InitializeInjectionNvtxExtension" => {
                Self::Nvtx
            }
            [b'n', b'c', b'c', b'l', ..] => Self::Nccl,
            // The namespaces `at` and `c10`, mangled.
            [b'_', b'Z', b'N', b'2', b'a', b't', ..] | [b'_', b'Z', b'N', b'3', b'c', b'1', b'0', ..] => Self::PyTorch,
            _ => return None,
        })
    }
}
