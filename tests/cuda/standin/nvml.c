/* libnvidia-ml.so.1 for the stand-in's card, as pynvml and torch's allocator use it. */
#include <stdio.h>

#include "card.h"

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7 };
enum { MODE_DEFAULT = 0, MODE_PROHIBITED = 2, MODE_EXCLUSIVE_PROCESS = 3 };
enum { WATTS = 300, THROTTLED_MHZ = 900, MIG_SLOTS = 7 };
/* Above Linux's highest pid, so never one of ours. */
enum { FIRST_FOREIGN_PID = 5000000, FOREIGN_BYTES = 1 << 30 };

typedef struct { const char *uuid, *name; } device;
typedef struct { uint64_t total, free, used; } memory;
typedef struct { unsigned pid; uint64_t bytes; unsigned gpu_instance, compute_instance; } process;

static device board = {"GPU-aaaaaaaa-0000-0000-0000-000000000000", CARD_NAME};
static device instance = {"MIG-dddddddd-0000-0000-0000-000000000000", CARD_NAME " MIG 1g.10gb"};

static int give(unsigned *to, unsigned value) {
    *to = value;
    return OK;
}

static int give_text(char *to, unsigned size, const char *text) {
    snprintf(to, size, "%s", text);
    return OK;
}

int nvmlInit(void) { return OK; }
int nvmlInit_v2(void) { return OK; }
int nvmlInitWithFlags(void) { return OK; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *to, unsigned size) { return give_text(to, size, "580.65.06"); }
int nvmlSystemGetCudaDriverVersion_v2(unsigned *version) { return give(version, CUDA_13_0); }
int nvmlDeviceGetCount_v2(unsigned *count) { return give(count, 1); }
int nvmlDeviceGetUUID(device *d, char *to, unsigned size) { return give_text(to, size, d->uuid); }
int nvmlDeviceGetName(device *d, char *to, unsigned size) { return give_text(to, size, d->name); }
int nvmlDeviceGetMaxMigDeviceCount(device *d, unsigned *count) { return give(count, MIG_SLOTS); }

/* torch refuses a library that lacks these. */
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return UNSUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return UNSUPPORTED; }
int nvmlDeviceGetGpuFabricInfoV(void) { return UNSUPPORTED; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device **d) {
    *d = &board;
    return index ? INVALID : OK;
}

/* torch asks this while it words an out-of-memory error. 2.11 asserts that it works. */
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, device **d) {
    *d = &board;
    return standin_settings()->mig ? NO_PERMISSION : OK;
}

int nvmlDeviceGetMigMode(device *d, unsigned *current, unsigned *pending) {
    *current = *pending = standin_settings()->mig;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device *d, unsigned slot, device **found) {
    *found = &instance;
    return standin_settings()->mig && slot == 0 ? OK : NOT_FOUND;
}

int nvmlDeviceGetComputeMode(device *d, unsigned *mode) {
    if (standin_settings()->prohibited) return give(mode, MODE_PROHIBITED);
    return give(mode, standin_settings()->exclusive ? MODE_EXCLUSIVE_PROCESS : MODE_DEFAULT);
}

static uint64_t throttle_reasons(void) {
    return standin_settings()->throttled_readings ? standin_settings()->throttle_reasons : 0;
}

int nvmlDeviceGetCurrentClocksEventReasons(device *d, uint64_t *reasons) {
    *reasons = throttle_reasons();
    if (standin_settings()->throttled_readings > 0) standin_settings()->throttled_readings--;
    return OK;
}

int nvmlDeviceGetClockInfo(device *d, int clock, unsigned *mhz) {
    return give(mhz, throttle_reasons() ? THROTTLED_MHZ : CLOCK_MHZ);
}

int nvmlDeviceGetMaxClockInfo(device *d, int clock, unsigned *mhz) { return give(mhz, CLOCK_MHZ); }

int nvmlDeviceGetTotalEnergyConsumption(device *d, uint64_t *millijoules) {
    *millijoules = standin_now_ns() / 1000 * WATTS / 1000;
    return OK;
}

int nvmlDeviceGetMemoryInfo(device *d, memory *info) {
    uint64_t total = standin_settings()->memory_bytes, left = standin_free_bytes();
    *info = (memory){total, left, total - left};
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device *d, unsigned *count, process *list) {
    card_context live[MAX_CONTEXTS];
    unsigned room = *count, ours = standin_live_contexts(live);
    *count = ours + standin_settings()->other_processes;
    if (*count > room) return TOO_SMALL;
    for (unsigned i = 0; i < *count; i++)
        list[i] = i < ours ? (process){live[i].pid, live[i].bytes}
                           : (process){FIRST_FOREIGN_PID + i - ours, FOREIGN_BYTES};
    return OK;
}

/* The first version, whose entries are shorter. torch only adds them to an error's text. */
int nvmlDeviceGetComputeRunningProcesses(device *d, unsigned *count) { return give(count, 0); }
