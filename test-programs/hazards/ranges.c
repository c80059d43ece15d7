// Launches inside NVTX ranges of each kind, and prints the depths that NVTX returns if asked to.
#include "program.h"

#include <nvtx3/nvToolsExt.h>

int main(int argc, char **argv) {
    nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    int depths[4];
    use_device(0);
    CUfunction saxpy = load_saxpy();
    launch_saxpy(saxpy, 1, 0, NULL);
    depths[0] = nvtxRangePushA("step");
    launch_saxpy(saxpy, 2, 0, NULL);
    depths[1] = nvtxRangePushW(L"wide \u00e9");
    launch_saxpy(saxpy, 3, 0, NULL);
    depths[2] = nvtxRangePop();
    depths[3] = nvtxRangePop();
    launch_saxpy(saxpy, 4, 0, NULL);

    nvtxRangeId_t whole = nvtxRangeStartA("process-wide");
    launch_saxpy(saxpy, 5, 0, NULL);
    nvtxRangeEnd(whole);

    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    nvtxDomainRangePushEx(domain, &event);
    launch_saxpy(saxpy, 6, 0, NULL);
    nvtxDomainRangePop(domain);

    // A pop too many, and a push with no name.
    nvtxRangePop();
    nvtxRangePushA(NULL);
    nvtxRangePop();
    launch_saxpy(saxpy, 7, 0, NULL);
    if (argc > 1) SAY("%d %d %d %d\n", depths[0], depths[1], depths[2], depths[3]);
}
