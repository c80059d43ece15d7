//! Puts bytes through every reader and checks what must hold of any answer. The fuzz targets
//! share this with the property tests.

use cudatrace_image::names::{Filter, Names, stable_symbol};
use cudatrace_image::{ComputeCapability, Decoder, Error, Index, KernelInfo};
use cudatrace_image::{measure, modules};

const DEVICE: ComputeCapability = ComputeCapability { major: 9, minor: 0 };

/// `measure` of an image that is followed by an unreadable page.
pub fn measured(bytes: &[u8]) -> Result<usize, Error> {
    measure(&mut |offset, buffer| {
        let rest = bytes.get(offset..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        length
    })
}

pub fn image(bytes: &[u8]) {
    if let Ok(length) = measured(bytes) {
        assert!(length <= bytes.len());
    }
    Index::default().architectures(&[bytes]);

    let mut decoder = Decoder::default();
    let mut symbol = String::new();
    for module in modules(bytes).unwrap_or_default() {
        for entry in &module.entries {
            let tables = decoder.read(module.image, entry);
            for kernel in tables.into_iter().flat_map(|table| table.kernels) {
                check_layout(&kernel.info);
                symbol = kernel.symbol;
            }
        }
    }
    let mut index = Index::default();
    for device in [Some(DEVICE), None] {
        if let Ok(info) = index.find(&[bytes], &symbol, device) {
            check_layout(&info);
        }
    }
}

/// The shim reads a program's memory by these numbers.
fn check_layout(info: &KernelInfo) {
    let mut end = 0;
    for param in info.params.iter().flatten() {
        assert!(param.offset >= end);
        end = param.offset + param.size;
    }
    assert!(end <= 32_764);
}

pub fn name(symbol: &str) {
    let names = Names::of(symbol);
    assert!(names.full.len() <= symbol.len().max(256 << 10));
    assert!(names.short.chars().count() <= 83, "{}", names.short);
    stable_symbol(symbol);
    for count in 0..6 {
        let types = names.arg_types(&vec![8; count]);
        assert_eq!(types.len(), count);
        for arg in types.into_iter().flatten() {
            assert!(arg.short.chars().count() <= 32, "{}", arg.short);
        }
    }
    let by_tag = Filter::parse(&names.tag).expect("a tag is not blank");
    assert!(by_tag.matches(symbol, &names));
}
