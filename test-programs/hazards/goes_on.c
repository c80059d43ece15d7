// goes_on HOW COUNT: launches 100 kernels on a stream, of which the driver's switches can make one fault or hang. Then
// it does something else COUNT times, says "waiting", and waits for that stream. HOW is:
//   same, other  it launches on that stream, or on another
//   thread       another thread launches on another stream
//   graph        as other, but the 100 are 20 replays of a graph of 5
//   before       it has first made, used and destroyed COUNT streams, and waited for none of them
#include "graphs.h"

static CUcontext context;
static CUfunction saxpy;
static int count;

static void *launch_elsewhere(void *unused) {
    MUST(cuCtxSetCurrent, context);
    CUstream stream = new_stream();
    for (int n = 1; n <= count; n++) launch_saxpy(saxpy, n, 1, stream);
    MUST(cuStreamSynchronize, stream);
    return NULL;
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    count = atoi(argv[2]);
    context = use_device(0);
    saxpy = load_saxpy();
    for (int n = 1; n <= count && IS(how, "before"); n++) {
        CUstream stream = new_stream();
        launch_saxpy(saxpy, n, 2, stream);
        MUST(cuStreamDestroy, stream);
    }
    CUstream stream = new_stream();
    CUgraphExec executable = instantiate(chain(saxpy, 1, 5, NULL));
    if (IS(how, "graph")) for (int n = 1; n <= 20; n++) MUST(cuGraphLaunch, executable, stream);
    else for (int n = 1; n <= 100; n++) launch_saxpy(saxpy, n, 0, stream);

    for (int n = 1; n <= count && IS(how, "same"); n++) launch_saxpy(saxpy, 100 + n, 0, stream);
    if (IS(how, "other") || IS(how, "graph")) launch_elsewhere(NULL);
    if (IS(how, "thread")) pthread_join(spawn(launch_elsewhere, NULL), NULL);
    SAY("waiting\n");
    CALL(cuStreamSynchronize, stream);
}
