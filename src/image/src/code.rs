//! The one cubin or PTX text that a kernel is in, and what running it in another process takes.

use crate::kernel::{KernelInfo, Needs};
use crate::{Arch, ComputeCapability, Error, Index, cubin, modules, ptx};

/// It is not compressed, and the driver loads it as it is.
#[derive(Clone, Debug)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub info: KernelInfo,
}

impl Code {
    /// The kernel `symbol` in a file of any kind that holds device code.
    pub fn in_file(file: &[u8], symbol: &str, device: Option<ComputeCapability>) -> Result<Self, Error> {
        let found = modules(file)?
            .into_iter()
            .find_map(|module| Self::in_module(&mut Index::default(), &[module.image], symbol, device).ok());
        found.ok_or(Error::NoSuchKernel)
    }

    /// From the entry that [`Index::find`] takes the kernel from.
    pub fn in_module(
        index: &mut Index,
        parts: &[&[u8]],
        symbol: &str,
        device: Option<ComputeCapability>,
    ) -> Result<Self, Error> {
        let (info, place) = index.locate(parts, symbol, device)?;
        Ok(Self { bytes: index.bytes(parts, place)?, info })
    }

    pub fn arch(&self) -> Arch {
        self.info.arch
    }

    pub fn runs_on(&self, device: ComputeCapability) -> bool {
        self.arch().runs_on(device)
    }

    pub fn needs(&self, symbol: &str) -> Result<Needs, Error> {
        if self.arch().is_ptx() { Ok(ptx::needs(&self.bytes)) } else { cubin::needs(&self.bytes, symbol, self.arch()) }
    }
}
