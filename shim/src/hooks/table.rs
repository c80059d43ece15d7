//! Every hooked entry point. To hook another, add a row.

use cudatrace_image::abi::Library;
use cudatrace_trace::event::{CommunicatorAction, Direction, Memory, Operation};

use super::action::Action;
use crate::arch::entry::MAX_WORDS;
use crate::calls::copies::CopyForm;
use crate::calls::events::{EventPlace, EventStep};
use crate::calls::graphs::{GraphChange, GraphStep, InstantiateFlags};
use crate::calls::launch::LaunchForm;
use crate::calls::legacy::LegacyStep;
use crate::calls::lifetime::LifetimeStep;
use crate::calls::memory::AllocForm;
use crate::calls::modules::{ModuleStep, Owner};
use crate::calls::nccl::{Creation, NcclStep};
use crate::calls::ranges::{NvtxLabel, NvtxStep};
use crate::calls::register::RegisterStep;
use crate::calls::torch::TorchStep;
use crate::calls::waits::WaitStep;
use crate::calls::{Arg, HookedFunction};
use crate::knowledge::Capture;
use crate::output::Api;
use Action::*;

/// Gives the rows to a macro. A row is `names: since, words => action`, where the names are a function and
/// its per-thread twin, and the rest are the fields of [`Hook`]. Rows that are only handed out have no export.
#[rustfmt::skip]
macro_rules! for_each_row { ($define:ident) => { $define! {
exported {
    Runtime {
        __cudaRegisterFatBinary: 0, 1 => Register(RegisterStep::FatBinary);
        __cudaRegisterFunction: 0, 10 => Register(RegisterStep::Function);
        __cudaUnregisterFatBinary: 0, 1 => Register(RegisterStep::Unregister);
        __cudaGetKernel: 0, 2 => Register(RegisterStep::GetKernel { is_stubs: true });
        cudaGetKernel: 0, 2 => Register(RegisterStep::GetKernel { is_stubs: false });
        // The launch that follows repeats what these two carry.
        __cudaPushCallConfiguration: 0, 6 => Forward;
        __cudaPopCallConfiguration: 0, 4 => Forward;
        cudaLaunchKernel cudaLaunchKernel_ptsz: 0, 8 => Launch(LaunchForm::Runtime { cooperative: false });
        __cudaLaunchKernel __cudaLaunchKernel_ptsz: 0, 8 => Launch(LaunchForm::Runtime { cooperative: false });
        cudaLaunchCooperativeKernel cudaLaunchCooperativeKernel_ptsz: 0, 8 => Launch(LaunchForm::Runtime { cooperative: true });
        cudaLaunchKernelExC cudaLaunchKernelExC_ptsz: 0, 3 => Launch(LaunchForm::RuntimeEx);
        cudaLaunchCooperativeKernelMultiDevice: 0, 3 => Launch(LaunchForm::MultiDevice);
        cudaConfigureCall: 0, 6 => Legacy(LegacyStep::Configure);
        cudaSetupArgument: 0, 3 => Legacy(LegacyStep::SetupArgument);
        cudaLaunch cudaLaunch_ptsz: 0, 1 => Launch(LaunchForm::RuntimeLegacy);
    }
    Driver {
        // Finding its functions, and launching.
        cuGetProcAddress: 11030, 4 => ProcAddress;
        cuGetProcAddress_v2: 12000, 5 => ProcAddress;
        cuLaunchKernel cuLaunchKernel_ptsz: 4000, 11 => Launch(LaunchForm::Driver { cooperative: false });
        cuLaunchCooperativeKernel cuLaunchCooperativeKernel_ptsz: 9000, 10 => Launch(LaunchForm::Driver { cooperative: true });
        cuLaunchKernelEx cuLaunchKernelEx_ptsz: 11060, 4 => Launch(LaunchForm::DriverEx);
        cuLaunchCooperativeKernelMultiDevice: 9000, 3 => Launch(LaunchForm::MultiDevice);
        cuLaunch: 2000, 1 => Launch(LaunchForm::DriverLegacy { has_grid: false, stream: None });
        cuLaunchGrid: 2000, 3 => Launch(LaunchForm::DriverLegacy { has_grid: true, stream: None });
        cuLaunchGridAsync: 2000, 4 => Launch(LaunchForm::DriverLegacy { has_grid: true, stream: Some(3) });
        cuFuncSetBlockShape: 2000, 4 => Legacy(LegacyStep::BlockShape);
        cuFuncSetSharedSize: 2000, 2 => Legacy(LegacyStep::SharedSize);
        cuParamSetSize: 2000, 2 => Legacy(LegacyStep::ParamSize);
        cuParamSeti: 2000, 3 => Legacy(LegacyStep::ParamInt);
        cuParamSetf: 2000, 2 => Legacy(LegacyStep::ParamFloat);
        cuParamSetv: 2000, 4 => Legacy(LegacyStep::ParamBytes);

        // Modules and libraries.
        cuModuleLoad: 2000, 2 => Module(ModuleStep::LoadFile(Owner::Module));
        cuModuleLoadData: 2000, 2 => Module(ModuleStep::LoadData(Owner::Module));
        cuModuleLoadDataEx: 2010, 5 => Module(ModuleStep::LoadData(Owner::Module));
        cuModuleLoadFatBinary: 2000, 2 => Module(ModuleStep::LoadData(Owner::Module));
        cuModuleUnload: 2000, 1 => Module(ModuleStep::Unload);
        cuModuleGetFunction: 2000, 3 => Module(ModuleStep::GetFunction);
        cuModuleEnumerateFunctions: 12040, 3 => Module(ModuleStep::Enumerate(Owner::Module));
        cuLibraryLoadData: 12000, 8 => Module(ModuleStep::LoadData(Owner::Library));
        cuLibraryLoadFromFile: 12000, 8 => Module(ModuleStep::LoadFile(Owner::Library));
        cuLibraryUnload: 12000, 1 => Module(ModuleStep::Unload);
        cuLibraryGetKernel: 12000, 3 => Module(ModuleStep::GetFunction);
        cuLibraryEnumerateKernels: 12040, 3 => Module(ModuleStep::Enumerate(Owner::Library));
        cuLibraryGetModule: 12000, 2 => Module(ModuleStep::LibraryModule);
        cuKernelGetFunction: 12000, 2 => Module(ModuleStep::KernelFunction);

        // Graphs. One is read when it is instantiated, so how it was built needs no hooks.
        cuGraphInstantiate: 10000, 5 => Graph(GraphStep::Instantiate(InstantiateFlags::Absent));
        cuGraphInstantiate_v2: 11000, 5 => Graph(GraphStep::Instantiate(InstantiateFlags::Absent));
        cuGraphInstantiateWithFlags: 11040, 3 => Graph(GraphStep::Instantiate(InstantiateFlags::Value));
        cuGraphInstantiateWithParams cuGraphInstantiateWithParams_ptsz: 12000, 3 => Graph(GraphStep::Instantiate(InstantiateFlags::InParams));
        cuGraphLaunch cuGraphLaunch_ptsz: 10000, 2 => Graph(GraphStep::Launch);
        cuGraphExecDestroy: 10000, 1 => Graph(GraphStep::Destroy);
        cuGraphExecUpdate: 10020, 4 => Graph(GraphStep::Change(GraphChange::Update));
        cuGraphExecUpdate_v2: 12000, 3 => Graph(GraphStep::Change(GraphChange::Update));
        cuGraphExecKernelNodeSetParams: 10010, 3 => Graph(GraphStep::Change(GraphChange::SetKernelV1));
        cuGraphExecKernelNodeSetParams_v2: 12000, 3 => Graph(GraphStep::Change(GraphChange::SetKernel));
        cuGraphExecChildGraphNodeSetParams: 11010, 3 => Graph(GraphStep::Change(GraphChange::SetChild));
        cuGraphExecNodeSetParams: 12020, 3 => Graph(GraphStep::Change(GraphChange::SetNode));
        cuGraphNodeSetEnabled: 11060, 3 => Graph(GraphStep::Change(GraphChange::SetEnabled));

        // Streams and contexts.
        cuStreamBeginCapture cuStreamBeginCapture_ptsz: 10000, 1 => Lifetime(LifetimeStep::BeginCapture(Capture::Graph));
        cuStreamBeginCapture_v2 cuStreamBeginCapture_v2_ptsz: 10010, 2 => Lifetime(LifetimeStep::BeginCapture(Capture::Graph));
        cuStreamBeginCaptureToGraph cuStreamBeginCaptureToGraph_ptsz: 12030, 6 => Lifetime(LifetimeStep::BeginCapture(Capture::Graph));
        cuStreamBeginRecaptureToGraph cuStreamBeginRecaptureToGraph_ptsz: 13030, 5 => Lifetime(LifetimeStep::BeginCapture(Capture::Graph));
        cuStreamBeginCaptureToCig cuStreamBeginCaptureToCig_ptsz: 13010, 2 => Lifetime(LifetimeStep::BeginCapture(Capture::Graphics));
        cuStreamEndCaptureToCig cuStreamEndCaptureToCig_ptsz: 13010, 1 => Lifetime(LifetimeStep::EndCapture);
        cuStreamEndCapture cuStreamEndCapture_ptsz: 10000, 2 => Lifetime(LifetimeStep::EndCapture);
        cuStreamDestroy: 2000, 1 => Lifetime(LifetimeStep::DestroyStream);
        cuStreamDestroy_v2: 4000, 1 => Lifetime(LifetimeStep::DestroyStream);
        cuCtxDestroy: 2000, 1 => Lifetime(LifetimeStep::DestroyContext);
        cuCtxDestroy_v2: 4000, 1 => Lifetime(LifetimeStep::DestroyContext);
        cuGreenCtxDestroy: 12040, 1 => Lifetime(LifetimeStep::DestroyGreenContext);
        cuInit: 2000, 1 => Init;
        cuCtxCreate_v2: 3020, 3 => Failure;
        cuCtxCreate_v3: 11040, 5 => Failure;
        cuCtxCreate_v4: 12050, 4 => Failure;
        cuDevicePrimaryCtxRetain: 7000, 2 => Lifetime(LifetimeStep::RetainPrimary);
        cuDevicePrimaryCtxRelease: 7000, 1 => Lifetime(LifetimeStep::ReleasePrimary);
        cuDevicePrimaryCtxRelease_v2: 11000, 1 => Lifetime(LifetimeStep::ReleasePrimary);
        cuDevicePrimaryCtxReset: 7000, 1 => Lifetime(LifetimeStep::ResetPrimary);
        cuDevicePrimaryCtxReset_v2: 11000, 1 => Lifetime(LifetimeStep::ResetPrimary);

        // Waits, queries and events.
        cuStreamSynchronize cuStreamSynchronize_ptsz: 2000, 1 => Wait(WaitStep::Stream);
        cuCtxSynchronize: 2000, 0 => Wait(WaitStep::Context { given: false });
        cuCtxSynchronize_v2: 13000, 1 => Wait(WaitStep::Context { given: true });
        cuEventSynchronize: 2000, 1 => Wait(WaitStep::Event);
        cuEventRecord cuEventRecord_ptsz: 2000, 2 => Event(EventStep::Record(EventPlace::Stream));
        cuEventRecordWithFlags cuEventRecordWithFlags_ptsz: 11010, 3 => Event(EventStep::Record(EventPlace::Stream));
        cuEventDestroy: 2000, 1 => Event(EventStep::Destroy);
        cuEventDestroy_v2: 4000, 1 => Event(EventStep::Destroy);
        cuStreamQuery cuStreamQuery_ptsz: 2000, 1 => Wait(WaitStep::QueryStream);
        cuEventQuery: 2000, 1 => Wait(WaitStep::QueryEvent);
        cuStreamWaitEvent cuStreamWaitEvent_ptsz: 3020, 3 => Event(EventStep::Wait(EventPlace::Stream));
        cuCtxRecordEvent: 12050, 2 => Event(EventStep::Record(EventPlace::Context));
        cuCtxWaitEvent: 12050, 2 => Event(EventStep::Wait(EventPlace::Context));
        cuGreenCtxRecordEvent: 12040, 2 => Event(EventStep::Record(EventPlace::GreenContext));
        cuGreenCtxWaitEvent: 12040, 2 => Event(EventStep::Wait(EventPlace::GreenContext));

        // Memory.
        cuMemAlloc_v2: 3020, 2 => Alloc(Memory::Device, SIZED);
        cuMemAllocPitch_v2: 3020, 5 => Alloc(Memory::Pitched, AllocForm::Pitched);
        cuMemAllocManaged: 6000, 3 => Alloc(Memory::Managed, SIZED);
        cuMemAllocHost_v2: 3020, 2 => Alloc(Memory::Pinned, SIZED);
        cuMemHostAlloc: 2020, 3 => Alloc(Memory::Pinned, SIZED);
        cuMemHostRegister: 4000, 3 => Alloc(Memory::Pinned, AllocForm::Existing);
        cuMemHostRegister_v2: 6050, 3 => Alloc(Memory::Pinned, AllocForm::Existing);
        cuMemAllocAsync cuMemAllocAsync_ptsz: 11020, 3 => Alloc(Memory::Pool, AllocForm::Sized { stream: Some(2) });
        cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz: 11020, 4 => Alloc(Memory::Pool, AllocForm::FromPool { stream: 3 });
        cuMemMap: 10020, 5 => Alloc(Memory::Mapped, AllocForm::Existing);
        cuModuleGetGlobal_v2: 3020, 4 => GLOBAL;
        cuLibraryGetGlobal: 12000, 4 => GLOBAL;
        cuLibraryGetManaged: 12000, 4 => GLOBAL;
        // The handle is 64 bytes, passed on the stack.
        cuIpcOpenMemHandle: 4010, 14 => Alloc(Memory::Imported, AllocForm::Unsized);
        cuIpcOpenMemHandle_v2: 11000, 14 => Alloc(Memory::Imported, AllocForm::Unsized);
        cuMemPoolImportPointer: 11020, 3 => Alloc(Memory::Imported, AllocForm::Unsized);
        cuExternalMemoryGetMappedBuffer: 10000, 3 => Alloc(Memory::Imported, AllocForm::Unsized);
        cuGraphicsResourceGetMappedPointer_v2: 3020, 3 => Alloc(Memory::Imported, AllocForm::Found { name: None });
        // These give no address, but can run out of memory.
        cuMemCreate: 10020, 4 => Failure;
        cuArrayCreate_v2 cuArray3DCreate_v2: 3020, 2 => Failure;
        cuMipmappedArrayCreate: 5000, 3 => Failure;
        cuMemFree_v2: 3020, 1 => FREE;
        cuMemFreeHost: 2000, 1 => FREE;
        cuMemHostUnregister: 4000, 1 => FREE;
        cuIpcCloseMemHandle: 4010, 1 => FREE;
        cuMemFreeAsync cuMemFreeAsync_ptsz: 11020, 2 => Free { bytes: None, stream: Some(1) };
        cuMemUnmap: 10020, 2 => Free { bytes: Some(1), stream: None };

        // Copies and memsets.
        cuMemcpy cuMemcpy_ptds: 4000, 3 => Copy(plain(Direction::Unknown), None);
        cuMemcpyAsync cuMemcpyAsync_ptsz: 4000, 4 => Copy(plain(Direction::Unknown), Some(3));
        cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds: 3020, 3 => Copy(plain(Direction::HostToDevice), None);
        cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds: 3020, 3 => Copy(plain(Direction::DeviceToHost), None);
        cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds: 3020, 3 => Copy(plain(Direction::DeviceToDevice), None);
        cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz: 3020, 4 => Copy(plain(Direction::HostToDevice), Some(3));
        cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz: 3020, 4 => Copy(plain(Direction::DeviceToHost), Some(3));
        cuMemcpyDtoDAsync_v2 cuMemcpyDtoDAsync_v2_ptsz: 3020, 4 => Copy(plain(Direction::DeviceToDevice), Some(3));
        cuMemcpyPeer cuMemcpyPeer_ptds: 4000, 5 => Copy(PEER, None);
        cuMemcpyPeerAsync cuMemcpyPeerAsync_ptsz: 4000, 6 => Copy(PEER, Some(5));
        cuMemcpyHtoA_v2 cuMemcpyHtoA_v2_ptds: 3020, 4 => Copy(HOST_TO_ARRAY, None);
        cuMemcpyHtoAAsync_v2 cuMemcpyHtoAAsync_v2_ptsz: 3020, 5 => Copy(HOST_TO_ARRAY, Some(4));
        cuMemcpyAtoH_v2 cuMemcpyAtoH_v2_ptds: 3020, 4 => Copy(ARRAY_TO_HOST, None);
        cuMemcpyAtoHAsync_v2 cuMemcpyAtoHAsync_v2_ptsz: 3020, 5 => Copy(ARRAY_TO_HOST, Some(4));
        cuMemcpyDtoA_v2 cuMemcpyDtoA_v2_ptds: 3020, 4 => Copy(linear(Direction::DeviceToDevice, None, Some(2), 3), None);
        cuMemcpyAtoD_v2 cuMemcpyAtoD_v2_ptds: 3020, 4 => Copy(linear(Direction::DeviceToDevice, Some(0), None, 3), None);
        cuMemcpyAtoA_v2 cuMemcpyAtoA_v2_ptds: 3020, 5 => Copy(linear(Direction::DeviceToDevice, None, None, 4), None);
        cuMemcpy2D_v2 cuMemcpy2D_v2_ptds: 3020, 1 => Copy(CopyForm::Described2d, None);
        cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds: 3020, 1 => Copy(CopyForm::Described2d, None);
        cuMemcpy2DAsync_v2 cuMemcpy2DAsync_v2_ptsz: 3020, 2 => Copy(CopyForm::Described2d, Some(1));
        cuMemcpy3D_v2 cuMemcpy3D_v2_ptds: 3020, 1 => Copy(CopyForm::Described3d, None);
        cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz: 3020, 2 => Copy(CopyForm::Described3d, Some(1));
        cuMemcpy3DPeer cuMemcpy3DPeer_ptds: 4000, 1 => Copy(CopyForm::Described3d, None);
        cuMemcpy3DPeerAsync cuMemcpy3DPeerAsync_ptsz: 4000, 2 => Copy(CopyForm::Described3d, Some(1));
        cuMemcpyBatchAsync cuMemcpyBatchAsync_ptsz: 12080, 9 => Copy(CopyForm::Batch, Some(8));
        cuMemcpyBatchAsync_v2 cuMemcpyBatchAsync_v2_ptsz: 13000, 8 => Copy(CopyForm::Batch, Some(7));
        cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_ptsz: 12080, 5 => Copy(CopyForm::Batch3d, Some(4));
        cuMemcpy3DBatchAsync_v2 cuMemcpy3DBatchAsync_v2_ptsz: 13000, 4 => Copy(CopyForm::Batch3d, Some(3));
        cuMemcpyWithAttributesAsync cuMemcpyWithAttributesAsync_ptsz: 13020, 5 => Copy(plain(Direction::Unknown), Some(4));
        cuMemcpy3DWithAttributesAsync cuMemcpy3DWithAttributesAsync_ptsz: 13020, 3 => Copy(CopyForm::Single3d, Some(2));
        cuFabricCpyBatchAsync cuFabricCpyBatchAsync_ptsz: 13050, 4 => Copy(CopyForm::FabricBatch, Some(3));
        cuMemBatchDecompressAsync cuMemBatchDecompressAsync_ptsz: 12060, 5 => Copy(CopyForm::Decompress, Some(4));
        cuMemsetD8_v2 cuMemsetD8_v2_ptds: 3020, 3 => Copy(CopyForm::Set(1), None);
        cuMemsetD16_v2 cuMemsetD16_v2_ptds: 3020, 3 => Copy(CopyForm::Set(2), None);
        cuMemsetD32_v2 cuMemsetD32_v2_ptds: 3020, 3 => Copy(CopyForm::Set(4), None);
        cuMemsetD8Async cuMemsetD8Async_ptsz: 3020, 4 => Copy(CopyForm::Set(1), Some(3));
        cuMemsetD16Async cuMemsetD16Async_ptsz: 3020, 4 => Copy(CopyForm::Set(2), Some(3));
        cuMemsetD32Async cuMemsetD32Async_ptsz: 3020, 4 => Copy(CopyForm::Set(4), Some(3));
        cuMemsetD2D8_v2 cuMemsetD2D8_v2_ptds: 3020, 5 => Copy(CopyForm::Set2d(1), None);
        cuMemsetD2D16_v2 cuMemsetD2D16_v2_ptds: 3020, 5 => Copy(CopyForm::Set2d(2), None);
        cuMemsetD2D32_v2 cuMemsetD2D32_v2_ptds: 3020, 5 => Copy(CopyForm::Set2d(4), None);
        cuMemsetD2D8Async cuMemsetD2D8Async_ptsz: 3020, 6 => Copy(CopyForm::Set2d(1), Some(5));
        cuMemsetD2D16Async cuMemsetD2D16Async_ptsz: 3020, 6 => Copy(CopyForm::Set2d(2), Some(5));
        cuMemsetD2D32Async cuMemsetD2D32Async_ptsz: 3020, 6 => Copy(CopyForm::Set2d(4), Some(5));

        // Profilers.
        cuProfilerStart: 4000, 0 => Profiler { starts: true };
        cuProfilerStop: 4000, 0 => Profiler { starts: false };
    }
    Cupti {
        cuptiActivityRegisterCallbacks: 0, 2 => CuptiClient;
        cuptiActivityRegisterCallbacks_v2: 0, 3 => CuptiClient;
    }
    Nccl {
        // The unique id is 128 bytes, passed on the stack.
        ncclCommInitRank ncclCommInitRankConfig: 0, 22 => Nccl(NcclStep::Create(Creation::Rank));
        ncclCommInitRankScalable: 0, 6 => Nccl(NcclStep::Create(Creation::Scalable));
        ncclCommInitAll: 0, 3 => Nccl(NcclStep::Create(Creation::All));
        ncclCommSplit: 0, 5 => Nccl(NcclStep::Create(Creation::Split));
        ncclCommShrink: 0, 6 => Nccl(NcclStep::Create(Creation::Shrink));
        ncclCommGrow: 0, 6 => Nccl(NcclStep::Create(Creation::Grow));
        ncclCommFinalize: 0, 1 => Nccl(NcclStep::End(CommunicatorAction::Finalize));
        ncclCommRevoke: 0, 2 => Nccl(NcclStep::End(CommunicatorAction::Revoke));
        ncclCommDestroy: 0, 1 => Nccl(NcclStep::End(CommunicatorAction::Destroy));
        ncclCommAbort: 0, 1 => Nccl(NcclStep::End(CommunicatorAction::Abort));
        ncclGroupStart: 0, 0 => Nccl(NcclStep::GroupStart);
        ncclGroupEnd: 0, 0 => Nccl(NcclStep::GroupEnd { simulates: false });
        ncclGroupSimulateEnd: 0, 1 => Nccl(NcclStep::GroupEnd { simulates: true });
        ncclAllReduce: 0, 7 => collective(Operation::AllReduce, 2);
        ncclAllReduceConfig: 0, 8 => collective(Operation::AllReduce, 2);
        ncclBroadcast: 0, 7 => collective(Operation::Broadcast, 2);
        ncclBroadcastConfig: 0, 8 => collective(Operation::Broadcast, 2);
        ncclReduce: 0, 8 => collective(Operation::Reduce, 2);
        ncclReduceConfig: 0, 9 => collective(Operation::Reduce, 2);
        ncclAllGather: 0, 6 => collective(Operation::AllGather, 2);
        ncclAllGatherConfig: 0, 7 => collective(Operation::AllGather, 2);
        ncclReduceScatter: 0, 7 => collective(Operation::ReduceScatter, 2);
        ncclReduceScatterConfig: 0, 8 => collective(Operation::ReduceScatter, 2);
        ncclAlltoAll: 0, 6 => collective(Operation::AllToAll, 2);
        ncclAlltoAllConfig: 0, 7 => collective(Operation::AllToAll, 2);
        ncclGather: 0, 7 => collective(Operation::Gather, 2);
        ncclGatherConfig: 0, 8 => collective(Operation::Gather, 2);
        ncclScatter: 0, 7 => collective(Operation::Scatter, 2);
        ncclScatterConfig: 0, 8 => collective(Operation::Scatter, 2);
        ncclBcast: 0, 6 => collective(Operation::Broadcast, 1);
        ncclSend: 0, 6 => collective(Operation::Send, 1);
        ncclRecv: 0, 6 => collective(Operation::Recv, 1);
    }
    PyTorch {
        _ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE: 0, 7 => Torch(TorchStep::Empty { dtype: 5, strides: None });
        _ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE: 0, 8 => Torch(TorchStep::Empty { dtype: 7, strides: Some(3) });
        _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE: 0, 5 => Torch(TorchStep::Report);
        _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE: 0, 4 => Torch(TorchStep::Refusal);
    }
}
handed_out {
    Driver {
        // The runtime asks this first of all, and in a forked child gives up at its answer.
        cuCtxGetCurrent: 4000, 1 => FailureAfterFork;
    }
    Nvtx {
        InitializeInjectionNvtx2: 0, 1 => NvtxInit;
        nvtxRangePushA: 0, 1 => Nvtx(NvtxStep::Push(NvtxLabel::Narrow));
        nvtxRangePushW: 0, 1 => Nvtx(NvtxStep::Push(NvtxLabel::Wide));
        nvtxRangePushEx: 0, 1 => Nvtx(NvtxStep::Push(NvtxLabel::Attributes { has_domain: false }));
        nvtxDomainRangePushEx: 0, 2 => Nvtx(NvtxStep::Push(NvtxLabel::Attributes { has_domain: true }));
        nvtxRangePop: 0, 0 => Nvtx(NvtxStep::Pop { has_domain: false });
        nvtxDomainRangePop: 0, 1 => Nvtx(NvtxStep::Pop { has_domain: true });
        nvtxRangeStartA: 0, 1 => Nvtx(NvtxStep::Start(NvtxLabel::Narrow));
        nvtxRangeStartW: 0, 1 => Nvtx(NvtxStep::Start(NvtxLabel::Wide));
        nvtxRangeStartEx: 0, 1 => Nvtx(NvtxStep::Start(NvtxLabel::Attributes { has_domain: false }));
        nvtxDomainRangeStartEx: 0, 2 => Nvtx(NvtxStep::Start(NvtxLabel::Attributes { has_domain: true }));
        nvtxRangeEnd: 0, 1 => Nvtx(NvtxStep::End(0));
        nvtxDomainRangeEnd: 0, 2 => Nvtx(NvtxStep::End(1));
        nvtxDomainRegisterStringA: 0, 2 => Nvtx(NvtxStep::RegisterString { string: 1, wide: false });
        nvtxDomainRegisterStringW: 0, 2 => Nvtx(NvtxStep::RegisterString { string: 1, wide: true });
        nvtxDomainCreateA: 0, 1 => Nvtx(NvtxStep::RegisterString { string: 0, wide: false });
        nvtxDomainCreateW: 0, 1 => Nvtx(NvtxStep::RegisterString { string: 0, wide: true });
        InitializeInjectionNvtxExtension: 0, 1 => NvtxExtensionInit;
        nvtxRangePushPayload: 0, 3 => Nvtx(NvtxStep::PushPayload);
        nvtxRangePopPayload: 0, 3 => Nvtx(NvtxStep::Pop { has_domain: true });
        nvtxRangeEndPayload: 0, 4 => Nvtx(NvtxStep::End(1));
    }
}
} }; }
pub(super) use for_each_row;

const fn linear(direction: Direction, to: Option<Arg>, from: Option<Arg>, bytes: Arg) -> CopyForm {
    CopyForm::Linear { direction, to, from, bytes }
}

const fn plain(direction: Direction) -> CopyForm {
    linear(direction, Some(0), Some(1), 2)
}

const fn collective(operation: Operation, count: Arg) -> Action {
    Nccl(NcclStep::Collective { operation, count })
}

const SIZED: AllocForm = AllocForm::Sized { stream: None };
const FREE: Action = Free { bytes: None, stream: None };
const GLOBAL: Action = Alloc(Memory::Global, AllocForm::Found { name: Some(3) });
const PEER: CopyForm = linear(Direction::DeviceToDevice, Some(0), Some(2), 4);
const HOST_TO_ARRAY: CopyForm = linear(Direction::HostToDevice, None, Some(2), 3);
const ARRAY_TO_HOST: CopyForm = linear(Direction::DeviceToHost, Some(0), None, 3);

#[derive(Debug)]
pub struct Hook {
    pub function: HookedFunction,
    /// The CUDA version from which `cuGetProcAddress` gives this variant; 0 outside the driver.
    pub since: u32,
    pub action: Action,
}

impl Hook {
    /// A row that cannot work stops the build here.
    const fn new(id: HookId, name: &'static str, library: Library, since: u32, words: usize, action: Action) -> Self {
        assert!(words <= MAX_WORDS, "the wrapper would drop the last arguments");
        assert!((id as usize) + 1 < Api::LIMIT, "a recording cannot name so many calls");
        assert!(
            matches!(Library::of(name.as_bytes()), Some(by_name) if by_name as u8 == library as u8),
            "`dlsym` and the error names go by a function's name, which must tell its library"
        );
        Self { function: HookedFunction::new(id as u16 + 1, name, library, words), since, action }
    }
}

macro_rules! define_table {
    (
        exported { $($library:ident { $($($name:ident)+ : $since:literal, $words:literal => $action:expr;)* })* }
        handed_out { $($own_library:ident { $($own:ident: $own_since:literal, $own_words:literal => $own_action:expr;)* })* }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(usize)]
        #[allow(non_camel_case_types)]
        pub enum HookId { $($($($name,)+)*)* $($($own,)*)* }

        pub const COUNT: usize = [$($($(HookId::$name,)+)*)* $($(HookId::$own,)*)*].len();
        pub static IDS: [HookId; COUNT] = [$($($(HookId::$name,)+)*)* $($(HookId::$own,)*)*];
        pub static HOOKS: [Hook; COUNT] = [
            $($($(Hook::new(HookId::$name, stringify!($name), Library::$library, $since, $words, $action),)+)*)*
            $($(Hook::new(HookId::$own, stringify!($own), Library::$own_library, $own_since, $own_words, $own_action),)*)*
        ];
    };
}
for_each_row!(define_table);

impl HookId {
    #[inline(always)]
    pub fn row(self) -> &'static Hook {
        &HOOKS[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.row().function.api.name
    }

    pub fn all() -> impl Iterator<Item = Self> {
        IDS.iter().copied()
    }

    /// The hook that `dlsym` gives for a name. NVTX's own functions are reached only through its tables.
    pub fn named(name: &[u8]) -> Option<Self> {
        let library = Library::of(name)?;
        let is_it = |id: &Self| id.row().function.library == library && id.name().as_bytes() == name;
        Self::all().find(is_it).filter(|id| !matches!(id.row().action, Nvtx(_)))
    }
}
