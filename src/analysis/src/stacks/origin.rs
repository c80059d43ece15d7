//! Which frames are the user's own code.

use cudatrace_trace::event::PythonFrame;
use cudatrace_trace::names::Names;

use super::binary::{Call, Function};

/// How the file names of NVIDIA's libraries begin. A user who calls cuBLAS wants that call's line.
const CUDA_LIBRARIES: [&str; 13] = [
    "libcuda.",
    "libcudart",
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcupti",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvidia-",
];

/// How the symbols of a statically linked runtime begin.
const RUNTIME_SYMBOLS: [&str; 4] = ["__cuda", "libcudart_static_", "_ZN6cudart", "_ZNK6cudart"];

/// The runtime's launch calls, and the templates of its headers that wrap them.
const RUNTIME_CALLS: [&str; 3] = ["__cudaLaunch", "cudaLaunch", "cudaGraphLaunch"];

/// The folders of the libraries that come with the toolkit as headers, Thrust among them.
const HEADER_FOLDERS: [&str; 6] = [
    "/include/crt/",
    "/include/cccl/",
    "/include/cub/",
    "/include/cuda/",
    "/include/thrust/",
    "/targets/x86_64-linux/include/",
];

/// In the name of each function that nvcc or clang writes for `<<<>>>`.
const STUB: &str = "__device_stub_";

/// Whether a Python frame belongs to an installed package, the standard library or `torch.compile`.
pub(super) fn is_installed_python(frame: &PythonFrame) -> bool {
    let file = frame.file.as_str();
    // Its cache can be anywhere, and names each file by a hash. Its launchers have no file.
    let stem = file.rsplit('/').next().and_then(|name| name.strip_prefix('c')?.strip_suffix(".py"));
    if stem.is_some_and(|hash| hash.len() == 51 && hash.bytes().all(|it| it.is_ascii_alphanumeric()))
        || (file, frame.function.as_str()) == ("<string>", "launcher")
    {
        return true;
    }
    let marks = ["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/torchinductor_"];
    marks.iter().any(|mark| file.contains(mark)) || file.starts_with("<frozen ") || file.starts_with("<eval_with_key>")
}

/// Whether an installed frame is a framework's machinery or Python's own, and not a library's model or kernel.
pub(super) fn is_plumbing_python(frame: &PythonFrame) -> bool {
    const FRAMEWORKS: [&str; 6] = ["torch/", "triton/", "jax/", "cupy/", "numba/", "tensorflow/"];
    let package = frame.file.rsplit_once("-packages/").map(|(_, package)| package);
    package.is_none_or(|package| FRAMEWORKS.iter().any(|it| package.starts_with(it)))
}

pub fn is_cuda_library(path: &str) -> bool {
    let file_name = path.rsplit('/').next().unwrap_or(path);
    CUDA_LIBRARIES.iter().any(|it| file_name.starts_with(it))
}

/// Follows a stack outwards through the code that CUDA put into the user's own binary.
#[derive(Default)]
pub(super) struct LaunchPath {
    /// The kernel whose stub was the last frame.
    kernel: Option<Names>,
}

impl LaunchPath {
    /// Whether `call`, the next one outwards, is still CUDA's.
    pub fn holds(&mut self, call: &Call) -> bool {
        let in_cuda_file = call.source.as_ref().is_some_and(|(file, _)| {
            file.ends_with(".stub.c")
                || file.ends_with("/cuda_runtime.h")
                || HEADER_FOLDERS.iter().any(|folder| file.contains(folder))
        });
        let Some(function) = &call.function else {
            return in_cuda_file;
        };
        if function.symbol.contains(STUB) {
            // A stub is named after its kernel's symbol. A template's has a wrapper, which is not.
            let full = Names::of(&function.symbol).full;
            let name = full.split('(').next().unwrap_or(&full);
            if let Some(symbol) = name.strip_prefix(STUB) {
                self.kernel = Some(Names::of(symbol));
            }
            return true;
        }
        let kernel = self.kernel.take();
        in_cuda_file
            || kernel.is_some_and(|kernel| is_host_side(function, &kernel))
            || RUNTIME_SYMBOLS.iter().any(|it| function.symbol.starts_with(it))
            || RUNTIME_CALLS.iter().any(|it| function.name.starts_with(it))
            || call.source.is_none() && is_runtime_entry(&function.symbol)
    }
}

/// Such as `cudaMalloc`. A C++ function of the user's with such a name has a mangled symbol.
fn is_runtime_entry(symbol: &str) -> bool {
    symbol.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_uppercase()))
}

/// nvcc writes a host function with the kernel's own name and line, which calls the stub. Where that
/// was optimised away, the stub's caller is the user's, and may well have a similar name.
fn is_host_side(function: &Function, kernel: &Names) -> bool {
    if function.symbol.starts_with("_Z") && !kernel.short.contains('<') {
        return Names::of(&function.symbol).full == kernel.full;
    }
    // The two compilers spell lambdas differently, and a local function may have only a bare name.
    identifier(&function.name) == identifier(&kernel.short)
}

/// `scale`, of `ns::scale<float>`.
fn identifier(name: &str) -> &str {
    let qualified = name.split(['<', '#']).next().unwrap_or(name);
    qualified.rsplit("::").next().unwrap_or(qualified)
}
