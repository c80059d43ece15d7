//! The entry points that launch, copy, capture, allocate or communicate and have no hook. A test holds this list and
//! the table against the headers. A name stands for its per-thread twin too.

pub const LEFT_OUT: &[(&str, &str)] = &[
    (
        "The forms from before CUDA 3.2 take 32-bit addresses, and refuse the contexts of a 64-bit program.",
        "cuArray3DCreate cuArrayCreate cuMemAlloc cuMemAllocHost cuMemAllocPitch cuMemFree cuMemcpy2D cuMemcpy2DAsync
         cuMemcpy2DUnaligned cuMemcpy3D cuMemcpy3DAsync cuMemcpyAtoA cuMemcpyAtoD cuMemcpyAtoH cuMemcpyAtoHAsync
         cuMemcpyDtoA cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync cuMemcpyHtoA cuMemcpyHtoAAsync
         cuMemcpyHtoD cuMemcpyHtoDAsync cuMemsetD16 cuMemsetD2D16 cuMemsetD2D32 cuMemsetD2D8 cuMemsetD32 cuMemsetD8",
    ),
    (
        "They run a function on the host, and no kernel.",
        "cuLaunchHostFunc cuLaunchHostFunc_v2 cudaLaunchHostFunc cudaLaunchHostFunc_v2",
    ),
    ("The driver's hook sees the replay, and the runtime knows no more of it.", "cudaGraphLaunch"),
    (
        "A graph is read when it is instantiated, so how it was built or captured needs no hooks.",
        "cuGraphAddMemAllocNode cuGraphAddMemFreeNode cuGraphAddMemcpyNode cuGraphAddMemsetNode
         cuGraphMemcpyNodeSetParams cuGraphMemsetNodeSetParams cuStreamUpdateCaptureDependencies
         cuStreamUpdateCaptureDependencies_v2",
    ),
    (
        "They change nodes that are not kernels, which a trace does not hold.",
        "cuGraphExecBatchMemOpNodeSetParams cuGraphExecEventRecordNodeSetEvent cuGraphExecEventWaitNodeSetEvent
         cuGraphExecExternalSemaphoresSignalNodeSetParams cuGraphExecExternalSemaphoresWaitNodeSetParams
         cuGraphExecHostNodeSetParams cuGraphExecMemcpyNodeSetParams cuGraphExecMemsetNodeSetParams",
    ),
    (
        "They only ask, or set what makes no work.",
        "cuGraphExecGetFlags cuGraphExecGetId cuGraphMemAllocNodeGetParams cuGraphMemFreeNodeGetParams
         cuGraphMemcpyNodeGetParams cuGraphMemsetNodeGetParams cuMemGetAllocationGranularity
         cuMemGetAllocationPropertiesFromHandle cuStreamGetCaptureInfo cuStreamGetCaptureInfo_v2
         cuStreamGetCaptureInfo_v3 cuTensorMapSetAllocationClass cuThreadExchangeStreamCaptureMode",
    ),
    (
        "They deal in handles and reservations. Memory gets an address from cuMemMap or a like call, which is hooked.",
        "cuImportExternalMemory cuImportExternalSemaphore cuLogicalEndpointImport cuMemAddressReserve
         cuMemImportFromShareableHandle cuMemPoolImportFromShareableHandle cuMemRelease cuMemRetainAllocationHandle",
    ),
    ("An array has no address that a kernel could be given.", "cuMemMapArrayAsync"),
    ("They are one-sided, so no call of another rank matches one.", "ncclPutSignal ncclSignal ncclWaitSignal"),
];
