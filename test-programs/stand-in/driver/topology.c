// Listing a graph's nodes and edges.
#include "driver.h"

// With no list, gives the count. With one, fills it and pads it with nulls.
static CUresult list_nodes(CUgraphNode *list, size_t *room, CUgraphNode *all, size_t count) {
    REQUIRE(room && (!list || *room), INVALID_VALUE);
    for (size_t i = 0; list && i < *room; i++) list[i] = i < count ? all[i] : NULL;
    if (!list || *room > count) *room = count;
    return CUDA_SUCCESS;
}

// An edge that is not a plain one cannot be listed without its data.
static CUresult give_edge(CUgraphEdgeData *list, size_t index, CUgraphEdgeData edge) {
    if (list) list[index] = edge;
    return list || !(edge.type || edge.from_port || edge.to_port) ? CUDA_SUCCESS : CUDA_ERROR_LOSSY_QUERY;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *list, size_t *count) {
    QUERY();
    REQUIRE(holds(&graphs, graph), INVALID_VALUE);
    return list_nodes(list, count, graph->nodes, graph->count);
}

static CUresult list_dependencies(CUgraphNode node, CUgraphNode *list, CUgraphEdgeData *edges, size_t *count) {
    REQUIRE(holds(&nodes, node), INVALID_VALUE);
    TRY(list_nodes(list, count, node->dependencies, node->dependency_count));
    for (size_t i = 0; list && i < *count; i++) TRY(give_edge(edges, i, node->edges[i]));
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *list, size_t *count) {
    QUERY();
    return list_dependencies(node, list, NULL, count);
}

CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode *list, CUgraphEdgeData *edges, size_t *count) {
    QUERY();
    return list_dependencies(node, list, edges, count);
}

static CUresult list_edges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *edges, size_t *room) {
    REQUIRE(holds(&graphs, graph) && room && !from == !to && (from || !edges), INVALID_VALUE);
    size_t count = 0;
    for (size_t i = 0; from && i < *room; i++) from[i] = to[i] = NULL;
    for (size_t i = 0; i < graph->count; i++) {
        CUgraphNode node = graph->nodes[i];
        for (size_t j = 0; j < node->dependency_count; j++, count++) {
            if (!from || count >= *room) continue;
            from[count] = node->dependencies[j];
            to[count] = node;
            TRY(give_edge(edges, count, node->edges[j]));
        }
    }
    if (!from || *room > count) *room = count;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count) {
    QUERY();
    return list_edges(graph, from, to, NULL, count);
}

CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *edges, size_t *count) {
    QUERY();
    return list_edges(graph, from, to, edges, count);
}
