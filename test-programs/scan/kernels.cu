// Answer: `grow` overflows, and `normalize` makes NaN of that, in the last of three rounds. With `fixed` after
// the argument, nothing does. The argument says how the kernels are launched; in a graph, it is an update of
// that kind which brings the fault. It prints its result, and how many nodes its graph has.
#include <cstring>

#include "../cuda/witness.cuh"

constexpr int N = 100'003, BLOCK = 256, GRID = (N + BLOCK - 1) / BLOCK;

__global__ void grow(const float *x, float *y, float rate) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) y[i] = expf(x[i] * rate);
}

__global__ void normalize(const float *y, double *z) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) z[i] = y[i] / (y[i] + 1);
}

__global__ void mark(int *rounds) { ++*rounds; }

float *x, *y, *other_y;
double *z;
int *rounds;
cudaStream_t streams[2];

static void launch(cudaStream_t stream, float *middle, float rate) {
    grow<<<GRID, BLOCK, 0, stream>>>(x, middle, rate);  // source
    normalize<<<GRID, BLOCK, 0, stream>>>(middle, z);  // cause
}

static cudaGraph_t captured(float *middle, float rate) {
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
    CHECK(cudaMemsetAsync(z, 0, 8, streams[0]));
    launch(streams[0], middle, rate);
    CHECK(cudaStreamEndCapture(streams[0], &graph));
    return graph;
}

static cudaKernelNodeParams node_of(void *kernel, int grid, int block, void **arguments) {
    return {kernel, dim3(grid), dim3(block), 0, arguments, nullptr};
}

int main(int argc, char **argv) {
    const auto is = [&](const char *way) { return !strcmp(argv[1], way); };
    float calm = 0.5f, wild = argc > 2 ? 0.75f : 10, *middle;
    std::vector<float> input(N);
    for (int i = 0; i < N; i++) input[i] = i % 10;
    for (float **each : {&x, &y, &other_y}) CHECK(cudaMalloc(each, N * sizeof(float)));
    CHECK(cudaMallocManaged(&z, N * sizeof(double)));
    CHECK(cudaMalloc(&rounds, sizeof(int)));
    CHECK(cudaMemset(rounds, 0, sizeof(int)));
    CHECK(cudaMemcpy(x, input.data(), N * sizeof(float), cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());
    for (cudaStream_t &stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    cudaGraph_t graph;
    cudaGraphNode_t first, second, beside;
    float rate = is("enabled") ? wild : calm;
    void *growing[] = {&x, &(middle = y), &rate}, *normalizing[] = {&middle, &z}, *marking[] = {&rounds};
    auto grower = node_of((void *)grow, GRID, BLOCK, growing), marker = node_of((void *)mark, 1, 1, marking);
    auto normalizer = node_of((void *)normalize, GRID, BLOCK, normalizing);
    if (is("captured")) graph = captured(y, calm);
    else CHECK(cudaGraphCreate(&graph, 0));
    if (is("built") || is("enabled") || is("child")) CHECK(cudaGraphAddKernelNode(&beside, graph, nullptr, 0, &marker));
    if (is("child")) CHECK(cudaGraphAddChildGraphNode(&first, graph, &beside, 1, captured(y, calm)));
    if (is("built") || is("enabled")) {
        CHECK(cudaGraphAddKernelNode(&first, graph, nullptr, 0, &grower));
        cudaGraphNode_t both[] = {first, beside};
        CHECK(cudaGraphAddKernelNode(&second, graph, both, 2, &normalizer));
    }
    cudaGraphExec_t exec;
    CHECK(cudaGraphInstantiate(&exec, graph));
    if (is("enabled")) CHECK(cudaMemset(y, 0, N * sizeof(float)) || cudaDeviceSynchronize());

    for (int round = 0; round < 3; round++) {
        const bool is_last = round == 2;
        cudaGraphExecUpdateResultInfo outcome;
        if (is("enabled")) CHECK(cudaGraphNodeSetEnabled(exec, first, is_last));
        if (is_last && is("captured")) CHECK(cudaGraphExecUpdate(exec, captured(other_y, wild), &outcome));
        if (is_last && is("child")) CHECK(cudaGraphExecChildGraphNodeSetParams(exec, first, captured(other_y, wild)));
        if (is_last && is("built")) {
            middle = other_y, rate = wild;
            CHECK(cudaGraphExecKernelNodeSetParams(exec, first, &grower));
            CHECK(cudaGraphExecKernelNodeSetParams(exec, second, &normalizer));
        }
        if (is("direct")) launch(streams[0], y, is_last ? wild : calm);
        else CHECK(cudaGraphLaunch(exec, streams[round % 2]));
    }
    CHECK(cudaDeviceSynchronize());
    size_t nodes, edges, nan = 0;
    CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    CHECK(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges));
    double sum = 0;
    for (int i = 0; i < N; i++) {
        if (z[i] != z[i]) nan++;
        else sum += z[i];
    }
    printf("{\"result\":\"%a\",\"nan\":%zu,\"nodes\":%zu,\"edges\":%zu}\n", sum, nan, nodes, edges);
    CHECK(cudaGraphExecDestroy(exec));
    CHECK(cudaDeviceReset());
}
