/* Device memory, which is host memory charged to the card. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime.h"

enum { MAX_BLOCKS = 8192, PAGE_BYTES = 4096 };
/* Untouched pages cost nothing, so the card may be larger than the host. */
enum { LAZY = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

typedef struct {
    char *start;
    size_t bytes;
} block;
static block blocks[MAX_BLOCKS];

static block *block_around(const char *address) {
    for (block *each = blocks; each < blocks + MAX_BLOCKS; each++)
        if (address >= each->start && address < each->start + each->bytes) return each;
    return NULL;
}

static block *unused_block(void) {
    for (block *each = blocks; each < blocks + MAX_BLOCKS; each++)
        if (!each->start) return each;
    return NULL;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
    TRY(standin_need_context());
    *address = NULL;
    if (!bytes) return cudaSuccess;
    block *entry = unused_block();
    if (!entry || bytes > standin_free_bytes()) return standin_fail(cudaErrorMemoryAllocation);
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, LAZY, -1, 0);
    if (start == MAP_FAILED) return standin_fail(cudaErrorMemoryAllocation);
    *entry = (block){*address = start, bytes};
    standin_context()->bytes += bytes;
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    TRY(standin_need_context());
    block *entry = block_around(address);
    if (!entry) return address ? standin_fail(cudaErrorInvalidValue) : cudaSuccess;
    /* The range stays reserved, so that a use after the free faults. */
    mmap(entry->start, entry->bytes, PROT_NONE, LAZY | MAP_FIXED, -1, 0);
    standin_context()->bytes -= entry->bytes;
    *entry = (block){0};
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    TRY(standin_need_context());
    *free_bytes = standin_free_bytes();
    *total_bytes = standin_settings()->memory_bytes;
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) {
    if (posix_memalign(address, PAGE_BYTES, bytes)) return standin_fail(cudaErrorMemoryAllocation);
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **address, size_t bytes) { return cudaHostAlloc(address, bytes, 0); }

cudaError_t cudaFreeHost(void *address) {
    free(address);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
    *attributes = (struct cudaPointerAttributes){
        .type = block_around(address) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered};
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    memmove(to, from, bytes);
    return standin_launch();
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    memmove(to, from, bytes);
    return standin_drain();
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    memset(to, value, bytes);
    return standin_launch();
}
