/* libcuda.so.1, as far as TorchScript's fuser and Triton ask.
 *
 * The two APIs number their errors and attributes alike. Parameters that go unread are left off,
 * which the C calling convention allows. */
#include "runtime.h"

enum { FUNCTION_MAX_THREADS = 0, FUNCTION_REGISTERS = 4 };

static int give(int *to, int value) {
    *to = value;
    return cudaSuccess;
}

static int give_handle(void **to) {
    *to = OPAQUE_HANDLE;
    return cudaSuccess;
}

int cuInit(void) { return standin_start_driver(); }
int cuDriverGetVersion(int *version) { return give(version, CUDA_13_0); }
int cuDeviceGetCount(int *count) { return cudaGetDeviceCount(count); }
int cuDeviceGet(int *device) { return give(device, 0); }
int cuDeviceGetAttribute(int *value, int which) { return cudaDeviceGetAttribute(value, which, 0); }

int cuCtxGetDevice(int *device) { return give(device, 0); }
int cuCtxGetCurrent(void **context) { return give_handle(context); }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *flags = 0;
    return give(active, standin_context() != NULL);
}

int cuModuleLoad(void **module) { return give_handle(module); }
int cuModuleLoadData(void **module) { return give_handle(module); }
int cuModuleGetFunction(void **function) { return give_handle(function); }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *n) { return give(n, KERNEL_OCCUPANCY); }
int cuLaunchKernel(void) { return standin_launch(); }
int cuLaunchKernelEx(void) { return standin_launch(); }

int cuFuncGetAttribute(int *value, int which) {
    if (which == FUNCTION_MAX_THREADS) return give(value, THREADS_PER_BLOCK);
    return give(value, which == FUNCTION_REGISTERS ? KERNEL_REGISTERS : 0);
}

/* Triton asks for a pointer's address on the device. */
int cuPointerGetAttribute(uint64_t *value, int which, uint64_t address) {
    *value = address;
    return cudaSuccess;
}

int cuGetErrorString(int error, const char **text) {
    *text = cudaGetErrorString(error);
    return cudaSuccess;
}

/* NVIDIA's own libraries, such as CUPTI, enter through these two. Refused, they give up cleanly. */
int cuGetExportTable(void) { return cudaErrorNotSupported; }

int cuGetProcAddress_v2(const char *name, void **function) {
    *function = NULL;
    return cudaErrorSymbolNotFound;
}
