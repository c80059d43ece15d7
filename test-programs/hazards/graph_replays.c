// graph_replays NODES REPLAYS: replays one graph many times, with its second node updated once.
#include "graphs.h"

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    CUgraphNode nodes[count];
    use_device(0);
    CUfunction saxpy = load_saxpy();
    CUgraphExec executable = instantiate(chain(saxpy, 1, count, nodes));
    replay(executable);
    MUST(cuGraphExecKernelNodeSetParams, executable, nodes[1], NODE(saxpy, 1000));
    for (int i = 1; i < atoi(argv[2]); i++) replay(executable);
}
