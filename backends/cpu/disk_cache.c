/* The disk cache. A file's modification time is when it was last used, and eviction goes by that. */
#include "cpu/disk_cache.h"

#include "cpu/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DEFAULT_LIMIT = 256 << 20, COMPILERS_KEPT = 4, SCANS_PER_LIMIT = 64 };

#define LIBRARY_SUFFIX ".so"
#define KERNEL_SUFFIX ".kernel"

static void note_problem(DiskCache *cache, const char *folder, const char *cause) {
    if (!cache->problem) cache->problem = arena_format(&cache->ctx->scratch, "%s: %s", folder, cause);
}

static const char *path_of(DiskCache *cache, Digest digest, const char *suffix) {
    return arena_format(&cache->ctx->scratch, "%s/%s%s", cache->folder, digest_name(digest).at, suffix);
}

static void mark_used(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }

/* The folder */

static const char *default_folder(Arena *arena) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (caches && caches[0] == '/') return arena_format(arena, "%s/luagrad", caches);
    return home && home[0] ? arena_format(arena, "%s/.cache/luagrad", home) : NULL;
}

/* Whoever can write to the folder can run code in this process. */
static const char *why_unusable(const char *folder) {
    struct stat status;
    if (!folder_make(folder) || stat(folder, &status) != 0) return strerror(errno);
    if (!S_ISDIR(status.st_mode)) return strerror(ENOTDIR);
    if (status.st_uid != geteuid()) return "it belongs to another user";
    return status.st_mode & (S_IWGRP | S_IWOTH) ? "other users can write to it" : NULL;
}

DiskCache disk_cache_open(Context *ctx, const char *folder) {
    DiskCache cache = {.ctx = ctx, .limit = DEFAULT_LIMIT};
    if (!folder) folder = default_folder(&ctx->scratch);
    const char *cause = folder ? why_unusable(folder) : "neither XDG_CACHE_HOME nor HOME is set";
    if (cause)
        note_problem(&cache, folder ? folder : "no folder", cause);
    else
        cache.folder = folder;
    return cache;
}

/* Eviction */

typedef struct CachedFile {
    const char *name;
    int64_t bytes;
    double used;
} CachedFile;

typedef LIST(CachedFile) CachedFiles;

typedef struct Listing {
    Object object;
    DIR *folder;
} Listing;

static void close_listing(Context *ctx, Object *object) {
    (void)ctx;
    Listing *listing = (Listing *)object;
    if (listing->folder) closedir(listing->folder);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* Entries and their abandoned drafts. The user may keep other things in the same folder. */
static bool is_ours(const char *name) {
    if (strspn(name, "0123456789abcdef") != DIGEST_DIGITS) return false;
    return starts_with(name + DIGEST_DIGITS, LIBRARY_SUFFIX) ||
           starts_with(name + DIGEST_DIGITS, KERNEL_SUFFIX);
}

static CachedFiles list_files(Arena *arena, DIR *folder) {
    CachedFiles files = {0};
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (!is_ours(entry->d_name) || fstatat(dirfd(folder), entry->d_name, &status, 0) != 0) continue;
        CachedFile file = {.name = arena_format(arena, "%s", entry->d_name),
                           .bytes = max64(status.st_size, status.st_blocks * 512),
                           .used = (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec * 1e-9};
        PUSH(arena, files, file);
    }
    return files;
}

static int newest_first(const void *a, const void *b) {
    double first = ((const CachedFile *)a)->used, second = ((const CachedFile *)b)->used;
    return (first < second) - (first > second);
}

static void evict_beyond(DiskCache *cache, int64_t room) {
    Context *ctx = cache->ctx;
    int held = ctx->held.count;
    Listing *listing = object_new(ctx, sizeof *listing, close_listing);
    listing->folder = opendir(cache->folder);
    CachedFiles files = listing->folder ? list_files(&ctx->scratch, listing->folder) : (CachedFiles){0};
    if (files.at) qsort(files.at, files.count, sizeof *files.at, newest_first);
    EACH(file, files) {
        room -= file->bytes;
        if (room < 0) unlinkat(dirfd(listing->folder), file->name, 0);
    }
    unhold(ctx, held);
}

/* Scanning a full cache takes about as long as a compile. So a library's digest draws lots for a scan, with a
 * chance in proportion to its size, and a scan leaves room for what is likely to come before the next. */
static void make_room(DiskCache *cache, Digest library, int64_t bytes) {
    int64_t between_scans = cache->limit / SCANS_PER_LIMIT;
    if ((int64_t)(library.low % between_scans) < bytes) evict_beyond(cache, cache->limit / 8 * 7 - bytes);
}

/* Libraries */

const char *disk_cache_library(DiskCache *cache, Digest library) {
    const char *path = path_of(cache, library, LIBRARY_SUFFIX);
    Digest actual;
    if (!file_digest(path, &actual) || !digest_equal(actual, library)) return NULL;
    mark_used(path);
    return path;
}

const char *disk_cache_add_library(DiskCache *cache, const char *path, Digest *library) {
    struct stat status;
    if (!cache->folder || stat(path, &status) != 0 || !file_digest(path, library)) return NULL;
    make_room(cache, *library, status.st_size);
    const char *copy = path_of(cache, *library, LIBRARY_SUFFIX);
    if (file_replace_with_copy(copy, path)) return copy;
    note_problem(cache, cache->folder, strerror(errno));
    return NULL;
}

/* Kernels. An entry needs no checksum: a damaged one leads to no library, or to one without the kernel. */

typedef struct Record {
    Digest compiler, library;
} Record;

/* Returns how many there are. The newest comes first. */
static int read_records(const char *path, Record records[COMPILERS_KEPT]) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    ssize_t size = read(file, records, COMPILERS_KEPT * sizeof *records);
    close(file);
    return size > 0 ? (int)(size / sizeof *records) : 0;
}

bool disk_cache_find(DiskCache *cache, Digest kernel, const Digest *compiler, Digest *library) {
    if (!cache->folder) return false;
    const char *path = path_of(cache, kernel, KERNEL_SUFFIX);
    Record records[COMPILERS_KEPT];
    int count = read_records(path, records);
    FOR(i, count) {
        if (compiler && !digest_equal(records[i].compiler, *compiler)) continue;
        mark_used(path);
        *library = records[i].library;
        return true;
    }
    return false;
}

void disk_cache_add_kernel(DiskCache *cache, Digest kernel, Digest compiler, Digest library) {
    const char *path = path_of(cache, kernel, KERNEL_SUFFIX);
    Record old[COMPILERS_KEPT], records[COMPILERS_KEPT] = {{compiler, library}};
    int old_count = read_records(path, old), count = 1;
    FOR(i, old_count) {
        if (count < COMPILERS_KEPT && !digest_equal(old[i].compiler, compiler)) records[count++] = old[i];
    }
    if (!file_replace(path, records, count * sizeof *records))
        note_problem(cache, cache->folder, strerror(errno));
}
