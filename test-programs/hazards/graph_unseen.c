// Replays a graph of which the host cannot know what runs. HOW is `conditional`, for a body that
// the device skips, or `device`, for a graph that kernels may launch.
#include "graphs.h"

int main(int argc, char **argv) {
    CUcontext context = use_device(0);
    CUfunction saxpy = load_saxpy();
    CUgraphNode first, branch;
    CUgraph graph = chain(saxpy, 1, 1, &first);
    CUgraphExec executable;
    if (IS(argv[1], "conditional")) {
        CUgraphNodeParams any = {CU_GRAPH_NODE_TYPE_CONDITIONAL,
                                 .conditional = {.type = CU_GRAPH_COND_TYPE_IF, .size = 1, .ctx = context}};
        MUST(cuGraphConditionalHandleCreate, &any.conditional.handle, graph, context, 0, 0);
        MUST(cuGraphAddNode, &branch, graph, &first, NULL, 1, &any);
        add_kernel(any.conditional.phGraph_out[0], NULL, saxpy, 2);
        add_kernel(graph, branch, saxpy, 3);
        executable = instantiate(graph);
    } else {
        MUST(cuGraphInstantiate, &executable, graph, CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH);
    }
    replay(executable);
}
