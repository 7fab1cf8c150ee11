/* What the kernel optimizer needs to know of a processor. */
#pragma once

#include <stdint.h>

typedef struct Target {
    int vector_bytes;     /* SSE2 and NEON 16, AVX2 32, AVX-512 64 */
    int vector_registers; /* 16 or 32 */
    int64_t l1_bytes;     /* data cache of one core */
    int64_t l2_bytes;
} Target;
