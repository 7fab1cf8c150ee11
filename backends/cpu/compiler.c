/* The compiler as a child process. Finding and identifying it only looks at files, because starting clang
 * takes longer than loading a whole model's kernels from the cache. */
#include "cpu/compiler.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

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
    "-fno-strict-aliasing",
    /* Kernels come vectorized and unrolled, and these passes would nearly triple the wait. */
    "-fno-tree-vectorize",
    "-fno-tree-slp-vectorize",
    "-fno-unroll-loops",
#if defined(__x86_64__)
    "-march=native",
    "-mprefer-vector-width=512",
#elif defined(__aarch64__)
    "-mcpu=native",
#endif
};

Digest digest_compiler_options(Digest before) {
    FOR(i, COUNT(options)) before = digest_string(before, options[i]);
    return before;
}

/* Finding */

static const char *search_path(void) {
    const char *path = getenv("PATH");
    return path ? path : "/usr/local/bin:/usr/bin:/bin";
}

/* Copies out the next folder of a list that colons separate. */
static bool next_folder(const char **list, char folder[PATH_MAX]) {
    *list += strspn(*list, ":");
    int length = (int)strcspn(*list, ":");
    snprintf(folder, PATH_MAX, "%.*s", length, *list);
    *list += length;
    return length > 0;
}

/* Changes `compiler` only if there is a program at that path. */
static bool try_program(Compiler *compiler, const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat file;
    if (snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", name) >= PATH_MAX) return false;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || access(path, X_OK) != 0) return false;
    int64_t version[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
    compiler->identity = digest_bytes(digest_string((Digest){0}, path), version, sizeof version);
    memcpy(compiler->path, path, sizeof path);
    return true;
}

static bool find_named(Compiler *compiler, const char *name) {
    if (strchr(name, '/')) return try_program(compiler, "", name);
    char folder[PATH_MAX];
    for (const char *list = search_path(); next_folder(&list, folder);)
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
    for (const char *list = search_path(); next_folder(&list, folder);) {
        DIR *programs = opendir(folder);
        if (!programs) continue;
        for (struct dirent *entry; (entry = readdir(programs));) {
            long version = clang_version(entry->d_name);
            if (version > newest && try_program(compiler, folder, entry->d_name)) newest = version;
        }
        closedir(programs);
    }
    return newest > 0;
}

bool compiler_find(Compiler *compiler, const char *name) {
    if (name) return find_named(compiler, name);
    return find_newest_clang(compiler) || find_named(compiler, "clang") || find_named(compiler, "gcc") ||
           find_named(compiler, "cc");
}

/* Running */

typedef struct Child {
    Object object;
    pid_t id;   /* 0 when it is not running */
    int output; /* a file in memory, which can still say that the disk is full */
} Child;

/* The wait status. A host that ignores SIGCHLD, or reaps every child, leaves none, which reads as success. */
static int child_wait(Child *child) {
    int status = 0;
    while (child->id && waitpid(child->id, &status, 0) < 0 && errno == EINTR) continue;
    child->id = 0;
    return status;
}

/* Waits rather than kills, as the compiler's own children would go on writing to a folder about to go. */
static void child_destroy(Context *ctx, Object *object) {
    (void)ctx;
    Child *child = (Child *)object;
    child_wait(child);
    if (child->output >= 0) close(child->output);
}

/* Returns an error number. Signals start afresh: a compiler that inherited an ignored SIGCHLD could not wait
 * for its linker. */
static int spawn(Child *child, char *const *arguments, char *const *environment) {
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, child->output, STDOUT_FILENO);
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, child->output, STDERR_FILENO);
    if (!error) error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error) error = posix_spawn(&child->id, arguments[0], &actions, &attributes, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static Child *start(Context *ctx, const Compiler *compiler, Compilation compilation,
                    char *const *environment) {
    const char *files[] = {compilation.source_path, "-o", compilation.library_path, "-lm", NULL};
    const char *arguments[1 + COUNT(options) + COUNT(files)] = {compiler->path};
    FOR(i, COUNT(options)) arguments[1 + i] = options[i];
    FOR(i, COUNT(files)) arguments[1 + COUNT(options) + i] = files[i];

    Child *child = object_new(ctx, sizeof *child, child_destroy);
    child->output = memfd_create("compiler output", MFD_CLOEXEC);
    int error = child->output < 0 ? errno : spawn(child, (char *const *)arguments, environment);
    if (error) fail(ctx, "cannot run the C compiler %s: %s", compiler->path, strerror(error));
    return child;
}

static void finish(Context *ctx, const Compiler *compiler, Compilation compilation, Child *child) {
    int status = child_wait(child);
    if (status == 0 && access(compilation.library_path, F_OK) == 0) return;

    char output[sizeof ctx->message];
    int64_t length = max64(0, pread(child->output, output, sizeof output, 0));
    while (length > 0 && output[length - 1] == '\n') length--;
    const char *cause = WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                        : status ? arena_format(&ctx->scratch, "exit status %d", WEXITSTATUS(status))
                                 : "it wrote no library";
    fail(ctx, "the C compiler %s failed (%s)%s%.*s", compiler->path, cause, length ? ":\n" : "", (int)length,
         output);
}

static char *const *environment_with_tmpdir(Arena *arena, const char *folder) {
    LIST(char *) environment = {0};
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, "TMPDIR=", strlen("TMPDIR=")) != 0) PUSH(arena, environment, *entry);
    PUSH(arena, environment, arena_format(arena, "TMPDIR=%s", folder));
    PUSH(arena, environment, NULL);
    return environment.at;
}

void compiler_run(Context *ctx, const Compiler *compiler, const char *folder, const Compilation *compilations,
                  int count) {
    int held = ctx->held.count;
    char *const *environment = environment_with_tmpdir(&ctx->scratch, folder);
    Child **children = NEW(&ctx->scratch, Child *, count);
    FOR(i, count) children[i] = start(ctx, compiler, compilations[i], environment);
    FOR(i, count) finish(ctx, compiler, compilations[i], children[i]);
    unhold(ctx, held);
}
