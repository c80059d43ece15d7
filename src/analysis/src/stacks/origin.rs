//! Which frames are the user's own code.

use super::binary::Call;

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
const RUNTIME_CALLS: [&str; 2] = ["cudaLaunch", "cudaGraphLaunch"];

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

/// Whether a Python file belongs to an installed package, the standard library or `torch.compile`.
pub(super) fn is_installed_python(file: &str) -> bool {
    let marks = [
        "/site-packages/",
        "/dist-packages/",
        "/lib/python3",
        "/lib64/python3",
        "/torchinductor_",
    ];
    marks.iter().any(|mark| file.contains(mark))
        || file.starts_with("<frozen ")
        || file.starts_with("<eval_with_key>")
}

pub(super) fn is_cuda_library(file_name: &str) -> bool {
    CUDA_LIBRARIES.iter().any(|it| file_name.starts_with(it))
}

/// Follows a stack outwards through the code that CUDA put into the user's own binary.
#[derive(Default)]
pub(super) struct LaunchPath {
    /// The symbols of the stubs since the last frame that was none.
    stubs: Vec<String>,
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
            self.stubs.push(function.symbol.clone());
            return true;
        }
        // nvcc also writes a host function with the kernel's own name and line, to call the stub.
        let stubs = std::mem::take(&mut self.stubs);
        let identifier = mangled_identifier(&function.name);
        in_cuda_file
            || stubs.iter().any(|stub| stub.contains(&identifier))
            || RUNTIME_SYMBOLS
                .iter()
                .any(|it| function.symbol.starts_with(it))
            || RUNTIME_CALLS.iter().any(|it| function.name.starts_with(it))
    }
}

/// `ns::scale<float>` as it appears inside a mangled name: `5scale`.
fn mangled_identifier(name: &str) -> String {
    let qualified = name.split(['<', '#']).next().unwrap_or(name);
    let identifier = qualified.rsplit("::").next().unwrap_or(qualified);
    format!("{}{identifier}", identifier.len())
}
