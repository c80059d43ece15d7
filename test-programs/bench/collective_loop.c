// usage: collective_loop CALLS plain|grouped|launch
//
// Prints the nanoseconds that one call takes: a collective, a send in a group of sixteen, or a
// collective with its launch. The first two are on a communicator of one rank, which launches nothing.
#include "program.h"

#include <time.h>

#include "nccl_stand_in.h"

enum { GROUP = 16 };

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv) {
    long calls = atol(argv[1]);
    bool is_grouped = IS(argv[2], "grouped");
    ncclUniqueId id;
    ncclComm_t comm;
    use_device(0);
    CUstream stream = new_stream();
    ENSURE(!ncclGetUniqueId(&id) && !ncclCommInitRank(&comm, IS(argv[2], "launch") ? 2 : 1, id, 0));
    double start = 0;
    for (long call = -100 * GROUP; call < calls; call++) {
        if (call == 0) start = now_ns();
        if (!is_grouped) {
            ncclAllReduce(NULL, NULL, 1024, ncclFloat32, ncclSum, comm, stream);
            continue;
        }
        if (call % GROUP == 0) ncclGroupStart();
        ncclSend(NULL, 1024, ncclFloat32, 0, comm, stream);
        if ((call + 1) % GROUP == 0) ncclGroupEnd();
    }
    printf("%f\n", (now_ns() - start) / calls);
}
