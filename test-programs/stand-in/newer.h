// Entry points and types from after CUDA 13.0, for a build against headers that lack them.
// A test builds their users against CUDA 13.5's headers as well, where this file adds nothing.
#pragma once
#include <cuda.h>

#if CUDA_VERSION < 13050

#if defined CUDA_API_PER_THREAD_DEFAULT_STREAM
#define cuStreamBeginCaptureToCig cuStreamBeginCaptureToCig_ptsz
#define cuStreamEndCaptureToCig cuStreamEndCaptureToCig_ptsz
#define cuStreamBeginRecaptureToGraph cuStreamBeginRecaptureToGraph_ptsz
#define cuMemcpyWithAttributesAsync cuMemcpyWithAttributesAsync_ptsz
#define cuMemcpy3DWithAttributesAsync cuMemcpy3DWithAttributesAsync_ptsz
#define cuFabricCpyBatchAsync cuFabricCpyBatchAsync_ptsz
#endif

#define CUDA_ERROR_STREAM_DETACHED ((CUresult)917)
#define CUDA_ERROR_GRAPH_RECAPTURE_FAILURE ((CUresult)918)

enum { STREAM_CIG_DATA_TYPE_D3D12_COMMAND_LIST = 1 };
typedef struct {
    unsigned streamSharedDataType;
    void *streamSharedData;
} CUstreamCigParam;
typedef struct {
    CUstreamCigParam *streamCigParams;
} CUstreamCigCaptureParams;
CUresult cuStreamBeginCaptureToCig(CUstream stream, CUstreamCigCaptureParams *parameters);
CUresult cuStreamEndCaptureToCig(CUstream stream);

typedef CUresult (*CUgraphRecaptureCallback)(void *data, CUgraphNode node, const CUgraphNodeParams *before,
                                             const CUgraphNodeParams *after, unsigned status);
CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                                       CUgraphRecaptureCallback callback, void *data);

CUresult cuMemcpyWithAttributesAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUmemcpyAttributes *attributes,
                                     CUstream stream);
CUresult cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP *copy, unsigned long long flags, CUstream stream);

enum { CU_FABRIC_COPY_OPERAND_TYPE_POINTER = 1, CU_FABRIC_COPY_OPERAND_TYPE_LOGICAL_ENDPOINT = 2 };
typedef struct {
    unsigned type;
    union {
        struct {
            CUdeviceptr ptr;
            CUmemLocation locHint;
        } ptr;
        struct {
            cuuint32_t id;
            cuuint64_t offset;
        } le;
    } op;
} CUfabricCpyOperand;
typedef struct {
    CUfabricCpyOperand src, dst;
    size_t size;
    unsigned flags;
} CUDA_FABRIC_COPY_BATCH_OP;
CUresult cuFabricCpyBatchAsync(size_t count, CUDA_FABRIC_COPY_BATCH_OP *copies, unsigned long long flags,
                               CUstream stream);

#endif
