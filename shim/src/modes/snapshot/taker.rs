//! Describes a launch for its snapshot, and waits for its stream.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{device_attribute, result};
use cudatrace_trace::event::{LaunchId, Process, Shape};
use cudatrace_trace::settings::{Format, expand_path};
use cudatrace_trace::snapshot::{Before, EXTENSION};
use cudatrace_trace::status;
use cudatrace_trace::text::{Bytes, Escaped};

use super::choice::Chosen;
use super::file::Draft;
use super::module;
use super::reach::{self, Reach, Region};
use crate::knowledge::kernels::ResolvedKernel;
use crate::knowledge::memory::LiveMemory;
use crate::knowledge::{Driver, Stream};
use crate::output::Trace;
use crate::sys::guard::on_large_stack;
use crate::{config, sys};

/// How long a stream is waited for. Its kernel may be stuck, or be waiting for this very thread.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Taker {
    pub trace: &'static Trace,
    pub limit: u64,
    pub memory: Mutex<LiveMemory<reach::Shape>>,
    /// What captured launches reached, since a graph's tensors are freed before it runs.
    pub captures: Mutex<BTreeMap<LaunchId, Reach>>,
}

/// A launch that has been chosen.
pub struct Subject<'a> {
    pub id: LaunchId,
    pub chosen: Chosen,
    pub kernel: &'a ResolvedKernel,
    pub shape: &'a Shape,
    pub packed: Option<&'a [u8]>,
    pub operator: Option<String>,
    /// Of a graph's kernel.
    pub capture: Option<LaunchId>,
    pub is_in_graph: bool,
}

/// A stream whose context is current.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub driver: &'static Driver,
    pub stream: &'a Stream,
}

impl Queue<'_> {
    /// The status of its work, or `None` if that has yet to end.
    pub fn status(&self) -> Option<i32> {
        Some(self.driver.call.query_stream(self.stream.handle.0).err().unwrap_or(0))
            .filter(|&it| it != result::NOT_READY)
    }

    pub fn wait(&self) -> Option<i32> {
        sys::wait_until(PATIENCE, || self.status().is_some()).then(|| self.status())?
    }

    /// Until the work before a launch has ended well.
    pub fn drain(&self) -> Result<(), String> {
        match self.wait() {
            Some(0) => Ok(()),
            Some(code) => Err(format!("earlier work failed with {}", status::name("cuda", code))),
            None => Err(format!("earlier work on its stream did not end in {} s", PATIENCE.as_secs())),
        }
    }

    /// The stream is idle.
    pub fn read(&self, address: u64, out: &mut [u8]) -> io::Result<()> {
        let (call, stream) = (&self.driver.call, self.stream.handle.0);
        let copied =
            call.copy(out.as_mut_ptr() as u64, address, out.len(), stream).and_then(|()| call.wait_for_stream(stream));
        copied.map_err(|code| {
            io::Error::other(format!("reading {address:#x} failed with {}", status::name("cuda", code)))
        })
    }
}

impl Taker {
    pub fn warn(&self, id: LaunchId, why: impl std::fmt::Display) {
        self.trace.warn_once(&format!("launch #{id} gets no snapshot: {why}; the program goes on"));
    }

    /// The stream is idle.
    pub fn draft(&self, subject: Subject<'_>, queue: Queue<'_>) -> Result<Draft, String> {
        let Subject { id, chosen, kernel, shape, packed, operator, capture, is_in_graph } = subject;
        let (process, device) = self.trace.process().zip(queue.stream.device).ok_or("there is no trace")?;
        let packed = packed.ok_or("its arguments are not known")?;
        if let Some(expected) = &chosen.expected_kernel {
            let name = on_large_stack(|| Escaped(kernel.kernel.short_name()).to_string());
            tracing::warn!(
                "launch #{id} is of {name}, not {}: this run is not like the last; name the launch as KERNEL@N",
                Escaped(expected)
            );
        }
        let multiprocessors =
            ask(|count| queue.driver.call.device_attribute(count, device_attribute::MULTIPROCESSORS, device.number));
        let mut before = Before {
            version: process.version.clone(),
            process: process.key.clone(),
            id,
            expected_kernel: chosen.expected_kernel,
            operator,
            compute_capability: device.capability.map(|it| [it.major, it.minor]),
            multiprocessors,
            kernel: kernel.kernel.facts.clone(),
            grid: shape.grid,
            block: shape.block,
            shared_bytes: shape.shared_bytes,
            cluster: shape.cluster,
            cooperative: shape.cooperative,
            args: packed.to_vec(),
            ..Before::default()
        };
        let image = module::describe(kernel, queue.driver, queue.stream, &mut before);
        let captured = capture.and_then(|id| sys::lock(&self.captures).get(&id).cloned());
        let mut reach =
            captured.unwrap_or_else(|| Reach::of_arguments(&kernel.kernel, packed, &sys::lock(&self.memory)));
        let find = |bytes: &[u8]| {
            let memory = sys::lock(&self.memory);
            let mut found = Vec::from_iter(
                bytes.as_chunks().0.iter().filter_map(|word| memory.find(u64::from_le_bytes(*word))).cloned(),
            );
            found.dedup_by_key(|region| region.address);
            found
        };
        reach.follow(&mut before, self.limit, |address, out| queue.read(address, out), find);
        // A copy that cannot read just fails. A graph's buffers are read by a kernel, which would fault.
        let is_readable = |region: &Region| match is_in_graph {
            true => sys::lock(&self.memory).can_read(region, region.span(), device),
            false => {
                [region.address, region.span().end.saturating_sub(1)].iter().all(|&at| queue.read(at, &mut [0]).is_ok())
            }
        };
        reach.keep_own(device, is_readable, &mut before);
        before.regions = reach.into_regions();
        let draft = Draft { path: folder(process).join(format!("{}-{id}.{EXTENSION}", process.key)), before, image };
        let bytes = draft.bytes() + draft.before.variables.iter().map(|it| it.contents.bytes).sum::<u64>();
        if bytes > self.limit {
            return Err(format!("it reaches {}, and --snapshot-limit is {}", Bytes(bytes), Bytes(self.limit)));
        }
        Ok(draft)
    }
}

/// The recording's, or the one that the log is in, or else the working directory.
fn folder(process: &Process) -> PathBuf {
    let config = config::get();
    let path = config.output_path().map(|path| expand_path(path, process.pid, &process.host, process.rank));
    match path {
        Some(folder) if config.format == Format::Binary => folder,
        Some(log) if log.is_file() => log.parent().map(Path::to_owned).unwrap_or_default(),
        _ => PathBuf::from("."),
    }
}
