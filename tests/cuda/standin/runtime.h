/* What the parts of the CUDA runtime, and the driver, ask of each other. */
#pragma once
#include <cuda_runtime_api.h>

#include "card.h"

/* A handle that is only ever compared with NULL. */
#define OPAQUE_HANDLE ((void *)8)

#define TRY(call)                  \
    do {                           \
        cudaError_t error_ = call; \
        if (error_) return error_; \
    } while (0)

/* Keeps the error for cudaGetLastError, and returns it. */
cudaError_t standin_fail(cudaError_t error);
cudaError_t standin_start_driver(void);
cudaError_t standin_need_context(void);
/* NULL until this process has one. */
card_context *standin_context(void);

/* Queues one kernel of the card's usual length. */
cudaError_t standin_launch(void);
/* Waits for all queued work. */
cudaError_t standin_drain(void);
