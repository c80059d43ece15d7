// two_gpus HOW: work that spans both GPUs. Each launch's caller is the GPU that it should run on.
#include "graphs.h"

static CUcontext contexts[2];
static CUfunction saxpy[2];
static CUstream streams[2];

static int device_of(CUdeviceptr address) {
    int device;
    MUST(cuPointerGetAttributes, 1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL}, &(void *){&device},
         address);
    return device;
}

// Says how many blocks fit on a multiprocessor of each GPU, and how a wait for it ends.
static void each(void) {
    for (int gpu = 0; gpu < 2; gpu++) {
        int by_threads, by_shared;
        CUdevice device;
        MUST(cuStreamGetDevice, streams[gpu], &device);
        MUST(cuCtxSetCurrent, contexts[gpu]);
        MUST(cuOccupancyMaxActiveBlocksPerMultiprocessor, &by_threads, saxpy[gpu], 1024, 0);
        MUST(cuOccupancyMaxActiveBlocksPerMultiprocessor, &by_shared, saxpy[gpu], 32, 40 << 10);
        launch_saxpy(saxpy[gpu], 1 + gpu, gpu, streams[gpu]);
        SAY("[%d, %d, %d, %d]\n", device, by_threads, by_shared, CU(cuCtxSynchronize)());
    }
}

// With GPU 0 current, allocates on each GPU's stream and in the plain way. Says where each lies, and
// again after GPU 0 is reset.
static void memory(void) {
    CUdeviceptr at[3];
    MUST(cuMemAllocAsync, &at[0], 100, streams[0]);
    MUST(cuMemAllocAsync, &at[1], 200, streams[1]);
    MUST(cuMemAlloc, &at[2], 300);
    launch_saxpy(saxpy[0], 1, 0, streams[0]);
    SAY("[%d, %d, %d]\n", device_of(at[0]), device_of(at[1]), device_of(at[2]));
    MUST(cuDevicePrimaryCtxReset, 0);
    launch_saxpy(load_saxpy(), 2, 0, NULL);
    SAY("[%d, %d, %d]\n", device_of(at[0]), device_of(at[1]), device_of(at[2]));
}

// A capture forks to the other GPU and joins again. A library's kernel is then added for GPU 1 by hand,
// behind an edge that lets it start early. Prints each edge by the places of its nodes, and its type.
static void graph(void) {
    CUgraph graph;
    CUevent events[2];
    for (int gpu = 1; gpu >= 0; gpu--) {
        MUST(cuCtxSetCurrent, contexts[gpu]);
        MUST(cuEventCreate, &events[gpu], CU_EVENT_DISABLE_TIMING);
    }
    MUST(cuStreamBeginCapture, streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch_saxpy(saxpy[0], 1, 0, streams[0]);
    MUST(cuEventRecord, events[0], streams[0]);
    MUST(cuStreamWaitEvent, streams[1], events[0], 0);
    launch_saxpy(saxpy[0], 2, 0, streams[0]);
    launch_saxpy(saxpy[1], 3, 1, streams[1]);
    MUST(cuEventRecord, events[1], streams[1]);
    MUST(cuStreamWaitEvent, streams[0], events[1], 0);
    launch_saxpy(saxpy[0], 4, 0, streams[0]);
    MUST(cuStreamEndCapture, streams[0], &graph);

    CUgraphNode nodes[5], from[8], to[8];
    CUgraphEdgeData edges[8];
    CUgraphEdgeData early = {CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    CUlibrary library;
    CUgraphNodeParams last = {CU_GRAPH_NODE_TYPE_KERNEL,
                              .kernel = {NULL, 1, 1, 1, 256, 1, 1, 0, SAXPY_ARGS(5, 1), .ctx = contexts[1]}};
    MUST(cuLibraryLoadData, &library, ptx(SAXPY, SAXPY_SIZES), NULL, NULL, 0, NULL, NULL, 0);
    MUST(cuLibraryGetKernel, &last.kernel.kern, library, SAXPY);
    MUST(cuGraphGetNodes, graph, nodes, &(size_t){4});
    MUST(cuGraphAddNode, &nodes[4], graph, &nodes[3], &early, 1, &last);

    size_t count = COUNT(edges);
    ENSURE(CU(cuGraphGetEdges)(graph, from, to, NULL, &count) == CUDA_ERROR_LOSSY_QUERY);
    MUST(cuGraphGetEdges, graph, from, to, edges, &count);
    for (size_t i = 0; i < count; i++) {
        int start = 0, end = 0;
        while (nodes[start] != from[i]) start++;
        while (nodes[end] != to[i]) end++;
        SAY("[%d, %d, %d]\n", start, end, edges[i].type);
    }
    MUST(cuGraphLaunch, instantiate(graph), streams[0]);
    MUST(cuStreamSynchronize, streams[0]);
}

// Launches in a green context on GPU 1, and says what is left of it once it is destroyed.
static void green(void) {
    CUdevResource whole, share;
    CUdevResourceDesc descriptor;
    CUgreenCtx green;
    CUcontext context, of_stream;
    CUstream stream;
    MUST(cuDeviceGetDevResource, 1, &whole, CU_DEV_RESOURCE_TYPE_SM);
    MUST(cuDevSmResourceSplitByCount, &share, &(unsigned){1}, &whole, NULL, 0, 16);
    MUST(cuDevResourceGenerateDesc, &descriptor, &share, 1);
    MUST(cuGreenCtxCreate, &green, descriptor, 1, CU_GREEN_CTX_DEFAULT_STREAM);
    MUST(cuCtxFromGreenCtx, &context, green);
    MUST(cuCtxGetDevResource, context, &share, CU_DEV_RESOURCE_TYPE_SM);
    MUST(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
    MUST(cuStreamGetCtx_v2, stream, &of_stream, NULL);
    ENSURE(of_stream == contexts[1] && context != contexts[1]);
    launch_saxpy(saxpy[1], 1, 1, stream);
    MUST(cuCtxSetCurrent, context);
    launch_saxpy(saxpy[1], 2, 1, CU_STREAM_LEGACY);
    MUST(cuCtxSetCurrent, contexts[1]);
    MUST(cuGreenCtxDestroy, green);
    SAY("[%u, %d]\n", share.sm.smCount, CU(cuStreamSynchronize)(stream));
    MUST(cuStreamDestroy, stream);
    launch_saxpy(saxpy[1], 3, 1, streams[1]);
    MUST(cuCtxSynchronize);
}

int main(int argc, char **argv) {
    for (int gpu = 1; gpu >= 0; gpu--) {
        contexts[gpu] = use_device(gpu);
        saxpy[gpu] = load_saxpy();
        streams[gpu] = new_stream();
    }
    if (IS(argv[1], "each")) each();
    else if (IS(argv[1], "memory")) memory();
    else if (IS(argv[1], "graph")) graph();
    else green();
}
