// Builds graphs by hand, in every way, and replays them.
#include "graphs.h"

static CUfunction saxpy, other;

// The node made first has to run last.
static void out_of_order(void) {
    CUgraph graph = new_graph();
    CUgraphNode last = add_kernel(graph, NULL, saxpy, 2), first = add_kernel(graph, NULL, other, 1);
    MUST(cuGraphAddDependencies, graph, &first, &last, NULL, 1);
    replay(instantiate(graph));
}

static void nested_and_cloned(void) {
    CUgraphNode inner_node, child, grandchild, copy, empty;
    CUgraph inner = chain(saxpy, 3, 1, &inner_node), middle = new_graph(), outer = new_graph(), clone;
    MUST(cuGraphAddChildGraphNode, &grandchild, middle, NULL, 0, inner);
    add_kernel(middle, grandchild, other, 4);
    MUST(cuGraphAddChildGraphNode, &child, outer, NULL, 0, middle);
    MUST(cuGraphAddEmptyNode, &empty, outer, &child, 1);
    CUgraphNode last = add_kernel(outer, empty, saxpy, 5);
    // A child is a copy, so this changes nothing that runs.
    MUST(cuGraphKernelNodeSetParams, inner_node, NODE(saxpy, 90));

    MUST(cuGraphClone, &clone, outer);
    MUST(cuGraphNodeFindInClone, &copy, last, clone);
    MUST(cuGraphKernelNodeSetParams, copy, NODE(other, 6));
    CUgraphExec first = instantiate(outer), second = instantiate(clone);
    // Nor does this, after instantiation.
    MUST(cuGraphKernelNodeSetParams, last, NODE(saxpy, 91));
    replay(first);
    replay(second);
    replay(first);
}

static void from_a_library_kernel(void) {
    CUlibrary library;
    CUgraph graph = new_graph();
    CUgraphNode node;
    CUgraphExec executable;
    char packed[16] = "abcd....efghijk";
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &(size_t){sizeof packed},
                     CU_LAUNCH_PARAM_END};
    CUgraphNodeParams any = {CU_GRAPH_NODE_TYPE_KERNEL, .kernel = {NULL, 7, 1, 1, 32, 1, 1, .extra = extra}};
    MUST(cuLibraryLoadData, &library, ptx("from_library", SIZES(4, 8)), NULL, NULL, 0, NULL, NULL, 0);
    MUST(cuLibraryGetKernel, &any.kernel.kern, library, "from_library");
    MUST(cuGraphAddNode, &node, graph, NULL, NULL, 0, &any);
    MUST(cuGraphInstantiateWithParams, &executable, graph, &(CUDA_GRAPH_INSTANTIATE_PARAMS){0});
    memset(packed, 0, sizeof packed);
    replay(executable);
}

static void with_reused_handles(void) {
    CUgraphExec previous = NULL;
    for (int count = 3; count >= 0; count--) {
        CUgraph graph = chain(count % 2 ? saxpy : other, 10 * count, count, NULL);
        CUgraphExec executable = instantiate(graph);
        ENSURE(!previous || executable == previous);
        MUST(cuGraphDestroy, graph);
        replay(previous = executable);
        MUST(cuGraphExecDestroy, executable);
    }
}

int main(void) {
    use_device(0);
    saxpy = load_saxpy();
    other = load_kernel("other", SIZES(4, 2), NULL);
    out_of_order();
    nested_and_cloned();
    from_a_library_kernel();
    with_reused_handles();
    launch_saxpy(saxpy, 99, 0, NULL);
}
