//! Whether a framework's allocator kept the frees of its tensors from CUDA, and so from the trace.

use cudatrace_trace::event::{Body, Event, Kernel, Launch, Memory, Modes};

use crate::model::{ProcessModel, Target};

/// A cache gives memory back in a few blocks. With none, about every operator frees a tensor.
const LAUNCHES_A_FREE: u64 = 10;
const FEWEST_FREES: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framework {
    PyTorch,
    CuPy,
    Jax,
}

impl Framework {
    fn of(kernel: &Kernel) -> Option<Self> {
        let (symbol, object) = (kernel.facts.symbol.as_deref()?, kernel.facts.object.as_deref().unwrap_or_default());
        let is_from = |marks: &[&str]| marks.iter().any(|mark| object.contains(mark));
        if symbol.starts_with("_ZN2at6native") {
            Some(Self::PyTorch)
        } else if symbol.starts_with("cupy_") || is_from(&["/cupy/", "/cupy_backends/"]) {
            Some(Self::CuPy)
        } else if is_from(&["xla_cuda_plugin", "/jaxlib/", "/jax_plugins/"]) {
            Some(Self::Jax)
        } else {
            None
        }
    }
}

#[derive(Default)]
pub struct Caching {
    framework: Option<Framework>,
    /// By kernel index.
    is_examined: Vec<bool>,
    launches: u64,
    /// Of the GPU's own memory.
    frees: u64,
    /// Leaves out a cache's clearing at exit.
    frees_before_a_launch: u64,
    has_capture: bool,
}

impl Caching {
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>) {
        match event {
            Event::Launch(launch) => self.add_launch(launch),
            Event::Note(note) => match note.body {
                Body::Free(free) if !free.tensor => {
                    let freed = model.locate(free.address, 0);
                    self.frees +=
                        u64::from(matches!(freed, Target::Freed(it, ..) if it.facts.memory != Memory::Pinned));
                }
                Body::StreamCapture(_) | Body::GraphLaunch(_) => self.has_capture = true,
                _ => {}
            },
        }
    }

    fn add_launch(&mut self, launch: &Launch<'_>) {
        self.launches += 1;
        self.frees_before_a_launch = self.frees;
        self.has_capture |= launch.captured;
        let kernel = launch.kernel();
        if self.framework.is_none() && self.is_examined.get(kernel.index) != Some(&true) {
            self.is_examined.resize(self.is_examined.len().max(kernel.index + 1), false);
            self.is_examined[kernel.index] = true;
            self.framework = Framework::of(kernel);
        }
    }

    /// The framework whose allocator hid its tensors, if one did.
    fn hider(&self, model: &ProcessModel) -> Option<Framework> {
        let has_torch = model.libraries.keys().any(|name| name.starts_with("libtorch"));
        let framework = self.framework.or(has_torch.then_some(Framework::PyTorch))?;
        let is_seen_through = framework == Framework::PyTorch && !model.tensors.is_empty();
        let has_no_cache = self.frees_before_a_launch >= (self.launches / LAUNCHES_A_FREE).max(FEWEST_FREES);
        (self.launches > 0 && !is_seen_through && !has_no_cache).then_some(framework)
    }

    /// What was hidden, such as `the frees of its tensors`, and how to see it.
    pub fn caveat(&self, model: &ProcessModel, modes: &Modes, hidden: &str) -> Option<String> {
        let framework = self.hider(model)?;
        let (name, cure) = match framework {
            Framework::PyTorch if !modes.ops => ("PyTorch", "record with --ops"),
            Framework::PyTorch => ("PyTorch", "record with PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
            Framework::CuPy => ("CuPy", "call cupy.cuda.set_allocator(None)"),
            Framework::Jax => ("JAX", "record with XLA_PYTHON_CLIENT_ALLOCATOR=platform"),
        };
        let hidden = format!("{name}'s caching allocator hid {hidden}");
        // Without a cache each tensor is a cudaMalloc, which a capture forbids. JAX allocates ahead of its graphs.
        let needs_its_cache = framework == Framework::CuPy || framework == Framework::PyTorch && modes.ops;
        Some(if self.has_capture && needs_its_cache {
            format!("{hidden}, and a graph cannot be captured without it; keep alive every tensor that a graph uses")
        } else {
            format!("{hidden}; to see them, {cure}")
        })
    }
}
