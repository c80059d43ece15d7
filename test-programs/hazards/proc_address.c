// Asks cuGetProcAddress for itself, for variants of one name, and for what it does not have.
#include "graphs.h"

typedef CUresult First(const char *, void **, int, cuuint64_t);
typedef __typeof__(cuGetProcAddress_v2) Second;
enum { LEGACY = CU_GET_PROC_ADDRESS_LEGACY_STREAM, PER_THREAD = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM };

static void *ask_first(First *get, const char *name, int version, int flags) {
    void *found = NULL;
    CUresult result = get(name, &found, version, flags);
    SAY("%s %d: %d, %s\n", name, version, result, found ? "found" : "null");
    return found;
}

static void *ask_second(Second *get, const char *name, int version, int flags) {
    void *found = NULL;
    CUdriverProcAddressQueryResult status = 77;
    CUresult result = get(name, &found, version, flags, &status);
    SAY("%s %d: %d, %s, status %d\n", name, version, result, found ? "found" : "null", status);
    return found;
}

int main(void) {
    Second *second = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    First *first = ask_second(second, "cuGetProcAddress", 11030, 0);
    first = ask_first(first, "cuGetProcAddress", 11030, 0);
    second = ask_first(first, "cuGetProcAddress", 12000, 0);
    second = ask_second(second, "cuGetProcAddress", 12000, 0);
    ask_first(first, "cuNothing", 12000, 0);
    ask_second(second, "cuNothing", 12000, 0);
    ask_second(second, "cuLaunchKernel_ptsz", 12000, 0);
    ask_second(second, "cuLaunchKernelEx", 11000, 0);
    ask_second(second, "cuLaunchKernel", 99000, 0);
    SAY("%d %d\n", second("cuLaunchKernel", NULL, 12000, 0, NULL), first(NULL, &(void *){0}, 12000, 0));

    // All are fetched before any is used, so that a later answer cannot replace an earlier one.
    __typeof__(&cuLaunchKernel) launches[] = {
        ask_second(second, "cuLaunchKernel", 4000, 0), ask_second(second, "cuLaunchKernel", 7000, PER_THREAD),
        ask_first(first, "cuLaunchKernel", 12000, LEGACY), ask_first(first, "cuLaunchKernel", 12000, PER_THREAD)};
    CUresult (*old_set)(CUgraphExec, CUgraphNode, void *) =
        ask_first(first, "cuGraphExecKernelNodeSetParams", 11080, 0);
    CUresult (*new_set)(CUgraphExec, CUgraphNode, void *) =
        ask_first(first, "cuGraphExecKernelNodeSetParams", 12000, 0);
    CUresult (*old_instantiate)(CUgraphExec *, CUgraph, void *, char *, size_t) =
        ask_first(first, "cuGraphInstantiate", 10000, 0);
    __typeof__(old_instantiate) less_old_instantiate = ask_first(first, "cuGraphInstantiate", 11000, 0);
    CUresult (*old_update)(CUgraphExec, CUgraph, CUgraphNode *, CUgraphExecUpdateResult *) =
        ask_first(first, "cuGraphExecUpdate", 11080, 0);
    // Asking again and again must not use anything up.
    for (int i = 0; i < 2000; i++) {
        void *again;
        ENSURE(!second("cuLaunchKernel", &again, 4000, 0, NULL) && again == launches[0]);
    }

    use_device(0);
    CUfunction saxpy = load_saxpy();
    for (size_t i = 0; i < COUNT(launches); i++)
        ENSURE(!launches[i](saxpy, 1, 1, 1, 1, 1, 1, 0, NULL, SAXPY_ARGS(i, 0), NULL));

    CUgraphNode node, bad;
    CUgraphExec one, two;
    CUgraph graph = chain(saxpy, 4, 1, &node);
    ENSURE(!old_instantiate(&one, graph, NULL, NULL, 0) && !less_old_instantiate(&two, graph, NULL, NULL, 0));
    ENSURE(!old_set(one, node, NODE(saxpy, 5)) && !new_set(two, node, NODE(saxpy, 6)));
    replay(one);
    replay(two);
    ENSURE(!old_update(one, chain(saxpy, 7, 1, NULL), &bad, &(CUgraphExecUpdateResult){0}));
    replay(one);
}
