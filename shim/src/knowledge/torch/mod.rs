//! PyTorch's private interfaces, with no header: functions by their mangled names, and layouts that are found
//! and checked at run time. A forked child keeps all of it, as it keeps PyTorch's list of callbacks.

mod record_function;
mod tensors;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use record_function::{Callbacks, NodeId, RecordFunction, Torch};
pub use tensors::{Input, MAX_DIMENSIONS, TensorImpl};

use crate::loader::objects;
use crate::sys::{Leaked, leak};

static IS_ATTACHING: AtomicBool = AtomicBool::new(false);
static ATTACHED: Leaked<Attached> = Leaked::none();

struct Attached {
    torch: Option<Torch>,
    /// What is left out, as far as was known at the start.
    shortfall: Option<String>,
}

#[inline]
pub fn get() -> Option<&'static Torch> {
    ATTACHED.get()?.torch.as_ref()
}

#[inline]
pub fn is_attached() -> bool {
    IS_ATTACHING.load(Relaxed)
}

/// Has PyTorch call back at each operator, once it is loaded. `hooked` are the functions of its that the shim
/// stands in for, each with what would be lost without it.
pub fn attach(callbacks: &Callbacks, hooked: &[(&str, &str)]) {
    let is_loaded = || objects::find_map(|it| it.symbols()?.soname().filter(|&it| it == c"libtorch_cpu.so").map(drop));
    let torch = Torch::find();
    if (torch.is_none() && is_loaded().is_none()) || IS_ATTACHING.swap(true, Relaxed) {
        return;
    }
    let is_defined = |name| objects::find_map(|object| object.function(name).filter(|_| !object.is_shim())).is_some();
    let mut lost = match &torch {
        None => vec!["operators"],
        Some(torch) if torch.knows_fields() => vec![],
        Some(_) => vec!["the inputs of operators", "the forward lines of the backward pass"],
    };
    lost.extend(hooked.iter().filter(|(name, _)| !is_defined(name)).map(|(_, lost)| lost));
    lost.dedup();
    let shortfall = (!lost.is_empty()).then(|| format!("{UNKNOWN_VERSION} {}", lost.join("; ")));
    ATTACHED.set(Some(leak(Attached { torch, shortfall })));
    if let Some(torch) = get() {
        torch.add_callbacks(callbacks);
    }
}

const UNKNOWN_VERSION: &str = "this PyTorch differs from those that --ops knows, so the trace lacks";

/// What `--ops` cannot record of this PyTorch, as a sentence.
#[inline]
pub fn shortfall() -> Option<&'static str> {
    let attached = ATTACHED.get()?;
    let has_no_inputs = attached.torch.as_ref().is_some_and(|torch| torch.tensors.is_unreadable());
    let no_inputs = "this PyTorch lays its tensors out in a way that --ops does not know, so operators have no inputs";
    attached.shortfall.as_deref().or(has_no_inputs.then_some(no_inputs))
}
