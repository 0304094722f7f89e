/* The handles that cuBLAS's callers need. Its products are stubs that launch one kernel. */
#include <stdlib.h>

#include "runtime.h"

enum { SUCCESS = 0, NOT_INITIALIZED = 1 };

static int create_handle(void **handle) {
    *handle = malloc(1);
    return standin_need_context() ? NOT_INITIALIZED : SUCCESS;
}

static int create_descriptor(void **descriptor) {
    *descriptor = OPAQUE_HANDLE;
    return SUCCESS;
}

int cublasCreate_v2(void **handle) { return create_handle(handle); }
int cublasLtCreate(void **handle) { return create_handle(handle); }
int cublasLtMatmulDescCreate(void **descriptor) { return create_descriptor(descriptor); }
int cublasLtMatrixLayoutCreate(void **descriptor) { return create_descriptor(descriptor); }
int cublasLtMatmulPreferenceCreate(void **descriptor) { return create_descriptor(descriptor); }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
    *found = 1;
    return SUCCESS;
}
