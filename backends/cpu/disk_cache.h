/* The kernels that earlier runs compiled, in a folder that processes share without locks.
 *
 * DIGEST.so is a library, named by the digest of its bytes, so that a damaged one is known before it is
 * loaded. KEY.kernel says which library holds that kernel, for each of the last few compilers to build it.
 * Any file may vanish at any time, which costs only a compile. */
#pragma once

#include "base/context.h"
#include "cpu/digest.h"

typedef struct DiskCache {
    Context *ctx;
    const char *folder;  /* NULL when it cannot be used at all */
    const char *problem; /* the first thing that went wrong, if any */
    int64_t limit;       /* in bytes */
} DiskCache;

/* Makes the folder if need be, and checks that it is private. NULL stands for the default one. The cache and
 * the paths that it gives last until the call returns. */
DiskCache disk_cache_open(Context *ctx, const char *folder);

/* Looks up the library that holds a kernel as `compiler` built it; NULL accepts any compiler. */
bool disk_cache_find(DiskCache *cache, Digest kernel, const Digest *compiler, Digest *library);
/* The path of a library that is there and intact, or NULL. */
const char *disk_cache_library(DiskCache *cache, Digest library);

/* Copies in the library at `path`, and returns the copy's path or NULL. */
const char *disk_cache_add_library(DiskCache *cache, const char *path, Digest *library);
void disk_cache_add_kernel(DiskCache *cache, Digest kernel, Digest compiler, Digest library);
