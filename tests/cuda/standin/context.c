/* Starting the driver, this process's context, and the last error. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "runtime.h"

static int started_in_pid;
static card_context *context;
static __thread cudaError_t last_error;

cudaError_t standin_fail(cudaError_t error) { return last_error = error; }
cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

/* cuInit is reported to name its threads, make a memfd and listen on an abstract socket. Doing
 * the same here means that a sandbox which would stop the driver stops the stand-in too. */
static bool use_system_as_the_driver_does(void) {
    char thread_name[64];
    snprintf(thread_name, sizeof thread_name, "/proc/self/task/%d/comm", gettid());
    int file = open(thread_name, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (file < 0 || close(file)) return false;
    file = memfd_create("cuda", MFD_CLOEXEC);
    if (file < 0 || close(file)) return false;

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "cuda-uvmfd-%d", getpid());
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    return listener >= 0 && !bind(listener, (struct sockaddr *)&address, sizeof address) &&
           !listen(listener, SOMAXCONN);
}

cudaError_t standin_start_driver(void) {
    if (started_in_pid == getpid()) return cudaSuccess;
    /* CUDA does not survive a fork. */
    if (started_in_pid) return standin_fail(cudaErrorInitializationError);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible) return standin_fail(cudaErrorNoDevice);
    if (!use_system_as_the_driver_does()) return standin_fail(cudaErrorOperatingSystem);
    started_in_pid = getpid();
    return cudaSuccess;
}

cudaError_t standin_need_context(void) {
    TRY(standin_start_driver());
    if (!context) context = standin_open_context();
    return context ? cudaSuccess : standin_fail(cudaErrorDevicesUnavailable);
}

card_context *standin_context(void) { return context; }

cudaError_t cudaGetDeviceCount(int *count) {
    cudaError_t error = standin_start_driver();
    *count = !error;
    return error;
}

cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return standin_start_driver();
}

cudaError_t cudaSetDevice(int device) {
    return device ? standin_fail(cudaErrorInvalidDevice) : standin_need_context();
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (result)
        *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}
