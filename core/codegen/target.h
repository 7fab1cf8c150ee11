/* What the kernel optimizer needs to know of a processor. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Target {
    int vector_bytes; /* SSE2 and NEON 16, AVX2 32, AVX-512 64; on a GPU 16 or 32, for floats of 4 bytes */
    int vector_registers; /* 16 or 32; on a GPU, as many as one thread should use */
    int64_t l1_bytes;     /* data cache of one core */
    int64_t l2_bytes;
    int64_t streamed_bytes; /* a result of this size is better stored past the caches; 0 if none is */
    int threads;            /* that share a kernel, or 0 if that is unknown. It never changes a result. */
    bool converts_float16;  /* to and from float32, in one instruction */
    bool multiplies_bytes;  /* its dialect can sum their products within a lane */
    bool has_whole_dots;    /* and one instruction adds four of those, of any size, to an int32 */

    /* A GPU, or anything that is programmed as one */
    int group_threads; /* the most in one group, a power of two; 0 on a CPU */
    int lockstep; /* so many neighbours run as one, and want neighbouring memory; 1 where a CPU runs them in
                     turn */
    int units;    /* each runs whole groups */
    int64_t local_bytes;   /* the most scratch memory that a group shares */
    int64_t busy_threads;  /* so many keep the whole device busy */
    bool has_tensor_cores; /* NVIDIA's, from sm_80 on, which need 4 lanes and a lockstep of 32 */
} Target;
