/* Attaches to NVTX as a profiler does, and prints the ranges that it is shown. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <inttypes.h>
#include <stdio.h>

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

static nvtxDomainHandle_t create_domain(const char *name) {
    printf("%s: ", name);
    return NULL;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range) {
    (void)domain;
    return printf("<%s %" PRIu64, range->message.ascii, range->payload.ullValue);
}

static int pop(nvtxDomainHandle_t domain) {
    (void)domain;
    return printf(">");
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table = NULL;
    unsigned size = 0;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size)) {
        return 0;
    }
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
