// graph_newer HOW: captures launches 1 and 2 and replays them, and then uses a recent feature.
//
//   recapture  captures 3 and 4 into the same graph, and replays that
//   graphics   captures 3 and 4 for a graphics API, which never runs them
//   updatable  has the device change the second node's number to 7, and replays again
#define PROC_ADDRESS_VERSION 13050
#include "graphs.h"

int main(int argc, char **argv) {
    CUgraph graph, again;
    use_device(0);
    CUfunction saxpy = load_saxpy();
    CUstream stream = new_stream();
    CUlaunchAttribute updatable = {CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
                                   .value.deviceUpdatableKernelNode = {IS(argv[1], "updatable")}};
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch_saxpy(saxpy, 1, 0, stream);
    CUlaunchConfig config = {3, 1, 1, 256, 1, 1, 0, stream, &updatable, 1};
    MUST(cuLaunchKernelEx, &config, saxpy, SAXPY_ARGS(2, 0), NULL);
    MUST(cuStreamEndCapture, stream, &graph);
    CUgraphExec executable = instantiate(graph);
    MUST(cuGraphUpload, executable, stream);
    MUST(cuGraphLaunch, executable, stream);

    if (IS(argv[1], "recapture")) {
        MUST(cuStreamBeginRecaptureToGraph, stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, NULL, NULL);
        for (int n = 3; n <= 4; n++) launch_saxpy(saxpy, n, 0, stream);
        MUST(cuStreamEndCapture, stream, &again);
        ENSURE(again == graph);
        MUST(cuGraphLaunch, instantiate(graph), stream);
    } else if (IS(argv[1], "graphics")) {
        CUstreamCigParam commands = {STREAM_CIG_DATA_TYPE_D3D12_COMMAND_LIST, &commands};
        MUST(cuStreamBeginCaptureToCig, stream, &(CUstreamCigCaptureParams){&commands});
        for (int n = 3; n <= 4; n++) launch_saxpy(saxpy, n, 0, stream);
        MUST(cuStreamEndCaptureToCig, stream);
    } else {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        __typeof__(&standInUpdateFromDevice) update = dlsym(driver, "standInUpdateFromDevice");
        update(updatable.value.deviceUpdatableKernelNode.devNode, 0, &(int){7}, sizeof(int));
        MUST(cuGraphLaunch, executable, stream);
    }
    MUST(cuStreamSynchronize, stream);
}
