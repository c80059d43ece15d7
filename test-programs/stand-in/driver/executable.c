// Instantiating, updating and launching graphs.
#include "driver.h"

struct CUgraphExec_st {
    bool live;
    uint32_t number;
    CUgraph graph; // a private clone
};
POOL(executables, CUgraphExec_st, 1 << 12);

static CUresult instantiate(CUgraphExec *executable, CUgraph graph) {
    static uint32_t numbers;
    REQUIRE(executable && holds(&graphs, graph), INVALID_VALUE);
    *executable = take(&executables);
    (*executable)->number = ++numbers;
    (*executable)->graph = clone_graph(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad, char *log, size_t size) {
    API();
    return instantiate(executable, graph);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad, char *log, size_t size) {
    API();
    return instantiate(executable, graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    API();
    return instantiate(executable, graph);
}

TWINS(cuGraphInstantiateWithParams, _ptsz,
      (CUgraphExec * executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters),
      ((void)per_thread, instantiate(executable, graph)))

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    API();
    REQUIRE(holds(&executables, executable), INVALID_VALUE);
    destroy_graph(executable->graph);
    give_back(&executables, executable);
    return CUDA_SUCCESS;
}

// An executable's nodes are named by the handles of the graph that it was instantiated from.
static CUgraphNode node_of(CUgraphExec executable, CUgraphNode original) {
    return holds(&executables, executable) ? find_copy(executable->graph, original) : NULL;
}

static bool same_topology(CUgraph a, CUgraph b) {
    if (a->count != b->count) return false;
    for (size_t i = 0; i < a->count; i++) {
        CUgraphNode x = a->nodes[i], y = b->nodes[i];
        if (x->type != y->type || x->dependency_count != y->dependency_count) return false;
        if (x->body && !same_topology(x->body, y->body)) return false;
    }
    return true;
}

// Which nodes are disabled is the executable's own state, and outlasts an update.
CUresult update(CUgraph graph, CUgraph from) {
    REQUIRE(graph && holds(&graphs, from), INVALID_VALUE);
    REQUIRE(same_topology(graph, from), GRAPH_EXEC_UPDATE_FAILURE);
    for (size_t i = 0; i < graph->count; i++) {
        copy_work(&graph->nodes[i]->work, &from->nodes[i]->work);
        if (graph->nodes[i]->body) update(graph->nodes[i]->body, from->nodes[i]->body);
    }
    return CUDA_SUCCESS;
}

static CUresult update_all(CUgraphExec executable, CUgraph from, CUgraphExecUpdateResult *outcome) {
    REQUIRE(holds(&executables, executable) && outcome, INVALID_VALUE);
    CUresult result = update(executable->graph, from);
    *outcome = result ? CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED : CU_GRAPH_EXEC_UPDATE_SUCCESS;
    return result;
}

static CUresult update_child(CUgraphNode node, CUgraph from) { return update(node ? node->body : NULL, from); }

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *bad, CUgraphExecUpdateResult *outcome) {
    API();
    return update_all(executable, graph, outcome);
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *outcome) {
    API();
    return update_all(executable, graph, outcome ? &outcome->result : NULL);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS_v1 *kernel) {
    API();
    return set_kernel(node_of(executable, node), kernel, false);
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *kernel) {
    API();
    return set_kernel(node_of(executable, node), kernel, true);
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph child) {
    API();
    return update_child(node_of(executable, node), child);
}

CUresult cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams *parameters) {
    API();
    REQUIRE(parameters, INVALID_VALUE);
    if (parameters->type == CU_GRAPH_NODE_TYPE_GRAPH)
        return update_child(node_of(executable, node), parameters->graph.graph);
    return set_kernel(node_of(executable, node), &parameters->kernel, true);
}

CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned enabled) {
    API();
    REQUIRE((node = node_of(executable, node)) && !node->body, INVALID_VALUE);
    node->disabled = !enabled;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetEnabled(CUgraphExec executable, CUgraphNode node, unsigned *enabled) {
    QUERY();
    REQUIRE((node = node_of(executable, node)) && !node->body, INVALID_VALUE);
    *enabled = !node->disabled;
    return CUDA_SUCCESS;
}

void standInUpdateFromDevice(CUgraphDeviceNode updated, size_t offset, const void *bytes, size_t size) {
    LOCKED();
    EACH (executable, executables, CUgraphExec)
        for (size_t i = 0; i < executable->graph->count; i++) {
            Work *work = &executable->graph->nodes[i]->work;
            if (work->device_node == updated) memcpy(work->bytes + offset, bytes, size);
        }
}

static CUresult upload(CUgraphExec executable, CUstream stream, bool per_thread) {
    REQUIRE(holds(&executables, executable), INVALID_VALUE);
    return stream_for_work(&stream, per_thread);
}
TWINS(cuGraphUpload, _ptsz, (CUgraphExec executable, CUstream s), upload(executable, s, per_thread))

static void run_graph(CUgraph graph, CUstream stream, uint32_t number);

static void run_node(CUgraph graph, size_t index, bool *done, CUstream stream, uint32_t number) {
    CUgraphNode node = graph->nodes[index];
    if (done[index]) return;
    done[index] = true;
    for (size_t i = 0; i < node->dependency_count; i++)
        run_node(graph, position(graph, node->dependencies[i]), done, stream, number);
    if (node->type == CU_GRAPH_NODE_TYPE_KERNEL && !node->disabled) run(&node->work, stream, number, node->serial);
    if (node->type == CU_GRAPH_NODE_TYPE_EVENT_RECORD && holds(&events, node->event)) record_now(node->event, stream);
    if (node->type == CU_GRAPH_NODE_TYPE_WAIT_EVENT && holds(&events, node->event))
        hold_until(stream, node->event->at_ns);
    if (node->type == CU_GRAPH_NODE_TYPE_GRAPH || node->condition) run_graph(node->body, stream, number);
}

// Runs the nodes in the order they were made, but each after those that it depends on.
static void run_graph(CUgraph graph, CUstream stream, uint32_t number) {
    bool *done = calloc(graph->count + 1, sizeof *done);
    for (size_t i = 0; i < graph->count; i++) run_node(graph, i, done, stream, number);
    free(done);
}

// Unlike running a graph, this allocates nothing, so a signal handler can do it.
static void count_kernels(CUgraph graph) {
    for (size_t i = 0; i < graph->count; i++) {
        CUgraphNode node = graph->nodes[i];
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL && !node->disabled) kernels_run++;
        if (node->type == CU_GRAPH_NODE_TYPE_GRAPH || node->condition) count_kernels(node->body);
    }
}

static CUresult launch_graph(CUgraphExec executable, CUstream stream, bool per_thread) {
    REQUIRE(holds(&executables, executable), INVALID_VALUE);
    TRY(stream_for_work(&stream, per_thread));
    if (stream->capture) capture_node(stream, CU_GRAPH_NODE_TYPE_GRAPH)->body = clone_graph(executable->graph);
    else if (reasons_to_watch) run_graph(executable->graph, stream, executable->number);
    else if (expects_signals) count_kernels(executable->graph);
    return CUDA_SUCCESS;
}
TWINS(cuGraphLaunch, _ptsz, (CUgraphExec executable, CUstream s), launch_graph(executable, s, per_thread))
