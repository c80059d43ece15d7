// usage: graphs SCENARIO
// Every kernel in a graph writes down the argument and dimensions that it really got. For each
// replay the program launches `begin_replay`, and afterwards prints them:
//   {"replay": LABEL, "ran": [[tag, grid, block], ...]}
#include <algorithm>
#include <array>
#include <map>

#include "witness.cuh"

struct Notes {
    int count;
    int entries[64][3];
};

__device__ void write_down(Notes *notes, int tag) {
    if (blockIdx.x || threadIdx.x) return;
    int *entry = notes->entries[atomicAdd(&notes->count, 1)];
    entry[0] = tag, entry[1] = gridDim.x, entry[2] = blockDim.x;
}

__global__ void begin_replay(Notes *notes) { notes->count = 0; }
__global__ void note(Notes *notes, int tag) { write_down(notes, tag); }
// Another layout, with the tag still last.
__global__ void note_wide(double, Notes *notes, int tag) { write_down(notes, tag); }

static Notes *notes;
static cudaStream_t stream;

static void replay(const char *label, cudaGraphExec_t exec) {
    begin_replay<<<1, 1, 0, stream>>>(notes);
    CHECK(cudaGraphLaunch(exec, stream));
    CHECK(cudaStreamSynchronize(stream));
    Notes host;
    CHECK(cudaMemcpy(&host, notes, sizeof host, cudaMemcpyDeviceToHost));
    std::vector<std::array<int, 3>> ran;
    for (int i = 0; i < host.count; i++) ran.push_back({host.entries[i][0], host.entries[i][1], host.entries[i][2]});
    std::sort(ran.begin(), ran.end());
    printf("{\"replay\":\"%s\",\"ran\":[", label);
    for (auto &entry : ran) printf("%s[%d,%d,%d]", &entry == &ran[0] ? "" : ",", entry[0], entry[1], entry[2]);
    printf("]}\n");
}

// The parameters of a node. They live to the end of the statement only, so a tracer has to copy them.
struct Note {
    int tag;
    unsigned grid = 1;
    bool wide = false;
    double unused = 0.5;
    void *args[3];
    cudaKernelNodeParams params;

    operator const cudaKernelNodeParams *() {
        args[0] = &unused, args[1] = &notes, args[2] = &tag;
        params = {wide ? (void *)note_wide : (void *)note, grid, 32, 0, wide ? args : args + 1, nullptr};
        return &params;
    }

    cudaGraphNodeParams *generic(cudaGraphNodeParams *node) {
        const cudaKernelNodeParams *plain = *this;
        node->type = cudaGraphNodeTypeKernel;
        node->kernel.func = plain->func;
        node->kernel.gridDim = plain->gridDim;
        node->kernel.blockDim = plain->blockDim;
        node->kernel.kernelParams = plain->kernelParams;
        return node;
    }

    ~Note() { *static_cast<volatile int *>(&tag) = -1; }
};

// A hand-built graph in which each node follows the one before.
struct Chain {
    cudaGraph_t graph;
    std::vector<cudaGraphNode_t> nodes;

    Chain(std::initializer_list<int> tags) {
        CHECK(cudaGraphCreate(&graph, 0));
        for (int tag : tags) add(tag);
    }

    const cudaGraphNode_t *last() const { return nodes.empty() ? nullptr : &nodes.back(); }

    void add(int tag) {
        cudaGraphNode_t node;
        CHECK(cudaGraphAddKernelNode(&node, graph, last(), !nodes.empty(), Note{tag}));
        nodes.push_back(node);
    }

    void add(cudaGraphNodeParams *params) {
        cudaGraphNode_t node;
        CHECK(cudaGraphAddNode(&node, graph, last(), nullptr, !nodes.empty(), params));
        nodes.push_back(node);
    }

    Chain &add_child(const Chain &child) {
        cudaGraphNode_t node;
        CHECK(cudaGraphAddChildGraphNode(&node, graph, last(), !nodes.empty(), child.graph));
        nodes.push_back(node);
        return *this;
    }
};

static cudaGraphExec_t instantiate(cudaGraph_t graph) {
    cudaGraphExec_t exec;
    CHECK(cudaGraphInstantiate(&exec, graph, 0));
    return exec;
}

// Four kernels in a diamond over two streams.
static cudaGraph_t capture(int first_tag) {
    cudaStream_t side;
    cudaEvent_t fork, join;
    CHECK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    CHECK(cudaEventCreateWithFlags(&fork, cudaEventDisableTiming));
    CHECK(cudaEventCreateWithFlags(&join, cudaEventDisableTiming));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    note<<<1, 32, 0, stream>>>(notes, first_tag);
    CHECK(cudaEventRecord(fork, stream));
    CHECK(cudaStreamWaitEvent(side, fork));
    note_wide<<<2, 64, 0, side>>>(0.5, notes, first_tag + 1);
    note<<<3, 96, 0, stream>>>(notes, first_tag + 2);
    CHECK(cudaEventRecord(join, side));
    CHECK(cudaStreamWaitEvent(stream, join));
    note<<<4, 128, 0, stream>>>(notes, first_tag + 3);
    cudaGraph_t graph;
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

static void captured() {
    // The second round is likely to be given the first one's handles.
    for (int first_tag : {10, 20}) {
        cudaGraph_t graph = capture(first_tag);
        cudaGraphExec_t exec = instantiate(graph);
        CHECK(cudaGraphDestroy(graph));
        replay("first", exec);
        replay("second", exec);
        CHECK(cudaGraphExecDestroy(exec));
    }
}

static void hand_built() {
    Chain chain{1, 2};
    cudaGraphNodeParams generic = {};
    chain.add(Note{3, 5, true}.generic(&generic));
    cudaGraphExec_t exec = instantiate(chain.graph);
    replay("as built", exec);
    CHECK(cudaGraphKernelNodeSetParams(chain.nodes[0], Note{4, 2}));
    replay("its source changed, which does not reach it", exec);
    replay("instantiated again", instantiate(chain.graph));
}

static void cloned() {
    Chain chain{1, 2};
    cudaGraph_t clone;
    cudaGraphNode_t node;
    CHECK(cudaGraphClone(&clone, chain.graph));
    CHECK(cudaGraphNodeFindInClone(&node, chain.nodes[1], clone));
    CHECK(cudaGraphKernelNodeSetParams(node, Note{3}));
    cudaGraphExec_t exec = instantiate(clone);
    replay("clone", exec);
    replay("original", instantiate(chain.graph));
    CHECK(cudaGraphExecKernelNodeSetParams(exec, node, Note{4}));
    replay("clone updated", exec);
}

static void updated_nodes() {
    Chain chain{1, 2, 3};
    cudaGraphExec_t exec = instantiate(chain.graph), twin = instantiate(chain.graph);
    replay("as built", exec);
    CHECK(cudaGraphExecKernelNodeSetParams(exec, chain.nodes[1], Note{4, 7}));
    replay("new argument and grid", exec);
    replay("its twin is untouched", twin);
    CHECK(cudaGraphExecKernelNodeSetParams(exec, chain.nodes[2], Note{5, 1, true}));
    replay("new function", exec);
    cudaGraphNodeParams generic = {};
    CHECK(cudaGraphExecNodeSetParams(exec, chain.nodes[0], Note{6}.generic(&generic)));
    replay("through the generic call", exec);
}

static void disabled_nodes() {
    Chain chain{1, 2, 3};
    cudaGraphExec_t exec = instantiate(chain.graph);
    CHECK(cudaGraphNodeSetEnabled(exec, chain.nodes[1], 0));
    replay("disabled", exec);
    CHECK(cudaGraphExecKernelNodeSetParams(exec, chain.nodes[1], Note{4}));
    replay("updated while disabled", exec);
    cudaGraphExecUpdateResultInfo info;
    CHECK(cudaGraphExecUpdate(exec, Chain{5, 6, 7}.graph, &info));
    replay("whole graph updated while disabled", exec);
    CHECK(cudaGraphNodeSetEnabled(exec, chain.nodes[1], 1));
    replay("enabled again", exec);
}

static void children() {
    Chain parent{1};
    parent.add_child(Chain{2, 3}).add_child(Chain{4}.add_child(Chain{5})).add(6);
    cudaGraphExec_t exec = instantiate(parent.graph);
    replay("nested", exec);
    CHECK(cudaGraphExecChildGraphNodeSetParams(exec, parent.nodes[1], Chain{7, 8}.graph));
    replay("child updated", exec);
}

static void updated_graph() {
    cudaGraphExecUpdateResultInfo info;
    cudaGraphExec_t exec = instantiate(capture(10));
    replay("captured", exec);
    CHECK(cudaGraphExecUpdate(exec, capture(20), &info));
    replay("captured again", exec);
    CHECK(cudaGraphExecUpdate(exec, Chain{30}.graph, &info) == cudaSuccess);
    cudaGetLastError();
    replay("after a refused update", exec);

    Chain chain{1, 2};
    exec = instantiate(chain.graph);
    CHECK(cudaGraphExecUpdate(exec, Chain{3, 4}.graph, &info));
    replay("hand-built", exec);
    CHECK(cudaGraphExecKernelNodeSetParams(exec, chain.nodes[1], Note{5}));
    replay("a node still goes by its first handle", exec);
}

static void conditional() {
    for (unsigned taken : {1, 0}) {
        Chain chain{1};
        cudaGraphNodeParams branch = {};
        branch.type = cudaGraphNodeTypeConditional;
        branch.conditional.type = cudaGraphCondTypeIf;
        branch.conditional.size = 1;
        CHECK(cudaGraphConditionalHandleCreate(&branch.conditional.handle, chain.graph, taken, cudaGraphCondAssignDefault));
        chain.add(&branch);
        cudaGraphNode_t body;
        CHECK(cudaGraphAddKernelNode(&body, branch.conditional.phGraph_out[0], nullptr, 0, Note{2}));
        chain.add(3);
        replay(taken ? "taken" : "not taken", instantiate(chain.graph));
    }
}

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> scenarios = {
        {"captured", captured},           {"hand-built", hand_built},         {"cloned", cloned},
        {"updated-nodes", updated_nodes}, {"disabled-nodes", disabled_nodes}, {"children", children},
        {"updated-graph", updated_graph}, {"conditional", conditional},
    };
    CHECK(argc != 2 || !scenarios.count(argv[1]));
    CHECK(cudaMalloc(&notes, sizeof *notes));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    scenarios.at(argv[1])();
}
