//! CUDA graphs. An executable graph is read from the driver when it is instantiated, kept up to
//! date as its nodes are changed, and stored once; a replay is one small record.

mod captures;
mod edges;
mod exec;
mod node;
mod splice;
mod walk;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub use exec::Exec;
pub use node::{Contents, Node};
pub use splice::{Outline, Site, Spliced};

use super::devices::Devices;
use super::driver::DriverSlot;
use super::kernels::Kernels;
use crate::sys::{self, Map};
use walk::GraphReader;

pub struct Graphs {
    pub reader: GraphReader,
    /// By `CUgraphExec`.
    execs: Mutex<Map<usize, Arc<Mutex<Exec>>>>,
    count: AtomicU32,
}

impl Graphs {
    pub fn new(driver: &'static DriverSlot, devices: &'static Devices, kernels: &'static Kernels) -> Self {
        Self {
            reader: GraphReader { driver, devices, kernels, captures: Default::default() },
            execs: Mutex::default(),
            count: AtomicU32::new(0),
        }
    }

    pub fn get(&self, handle: usize) -> Option<Arc<Mutex<Exec>>> {
        sys::lock(&self.execs).get(&handle).cloned()
    }

    pub fn insert(&self, handle: usize, mut contents: Contents) -> Arc<Mutex<Exec>> {
        let id = self.count.fetch_add(1, Relaxed) + 1;
        contents.nodes.iter_mut().for_each(|node| node.graph = id);
        let exec = Arc::new(Mutex::new(Exec::new(id, contents)));
        sys::lock(&self.execs).insert(handle, exec.clone());
        exec
    }

    pub fn forget(&self, handle: usize) {
        // A large graph is dropped only once the lock is free again.
        let _exec = sys::lock(&self.execs).remove(&handle);
    }
}
