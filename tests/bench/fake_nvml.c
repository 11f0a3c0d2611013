/* A libnvidia-ml.so.1 with three GPUs: a healthy one, a full one, and one that fell off the bus.
 * With FAKE_NVML_MISMATCH set it does not start. */
#include <nvml.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GIB (1ULL << 30)

struct nvmlDevice_st {
    const char *address;
    unsigned bus;
    unsigned long long free_bytes;
    unsigned generation;
    unsigned width;
    unsigned processes;
};

static struct nvmlDevice_st devices[] = {{"fffe:1b:00.0", 0x1b, 79 * GIB, 5, 16, 0},
                                         {"fffe:2c:00.0", 0x2c, GIB, 1, 8, 2}};

enum {
    REACHABLE = sizeof devices / sizeof devices[0]
};

nvmlReturn_t nvmlInit_v2(void) {
    return getenv("FAKE_NVML_MISMATCH") ? NVML_ERROR_LIB_RM_VERSION_MISMATCH : NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) {
    return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "version mismatch";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    snprintf(version, length, "999.1");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount) {
    *deviceCount = REACHABLE + 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    if (index >= REACHABLE) {
        return NVML_ERROR_GPU_IS_LOST;
    }
    *device = &devices[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *pciBusId, nvmlDevice_t *device) {
    for (unsigned i = 0; i < REACHABLE; i++) {
        if (strcmp(devices[i].address, pciBusId) == 0) {
            return nvmlDeviceGetHandleByIndex_v2(i, device);
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    snprintf(name, length, "Fake %x", device->bus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    *pci = (nvmlPciInfo_t){.domain = 0xfffe, .bus = device->bus};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    *memory = (nvmlMemory_t){80 * GIB, device->free_bytes, 80 * GIB - device->free_bytes};
    return NVML_SUCCESS;
}

static nvmlReturn_t list_processes(unsigned count, unsigned *capacity, nvmlProcessInfo_t *infos) {
    static const nvmlProcessInfo_t all[] = {
        {.pid = 7000001, .usedGpuMemory = 70 * GIB},
        {.pid = 7000002, .usedGpuMemory = (unsigned long long)NVML_VALUE_NOT_AVAILABLE}};
    nvmlReturn_t result = *capacity < count ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
    if (result == NVML_SUCCESS) {
        memcpy(infos, all, count * sizeof *infos);
    }
    *capacity = count;
    return result;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *infoCount,
                                                     nvmlProcessInfo_t *infos) {
    return list_processes(device->processes, infoCount, infos);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *infoCount,
                                                      nvmlProcessInfo_t *infos) {
    return list_processes(device->processes / 2, infoCount, infos);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *currLinkGen) {
    *currLinkGen = device->generation;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *currLinkWidth) {
    *currLinkWidth = device->width;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned *maxLinkGen) {
    (void)device;
    *maxLinkGen = 5;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned *maxLinkWidth) {
    (void)device;
    *maxLinkWidth = 16;
    return NVML_SUCCESS;
}
