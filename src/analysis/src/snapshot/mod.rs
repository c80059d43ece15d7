//! What is made of a snapshot, but for running it.

pub mod comparison;
pub mod edit;
mod element;
mod listing;
pub mod npy;
pub mod outcome;

use std::sync::Arc;

use cudatrace_trace::event::{Dtype, Kernel, Launch, Shape};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::snapshot::{Blob, Error, Snapshot};
use cudatrace_trace::text::{self, Bytes, Escaped};

use crate::fields;
pub use listing::Listing;

/// A snapshot's launch, as it was or as the user has changed it.
pub struct Call {
    pub shape: Shape,
    pub args: Vec<u8>,
}

impl Call {
    pub fn of(snapshot: &Snapshot) -> Result<Self, Error> {
        let before = &snapshot.before;
        let kernel = Kernel::new(0, before.kernel.clone());
        snapshot.image()?.inspect(|image| fields::learn_from_cubin(&kernel, image));
        let shape = Shape {
            kernel: Arc::new(kernel),
            grid: before.grid,
            block: before.block,
            shared_bytes: before.shared_bytes,
            cluster: before.cluster,
            cooperative: before.cooperative,
        };
        Ok(Self { shape, args: before.args.clone() })
    }

    /// As `show` writes it.
    pub fn text(&self) -> String {
        let (launch, mut out) =
            (Launch { args: Some(&self.args), stream: 1, ..Launch::new(0, "", &self.shape) }, String::new());
        text::write_call(&mut out, &launch, NameStyle::Short, &mut |_, _, _| {});
        out
    }
}

/// One of a snapshot's variables, tensors or allocations.
pub struct Buffer<'a> {
    /// Fit for a file: `buffer-3` or `variable-0`.
    pub name: String,
    /// What it is to the kernel, escaped: `argument 2, half[8, 128]`.
    pub role: String,
    pub variable: Option<&'a str>,
    pub address: u64,
    pub dtype: Option<Dtype>,
    /// Only if that many elements fill it.
    pub shape: Option<&'a [u64]>,
    pub before: &'a Blob,
    pub after: Option<&'a Blob>,
}

impl Buffer<'_> {
    pub fn was_changed(&self) -> Option<bool> {
        self.after.map(|after| after != self.before)
    }
}

/// Its tensors and allocations, then its variables.
pub fn buffers<'a>(snapshot: &'a Snapshot, kernel: &Kernel) -> Vec<Buffer<'a>> {
    let (before, result) = (&snapshot.before, snapshot.result());
    let regions = before.regions.iter().enumerate().map(|(at, region)| {
        let bytes = region.contents.bytes;
        let argument = region.argument.map(usize::from);
        let declared = || element::pointee(kernel.types().get(argument?)?.as_ref()?);
        let dtype =
            region.dtype.or_else(declared).filter(|it| it.element_bytes().is_some_and(|size| bytes % size == 0));
        let fills = |shape: &&[u64]| {
            let whole = dtype
                .and_then(Dtype::element_bytes)
                .and_then(|size| shape.iter().try_fold(size, |all, &it| all.checked_mul(it)));
            shape.len() <= 32 && whole == Some(bytes)
        };
        let shape = region.shape.as_deref().filter(fills);
        let what = match (dtype, shape) {
            (Some(dtype), Some(shape)) => format!("{}{shape:?}", dtype.name()),
            (Some(dtype), None) => format!("{} of {}", Bytes(bytes), dtype.name()),
            (None, _) => Bytes(bytes).to_string(),
        };
        let role = argument.map_or(format!("{what}, reached indirectly"), |it| format!("argument {it}, {what}"));
        let (address, after) = (region.address, result.map(|it| &it.regions[at]));
        Buffer {
            name: format!("buffer-{at}"),
            role,
            variable: None,
            address,
            dtype,
            shape,
            before: &region.contents,
            after,
        }
    });
    let variables = before.variables.iter().enumerate().map(|(at, variable)| Buffer {
        name: format!("variable-{at}"),
        role: format!("{}, {}", Escaped(&variable.name), Bytes(variable.contents.bytes)),
        variable: Some(&variable.name),
        address: variable.address,
        dtype: None,
        shape: None,
        before: &variable.contents,
        after: result.map(|it| &it.variables[at]),
    });
    regions.chain(variables).collect()
}
