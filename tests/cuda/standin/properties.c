/* What the card and its kernels say of themselves. */
#include <limits.h>
#include <string.h>

#include "runtime.h"

enum { MAX_GRID_Y_AND_Z = 65535, MAX_BLOCK_Z = 64, L2_BYTES = 50 << 20, BUS_BITS = 5120 };

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDA_13_0;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    if (device) return standin_fail(cudaErrorInvalidDevice);
    *properties = (struct cudaDeviceProp){
        .name = CARD_NAME,
        .major = CAPABILITY_MAJOR,
        .totalGlobalMem = standin_settings()->memory_bytes,
        .multiProcessorCount = MULTIPROCESSORS,
        .warpSize = WARP_SIZE,
        .l2CacheSize = L2_BYTES,
        .memoryBusWidth = BUS_BITS,
        .maxThreadsPerBlock = THREADS_PER_BLOCK,
        .maxThreadsDim = {THREADS_PER_BLOCK, THREADS_PER_BLOCK, MAX_BLOCK_Z},
        .maxGridSize = {INT_MAX, MAX_GRID_Y_AND_Z, MAX_GRID_Y_AND_Z},
        .maxBlocksPerMultiProcessor = BLOCKS_PER_MULTIPROCESSOR,
        .maxThreadsPerMultiProcessor = THREADS_PER_MULTIPROCESSOR,
        .regsPerBlock = REGISTERS,
        .regsPerMultiprocessor = REGISTERS,
        .sharedMemPerBlock = SHARED_BYTES_PER_BLOCK,
        .sharedMemPerBlockOptin = SHARED_BYTES_PER_MULTIPROCESSOR,
        .sharedMemPerMultiprocessor = SHARED_BYTES_PER_MULTIPROCESSOR,
    };
    /* The first group of the UUID that nvml.c gives. The others are zero. */
    memset(properties->uuid.bytes, standin_settings()->mig ? 0xdd : 0xaa, 4);
    return standin_start_driver();
}

static int attribute(enum cudaDeviceAttr which) {
    switch (which) {
        case cudaDevAttrComputeCapabilityMajor: return CAPABILITY_MAJOR;
        case cudaDevAttrMultiProcessorCount: return MULTIPROCESSORS;
        case cudaDevAttrWarpSize: return WARP_SIZE;
        case cudaDevAttrClockRate:
        case cudaDevAttrMemoryClockRate: return CLOCK_MHZ * 1000;
        case cudaDevAttrGlobalMemoryBusWidth: return BUS_BITS;
        case cudaDevAttrL2CacheSize: return L2_BYTES;
        case cudaDevAttrMaxThreadsPerBlock: return THREADS_PER_BLOCK;
        case cudaDevAttrMaxThreadsPerMultiProcessor: return THREADS_PER_MULTIPROCESSOR;
        case cudaDevAttrMaxGridDimX: return INT_MAX;
        case cudaDevAttrMaxGridDimY:
        case cudaDevAttrMaxGridDimZ: return MAX_GRID_Y_AND_Z;
        case cudaDevAttrMaxRegistersPerBlock:
        case cudaDevAttrMaxRegistersPerMultiprocessor: return REGISTERS;
        case cudaDevAttrMaxSharedMemoryPerBlock: return SHARED_BYTES_PER_BLOCK;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin:
        case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return SHARED_BYTES_PER_MULTIPROCESSOR;
        default: return 0;
    }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int device) {
    *value = attribute(which);
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    *attributes = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = THREADS_PER_BLOCK,
        .numRegs = KERNEL_REGISTERS,
        .ptxVersion = CAPABILITY_MAJOR * 10,
        .binaryVersion = CAPABILITY_MAJOR * 10,
    };
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *kernel,
                                                          int threads, size_t shared) {
    *blocks = KERNEL_OCCUPANCY;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
                                                                   int threads, size_t shared,
                                                                   unsigned flags) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared);
}
