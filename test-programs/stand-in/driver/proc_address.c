// cuGetProcAddress: a base name, a version and a flag choose one exported function.
#include "driver.h"

#define ONE(name, since) {#name, since, name, name}
#define TWO(name, suffix, since) {#name, since, name, name##suffix}

// The versions of one function are listed oldest first.
static const struct Entry {
    const char *name;
    int since;
    void *legacy, *per_thread;
} ENTRIES[] = {
    ONE(cuInit, 2000),
    ONE(cuDriverGetVersion, 2020),
    ONE(cuDeviceGet, 2000),
    ONE(cuDeviceGetCount, 2000),
    ONE(cuDeviceGetName, 2000),
    ONE(cuDeviceGetPCIBusId, 4010),
    ONE(cuDeviceGetAttribute, 2000),
    ONE(cuDeviceTotalMem_v2, 3020),
    ONE(cuCtxCreate_v2, 3020),
    ONE(cuCtxCreate_v4, 12050),
    ONE(cuCtxDestroy_v2, 4000),
    ONE(cuDevicePrimaryCtxRetain, 7000),
    ONE(cuDevicePrimaryCtxRelease_v2, 11000),
    ONE(cuDevicePrimaryCtxReset_v2, 11000),
    ONE(cuDevicePrimaryCtxGetState, 7000),
    ONE(cuCtxPushCurrent_v2, 4000),
    ONE(cuCtxPopCurrent_v2, 4000),
    ONE(cuCtxSetCurrent, 4000),
    ONE(cuCtxGetCurrent, 4000),
    ONE(cuCtxGetDevice, 2000),
    ONE(cuCtxGetDevice_v2, 13000),
    ONE(cuCtxSynchronize, 2000),
    ONE(cuCtxSynchronize_v2, 13000),
    ONE(cuCtxRecordEvent, 12050),
    ONE(cuCtxWaitEvent, 12050),
    ONE(cuDeviceGetDevResource, 12040),
    ONE(cuCtxGetDevResource, 12040),
    ONE(cuDevSmResourceSplitByCount, 12040),
    ONE(cuDevResourceGenerateDesc, 12040),
    ONE(cuGreenCtxCreate, 12040),
    ONE(cuGreenCtxDestroy, 12040),
    ONE(cuCtxFromGreenCtx, 12040),
    ONE(cuGreenCtxRecordEvent, 12040),
    ONE(cuGreenCtxWaitEvent, 12040),
    ONE(cuGreenCtxStreamCreate, 12050),
    ONE(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050),
    ONE(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 7000),
    ONE(cuGetProcAddress, 11030),
    ONE(cuGetProcAddress_v2, 12000),

    ONE(cuModuleLoad, 2000),
    ONE(cuModuleLoadData, 2000),
    ONE(cuModuleLoadDataEx, 2010),
    ONE(cuModuleLoadFatBinary, 2000),
    ONE(cuModuleUnload, 2000),
    ONE(cuModuleGetFunction, 2000),
    ONE(cuModuleGetFunctionCount, 12040),
    ONE(cuModuleEnumerateFunctions, 12040),
    ONE(cuLibraryLoadData, 12000),
    ONE(cuLibraryLoadFromFile, 12000),
    ONE(cuLibraryUnload, 12000),
    ONE(cuLibraryGetKernel, 12000),
    ONE(cuLibraryGetKernelCount, 12040),
    ONE(cuLibraryEnumerateKernels, 12040),
    ONE(cuLibraryGetModule, 12000),
    ONE(cuKernelGetFunction, 12000),
    ONE(cuFuncGetModule, 11000),
    ONE(cuLinkCreate_v2, 6050),
    ONE(cuLinkAddData_v2, 6050),
    ONE(cuLinkComplete, 5050),
    ONE(cuLinkDestroy, 5050),

#ifndef STAND_IN_OLD
    ONE(cuFuncGetName, 12030),
    ONE(cuKernelGetName, 12030),
    ONE(cuFuncGetParamInfo, 12040),
    ONE(cuKernelGetParamInfo, 12040),
    ONE(cuKernelGetLibrary, 12050),
#endif

    ONE(cuStreamCreate, 2000),
    ONE(cuStreamCreateWithPriority, 5050),
    ONE(cuStreamDestroy_v2, 4000),
    TWO(cuStreamGetCtx, _ptsz, 9020),
    TWO(cuStreamGetCtx_v2, _ptsz, 12050),
    ONE(cuStreamGetGreenCtx, 12040),
    TWO(cuStreamGetDevice, _ptsz, 12080),
    TWO(cuStreamGetFlags, _ptsz, 5050),
    TWO(cuStreamGetPriority, _ptsz, 5050),
    TWO(cuStreamGetId, _ptsz, 12000),
    TWO(cuStreamBeginCapture, _ptsz, 10000),
    TWO(cuStreamBeginCapture_v2, _ptsz, 10010),
    TWO(cuStreamBeginCaptureToGraph, _ptsz, 12030),
    TWO(cuStreamBeginRecaptureToGraph, _ptsz, 13030),
    TWO(cuStreamBeginCaptureToCig, _ptsz, 13010),
    TWO(cuStreamEndCaptureToCig, _ptsz, 13010),
    TWO(cuStreamEndCapture, _ptsz, 10000),
    TWO(cuStreamIsCapturing, _ptsz, 10000),
    ONE(cuThreadExchangeStreamCaptureMode, 10010),
    TWO(cuStreamSynchronize, _ptsz, 2000),
    TWO(cuStreamQuery, _ptsz, 2000),
    TWO(cuStreamWaitEvent, _ptsz, 3020),
    ONE(cuEventCreate, 2000),
    ONE(cuEventDestroy_v2, 4000),
    TWO(cuEventRecord, _ptsz, 2000),
    TWO(cuEventRecordWithFlags, _ptsz, 11010),
    ONE(cuEventQuery, 2000),
    ONE(cuEventSynchronize, 2000),
    ONE(cuEventElapsedTime, 2000),
    ONE(cuEventElapsedTime_v2, 12080),

    TWO(cuLaunchKernel, _ptsz, 4000),
#ifdef STAND_IN_FUTURE
    ONE(cuLaunchKernel_v99, 99000),
#endif
    TWO(cuLaunchKernelEx, _ptsz, 11060),
    TWO(cuLaunchCooperativeKernel, _ptsz, 9000),
    ONE(cuLaunchCooperativeKernelMultiDevice, 9000),
    ONE(cuFuncSetBlockShape, 2000),
    ONE(cuFuncSetSharedSize, 2000),
    ONE(cuParamSetSize, 2000),
    ONE(cuParamSeti, 2000),
    ONE(cuParamSetf, 2000),
    ONE(cuParamSetv, 2000),
    ONE(cuLaunch, 2000),
    ONE(cuLaunchGrid, 2000),
    ONE(cuLaunchGridAsync, 2000),

    ONE(cuGraphCreate, 10000),
    ONE(cuGraphDestroy, 10000),
    ONE(cuGraphClone, 10000),
    ONE(cuGraphNodeFindInClone, 10000),
    ONE(cuGraphAddEmptyNode, 10000),
    ONE(cuGraphAddKernelNode, 10000),
    ONE(cuGraphAddKernelNode_v2, 12000),
    ONE(cuGraphAddChildGraphNode, 10000),
    ONE(cuGraphConditionalHandleCreate, 12030),
    ONE(cuGraphAddNode, 12020),
    ONE(cuGraphAddNode_v2, 12030),
    ONE(cuGraphAddDependencies_v2, 12030),
    ONE(cuGraphKernelNodeSetParams, 10000),
    ONE(cuGraphKernelNodeSetParams_v2, 12000),
    ONE(cuGraphNodeSetParams, 12020),
    ONE(cuGraphKernelNodeGetParams, 10000),
    ONE(cuGraphKernelNodeGetParams_v2, 12000),
    ONE(cuGraphKernelNodeGetAttribute, 11000),
    ONE(cuGraphKernelNodeSetAttribute, 11000),
    ONE(cuGraphNodeGetType, 10000),
    ONE(cuGraphChildGraphNodeGetGraph, 10000),
    ONE(cuGraphGetNodes, 10000),
    ONE(cuGraphGetEdges, 10000),
    ONE(cuGraphGetEdges_v2, 12030),
    ONE(cuGraphNodeGetDependencies, 10000),
    ONE(cuGraphNodeGetDependencies_v2, 12030),
    ONE(cuGraphInstantiate, 10000),
    ONE(cuGraphInstantiate_v2, 11000),
    ONE(cuGraphInstantiateWithFlags, 11040),
    TWO(cuGraphInstantiateWithParams, _ptsz, 12000),
    ONE(cuGraphExecDestroy, 10000),
    ONE(cuGraphExecUpdate, 10020),
    ONE(cuGraphExecUpdate_v2, 12000),
    ONE(cuGraphExecKernelNodeSetParams, 10010),
    ONE(cuGraphExecKernelNodeSetParams_v2, 12000),
    ONE(cuGraphExecChildGraphNodeSetParams, 11010),
    ONE(cuGraphExecNodeSetParams, 12020),
    ONE(cuGraphNodeSetEnabled, 11060),
    ONE(cuGraphNodeGetEnabled, 11060),
    TWO(cuGraphUpload, _ptsz, 11010),
    TWO(cuGraphLaunch, _ptsz, 10000),

    ONE(cuMemAlloc_v2, 3020),
    ONE(cuMemAllocManaged, 6000),
    ONE(cuMemAllocPitch_v2, 3020),
    ONE(cuMemAllocHost_v2, 3020),
    ONE(cuMemHostAlloc, 2020),
    ONE(cuMemFree_v2, 3020),
    ONE(cuMemFreeHost, 2000),
    TWO(cuMemAllocAsync, _ptsz, 11020),
    TWO(cuMemAllocFromPoolAsync, _ptsz, 11020),
    TWO(cuMemFreeAsync, _ptsz, 11020),
    ONE(cuPointerGetAttributes, 7000),
    ONE(cuMemHostRegister_v2, 6050),
    ONE(cuMemHostUnregister, 4000),
    ONE(cuMemHostGetDevicePointer_v2, 3020),
    TWO(cuMemcpy, _ptds, 4000),
    TWO(cuMemcpyAsync, _ptsz, 4000),
    TWO(cuMemcpyPeer, _ptds, 4000),
    TWO(cuMemcpyPeerAsync, _ptsz, 4000),
    TWO(cuMemcpyHtoD_v2, _ptds, 3020),
    TWO(cuMemcpyHtoDAsync_v2, _ptsz, 3020),
    TWO(cuMemcpyDtoH_v2, _ptds, 3020),
    TWO(cuMemcpyDtoHAsync_v2, _ptsz, 3020),
    TWO(cuMemcpyDtoD_v2, _ptds, 3020),
    TWO(cuMemcpyDtoDAsync_v2, _ptsz, 3020),
    TWO(cuMemcpy2D_v2, _ptds, 3020),
    TWO(cuMemcpy2DAsync_v2, _ptsz, 3020),
    TWO(cuMemcpy3D_v2, _ptds, 3020),
    TWO(cuMemcpy3DAsync_v2, _ptsz, 3020),
    TWO(cuMemcpy2DUnaligned_v2, _ptds, 3020),
    TWO(cuMemcpy3DPeer, _ptds, 4000),
    TWO(cuMemcpy3DPeerAsync, _ptsz, 4000),
    TWO(cuMemcpyBatchAsync, _ptsz, 12080),
    TWO(cuMemcpyBatchAsync_v2, _ptsz, 13000),
    TWO(cuMemcpy3DBatchAsync, _ptsz, 12080),
    TWO(cuMemcpy3DBatchAsync_v2, _ptsz, 13000),
    TWO(cuMemcpyWithAttributesAsync, _ptsz, 13020),
    TWO(cuMemcpy3DWithAttributesAsync, _ptsz, 13020),
    TWO(cuFabricCpyBatchAsync, _ptsz, 13050),
    TWO(cuMemBatchDecompressAsync, _ptsz, 12060),
    TWO(cuMemsetD8_v2, _ptds, 3020),
    TWO(cuMemsetD8Async, _ptsz, 3020),
    TWO(cuMemsetD16_v2, _ptds, 3020),
    TWO(cuMemsetD16Async, _ptsz, 3020),
    TWO(cuMemsetD32_v2, _ptds, 3020),
    TWO(cuMemsetD32Async, _ptsz, 3020),
    TWO(cuMemsetD2D8_v2, _ptds, 3020),
    TWO(cuMemsetD2D8Async, _ptsz, 3020),
    TWO(cuMemsetD2D16_v2, _ptds, 3020),
    TWO(cuMemsetD2D16Async, _ptsz, 3020),
    TWO(cuMemsetD2D32_v2, _ptds, 3020),
    TWO(cuMemsetD2D32Async, _ptsz, 3020),
    TWO(cuStreamWriteValue32_v2, _ptsz, 11070),
    TWO(cuStreamWriteValue64_v2, _ptsz, 11070),
};

static CUresult find(const char *base, void **function, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult *status) {
    REQUIRE(base && function && version <= switches.version, INVALID_VALUE);
    size_t length = strlen(base);
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, known = false;
    *function = NULL;
    for (const struct Entry *entry = ENTRIES; entry < *(&ENTRIES + 1); entry++) {
        if (strcspn(entry->name, "_") != length || strncmp(entry->name, base, length)) continue;
        known = true;
        if (entry->since <= version) *function = per_thread ? entry->per_thread : entry->legacy;
    }
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS
                  : known   ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                            : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *base, void **function, int version, cuuint64_t flags) {
    EARLY_API();
    TRY(find(base, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

// Unlike the first form, it succeeds with a null function for a name that it lacks.
CUresult cuGetProcAddress_v2(const char *base, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    EARLY_API();
    return find(base, function, version, flags, status);
}

void *standInFunction(const char *base_name) {
    void *function = NULL;
    find(base_name, &function, switches.version, 0, NULL);
    return function;
}
