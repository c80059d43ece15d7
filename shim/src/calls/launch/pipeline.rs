//! The steps of a launch: find what is cached for it, write its record, and run the modes around the real call.

use std::sync::Arc;

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::settings::Milestone;

use crate::calls::call::Status;
use crate::calls::nccl;
use crate::knowledge::kernels::KernelQuery;
use crate::knowledge::request::{Arguments, Request};
use crate::milestone;
use crate::modes::{PreparedLaunch, Work};
use crate::output::{Annotations, Api, LaunchRecord, LaunchShape, StoredShape};
use crate::session::{CachedLaunch, LaunchKey, PackedArgs, Params, PendingLaunch, Provisional, ThreadState};

/// Which call a request comes from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub api: Api,
    /// The request's function is the driver's handle.
    pub is_handle: bool,
    /// The thread's legacy calls have declared the kernel's layout.
    pub is_declared: bool,
}

/// The launch takes the next id, unless it has one.
pub fn begin(
    thread: &mut ThreadState,
    origin: Origin,
    request: &Request<'_>,
    annotations: Annotations,
    id: Option<LaunchId>,
) -> PendingLaunch {
    let (context, captured) =
        (request.stream.deciding_context(thread.cuda.driver), thread.cuda.streams.is_capturing(request.stream));
    let key = LaunchKey::new(origin.api, request, context, captured);
    let args = cache_and_pack(thread, origin, request, key)
        .or_else(|| cache_and_pack(thread, origin, request, key.without_values()))
        .unwrap_or_default();
    let cached = thread.launches.last();
    let (launch, provisional) = (cached.launch.clone(), cached.provisional);
    if launch.kernel.is_hidden {
        let id = id.unwrap_or_else(|| thread.trace.take_id());
        return PendingLaunch { id, launch, args, annotations, provisional, begun: None };
    }
    let record = LaunchRecord { shape: &launch.record, args: &args, annotations: &annotations };
    let record = thread.writer.get().begin_launch(&record, &mut cached.stored, id);
    let (id, op) = (record.id(), annotations.op.as_deref());
    let work = Work::Kernel { launch: &launch, arguments: request.arguments, op };
    let begun = Some((record, thread.modes.before(id..=id, &launch.stream, work)));
    PendingLaunch { id, launch, args, annotations, provisional, begun }
}

pub fn end(thread: &mut ThreadState, mut pending: PendingLaunch, arguments: Arguments<'_>, status: Status) {
    let (begun, id, launch) = (pending.begun.take(), pending.id, &*pending.launch);
    if status.is_ok() {
        nccl::add_launch(thread, id, launch);
    }
    // A kernel that the filter hides still ties a collective to its graph.
    if launch.record.captured
        && status.is_ok()
        && let Some(node) =
            thread.cuda.driver.get().and_then(|driver| driver.last_captured_node(launch.stream.handle.0))
    {
        thread.cuda.graphs.reader.captures.add(node, id, &launch.record.shape, pending.annotations.clone());
    }
    let Some((record, for_modes)) = begun else { return };
    thread.writer.get().end_launch(record, &pending.record(), status.code());
    let work = Work::Kernel { launch, arguments, op: pending.annotations.op.as_deref() };
    thread.modes.after(for_modes, id..=id, &launch.stream, work, status.is_ok());
}

/// Undoes [`begin`], but for the id.
pub fn withdraw(thread: &mut ThreadState, pending: &mut PendingLaunch, arguments: Arguments<'_>) {
    let Some((record, for_modes)) = pending.begun.take() else { return };
    thread.writer.get().withdraw(record);
    let (id, launch) = (pending.id, &*pending.launch);
    let work = Work::Kernel { launch, arguments, op: pending.annotations.op.as_deref() };
    thread.modes.after(for_modes, id..=id, &launch.stream, work, false);
}

/// Makes `key`'s launch the cache's last. `None` if an argument is not there to be read.
fn cache_and_pack(
    thread: &mut ThreadState,
    origin: Origin,
    request: &Request<'_>,
    key: LaunchKey,
) -> Option<PackedArgs> {
    if thread.launches.find(&key).is_none() {
        cache(thread, origin, request, key);
    }
    let cached = thread.launches.last();
    let mut args = PackedArgs::from_elem(0, cached.args_len);
    // SAFETY: the parameters are those of the key's function.
    unsafe { request.arguments.pack(&cached.params, &mut args) }.then_some(args)
}

#[cold]
fn cache(thread: &mut ThreadState, origin: Origin, request: &Request<'_>, key: LaunchKey) {
    let stream = thread.cuda.streams.get(&mut thread.os_thread.streams, request.stream, key.context());
    let kernel = thread.cuda.kernels.resolve(KernelQuery {
        key: request.function,
        is_handle: origin.is_handle,
        capability: stream.device.and_then(|device| device.capability),
        declared: origin.is_declared.then_some(&thread.os_thread.legacy.declared),
    });
    milestone::reach(if kernel.is_hidden { Milestone::Filtered } else { Milestone::Launch });

    let has_layout = kernel.kernel.facts.layout.is_some();
    let is_provisional = !origin.is_handle && (stream.device.is_none() || !has_layout);
    let provisional = is_provisional.then_some(Provisional { function: has_layout.then_some(request.function) });
    let record = LaunchShape {
        api: origin.api,
        kernel: kernel.id,
        shape: request.shape(&kernel),
        stream: stream.number,
        device: stream.device_number(),
        captured: key.is_captured(),
        has_values: kernel.has_values && key.has_values(),
    };
    let params: Params = if record.has_values { kernel.kernel.params().into() } else { Params::new() };
    let may_be_warm = !is_provisional && !kernel.is_hidden && !record.captured;
    let launch = Arc::new(PreparedLaunch { record, kernel, stream });
    let warm_hooks = may_be_warm.then(|| thread.modes.warm_hooks(&launch)).flatten();
    thread.launches.insert(key, |slot| CachedLaunch {
        args_len: params.iter().map(|param| param.size as usize).sum(),
        params,
        stored: StoredShape::new(slot, &launch.record),
        provisional,
        warm_hooks,
        launch,
    });
}
