/* Asks the processor and the system for vector widths, features and cache sizes. */
#include "cpu/processor.h"

#include "cpu/baseline.h"
#include "cpu/toolchain.h"
#include "os/machine.h"

/* The first core's cache, so that a chip with two kinds of core gives the same kernels on every run. */
static int64_t cache_bytes(int level, int64_t usual) {
    int64_t bytes = processor_cache_bytes(level);
    return bytes > 0 ? bytes : usual;
}

#if defined(__x86_64__)

#include <cpuid.h>

/* Ice Lake's servers, and the later ones, which have AMX. Their last cache takes stores no faster than
 * memory. */
static bool is_recent_xeon(void) {
    enum { AMX_TILE = 1 << 24 };
    unsigned a, b, c, d = 0;
    __get_cpuid_count(7, 0, &a, &b, &c, &d);
    return __builtin_cpu_is("icelake-server") || (__builtin_cpu_is("intel") && (d & AMX_TILE));
}

/* The caches that a result is worth storing in, or 0 where passing them by has not been found to pay. */
static int64_t useful_cache_bytes(const Target *target) {
    if (is_recent_xeon()) return target->threads * target->l2_bytes;
    return __builtin_cpu_is("amd") ? cache_bytes(3, 0) / 2 : 0;
}

static Target vector_unit(void) {
    int bytes = __builtin_cpu_supports("avx512f") ? 64 : __builtin_cpu_supports("avx2") ? 32 : 16;
    return (Target){.vector_bytes = bytes,
                    .vector_registers = bytes == 64 ? 32 : 16,
                    .converts_float16 = baseline_runs_here(baseline_named("v3")),
                    .multiplies_bytes = true,
                    .has_whole_dots = __builtin_cpu_supports("avx512vnni")};
}

Digest digest_processor(Digest before) {
    /* The vendor, the model with the basic features, and the extended features. */
    static const unsigned leaves[][2] = {{0, 0}, {1, 0}, {7, 0}, {7, 1}, {0x80000001, 0}};
    unsigned words[COUNT(leaves)][4] = {{0}};
    FOR(i, COUNT(leaves)) {
        unsigned *word = words[i];
        __get_cpuid_count(leaves[i][0], leaves[i][1], &word[0], &word[1], &word[2], &word[3]);
    }
    words[1][1] = vector_unit().vector_bytes; /* what the system has enabled, in place of the core's number */
    return digest_bytes(before, words, sizeof words);
}

#else

static int64_t useful_cache_bytes(const Target *target) {
    (void)target;
    return 0;
}

#if defined(__aarch64__)
static Target vector_unit(void) { return neon_target; }
#else
static Target vector_unit(void) { return (Target){.vector_bytes = 16, .vector_registers = 32}; }
#endif

Digest digest_processor(Digest before) {
    ProcessorFeatures features = processor_features();
    return digest_bytes(before, &features, sizeof features);
}

#endif

Target cpu_target(int threads) {
    Target target = vector_unit();
    target.threads = threads;
    target.l1_bytes = cache_bytes(1, 32 << 10);
    target.l2_bytes = cache_bytes(2, 512 << 10);
    target.streamed_bytes = useful_cache_bytes(&target);
    return target;
}
