//! Compiling test programs, once for each content.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{kit, succeed, test_program};

/// One call of a compiler, or of any tool that takes `-o`.
///
/// ```text
/// let app = Build::nvcc("13").source("cuda/axpy.cu").args(["-cudart", "shared"]).output("axpy");
/// ```
#[derive(Clone)]
pub struct Build {
    tool: PathBuf,
    args: Vec<OsString>,
}

impl Build {
    /// The nvcc of kit `12` or `13`. What it links finds that kit's runtime by itself.
    pub fn nvcc(kit_name: &str) -> Self {
        let root = kit(kit_name);
        Self::tool(root.join("bin/nvcc"))
            .arg("-Wno-deprecated-gpu-targets")
            .arg(format!("-Xlinker=-rpath={}", root.join("lib").display()))
    }

    /// The system's C compiler, with warnings as errors.
    pub fn cc() -> Self {
        Self::tool("cc").args(["-Wall", "-Werror"])
    }

    pub fn tool(tool: impl Into<PathBuf>) -> Self {
        Self { tool: tool.into(), args: Vec::new() }
    }

    /// Adds a file under `test-programs/`.
    pub fn source(self, path: impl AsRef<Path>) -> Self {
        self.arg(test_program(path))
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Builds a file called `name`, alone in a folder, unless an earlier test or run has.
    pub fn output(&self, name: &str) -> PathBuf {
        let folder =
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("built").join(format!("{:016x}", self.fingerprint(name)));
        let output = folder.join(name);
        fs::create_dir_all(&folder).unwrap();
        let lock = File::open(&folder).unwrap();
        // SAFETY: `lock` keeps the descriptor open; closing it at the return unlocks.
        assert_eq!(unsafe { libc::flock(lock.as_raw_fd(), libc::LOCK_EX) }, 0);
        if !output.exists() {
            // Moved into place when whole, so an interrupted build is not taken for a finished one.
            let scratch = tempfile::tempdir_in(&folder).unwrap();
            let built = scratch.path().join(name);
            let mut command = Command::new(&self.tool);
            succeed(command.args(&self.args).arg("-o").arg(&built));
            fs::rename(built, &output).unwrap();
        }
        output
    }

    /// Covers the command line, every file that it names, and every header of the test programs.
    fn fingerprint(&self, name: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        (name, &self.tool, &self.args).hash(&mut hasher);
        let installed = fs::metadata(&self.tool).and_then(|tool| tool.modified());
        installed.ok().hash(&mut hasher);
        let named = self.args.iter().map(PathBuf::from);
        for file in named.chain(headers(&test_program(""))) {
            fs::read(file).ok().hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn headers(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(headers(&path));
        } else if let Some("h" | "cuh" | "inc") = path.extension().and_then(OsStr::to_str) {
            found.push(path);
        }
    }
    found.sort();
    found
}
