// Building and reading graphs.
#include "driver.h"

POOL(graphs, CUgraph_st, 1 << 12);
POOL(nodes, CUgraphNode_st, 1 << 17);

static void add_dependency(CUgraphNode node, CUgraphNode on, CUgraphEdgeData edge) {
    size_t last = node->dependency_count++;
    node->dependencies = realloc(node->dependencies, node->dependency_count * sizeof on);
    node->edges = realloc(node->edges, node->dependency_count * sizeof edge);
    node->dependencies[last] = on;
    node->edges[last] = edge;
}

CUgraphNode add_node(CUgraph graph, CUgraphNodeType type, const CUgraphNode *after, size_t count) {
    static uint64_t serials;
    CUgraphNode node = take(&nodes);
    node->type = type;
    node->graph = graph;
    node->serial = ++serials;
    for (size_t i = 0; i < count; i++) add_dependency(node, after[i], (CUgraphEdgeData){0});
    graph->nodes = realloc(graph->nodes, ++graph->count * sizeof node);
    return graph->nodes[graph->count - 1] = node;
}

size_t position(CUgraph graph, CUgraphNode node) {
    size_t i = 0;
    while (i < graph->count && graph->nodes[i] != node) i++;
    return i;
}

void copy_work(Work *to, const Work *from) {
    free_work(to);
    *to = *from;
    to->bytes = NULL;
    to->arguments = NULL;
    if (from->function) fill_work(to, from->arguments, NULL);
}

CUgraph clone_graph(CUgraph graph) {
    CUgraph clone = take(&graphs);
    for (size_t i = 0; i < graph->count; i++) {
        CUgraphNode original = graph->nodes[i], copy = add_node(clone, original->type, NULL, 0);
        copy->origin = original->serial;
        copy->event = original->event;
        copy->condition = original->condition;
        copy_work(&copy->work, &original->work);
        if (original->body) copy->body = clone_graph(original->body);
    }
    for (size_t i = 0; i < graph->count; i++)
        for (size_t j = 0; j < graph->nodes[i]->dependency_count; j++)
            add_dependency(clone->nodes[i], clone->nodes[position(graph, graph->nodes[i]->dependencies[j])],
                           graph->nodes[i]->edges[j]);
    return clone;
}

static void destroy_node(CUgraphNode node) {
    if (node->body) destroy_graph(node->body);
    free_work(&node->work);
    free(node->dependencies);
    free(node->edges);
    give_back(&nodes, node);
}

void destroy_graph(CUgraph graph) {
    for (size_t i = 0; i < graph->count; i++) destroy_node(graph->nodes[i]);
    free(graph->nodes);
    give_back(&graphs, graph);
}

CUgraphNode find_copy(CUgraph graph, CUgraphNode original) {
    CUgraphNode found = NULL;
    for (size_t i = 0; holds(&nodes, original) && !found && i < graph->count; i++) {
        CUgraphNode node = graph->nodes[i];
        if (node->origin == original->serial) found = node;
        else if (node->body) found = find_copy(node->body, original);
    }
    return found;
}

// Every version of a kernel node's parameters starts like the first; later ones add `kern`.
CUresult set_kernel(CUgraphNode node, const void *parameters, bool has_kern) {
    const CUDA_KERNEL_NODE_PARAMS_v2 *given = parameters;
    REQUIRE(holds(&nodes, node) && node->type == CU_GRAPH_NODE_TYPE_KERNEL && given, INVALID_VALUE);
    Work work = node->work;
    work.function = !given->func && has_kern ? (CUfunction)given->kern : given->func;
    // A CUfunction runs in its own context, and a CUkernel in the one that is named or current.
    work.context = context_of_function(work.function) ?: has_kern && given->ctx ? given->ctx : current_context;
    REQUIRE(holds(&contexts, work.context), INVALID_CONTEXT);
    work.grid = (Dim3){given->gridDimX, given->gridDimY, given->gridDimZ};
    work.block = (Dim3){given->blockDimX, given->blockDimY, given->blockDimZ};
    work.shared_bytes = given->sharedMemBytes;
    TRY(fill_work(&work, given->kernelParams, given->extra));
    free_work(&node->work);
    node->work = work;
    return CUDA_SUCCESS;
}

static CUresult get_kernel(CUgraphNode node, void *parameters, bool has_kern) {
    REQUIRE(holds(&nodes, node) && node->type == CU_GRAPH_NODE_TYPE_KERNEL, INVALID_VALUE);
    const Work *work = &node->work;
    CUDA_KERNEL_NODE_PARAMS_v2 answer = {work->function,  work->grid.x,  work->grid.y,  work->grid.z,
                                         work->block.x,   work->block.y, work->block.z, work->shared_bytes,
                                         work->arguments, NULL,          NULL,          work->context};
    if (work->function->library) {
        answer.kern = (CUkernel)work->function;
        TRY(function_of_kernel(&answer.func, work->function, work->context));
    }
    memcpy(parameters, &answer, has_kern ? sizeof answer : sizeof(CUDA_KERNEL_NODE_PARAMS_v1));
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    API();
    *graph = take(&graphs);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    API();
    REQUIRE(holds(&graphs, graph), INVALID_VALUE);
    destroy_graph(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
    API();
    REQUIRE(holds(&graphs, graph), INVALID_VALUE);
    *clone = clone_graph(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeFindInClone(CUgraphNode *copy, CUgraphNode original, CUgraph clone) {
    API();
    REQUIRE(holds(&graphs, clone) && (*copy = find_copy(clone, original)), INVALID_VALUE);
    return CUDA_SUCCESS;
}

// The parameters that every cuGraphAdd*Node starts with.
#define NEW_NODE CUgraphNode *node, CUgraph graph, const CUgraphNode *after
#define ADD(type)                                  \
    REQUIRE(holds(&graphs, graph), INVALID_VALUE); \
    *node = add_node(graph, type, after, count)

CUresult cuGraphAddEmptyNode(NEW_NODE, size_t count) {
    API();
    ADD(CU_GRAPH_NODE_TYPE_EMPTY);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(NEW_NODE, size_t count, const CUDA_KERNEL_NODE_PARAMS_v1 *kernel) {
    API();
    ADD(CU_GRAPH_NODE_TYPE_KERNEL);
    return set_kernel(*node, kernel, false);
}

CUresult cuGraphAddKernelNode_v2(NEW_NODE, size_t count, const CUDA_KERNEL_NODE_PARAMS *kernel) {
    API();
    ADD(CU_GRAPH_NODE_TYPE_KERNEL);
    return set_kernel(*node, kernel, true);
}

CUresult cuGraphAddChildGraphNode(NEW_NODE, size_t count, CUgraph child) {
    API();
    REQUIRE(holds(&graphs, child), INVALID_VALUE);
    ADD(CU_GRAPH_NODE_TYPE_GRAPH);
    (*node)->body = clone_graph(child);
    return CUDA_SUCCESS;
}

// No device code runs to change a condition, so its handle need only hold its default value.
CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph graph, CUcontext context,
                                        unsigned value, unsigned flags) {
    API();
    *handle = value;
    return CUDA_SUCCESS;
}

static CUresult add_any(NEW_NODE, size_t count, CUgraphNodeParams *parameters) {
    ADD(parameters->type);
    if (parameters->type == CU_GRAPH_NODE_TYPE_KERNEL) return set_kernel(*node, &parameters->kernel, true);
    if (parameters->type == CU_GRAPH_NODE_TYPE_GRAPH) (*node)->body = clone_graph(parameters->graph.graph);
    if (parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
        (*node)->body = take(&graphs);
        (*node)->condition = parameters->conditional.handle;
        parameters->conditional.phGraph_out = &(*node)->body;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(NEW_NODE, size_t count, CUgraphNodeParams *parameters) {
    API();
    return add_any(node, graph, after, count, parameters);
}

CUresult cuGraphAddNode_v2(NEW_NODE, const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *parameters) {
    API();
    TRY(add_any(node, graph, after, count, parameters));
    for (size_t i = 0; edges && i < count; i++) (*node)->edges[i] = edges[i];
    return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edges, size_t count) {
    API();
    for (size_t i = 0; i < count; i++) add_dependency(to[i], from[i], edges ? edges[i] : (CUgraphEdgeData){0});
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroyNode(CUgraphNode node) {
    API();
    REQUIRE(holds(&nodes, node) && !node->body, INVALID_VALUE);
    CUgraph graph = node->graph;
    for (size_t i = 0; i < graph->count; i++) REQUIRE(graph->nodes[i]->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC, INVALID_VALUE);
    size_t at = position(graph, node);
    memmove(graph->nodes + at, graph->nodes + at + 1, (--graph->count - at) * sizeof node);
    for (size_t i = 0; i < graph->count; i++) {
        CUgraphNode other = graph->nodes[i];
        size_t kept = 0;
        for (size_t j = 0; j < other->dependency_count; j++) {
            if (other->dependencies[j] == node) continue;
            other->edges[kept] = other->edges[j];
            other->dependencies[kept++] = other->dependencies[j];
        }
        other->dependency_count = kept;
    }
    destroy_node(node);
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1 *kernel) {
    API();
    return set_kernel(node, kernel, false);
}

CUresult cuGraphKernelNodeSetParams_v2(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel) {
    API();
    return set_kernel(node, kernel, true);
}

CUresult cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams *parameters) {
    API();
    return set_kernel(node, &parameters->kernel, true);
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1 *kernel) {
    QUERY();
    return get_kernel(node, kernel, false);
}

CUresult cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *kernel) {
    QUERY();
    return get_kernel(node, kernel, true);
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute, CUkernelNodeAttrValue *value) {
    QUERY();
    REQUIRE(holds(&nodes, node) && node->type == CU_GRAPH_NODE_TYPE_KERNEL, INVALID_VALUE);
    memset(value, 0, sizeof *value);
    if (attribute == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) value->cooperative = node->work.cooperative;
    if (attribute == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        memcpy(&value->clusterDim, &node->work.cluster, sizeof(Dim3));
    if (attribute == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE) {
        value->deviceUpdatableKernelNode.deviceUpdatable = node->work.device_node != NULL;
        value->deviceUpdatableKernelNode.devNode = node->work.device_node;
    }
    return CUDA_SUCCESS;
}

// A node that is device-updatable stays so.
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                       const CUkernelNodeAttrValue *value) {
    API();
    REQUIRE(holds(&nodes, node) && node->type == CU_GRAPH_NODE_TYPE_KERNEL && value, INVALID_VALUE);
    REQUIRE(attribute == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, NOT_SUPPORTED);
    bool wanted = value->deviceUpdatableKernelNode.deviceUpdatable;
    REQUIRE(wanted || !node->work.device_node, INVALID_VALUE);
    if (wanted && !node->work.device_node) node->work.device_node = new_device_node();
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    QUERY();
    REQUIRE(holds(&nodes, node), INVALID_VALUE);
    *type = node->type;
    return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) {
    QUERY();
    REQUIRE(holds(&nodes, node) && node->type == CU_GRAPH_NODE_TYPE_GRAPH, INVALID_VALUE);
    *graph = node->body;
    return CUDA_SUCCESS;
}
