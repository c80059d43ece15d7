// Captures graphs while another thread launches, and prints their nodes and edges. In the global
// capture mode, an unsafe call from either thread spoils the capture.
#include <algorithm>
#include <thread>

#include "witness.cuh"

__global__ void captured(int *total) { atomicAdd(total, 1); }
__global__ void bystander(int *total) { atomicAdd(total, 1000); }

static void print_shape(cudaGraph_t graph) {
    const size_t room = 256;
    cudaGraphNode_t nodes[room], from[room], to[room];
    size_t node_count = room, edge_count = room;
    CHECK(cudaGraphGetNodes(graph, nodes, &node_count));
    CHECK(cudaGraphGetEdges(graph, from, to, nullptr, &edge_count));
    std::string types, edges;
    for (size_t i = 0; i < node_count; i++) {
        cudaGraphNodeType type;
        CHECK(cudaGraphNodeGetType(nodes[i], &type));
        types += std::to_string(type) + " ";
    }
    auto index = [&](cudaGraphNode_t node) { return std::find(nodes, nodes + node_count, node) - nodes; };
    std::vector<std::pair<long, long>> pairs;
    for (size_t i = 0; i < edge_count; i++) pairs.emplace_back(index(from[i]), index(to[i]));
    std::sort(pairs.begin(), pairs.end());
    for (auto [source, target] : pairs) edges += std::to_string(source) + ">" + std::to_string(target) + " ";
    printf("{\"result\":{\"nodes\":\"%s\",\"edges\":\"%s\"}}\n", types.c_str(), edges.c_str());
}

int main() {
    const int rounds = 4, bystanders = 1500;
    int *total = ones<int>(1);
    cudaEvent_t fork, join;
    CHECK(cudaEventCreateWithFlags(&fork, cudaEventDisableTiming));
    CHECK(cudaEventCreateWithFlags(&join, cudaEventDisableTiming));
    for (int round = 0; round < rounds; round++) {
        // New streams and a new thread, so that whatever a tracer sets up at first use falls inside the capture.
        cudaStream_t origin, side, other;
        for (cudaStream_t *stream : {&origin, &side, &other}) CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
        CHECK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
        std::thread thread([&] {
            for (int i = 0; i < bystanders; i++) bystander<<<1, 1, 0, other>>>(total);
            CHECK(cudaGetLastError());
        });
        for (int i = 0; i < 5; i++) {
            captured<<<1, 1, 0, origin>>>(total);
            CHECK(cudaEventRecord(fork, origin));
            CHECK(cudaStreamWaitEvent(side, fork));
            captured<<<1, 1, 0, side>>>(total);
            captured<<<1, 1, 0, origin>>>(total);
            CHECK(cudaEventRecord(join, side));
            CHECK(cudaStreamWaitEvent(origin, join));
            // Holds the capture open long enough for a tracer's background thread to wake.
            std::this_thread::sleep_for(std::chrono::milliseconds(40));
        }
        thread.join();
        cudaGraph_t graph;
        cudaGraphExec_t exec;
        CHECK(cudaStreamEndCapture(origin, &graph));
        print_shape(graph);
        CHECK(cudaGraphInstantiate(&exec, graph, 0));
        CHECK(cudaGraphLaunch(exec, origin));
    }
    print_sum(total, 1);
    printf("{\"kernels\":%d}\n", rounds * (bystanders + 15));
}
