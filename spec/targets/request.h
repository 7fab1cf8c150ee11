/* What the device `target` and its runner share: one stretch of memory at the same address in both, which
 * starts with the current request. A byte on the runner's socket asks for that, and a byte back answers. */
#pragma once

#include <limits.h>
#include <stdint.h>

#define SHARED_START ((void *)0x200000000000)
#define SHARED_BYTES ((size_t)1 << 32)

enum { MEMORY_FILE = 100, SOCKET = 101, MOST_ARGUMENTS = 4096 };

typedef struct RunnerRequest {
    void *function; /* NULL asks for that of `symbol` in `library` */
    char library[PATH_MAX], symbol[64];
    int64_t tasks, scratch_bytes;
    void *buffers[MOST_ARGUMENTS];
    int64_t params[MOST_ARGUMENTS];
} RunnerRequest;
