//! The readers, on images that the tests write themselves. The command's tests compare them with
//! cuobjdump on real ones.

mod containers;
mod cubins;
mod exercise;
mod names;
mod properties;
mod ptx;
mod synth;

use cudatrace_image::{ComputeCapability, Error, Index, KernelInfo};

fn device(number: u32) -> Option<ComputeCapability> {
    Some(ComputeCapability { major: number / 10, minor: number % 10 })
}

fn find(image: &[u8], symbol: &str) -> Result<KernelInfo, Error> {
    Index::default().find(&[image], symbol, None)
}

/// Each parameter's offset and size.
fn layout(info: &KernelInfo) -> Vec<(u32, u32)> {
    let params = info.params.as_ref().unwrap().iter();
    params.map(|param| (param.offset, param.size)).collect()
}
