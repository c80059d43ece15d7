//! Facts about this machine and this process.

use std::time::SystemTime;

use rustix::process::{self, Resource, Rlimit};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The user who owns the files that we make.
pub fn user() -> u32 {
    process::geteuid().as_raw()
}

pub fn now_unix_ns() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(elapsed.as_nanos()).unwrap_or(u64::MAX)
}

/// Every rank of a large job may be open at once, and the usual soft limit is 1,024 descriptors.
pub fn allow_many_files() {
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    // If this fails, opening a file says so later.
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
