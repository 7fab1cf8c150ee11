/* Turns generated C into functions: through the disk cache where it can, else with the system's compiler. */
#pragma once

#include "codegen/target.h"
#include "runtime/digest.h"
#include "runtime/pool.h"

/* The processor that this process runs on, which is what kernels are compiled for. */
Target cpu_target(int threads);

typedef struct Build {
    /* Defines one function, a KernelFunction, under the name KERNEL, which the toolchain defines. */
    const char *source;
    KernelFunction *function;
    Object *library; /* held until the call returns; retain it to keep `function` loaded */
} Build;

typedef struct Toolchain Toolchain;

/* Follows the context's `cc` and `cache_dir` as they are now, and touches no file until the first build. */
Toolchain *toolchain_new(Context *ctx);
void toolchain_free(Context *ctx, Toolchain *toolchain);
/* Fills in every build; `prelude` heads each file. Where no `cc` is set and none can be found, it warns once
 * and leaves `function` NULL for whatever is not in the cache. Any other trouble without a remedy fails. */
void toolchain_build(Context *ctx, Toolchain *toolchain, const char *prelude, Build *builds, int count);
/* Likewise for kernels that are not worth keeping, and so with no cache. It fails without a compiler. */
void toolchain_build_afresh(Context *ctx, Toolchain *toolchain, const char *prelude, Build *builds,
                            int count);
/* Of the compiler, its options and the processor. */
Digest toolchain_identity(Context *ctx, Toolchain *toolchain);
