//! The stand-in driver of `test-programs/stand-in`, and building programs for it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::{Build, kit, test_program};

/// The stand-in `libcuda.so.1`, alone in its folder. `stand_in.h` lists its switches.
pub fn stand_in() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| stand_in_with(&[]))
}

/// The stand-in built with more compiler flags, such as `-DSTAND_IN_OLD`.
pub fn stand_in_with(flags: &[&str]) -> PathBuf {
    // The script finds the sources itself, so the cache has to be told when they change.
    let mut sources = DefaultHasher::new();
    let files = fs::read_dir(test_program("stand-in/driver")).unwrap();
    let mut files: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    for file in files {
        fs::read(file).unwrap().hash(&mut sources);
    }
    Build::tool(test_program("stand-in/build"))
        .arg(format!("-DSOURCES={}", sources.finish()))
        .arg("-isystem")
        .arg(kit("13").join("include"))
        .args(flags)
        .output("libcuda.so.1")
}

/// The stand-in `libcupti.so.13`, alone in its folder. `cupti.c` lists its switches.
pub fn stand_in_cupti() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    let flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcupti.so.13,--no-undefined"];
    PATH.get_or_init(|| Build::on_driver("stand-in/cupti.c").args(flags).output("libcupti.so.13"))
}

/// The stand-in `libnccl.so.2`, alone in its folder. `nccl_stand_in.h` lists its switches.
pub fn stand_in_nccl() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    let flags = ["-shared", "-fPIC", "-Wl,-soname,libnccl.so.2,--no-undefined"];
    PATH.get_or_init(|| Build::for_nccl("stand-in/nccl.c").args(flags).output("libnccl.so.2"))
}

impl Build {
    /// A C file that can include NCCL's header too, linked to the stand-in driver.
    pub fn for_nccl(source: impl AsRef<Path>) -> Self {
        Self::for_driver(source)
            .arg("-Wl,--no-as-needed")
            .arg(stand_in())
            .arg("-isystem")
            .arg(kit("nccl").join("include"))
    }

    /// A C file that can include `cuda.h` and the stand-in's `program.h`, and whose `dlopen` finds
    /// the stand-in. `LD_LIBRARY_PATH` can put another driver in its place.
    pub fn for_driver(source: impl AsRef<Path>) -> Self {
        Self::cc()
            .args(["-O1", "-g", "-pthread", "-isystem"])
            .arg(kit("13").join("include"))
            .arg("-I")
            .arg(test_program("stand-in"))
            .source(source)
            .arg("-Wl,--enable-new-dtags")
            .finds(stand_in())
    }

    /// The same, linked to the stand-in.
    pub fn on_driver(source: impl AsRef<Path>) -> Self {
        Self::for_driver(source).arg(stand_in())
    }

    /// Puts the folder of `library` on the search path of what is built.
    pub fn finds(self, library: &Path) -> Self {
        let folder = library.parent().expect("a built file is in a folder");
        self.arg(format!("-Wl,-rpath,{}", folder.display()))
    }
}
