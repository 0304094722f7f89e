/* The one card that every process on the stand-in shares. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define CARD_NAME "Stand-in H100"

enum {
    CUDA_13_0 = 13000,
    CLOCK_MHZ = 1500,
    MAX_CONTEXTS = 64,
    /* Compute capability 9.0, with the sizes of an H100. */
    CAPABILITY_MAJOR = 9,
    MULTIPROCESSORS = 132,
    WARP_SIZE = 32,
    THREADS_PER_BLOCK = 1024,
    THREADS_PER_MULTIPROCESSOR = 2048,
    BLOCKS_PER_MULTIPROCESSOR = 32,
    REGISTERS = 65536,
    SHARED_BYTES_PER_BLOCK = 48 << 10,
    SHARED_BYTES_PER_MULTIPROCESSOR = 227 << 10,
    /* What every kernel claims of itself. */
    KERNEL_REGISTERS = 32,
    KERNEL_OCCUPANCY = 2,
};

/* card.py mirrors these two structs. */
typedef struct {
    int64_t memory_bytes;
    int64_t kernel_ns;
    int64_t exclusive;
    int64_t prohibited;
    int64_t mig;
    int64_t other_processes;
    int64_t throttle_reasons;
    int64_t throttled_readings; /* How many are left. Negative for no end. */
} card_settings;

typedef struct {
    int64_t contexts;
    int64_t most_contexts;
    int64_t captures;
} card_counts;

typedef struct {
    int pid;
    uint64_t bytes;
} card_context;

card_settings *standin_settings(void);
card_counts *standin_counts(void);

/* NULL when the card takes no further context. */
card_context *standin_open_context(void);
/* Fills `live`, which holds MAX_CONTEXTS, and returns how many there are. */
int standin_live_contexts(card_context *live);
uint64_t standin_free_bytes(void);
int64_t standin_now_ns(void);
