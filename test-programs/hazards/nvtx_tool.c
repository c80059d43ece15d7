// Another profiler's NVTX library. It prints the ranges that it is given.
#include "program.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

static int push(const char *name) { return SAY("tool: push %s\n", name ? name : "nothing"), 70; }
static int pop(void) { return SAY("tool: pop\n"), 71; }
static nvtxRangeId_t start(const char *name) { return SAY("tool: start %s\n", name), 72; }
static void end(nvtxRangeId_t range) { SAY("tool: end %d\n", (int)range); }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    ENSURE(callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size));
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    *table[NVTX_CBID_CORE_RangeStartA] = (NvtxFunctionPointer)start;
    *table[NVTX_CBID_CORE_RangeEnd] = (NvtxFunctionPointer)end;
    return 1;
}

#ifdef LINKED_IN
// How a tool that is linked into the program makes itself known.
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = InitializeInjectionNvtx2;
#endif
