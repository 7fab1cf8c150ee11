/* From sources to functions. Each kernel is looked up in the disk cache; the rest are dealt into one file for
 * each core, compiled in a temporary folder, and copied into the cache. When the cache is of no use they are
 * loaded from the temporary folder, which can go at once, as a loaded library needs no name. */
#include "cpu/toolchain.h"

#include "cpu/compiler.h"
#include "cpu/library.h"
#include "cpu/packing.h"
#include "cpu/processor.h"
#include "runtime/disk_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILES = 32 }; /* each compiler takes about 100 MB */

struct Toolchain {
    const char *cc, *cache_dir; /* in `names`, or NULL */
    Compiler compiler;
    bool has_compiler, warned_of_cache;
    Digest platform; /* of the options and the processor */
    char names[];
};

/* A distinct source among the builds. */
typedef struct Request {
    const char *source;
    size_t size;
    Digest key;
    KernelFunction *function;
    Library *library;
} Request;

typedef LIST(Request *) Requests;

typedef struct CachedLibrary {
    Digest digest;
    Library *library; /* NULL if it is missing or damaged */
} CachedLibrary;

/* One call of toolchain_build. */
typedef struct Batch {
    Context *ctx;
    Toolchain *toolchain;
    const char *prelude;
    DiskCache cache;
    Requests requests;
    LIST(CachedLibrary) libraries;
} Batch;

typedef struct SourceFile {
    Requests requests;
    size_t size;
} SourceFile;

Toolchain *toolchain_new(Context *ctx) {
    const char *cc = ctx->settings.cc ? ctx->settings.cc : "";
    const char *cache_dir = ctx->settings.cache_dir ? ctx->settings.cache_dir : "";
    size_t cc_size = strlen(cc) + 1, cache_dir_size = strlen(cache_dir) + 1;
    Toolchain *toolchain = host_alloc(ctx, sizeof *toolchain + cc_size + cache_dir_size);
    if (*cc) toolchain->cc = memcpy(toolchain->names, cc, cc_size);
    if (*cache_dir) toolchain->cache_dir = memcpy(toolchain->names + cc_size, cache_dir, cache_dir_size);
    toolchain->platform = digest_processor(digest_compiler_options((Digest){0}));
    return toolchain;
}

void toolchain_free(Context *ctx, Toolchain *toolchain) { host_free(ctx, toolchain); }

static Request *request_for(Batch *batch, Digest prelude, const char *source) {
    Digest key = digest_string(prelude, source);
    EACH(request, batch->requests) {
        if (digest_equal((*request)->key, key)) return *request;
    }
    Request *request = NEW(&batch->ctx->scratch, Request, 1);
    *request = (Request){.source = source, .size = strlen(source), .key = key};
    PUSH(&batch->ctx->scratch, batch->requests, request);
    return request;
}

static bool fill(Request *request, Library *library) {
    request->function = library ? library_kernel(library, request->key) : NULL;
    request->library = request->function ? library : NULL;
    return request->function != NULL;
}

/* Loading from the cache */

static Library *cached_library(Batch *batch, Digest digest) {
    EACH(known, batch->libraries) {
        if (digest_equal(known->digest, digest)) return known->library;
    }
    bool intact = disk_cache_binary(&batch->cache, digest).at != NULL;
    Library *library = intact ? library_open(batch->ctx, disk_cache_path(&batch->cache, digest)) : NULL;
    PUSH(&batch->ctx->scratch, batch->libraries, (CachedLibrary){digest, library});
    return library;
}

/* Returns the requests that are left. */
static Requests load_cached(Batch *batch) {
    const Digest *compiler = batch->toolchain->has_compiler ? &batch->toolchain->compiler.identity : NULL;
    Requests missing = {0};
    EACH(request, batch->requests) {
        Digest library;
        bool listed = disk_cache_find(&batch->cache, (*request)->key, compiler, &library);
        if (!listed || !fill(*request, cached_library(batch, library)))
            PUSH(&batch->ctx->scratch, missing, *request);
    }
    return missing;
}

/* Compiling */

static int largest_first(const void *a, const void *b) {
    size_t first = (*(Request *const *)a)->size, second = (*(Request *const *)b)->size;
    return (first < second) - (first > second);
}

/* Each kernel in turn, the largest first, goes to the file that is smallest so far. */
static SourceFile *deal(Arena *arena, Requests requests, int count) {
    SourceFile *files = NEW(arena, SourceFile, count);
    qsort((void *)requests.at, requests.count, sizeof *requests.at, largest_first);
    EACH(request, requests) {
        SourceFile *smallest = files;
        FOR(i, count) smallest = files[i].size < smallest->size ? &files[i] : smallest;
        PUSH(arena, smallest->requests, *request);
        smallest->size += (*request)->size + 1;
    }
    return files;
}

static const char *make_work_folder(Batch *batch) {
    const char *parent = folder_for_temporaries();
    const char *folder = temporary_folder(batch->ctx, parent);
    if (folder) return folder;
    int cause = errno;
    DiskCache *cache = &batch->cache;
    if (cache->folder && (folder = temporary_folder(batch->ctx, cache->folder))) return folder;
    const char *cache_problem =
        cache->folder ? arena_format(&batch->ctx->scratch, "%s: %s", cache->folder, strerror(errno))
                      : cache->problem;
    fail(batch->ctx, "cannot write kernels to the cache (%s) or to a temporary folder (%s: %s)",
         cache_problem, parent, strerror(cause));
}

static Compilation write_source(Batch *batch, const char *folder, Requests requests) {
    Text text = library_source(&batch->ctx->scratch, batch->prelude);
    EACH(request, requests) library_source_add(&text, (*request)->key, (*request)->source);
    return compilation_of(batch->ctx, folder, text);
}

/* Prefers the cache's copy, which a profiler can still read afterwards. Either folder may forbid running
 * code. */
static void load_compiled(Batch *batch, const char *path, Requests requests) {
    Context *ctx = batch->ctx;
    Digest digest = {0};
    Bytes bytes = read_whole_file(ctx, path);
    bool copied = bytes.at && disk_cache_add_binary(&batch->cache, bytes, &digest);
    Library *library = copied ? library_open(ctx, disk_cache_path(&batch->cache, digest)) : NULL;
    bool is_cached = library != NULL;
    if (copied && !library) batch->cache.problem = arena_format(&ctx->scratch, "%s", loader_error());
    if (!library) library = library_open(ctx, path);
    if (!library) fail(ctx, "cannot load the compiled kernels: %s", loader_error());
    EACH(request, requests) {
        if (!fill(*request, library)) fail(ctx, "a compiled kernel is missing: %s", loader_error());
        if (is_cached)
            disk_cache_add_kernel(&batch->cache, (*request)->key, batch->toolchain->compiler.identity,
                                  digest);
    }
}

static void compile(Batch *batch, Requests requests) {
    Context *ctx = batch->ctx;
    double start = seconds_now();
    int count = (int)min64(min64(requests.count, pool_default_threads()), MAX_FILES);
    SourceFile *files = deal(&ctx->scratch, requests, count);
    const char *folder = make_work_folder(batch);
    Compilation compilations[MAX_FILES];
    FOR(i, count) compilations[i] = write_source(batch, folder, files[i].requests);
    compiler_run(ctx, &batch->toolchain->compiler, folder, compilations, count);
    FOR(i, count) load_compiled(batch, compilations[i].library_path, files[i].requests);
    if (ctx->settings.debug >= 1)
        report(ctx, "compiled %d kernel%s with %s in %.0f ms", requests.count, requests.count == 1 ? "" : "s",
               batch->toolchain->compiler.path, (seconds_now() - start) * 1e3);
}

/* The whole */

static void find_compiler(Context *ctx, Toolchain *toolchain) {
    if (!toolchain->has_compiler)
        toolchain->has_compiler = compiler_find(&toolchain->compiler, toolchain->cc);
    if (!toolchain->has_compiler && toolchain->cc)
        fail(ctx, "cannot find the C compiler '%s', which the cc setting (LUAGRAD_CC) names", toolchain->cc);
}

/* Whatever is built here was not in a pack. A developer's own compiler would hide that, so it is always said.
 */
static void warn_once(Batch *batch, bool any_missing) {
    Toolchain *toolchain = batch->toolchain;
    bool interprets = any_missing && !toolchain->has_compiler;
    if (packs_of(batch->ctx) && !getenv(NOTES_VARIABLE))
        report_once(batch->ctx,
                    "warning: the pack of kernels lacks some that this program needs, so they are %s; "
                    "make it again with `luagrad cache pack`",
                    toolchain->has_compiler ? "compiled here" : "interpreted, which is slow");
    else if (interprets)
        report_once(batch->ctx,
                    "warning: no C compiler was found, so kernels are interpreted, which is slow; "
                    "install clang or gcc, or set LUAGRAD_CC");
    if (any_missing && toolchain->has_compiler && batch->cache.problem && !toolchain->warned_of_cache) {
        toolchain->warned_of_cache = true;
        report_once(batch->ctx,
                    "warning: cannot keep kernels in the cache (%s), so each run compiles them in a "
                    "temporary folder; LUAGRAD_CACHE_DIR chooses another cache",
                    batch->cache.problem);
    }
}

static Request **requests_for(Batch *batch, const Build *builds, int count) {
    Digest common = digest_string(batch->toolchain->platform, batch->prelude);
    Request **requests = NEW(&batch->ctx->scratch, Request *, count);
    FOR(i, count) requests[i] = request_for(batch, common, builds[i].source);
    return requests;
}

static void hand_out(Request *const *requests, Build *builds, int count) {
    FOR(i, count) {
        builds[i].function = requests[i]->function;
        builds[i].library = (Object *)requests[i]->library;
    }
}

void toolchain_build(Context *ctx, Toolchain *toolchain, const char *prelude, Build *builds, int count) {
    if (count == 0) return;
    double start = seconds_now();
    find_compiler(ctx, toolchain);
    Batch batch = {ctx, toolchain, prelude, .cache = disk_cache_open(ctx, toolchain->cache_dir)};
    Request **requests = requests_for(&batch, builds, count);

    Requests missing = load_cached(&batch);
    int loaded = batch.requests.count - missing.count;
    if (loaded > 0 && ctx->settings.debug >= 1)
        report(ctx, "loaded %d kernel%s from %s in %.1f ms", loaded, loaded == 1 ? "" : "s",
               batch.cache.folder, (seconds_now() - start) * 1e3);
    bool compiles = missing.count > 0 && toolchain->has_compiler;
    if (compiles) compile(&batch, missing);
    warn_once(&batch, missing.count > 0);
    if (compiles || loaded > 0) ctx->state.compiles++;
    hand_out(requests, builds, count);
}

void toolchain_build_afresh(Context *ctx, Toolchain *toolchain, const char *prelude, Build *builds,
                            int count) {
    find_compiler(ctx, toolchain);
    if (!toolchain->has_compiler) fail(ctx, "no C compiler was found");
    Batch batch = {ctx, toolchain, prelude, .cache = {ctx, .problem = "which is not for these"}};
    Request **requests = requests_for(&batch, builds, count);
    if (batch.requests.at) compile(&batch, batch.requests);
    ctx->state.compiles++;
    hand_out(requests, builds, count);
}

Digest toolchain_identity(Context *ctx, Toolchain *toolchain) {
    find_compiler(ctx, toolchain);
    return digest_bytes(toolchain->platform, &toolchain->compiler.identity, sizeof(Digest));
}
