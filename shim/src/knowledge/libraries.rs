//! The CUDA libraries in use, and their versions.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cudatrace_trace::event::{Body, Library};

use crate::loader::objects::{self, Object};
use crate::output::Trace;
use crate::sys;
use crate::sys::guard::without_cancellation;

/// How a library's file name starts, and how the name of the wheel that ships it does.
const KNOWN: [(&str, &str); 17] = [
    ("libcuda.", ""),
    ("libcudart", "nvidia_cuda_runtime"),
    ("libcublas", "nvidia_cublas"),
    ("libcudnn", "nvidia_cudnn"),
    ("libcufft", "nvidia_cufft"),
    ("libcurand", "nvidia_curand"),
    ("libcusolver", "nvidia_cusolver"),
    ("libcusparseLt", "nvidia_cusparselt"),
    ("libcusparse", "nvidia_cusparse"),
    ("libcutensor", "cutensor"),
    ("libnccl", "nvidia_nccl"),
    ("libnvshmem", "nvidia_nvshmem"),
    ("libnvrtc", "nvidia_cuda_nvrtc"),
    ("libnvJitLink", "nvidia_nvjitlink"),
    ("libnvinfer", "tensorrt"),
    ("libtorch_cuda.", "torch"),
    ("libtriton.", "triton"),
];

pub struct Libraries {
    trace: &'static Trace,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    loads: u64,
    paths: Vec<PathBuf>,
}

impl Libraries {
    pub fn new(trace: &'static Trace) -> Self {
        Self { trace, seen: Mutex::default() }
    }

    /// Records those that have been loaded since the last call.
    pub fn record_new(&self) {
        let (loads, _) = objects::changes();
        if sys::lock(&self.seen).loads == loads {
            return;
        }
        let mut paths = objects::collect(path_if_cuda);
        let mut seen = sys::lock(&self.seen);
        paths.retain(|path| !seen.paths.contains(path));
        seen.loads = loads;
        seen.paths.extend_from_slice(&paths);
        drop(seen);
        for path in paths {
            self.trace.declare(Body::Library(without_cancellation(|| describe(&path))));
        }
    }
}

fn wheel_of(file_name: &[u8]) -> Option<&'static str> {
    KNOWN.iter().find(|(start, _)| file_name.starts_with(start.as_bytes())).map(|&(_, wheel)| wheel)
}

fn path_if_cuda(object: Object<'_>) -> Option<PathBuf> {
    wheel_of(object.name().to_bytes().rsplit(|&byte| byte == b'/').next()?).map(|_| object.path())
}

pub fn describe(loaded_as: &Path) -> Library {
    let path = loaded_as.canonicalize().unwrap_or_else(|_| loaded_as.to_owned());
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, in_name) = file_name.split_once(".so").unwrap_or((&file_name, ""));
    let in_name = in_name.strip_prefix('.').map(str::to_owned);
    Library {
        // Wheels append a hash to the libraries that they bundle.
        name: stem
            .split_once('-')
            .filter(|(_, hash)| hash.chars().all(|c| c.is_ascii_hexdigit()))
            .map_or(stem, |(name, _)| name)
            .to_owned(),
        version: wheel_of(file_name.as_bytes()).and_then(|wheel| wheel_version(&path, wheel)).or(in_name),
        path: path.to_string_lossy().into_owned(),
    }
}

/// A wheel's libraries carry only their major version, but its `dist-info` folder has the rest.
fn wheel_version(library: &Path, wheel: &str) -> Option<String> {
    let is_package = |folder: &&Path| ["nvidia", wheel].iter().any(|name| !name.is_empty() && folder.ends_with(name));
    let packages = library.ancestors().take(5).find(is_package).filter(|_| !wheel.is_empty())?.parent()?;
    let mut versions = packages.read_dir().ok()?.filter_map(|entry| {
        let name = entry.ok()?.file_name().into_string().ok()?;
        let (variant, version) = name.strip_prefix(wheel)?.strip_suffix(".dist-info")?.split_once('-')?;
        (variant.is_empty() || variant.strip_prefix("_cu")?.parse::<u32>().is_ok()).then(|| version.to_owned())
    });
    // With wheels for two CUDA versions side by side, either could be the one.
    versions.next().filter(|_| versions.next().is_none())
}
