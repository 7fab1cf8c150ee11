/* What earlier runs compiled, for any back end, in a folder that processes share without locks.
 *
 * A binary is a shared library or a driver's program. It is named by the digest of its bytes, so that a
 * damaged one is known before it is used. A kernel's entry, named by its key, says which binary holds it, for
 * each of the last few compilers to build it. Any file may vanish at any time, which costs only a compile or
 * a search. */
#pragma once

#include "runtime/digest.h"
#include "runtime/storage.h"

#define BINARY_SUFFIX ".luagrad-binary"
#define KERNEL_SUFFIX ".luagrad-kernel"
#define WINNER_SUFFIX ".luagrad-winner"

typedef struct DiskCache {
    Context *ctx;
    const char *folder;  /* NULL when it cannot be used at all */
    const char *problem; /* the first thing that went wrong, if any */
    int64_t limit;       /* in bytes */
} DiskCache;

/* Makes the folder if need be, and checks that it is private. NULL stands for the default one. The cache, and
 * the paths and bytes that it gives, last until the call returns. */
DiskCache disk_cache_open(Context *ctx, const char *folder);

/* Looks up the binary that holds a kernel as `compiler` built it; NULL accepts any compiler. A key has to
 * cover the source, the options and the device. */
bool disk_cache_find(DiskCache *cache, Digest kernel, const Digest *compiler, Digest *binary);
/* Its `at` is NULL unless the binary is there and intact. */
Bytes disk_cache_binary(DiskCache *cache, Digest binary);
const char *disk_cache_path(DiskCache *cache, Digest binary);

bool disk_cache_add_binary(DiskCache *cache, Bytes bytes, Digest *binary);
void disk_cache_add_kernel(DiskCache *cache, Digest kernel, Digest compiler, Digest binary);

/* What a search found, which is `size` bytes. False unless it is there and intact. */
bool disk_cache_winner(DiskCache *cache, Digest key, void *winner, size_t size);
void disk_cache_add_winner(DiskCache *cache, Digest key, const void *winner, size_t size);

typedef struct CachedFile {
    const char *name, *path;
    int64_t bytes, used;
} CachedFile;

typedef LIST(CachedFile) CachedFiles;

/* `folder`, or else the default one, or NULL if there is none. */
const char *disk_cache_folder(Context *ctx, const char *folder);
/* Those that luagrad wrote, the last used first. */
CachedFiles disk_cache_files(Context *ctx, const char *folder);
