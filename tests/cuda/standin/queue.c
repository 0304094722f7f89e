/* Launches, events and graph captures. A kernel computes nothing: it only keeps the card busy.
 * All of a process's streams are one queue. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime.h"

/* A sleep may overrun by about this much, so the end of a wait is spun. */
enum { SPUN_NS = 300000 };

struct CUevent_st { int64_t done_at_ns; };
struct CUgraph_st { int64_t length_ns; };
struct CUgraphExec_st { int64_t length_ns; };

static int64_t busy_until_ns;
static struct {
    enum cudaStreamCaptureStatus status;
    cudaStream_t stream;
    cudaGraph_t graph;
    unsigned long long id;
} capture;
static __thread enum cudaStreamCaptureMode capture_mode;
/* The kernel behind torch.cuda._sleep, whose one argument is a number of cycles. */
static const void *spin_kernel;

static int64_t queue_end_ns(void) {
    int64_t now = standin_now_ns();
    return busy_until_ns > now ? busy_until_ns : now;
}

static cudaError_t enqueue(int64_t length_ns) {
    TRY(standin_need_context());
    if (capture.status)
        capture.graph->length_ns += length_ns;
    else
        busy_until_ns = queue_end_ns() + length_ns;
    return cudaSuccess;
}

static cudaError_t wait_until(int64_t time_ns) {
    TRY(standin_need_context());
    if (capture.status) {
        capture.status = cudaStreamCaptureStatusInvalidated;
        return standin_fail(cudaErrorStreamCaptureUnsupported);
    }
    for (int64_t left; (left = time_ns - standin_now_ns()) > 0;)
        if (left > SPUN_NS) usleep((left - SPUN_NS) / 1000);
    return cudaSuccess;
}

static cudaError_t query(int64_t time_ns) {
    return standin_now_ns() >= time_ns ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t standin_launch(void) { return enqueue(standin_settings()->kernel_ns); }
cudaError_t standin_drain(void) { return wait_until(busy_until_ns); }

/* Kernels. nvcc's generated code calls the functions that start with two underscores. */

void **__cudaRegisterFatBinary(void *binary) {
    static void *handle;
    return &handle;
}

void __cudaRegisterFunction(void **binary, const void *kernel, const char *name) {
    if (strstr(name, "2at4cuda") && strstr(name, "11spin_kernelE")) spin_kernel = kernel;
}

cudaError_t __cudaGetKernel(const void **handle, const void *kernel) {
    *handle = kernel;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
    if (kernel != spin_kernel) return standin_launch();
    return enqueue(*(int64_t *)arguments[0] * 1000 / CLOCK_MHZ);
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

/* Streams. */

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    *stream = malloc(1);
    return standin_need_context();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) { return standin_drain(); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return query(busy_until_ns); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    bool beside_capture = capture.status && stream != capture.stream;
    if (beside_capture && capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
    return standin_drain();
}

/* Events. */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    *event = calloc(1, sizeof **event);
    return standin_need_context();
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    event->done_at_ns = queue_end_ns();
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return query(event->done_at_ns); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_until(event->done_at_ns); }

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    TRY(cudaEventQuery(start));
    TRY(cudaEventQuery(end));
    *milliseconds = (end->done_at_ns - start->done_at_ns) / 1e6;
    return cudaSuccess;
}

/* Graphs. A replay takes as long as its kernels, and leaves the values that the capture made. */

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    enum cudaStreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = stream == capture.stream ? capture.status : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *dependency_count) {
    if (id) *id = capture.id;
    if (graph) *graph = capture.graph;
    if (dependency_count) *dependency_count = 0;
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    if (!stream) return standin_fail(cudaErrorStreamCaptureUnsupported);
    capture.status = cudaStreamCaptureStatusActive;
    capture.stream = stream;
    capture.graph = calloc(1, sizeof *capture.graph);
    capture.id++;
    __sync_fetch_and_add(&standin_counts()->captures, 1);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    bool spoiled = capture.status == cudaStreamCaptureStatusInvalidated;
    capture.status = cudaStreamCaptureStatusNone;
    *graph = spoiled ? NULL : capture.graph;
    return spoiled ? standin_fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    *count = 1; /* torch only asks in order to warn of an empty graph. */
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *replay, cudaGraph_t graph,
                                 unsigned long long flags) {
    *replay = malloc(sizeof **replay);
    (*replay)->length_ns = graph->length_ns;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *replay, cudaGraph_t graph,
                                          unsigned long long flags) {
    return cudaGraphInstantiate(replay, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t stream) {
    return enqueue(replay->length_ns);
}
