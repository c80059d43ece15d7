//! What a snapshot takes from a kernel's module: its code, its attributes and its variables.

use std::ffi::CString;
use std::sync::Arc;

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::function_attribute as attribute;
use cudatrace_image::{Code, Needs};
use cudatrace_trace::snapshot::{Before, Blob, Variable};

use crate::knowledge::kernels::{Image, ResolvedKernel, with_registry};
use crate::knowledge::{Driver, Stream};
use crate::sys::guard::on_large_stack;

/// Those that a program can set.
const ATTRIBUTES: [u32; 7] = [
    attribute::MAX_DYNAMIC_SHARED,
    attribute::SHARED_CARVEOUT,
    attribute::CLUSTER_WIDTH,
    attribute::CLUSTER_HEIGHT,
    attribute::CLUSTER_DEPTH,
    attribute::NON_PORTABLE_CLUSTER,
    attribute::CLUSTER_POLICY,
];

/// Returns the image, and fills in the rest but for the variables' contents. The launch's context is current.
pub fn describe(kernel: &ResolvedKernel, driver: &Driver, stream: &Stream, before: &mut Before) -> Option<Vec<u8>> {
    let symbol = kernel.kernel.facts.symbol.as_deref().unwrap_or_default();
    if symbol.contains("ncclDevKernel") || symbol.contains("ncclKernel") || symbol.contains("ncclSymk") {
        before.obstacles.push("it is a collective, which needs the other ranks".to_owned());
    }
    let (code, needs, image) = match on_large_stack(|| read_code(kernel, symbol, stream)) {
        Ok(found) => found,
        Err(why) => {
            before.obstacles.push(format!("its code could not be had: {why}"));
            return None;
        }
    };
    let obstacles = [
        (needs.textures, "it uses textures or surfaces, which belong to its process"),
        (needs.function_pointers, "it calls through device function pointers, which belong to its process"),
        (code.info.may_launch_from_device, "it can launch other kernels"),
    ];
    before.obstacles.extend(obstacles.into_iter().filter(|(holds, _)| *holds).map(|(_, why)| why.to_owned()));

    // A module that is loaded only by this launch has its first values, and no attribute has been set.
    let owners = with_registry(|registry| registry.driver.owners_of(&image, stream.context));
    let module_of = |(owner, is_library)| {
        if is_library { ask(|module| driver.call.library_module(module, owner)) } else { Some(owner) }
    };
    if let Some(module) = owners.into_iter().find_map(module_of) {
        read_module(driver, module, symbol, needs.variables, before);
    }
    Some(code.bytes)
}

fn read_code(kernel: &ResolvedKernel, symbol: &str, stream: &Stream) -> Result<(Code, Needs, Arc<Image>), String> {
    let image = kernel.image().ok_or("its module was loaded in a way that cannot be seen")?;
    let device = stream.device.and_then(|device| device.capability);
    let code = image.with_index(|index, parts| Code::in_module(index, parts, symbol, device))?;
    let code = code.map_err(|error| error.to_string())?;
    let needs = code.needs(symbol).map_err(|error| error.to_string())?;
    Ok((code, needs, image))
}

fn read_module(driver: &Driver, module: usize, symbol: &str, variables: Vec<String>, before: &mut Before) {
    let c_name = |name: &str| CString::new(name).unwrap_or_default();
    if let Some(function) = ask(|function| driver.call.module_function(function, module, c_name(symbol).as_ptr())) {
        let value = |which| Some((which, ask(|value| driver.call.function_attribute(value, which, function))?));
        before.attributes = ATTRIBUTES.into_iter().filter_map(value).collect();
    }
    let mut missed = Vec::new();
    for name in variables {
        let mut bytes = 0;
        match ask(|address| driver.call.module_variable(address, &mut bytes, module, c_name(&name).as_ptr())) {
            Some(address) => {
                before.variables.push(Variable { name, address, contents: Blob { bytes, chunks: Vec::new() } })
            }
            None => missed.push(name),
        }
    }
    if let Some(first) = missed.first() {
        before
            .omissions
            .push(format!("the driver would not give {} of its module's variables, such as {first}", missed.len()));
    }
}
