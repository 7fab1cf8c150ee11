/* The compiler as a child process. Finding and identifying it only looks at files, because starting clang
 * takes longer than loading a whole model's kernels from the cache. */
#include "cpu/compiler.h"

#include "cpu/child.h"
#include "os/files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* gcc and clang both understand all of these. */
static const char *const options[] = {
    "-std=gnu11",
    "-O2",
    "-w",
    "-pipe",
    "-fPIC",
    "-shared",
    "-Wl,--no-undefined",
    /* Arithmetic is as written, so that a recomputed value equals the stored one. */
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fwrapv",
    "-fsigned-char", /* clang compares bytes into plain chars, which have to widen as masks */
    "-fno-strict-aliasing",
    /* Kernels come vectorized and unrolled, and these passes would nearly triple the wait. */
    "-fno-tree-vectorize",
    "-fno-tree-slp-vectorize",
    "-fno-unroll-loops",
#if defined(__x86_64__)
    "-mprefer-vector-width=512",
#endif
};

#if defined(__x86_64__)
#define THIS_PROCESSOR "-march=native"
#elif defined(__aarch64__)
#define THIS_PROCESSOR "-mcpu=native"
#else
#define THIS_PROCESSOR NULL
#endif

Digest digest_compiler_options(Digest before) {
    FOR(i, COUNT(options)) before = digest_string(before, options[i]);
    return before;
}

/* Finding */

/* Changes `compiler` only if there is a program at that path. */
static bool try_program(Compiler *compiler, const char *folder, const char *name) {
    char path[PATH_MAX];
    FileInfo file;
    if (snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", name) >= PATH_MAX) return false;
    if (!file_info(path, &file) || !file.is_program) return false;
    int64_t version[] = {file.bytes, file.modified};
    compiler->identity = digest_bytes(digest_string((Digest){0}, path), version, sizeof version);
    memcpy(compiler->path, path, sizeof path);
    return true;
}

static bool find_named(Compiler *compiler, const char *name) {
    if (strchr(name, '/')) return try_program(compiler, "", name);
    char folder[PATH_MAX];
    for (const char *rest = NULL; next_program_folder(&rest, folder);)
        if (try_program(compiler, folder, name)) return true;
    return false;
}

/* The N of clang-N, or 0. */
static long clang_version(const char *name) {
    if (strncmp(name, "clang-", strlen("clang-")) != 0) return 0;
    char *end;
    long version = strtol(name + strlen("clang-"), &end, 10);
    return *end ? 0 : version;
}

static bool find_newest_clang(Compiler *compiler) {
    long newest = 0;
    char folder[PATH_MAX];
    for (const char *rest = NULL; next_program_folder(&rest, folder);) {
        Folder *programs = folder_open(folder);
        if (!programs) continue;
        for (const char *name; (name = folder_next(programs));) {
            long version = clang_version(name);
            if (version > newest && try_program(compiler, folder, name)) newest = version;
        }
        folder_close(programs);
    }
    return newest > 0;
}

bool compiler_find(Compiler *compiler, const char *name) {
    if (name) return find_named(compiler, name);
    return find_newest_clang(compiler) || find_named(compiler, "clang") || find_named(compiler, "gcc") ||
           find_named(compiler, "cc");
}

/* Running */

Compilation compilation_of(Context *ctx, const char *folder, Text source) {
    DigestName name = digest_name(digest_bytes((Digest){0}, source.at, source.length));
    Compilation compilation = {.source_path = arena_format(&ctx->scratch, "%s/%s.c", folder, name.at),
                               .library_path = arena_format(&ctx->scratch, "%s/%s.so", folder, name.at),
                               .processor = THIS_PROCESSOR};
    if (!file_write(compilation.source_path, source.at, source.length))
        fail(ctx, "cannot write kernels to %s: %s", folder, strerror(errno));
    return compilation;
}

static Process *start(Context *ctx, const Compiler *compiler, Compilation compilation, const char *folder) {
    const char *files[] = {compilation.source_path, "-o", compilation.library_path, "-lm",
                           compilation.processor,   NULL};
    const char *arguments[1 + COUNT(options) + COUNT(files)] = {compiler->path};
    FOR(i, COUNT(options)) arguments[1 + i] = options[i];
    FOR(i, COUNT(files)) arguments[1 + COUNT(options) + i] = files[i];

    return child_start(ctx, "the C compiler ", arguments, "TMPDIR", folder, true);
}

/* Naps, since nothing wakes a wait for a child when another thread interrupts this one. */
static void wait_for_all(Context *ctx, Process **children, int count) {
    FOR(i, count)
        while (process_is_running(children[i]) && !ctx->interrupted) thread_sleep(0.002);
    if (!ctx->interrupted) return;
    FOR(i, count) process_kill(children[i]);
    stop_if_interrupted(ctx);
}

static void finish(Context *ctx, const Compiler *compiler, Compilation compilation, Process *child) {
    char cause[64] = "it wrote no library", output[sizeof ctx->message];
    FileInfo library;
    if (process_wait(child, cause, sizeof cause) && file_info(compilation.library_path, &library)) return;
    int length = (int)process_output(child, output, sizeof output);
    while (length > 0 && output[length - 1] == '\n') length--;
    fail(ctx, "the C compiler %s failed (%s)%s%.*s", compiler->path, cause, length ? ":\n" : "", length,
         output);
}

void compiler_run(Context *ctx, const Compiler *compiler, const char *folder, const Compilation *compilations,
                  int count) {
    int held = ctx->held.count;
    Process **children = NEW(&ctx->scratch, Process *, count);
    FOR(i, count) children[i] = start(ctx, compiler, compilations[i], folder);
    wait_for_all(ctx, children, count);
    FOR(i, count) finish(ctx, compiler, compilations[i], children[i]);
    unhold(ctx, held);
}
