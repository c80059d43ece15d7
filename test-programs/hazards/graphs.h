// What the graph programs share.
#pragma once
#include "program.h"

// A kernel node's parameters, to be used within the caller's block.
#define NODE(function, n) (&(CUDA_KERNEL_NODE_PARAMS){function, n, 2, 1, 64, 1, 1, 8 * (n), SAXPY_ARGS(n, 0)})

static inline CUgraph new_graph(void) {
    CUgraph graph;
    MUST(cuGraphCreate, &graph, 0);
    return graph;
}

static inline CUgraphNode add_kernel(CUgraph graph, CUgraphNode after, CUfunction function, int n) {
    CUgraphNode node;
    MUST(cuGraphAddKernelNode, &node, graph, &after, after != NULL, NODE(function, n));
    return node;
}

// A graph of `count` kernels in a row, numbered from `first`. `nodes` can be null.
static inline CUgraph chain(CUfunction function, int first, int count, CUgraphNode *nodes) {
    CUgraph graph = new_graph();
    CUgraphNode last = NULL;
    for (int i = 0; i < count; i++) {
        last = add_kernel(graph, last, function, first + i);
        if (nodes) nodes[i] = last;
    }
    return graph;
}

static inline CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable;
    MUST(cuGraphInstantiate, &executable, graph, 0);
    return executable;
}

static inline void replay(CUgraphExec executable) { MUST(cuGraphLaunch, executable, NULL); }

// Prints each node's type and how many it depends on.
static inline void describe(CUgraph graph) {
    CUgraphNode nodes[64];
    size_t count = COUNT(nodes);
    MUST(cuGraphGetNodes, graph, nodes, &count);
    for (size_t i = 0; i < count; i++) {
        CUgraphNodeType type;
        size_t dependencies = 0;
        MUST(cuGraphNodeGetType, nodes[i], &type);
        MUST(cuGraphNodeGetDependencies, nodes[i], NULL, NULL, &dependencies);
        SAY("node %zu: type %d, after %zu\n", i, type, dependencies);
    }
}
