// usage: rank STEPS [STRAY_RANK STRAY_STEP]
//
// One rank of a training job: four launches a step, the last a collective, then a synchronise. The
// stray rank launches `checkpoint` in place of that step's collective, says so, and waits for ever.
#include "program.h"

static void launch(CUfunction kernel, int rank) {
    MUST(cuLaunchKernel, kernel, 8, 1, 1, 256, 1, 1, 0, NULL, ((void *[]){&rank}), NULL);
}

int main(int argc, char **argv) {
    int rank = atoi(getenv("RANK") ?: getenv("OMPI_COMM_WORLD_RANK"));
    int stray_step = argc > 3 && rank == atoi(argv[2]) ? atoi(argv[3]) : -1;
    use_device(0);
    CUfunction forward = load_kernel("_Z7forwardi", SIZES(4), NULL);
    CUfunction backward = load_kernel("_Z8backwardi", SIZES(4), NULL);
    CUfunction all_reduce = load_kernel("_Z10all_reducei", SIZES(4), NULL);
    for (int step = 1; step <= atoi(argv[1]); step++) {
        launch(forward, rank);
        launch(forward, rank);
        launch(backward, rank);
        if (step == stray_step) {
            launch(load_kernel("_Z10checkpointi", SIZES(4), NULL), rank);
            SAY("strayed\n");
            pause();
        }
        launch(all_reduce, rank);
        MUST(cuCtxSynchronize);
    }
}
