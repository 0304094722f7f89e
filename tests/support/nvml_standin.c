/* A libnvidia-ml.so.1 with three cards, for the real pynvml to load.
 *
 *   0  supports everything
 *   1  supports no reading, and knows throttling only by the call's former name
 *   2  is in MIG mode, with instances in slots 0 and 2
 *
 * Card 0 runs another process for as long as the file $STANDIN_NVML_BUSY exists.
 * With $STANDIN_NVML_OLD_DRIVER set, the driver is 550.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7 };

typedef struct { const char *uuid, *name; uint64_t gib; } device;
typedef struct { uint64_t total, free, used; } memory;
typedef struct { unsigned pid; uint64_t used; unsigned gpu_instance, compute_instance; } process;

static device devices[] = {
    {"GPU-aaaaaaaa-0000-0000-0000-000000000000", "NVIDIA H100 80GB HBM3", 80},
    {"GPU-bbbbbbbb-0000-0000-0000-000000000000", "NVIDIA GeForce GTX 1080", 8},
    {"GPU-cccccccc-0000-0000-0000-000000000000", "NVIDIA A100-SXM4-40GB", 40},
    {"MIG-dddddddd-0000-0000-0000-000000000000", "NVIDIA A100-SXM4-40GB MIG 3g.20gb", 20},
    {"MIG-eeeeeeee-0000-0000-0000-000000000000", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", 5},
};
static device *const full = &devices[0], *const bare = &devices[1], *const split = &devices[2];
static uint64_t millijoules = 1000000;

static int has_sensors(device *d) { return d == full || d == split; }
static int copy(char *to, unsigned size, const char *text) { snprintf(to, size, "%s", text); return OK; }

int nvmlInitWithFlags(unsigned flags) { return OK; }
static int is_old(void) { return getenv("STANDIN_NVML_OLD_DRIVER") != NULL; }
int nvmlSystemGetDriverVersion(char *to, unsigned size) { return copy(to, size, is_old() ? "550.54.15" : "580.65.06"); }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = is_old() ? 12040 : 13000; return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return OK; }
int nvmlDeviceGetUUID(device *d, char *to, unsigned size) { return copy(to, size, d->uuid); }
int nvmlDeviceGetName(device *d, char *to, unsigned size) { return copy(to, size, d->name); }
int nvmlDeviceGetMaxMigDeviceCount(device *d, unsigned *count) { *count = 7; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device **d) {
    if (index > 2) return INVALID;
    *d = &devices[index];
    return OK;
}

int nvmlDeviceGetCudaComputeCapability(device *d, int *major, int *minor) {
    *major = d == full ? 9 : d == bare ? 6 : 8;
    *minor = d == bare;
    return OK;
}

int nvmlDeviceGetMigMode(device *d, unsigned *current, unsigned *pending) {
    if (d == bare) return UNSUPPORTED;
    *current = *pending = d == split;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device *d, unsigned slot, device **instance) {
    if (slot != 0 && slot != 2) return NOT_FOUND;
    *instance = &devices[3 + slot / 2];
    return OK;
}

int nvmlDeviceGetClockInfo(device *d, int type, unsigned *mhz) {
    if (!has_sensors(d)) return UNSUPPORTED;
    *mhz = type != 1 ? 1 : d == full ? 1980 : 1410; /* 1 is the SM clock. */
    return OK;
}

int nvmlDeviceGetTotalEnergyConsumption(device *d, uint64_t *total) {
    if (!has_sensors(d)) return UNSUPPORTED;
    *total = millijoules += 2500;
    return OK;
}

int nvmlDeviceGetCurrentClocksEventReasons(device *d, uint64_t *mask) {
    if (!has_sensors(d)) return UNSUPPORTED;
    *mask = d == full ? 0x1 | 0x4 | 0x40 : 0x1;
    return OK;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(device *d, uint64_t *mask) {
    *mask = 0x20;
    return d == bare ? OK : UNSUPPORTED;
}

int nvmlDeviceGetMemoryInfo(device *d, memory *m) {
    if (d == bare) return UNSUPPORTED;
    *m = (memory){d->gib << 30, (d->gib - 1) << 30, 1 << 30};
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device *d, unsigned *count, process *list) {
    const char *flag = getenv("STANDIN_NVML_BUSY");
    if (d == bare) return UNSUPPORTED;
    *count = d == full && flag && access(flag, F_OK) == 0;
    if (*count == 0) return OK;
    if (list == NULL) return TOO_SMALL;
    *list = (process){4242, 3ULL << 30, 0, 0};
    return OK;
}
