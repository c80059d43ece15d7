// Launches inside ranges of two NVTX domains that end out of order, one of them through the payload
// extension, as NCCL's do.
#include "program.h"

#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

static void push(nvtxDomainHandle_t domain, const char *name) {
    nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = name;
    nvtxDomainRangePushEx(domain, &event);
}

int main(void) {
    use_device(0);
    CUfunction saxpy = load_saxpy();
    nvtxDomainHandle_t first = nvtxDomainCreateA("first"), second = nvtxDomainCreateW(L"second");
    push(first, "outer");
    push(second, "inner");
    nvtxDomainRangePop(nvtxDomainCreateA("first"));
    launch_saxpy(saxpy, 1, 0, NULL);
    nvtxRangePushPayload(second, NULL, 0);
    nvtxRangePopPayload(second, NULL, 0);
    launch_saxpy(saxpy, 2, 0, NULL);
    nvtxRangePopPayload(second, NULL, 0);
    launch_saxpy(saxpy, 3, 0, NULL);
}
