/* libcudnn.so.9, as far as ONNX Runtime needs it to start. No convolution runs through it. */
#include <cudnn_version.h>
#include <library_types.h>
#include <stddef.h>

#include "runtime.h"

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return CUDA_13_0; }
const char *cudnnGetErrorString(int status) { return "the stand-in has no cuDNN"; }
int cudnnSetStream(void *handle, cudaStream_t stream) { return 0; }
int cudnnDestroy(void *handle) { return 0; }

int cudnnCreate(void **handle) {
    *handle = OPAQUE_HANDLE;
    return 0;
}

/* torch refuses a version other than the one that it was built with. */
int cudnnGetProperty(libraryPropertyType part, int *value) {
    *value = part == MAJOR_VERSION   ? CUDNN_MAJOR
             : part == MINOR_VERSION ? CUDNN_MINOR
                                     : CUDNN_PATCHLEVEL;
    return 0;
}
