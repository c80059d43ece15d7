// Changes an executable graph in every way, and replays it after each change.
#include "graphs.h"

int main(void) {
    CUgraphNode nodes[3], child, inside;
    CUgraph embedded;
    size_t one = 1;
    use_device(0);
    CUfunction saxpy = load_saxpy(), other = load_kernel("other", SIZES(4, 2), NULL);
    CUgraph graph = chain(saxpy, 1, 3, nodes);
    MUST(cuGraphAddChildGraphNode, &child, graph, &nodes[2], 1, chain(saxpy, 4, 1, NULL));
    CUgraphExec executable = instantiate(graph), untouched = instantiate(graph);
    replay(executable);

    MUST(cuGraphExecKernelNodeSetParams, executable, nodes[1], NODE(saxpy, 5));
    replay(executable);
    CUgraphNodeParams any = {CU_GRAPH_NODE_TYPE_KERNEL, .kernel = {other, 6, 1, 1, 32, 1, 1, 0, SAXPY_ARGS(6, 0)}};
    MUST(cuGraphExecNodeSetParams, executable, nodes[0], &any);
    replay(executable);
    CALL(cuGraphExecKernelNodeSetParams, executable, nodes[1], NODE(saxpy, 0));
    CALL(cuGraphExecKernelNodeSetParams, executable, nodes[1], NULL);
    replay(executable);

    MUST(cuGraphNodeSetEnabled, executable, nodes[1], 0);
    replay(executable);
    MUST(cuGraphExecKernelNodeSetParams, executable, nodes[1], NODE(saxpy, 7));
    replay(executable);
    MUST(cuGraphNodeSetEnabled, executable, nodes[1], 1);
    MUST(cuGraphNodeSetEnabled, executable, nodes[2], 0);
    replay(executable);

    MUST(cuGraphExecChildGraphNodeSetParams, executable, child, chain(other, 8, 1, NULL));
    replay(executable);
    any = (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_GRAPH, .graph = {chain(saxpy, 9, 1, NULL)}};
    MUST(cuGraphExecNodeSetParams, executable, child, &any);
    replay(executable);
    MUST(cuGraphChildGraphNodeGetGraph, child, &embedded);
    MUST(cuGraphGetNodes, embedded, &inside, &one);
    MUST(cuGraphExecKernelNodeSetParams, executable, inside, NODE(saxpy, 10));
    replay(executable);

    // A whole update keeps the disabled node disabled, and the first graph's handles in force.
    CUgraphExecUpdateResultInfo outcome;
    CUgraphNode next_nodes[3], next_child;
    CUgraph next = chain(other, 11, 3, next_nodes);
    CALL(cuGraphExecUpdate, executable, next, &outcome);
    replay(executable);
    MUST(cuGraphAddChildGraphNode, &next_child, next, &next_nodes[2], 1, chain(saxpy, 14, 1, NULL));
    MUST(cuGraphExecUpdate, executable, next, &outcome);
    MUST(cuGraphDestroy, next);
    replay(executable);
    MUST(cuGraphNodeSetEnabled, executable, nodes[2], 1);
    MUST(cuGraphExecKernelNodeSetParams, executable, nodes[0], NODE(saxpy, 15));
    replay(executable);
    replay(untouched);
}
