// graph_rewrites NODES ROUNDS REPLAYS: in each round, gives every node of a graph new arguments,
// and has another thread replay it. Then it replays it REPLAYS times more.
#include "graphs.h"

static CUcontext context;

static void *replay_elsewhere(void *executable) {
    MUST(cuCtxSetCurrent, context);
    replay(executable);
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    CUgraphNode nodes[count];
    context = use_device(0);
    CUfunction saxpy = load_saxpy();
    CUgraphExec executable = instantiate(chain(saxpy, 1, count, nodes));
    replay(executable);
    for (int round = 1; round <= atoi(argv[2]); round++) {
        for (int i = 0; i < count; i++)
            MUST(cuGraphExecKernelNodeSetParams, executable, nodes[i], NODE(saxpy, round * count + i + 1));
        pthread_join(spawn(replay_elsewhere, executable), NULL);
    }
    for (int i = 0; i < atoi(argv[3]); i++) replay(executable);
}
