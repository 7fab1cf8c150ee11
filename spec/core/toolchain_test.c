/* Compiling, caching and loading kernels, with the compiler that LUAGRAD_CC names or the default one. Tests
 * run it through ./cc, a script that counts its runs. After each, nothing may be left behind. */
#include "cpu/toolchain.h"

#include "cpu/compiler.h"
#include "runtime/disk_cache.h"
#include "support_sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_KERNELS = 8 };

static const char *prelude, *original_path;
static Compiler real_compiler;
static Context *ctx;
static Toolchain *toolchain;
static int descriptors, allocations_left;
static bool ran[MAX_KERNELS]; /* which kernels of the last build were loaded and gave the right answer */

static void *allocate(void *user, void *memory, size_t size) {
    (void)user;
    if (size) return allocations_left-- == 0 ? NULL : realloc(memory, size);
    free(memory);
    return NULL;
}

static void use(const char *cc, const char *cache_dir) {
    toolchain_free(ctx, toolchain);
    ctx->settings.cc = cc;
    ctx->settings.cache_dir = cache_dir;
    toolchain = toolchain_new(ctx);
}

static void write_compiler(const char *path, const char *first_line) {
    sandbox_write(path, "#!/bin/sh\n%s\nprintf x >> runs\nPATH='%s' exec '%s' \"$@\"\n", first_line,
                  original_path, real_compiler.path);
}

static int compiler_runs(void) { return (int)strlen(sandbox_read("runs")); }

static int loaded_libraries(void) {
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[PATH_MAX]; maps && fgets(line, sizeof line, maps);)
        count += strstr(line, "r-xp") && strstr(line, "/sandbox-");
    if (maps) fclose(maps);
    return count;
}

static int set_up(void **state) {
    if (sandbox_enter(state) != 0) return -1;
    prelude = "typedef float vector __attribute__((vector_size(64)));\n"
              "float expf(float); float nowhere(float);";
    allocations_left = -1;
    ctx = context_new(allocate, NULL);
    toolchain = NULL;
    write_compiler("cc", "");
    use("./cc", "cache");
    setenv("TMPDIR", "tmp", 1);
    descriptors = sandbox_count("/proc/self/fd/*");
    return mkdir("tmp", 0700);
}

static void assert_nothing_left(void) {
    assert_int_equal(sandbox_count("/proc/self/fd/*"), descriptors);
    assert_int_equal(sandbox_count("tmp/*") + sandbox_count("cache/luagrad-*") + sandbox_count("cache/*.*.*"),
                     0);
    assert_int_equal(loaded_libraries(), 0);
    assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}

static int tear_down(void **state) {
    setenv("PATH", original_path, 1);
    toolchain_free(ctx, toolchain);
    arena_free(&ctx->scratch);
    assert_true(ctx->state.host_bytes == 0);
    context_free(ctx);
    assert_nothing_left();
    return sandbox_leave(state);
}

/* Kernel n stores n + 1, by way of a vector and libm. */
static const char *numbered_kernel(int number) {
    return arena_format(&ctx->scratch,
                        "void KERNEL(void *const *buffers, const void *scalars, void *worker) {\n"
                        "    float *out = buffers[0];\n"
                        "    *out = ((vector){0} + expf(*out) + %d.0f)[7];\n"
                        "}",
                        number);
}

static float result_of(KernelFunction *function) {
    float result = 0;
    function((void *[]){&result}, NULL, NULL);
    return result;
}

/* Builds and runs a kernel for each digit of `numbers`, and then `extra` if there is one. */
static int try_build(const char *numbers, const char *extra) {
    memset(ran, 0, sizeof ran);
    ENTER(ctx);
    Build builds[MAX_KERNELS] = {0};
    int count = (int)strlen(numbers);
    FOR(i, count) builds[i].source = numbered_kernel(numbers[i] - '0');
    builds[count].source = extra;
    toolchain_build(ctx, toolchain, prelude, builds, count + (extra != NULL));
    FOR(i, count)
        ran[i] = builds[i].function && result_of(builds[i].function) == (float)(numbers[i] - '0' + 1);
    return leave(ctx);
}

/* As try_build, adding what the library prints to the file `log`. */
static int build(const char *numbers, const char *extra) {
    int terminal = dup(STDERR_FILENO), log = open("log", O_WRONLY | O_CREAT | O_APPEND, 0600);
    assert_true(terminal >= 0 && log >= 0);
    dup2(log, STDERR_FILENO);
    int status = try_build(numbers, extra);
    dup2(terminal, STDERR_FILENO);
    close(terminal);
    close(log);
    return status;
}

/* Returns how many times the compiler ran. */
static int assert_builds(const char *numbers) {
    int before = compiler_runs();
    if (build(numbers, NULL) != LG_OK) assert_string_equal(ctx->message, "no error");
    FOR(i, (int)strlen(numbers)) assert_true(ran[i]);
    return compiler_runs() - before;
}

static void assert_fails(const char *extra, const char *message) {
    assert_int_equal(build("1", extra), LG_FAILED);
    assert_contains(ctx->message, message);
    assert_nothing_left();
}

static void assert_warned_once(const char *message) {
    const char *log = sandbox_read("log");
    assert_contains(log, message);
    assert_ptr_equal(strchr(log, '\n'), log + strlen(log) - 1);
}

/* Compiling */

static void kernels_compile_in_one_file_for_each_core(void **state) {
    (void)state;
    assert_int_equal(sandbox_count("cache"), 0);
    assert_int_equal(assert_builds("1232145"), min64(5, pool_default_threads()));
    assert_true(ctx->state.compiles == 1);
    assert_string_equal(sandbox_read("log"), "");
}

static void multiplies_and_adds_are_not_fused(void **state) {
    (void)state;
    Build fusable = {.source = "void KERNEL(void *const *buffers) {\n"
                               "    volatile float in = 1 + 0x1p-12f, square = in * in;\n"
                               "    *(float *)buffers[0] = in * in - square;\n"
                               "}"};
    toolchain_build(ctx, toolchain, "", &fusable, 1);
    assert_true(result_of(fusable.function) == 0);
    leave(ctx);
}

static void a_library_stays_loaded_while_it_is_retained(void **state) {
    (void)state;
    Build kept = {.source = numbered_kernel(4)};
    toolchain_build(ctx, toolchain, prelude, &kept, 1);
    retain(kept.library);
    leave(ctx);
    use(NULL, NULL);
    assert_int_equal(loaded_libraries(), 1);
    assert_true(result_of(kept.function) == 5);
    release(ctx, kept.library);
    sweep(ctx);
    assert_int_equal(loaded_libraries(), 0);
}

static void debug_reports_compiles_and_loads(void **state) {
    (void)state;
    ctx->settings.debug = 1;
    assert_builds("1");
    assert_builds("123");
    assert_contains(sandbox_read("log"), "loaded 1 kernel from cache in");
    assert_contains(sandbox_read("log"), "compiled 2 kernels with ./cc in");
}

static void a_failed_compile_gives_the_output(void **state) {
    (void)state;
    assert_fails("\nvoid KERNEL(void) { misspelled = 1; }", "misspelled");
    assert_contains(ctx->message, "./cc failed (exit status 1)");
    assert_contains(ctx->message, ":2:");
    assert_fails("float KERNEL(float x) { return nowhere(x); }", "nowhere");
    assert_fails("", "a compiled kernel is missing");
    assert_builds("1");
}

static void a_bad_compiler_is_named(void **state) {
    (void)state;
    use("no-such-cc", "cache");
    assert_fails(NULL, "cannot find the C compiler 'no-such-cc'");
    use("./bad", "cache");
    sandbox_write("bad", "not a program");
    assert_fails(NULL, "cannot run the C compiler ./bad: Exec format error");
    sandbox_write("bad", "#!/bin/sh\nkill -KILL $$\n");
    assert_fails(NULL, "./bad failed (Killed)");
    sandbox_write("bad", "#!/bin/sh\n");
    assert_fails(NULL, "./bad failed (it wrote no library)");
}

static void the_host_may_ignore_sigchld(void **state) {
    (void)state;
    use(real_compiler.path, "cache");
    signal(SIGCHLD, SIG_IGN);
    assert_builds("12");
    assert_fails("misspelled;;(", "error");
    signal(SIGCHLD, SIG_DFL);
}

static void running_out_of_memory_leaves_nothing_behind(void **state) {
    (void)state;
    assert_builds("1");
    int allowed = 0;
    for (int status = LG_NO_MEMORY; status != LG_OK; allowed++) {
        assert_int_equal(status, LG_NO_MEMORY);
        allocations_left = allowed;
        status = build("123", NULL);
        assert_nothing_left();
    }
    assert_true(allowed > 3 && ran[0] && ran[1] && ran[2]);
}

/* Finding the compiler */

static void assert_finds(const char *path) {
    sandbox_write(path, "#!/bin/sh\n");
    Compiler compiler;
    assert_true(compiler_find(&compiler, NULL));
    assert_string_equal(compiler.path, path);
}

static void the_newest_clang_is_preferred(void **state) {
    (void)state;
    setenv("PATH", "a:missing::b", 1);
    sandbox_write("a/clang-format-99", "#!/bin/sh\n");
    sandbox_write("a/clang-98/a-folder", "#!/bin/sh\n");
    assert_finds("a/cc");
    assert_finds("b/gcc");
    assert_finds("b/clang");
    assert_finds("a/clang-9");
    assert_finds("b/clang-14");
    assert_finds("a/clang-14");
}

static void without_a_compiler_only_cached_kernels_load(void **state) {
    (void)state;
    assert_builds("1");
    setenv("PATH", "missing", 1);
    use(NULL, "cache");
    assert_builds("1");
    assert_string_equal(sandbox_read("log"), "");
    FOR(i, 2) {
        assert_int_equal(build("21", NULL), LG_OK);
        assert_true(!ran[0] && ran[1]);
    }
    assert_warned_once("no C compiler");
}

/* The cache */

static void cached_kernels_need_no_compile(void **state) {
    (void)state;
    assert_builds("123");
    use("./cc", "cache");
    assert_int_equal(assert_builds("31"), 0);
    assert_true(ctx->state.compiles == 2);
    assert_int_equal(assert_builds("1423"), 1);
}

static void the_prelude_and_the_compiler_are_in_the_key(void **state) {
    (void)state;
    assert_builds("1");
    write_compiler("other", "");
    use("./other", "cache");
    assert_int_equal(assert_builds("1"), 1);
    write_compiler("other", "# upgraded");
    use("./other", "cache");
    assert_int_equal(assert_builds("1"), 1);
    use("./cc", "cache");
    assert_int_equal(assert_builds("1"), 0);
    prelude = "typedef float vector __attribute__((vector_size(32))); float expf(float);";
    assert_int_equal(assert_builds("1"), 1);
}

static void the_default_folder_is_private_and_under_xdg(void **state) {
    (void)state;
    setenv("XDG_CACHE_HOME", "/proc/self/cwd/xdg/deep", 1);
    use("./cc", NULL);
    assert_builds("1");
    struct stat status;
    assert_int_equal(stat("xdg/deep/luagrad", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0700);
    assert_int_equal(sandbox_count("xdg/deep/luagrad/*" BINARY_SUFFIX), 1);
}

static void damage(const char *pattern, off_t offset, bool truncates) {
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    FOR(i, (int)found.gl_pathc) {
        int file = open(found.gl_pathv[i], O_WRONLY);
        assert_true(truncates ? ftruncate(file, offset) == 0 : pwrite(file, "damage", 6, offset) == 6);
        close(file);
    }
    globfree(&found);
}

static void damaged_files_are_rebuilt(void **state) {
    (void)state;
    assert_builds("1");
    FOR(i, 4) {
        bool library = i / 2, truncates = i % 2;
        damage(library ? "cache/*" BINARY_SUFFIX : "cache/*" KERNEL_SUFFIX, library ? 4200 : 20, truncates);
        assert_int_equal(assert_builds("1"), 1);
        assert_int_equal(assert_builds("1"), 0);
    }
}

static void processes_can_share_a_cache(void **state) {
    (void)state;
    static const char *const work[] = {"12", "12", "23"};
    FOR(i, COUNT(work)) {
        if (fork() == 0) _exit(build(work[i], NULL) != LG_OK || !ran[0] || !ran[1]);
    }
    for (int status; wait(&status) > 0;) assert_int_equal(status, 0);
    assert_int_equal(assert_builds("123"), 0);
    assert_string_equal(sandbox_read("log"), "");
}

static Digest add_library(DiskCache *cache, int number) {
    Digest digest;
    Bytes bytes = {arena_format(&ctx->scratch, "%4000d", number), 4000};
    assert_true(disk_cache_add_binary(cache, bytes, &digest));
    struct timespec long_ago[] = {{.tv_sec = number}, {.tv_sec = number}};
    utimensat(AT_FDCWD, disk_cache_path(cache, digest), long_ago, 0);
    return digest;
}

static void the_least_recently_used_files_are_evicted(void **state) {
    (void)state;
    sandbox_write("cache/notes.so", "the user's own");
    utimensat(AT_FDCWD, "cache/notes.so", (struct timespec[2]){0}, 0);
    DiskCache cache = disk_cache_open(ctx, "cache");
    cache.limit = 40000;
    Digest used = add_library(&cache, 1), unused = add_library(&cache, 2), last = unused;
    assert_non_null(disk_cache_binary(&cache, used).at);
    for (int i = 3; i < 30; i++) last = add_library(&cache, i);
    assert_in_range(sandbox_count("cache/*" BINARY_SUFFIX), 5, 10);
    assert_null(disk_cache_binary(&cache, unused).at);
    assert_non_null(disk_cache_binary(&cache, used).at);
    assert_non_null(disk_cache_binary(&cache, last).at);
    assert_int_equal(sandbox_count("cache/notes.so"), 1);
}

static void a_binary_is_found_by_its_own_key_alone(void **state) {
    (void)state;
    DiskCache cache = disk_cache_open(ctx, "cache");
    Digest key = {1, 0}, other_key = {2, 0}, driver = {3, 0}, binary;
    disk_cache_add_kernel(&cache, key, driver, add_library(&cache, 7));
    assert_true(disk_cache_find(&cache, key, &driver, &binary));
    assert_string_equal((const char *)disk_cache_binary(&cache, binary).at + 3998, " 7");
    rename(arena_format(&ctx->scratch, "cache/%s" KERNEL_SUFFIX, digest_name(key).at),
           arena_format(&ctx->scratch, "cache/%s" KERNEL_SUFFIX, digest_name(other_key).at));
    assert_int_equal(sandbox_count("cache/*2" KERNEL_SUFFIX), 1);
    assert_false(disk_cache_find(&cache, other_key, &driver, &binary));
}

/* Caches that are of no use */

static void assert_falls_back(const char *cause) {
    assert_int_equal(assert_builds("2"), 1);
    assert_int_equal(assert_builds("3"), 1);
    assert_warned_once(cause);
}

static void a_cache_that_cannot_be_made_falls_back(void **state) {
    (void)state;
    use("./cc", "cc/cache");
    assert_falls_back("cc/cache: Not a directory");
}

static void a_cache_that_others_can_write_is_not_read(void **state) {
    (void)state;
    assert_builds("2");
    chmod("cache", 0770);
    assert_falls_back("other users can write to it");
}

/* Root ignores permission bits unless it sets this capability aside. */
static void obey_permissions(bool obey) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {0};
    syscall(SYS_capget, &header, sets);
    sets[0].effective = sets[0].permitted & ~(obey ? 1U << CAP_DAC_OVERRIDE : 0);
    assert_int_equal(syscall(SYS_capset, &header, sets), 0);
}

static void a_read_only_cache_is_read_and_falls_back(void **state) {
    (void)state;
    assert_builds("1");
    chmod("cache", 0500);
    obey_permissions(true);
    assert_int_equal(assert_builds("1"), 0);
    assert_falls_back("cache: Permission denied");
    obey_permissions(false);
    chmod("cache", 0700);
}

/* A limit on file sizes stands in for a full disk: sources fit under it, and libraries do not. */
static void a_full_cache_falls_back(void **state) {
    (void)state;
    write_compiler("cc", "ulimit -S -f \"$(ulimit -H -f)\"");
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2000, usual.rlim_max});
    int statuses = build("1", NULL) | build("2", NULL);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_true(statuses == LG_OK && ran[0]);
    assert_warned_once("cache: File too large");
    assert_int_equal(sandbox_count("cache/*"), 0);
}

static void the_cache_stands_in_for_a_missing_temporary_folder(void **state) {
    (void)state;
    setenv("TMPDIR", "missing", 1);
    assert_builds("1");
    use("./cc", "cc/cache");
    assert_fails(NULL, "cache (cc/cache: Not a directory) or to a temporary folder (missing: No such file");
}

/* The rest */

static void digests_are_siphash(void **state) {
    (void)state;
    Digest key = {0x0706050403020100, 0x0F0E0D0C0B0A0908};
    assert_string_equal(digest_name(digest_string(key, "")).at, "930255c71472f66de6a825ba047f81a3");
    assert_string_equal(digest_name(digest_string(key, "The quick brown fox")).at,
                        "99d902ba18472f885fd5ca2253bf8c93");
}

static void the_target_is_the_one_that_the_compiler_sees(void **state) {
    (void)state;
    Build width = {.source =
                       "#if defined __AVX512F__\n#define BYTES 64\n#elif defined __AVX2__\n#define BYTES 32\n"
                       "#else\n#define BYTES 16\n#endif\n"
                       "void KERNEL(void *const *buffers) { *(float *)buffers[0] = BYTES; }"};
    toolchain_build(ctx, toolchain, "", &width, 1);
    Target target = cpu_target(1);
    assert_int_equal(target.vector_bytes, (int)result_of(width.function));
    assert_in_range(target.l1_bytes, 4 << 10, target.l2_bytes);
    leave(ctx);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    static char path[16 << 10];
    snprintf(path, sizeof path, "%s", getenv("PATH") ? getenv("PATH") : "");
    original_path = path;
    if (!compiler_find(&real_compiler, getenv("LUAGRAD_CC"))) {
        fputs("these tests need a C compiler\n", stderr);
        return 1;
    }
    const struct CMUnitTest tests[] = {
        TEST(kernels_compile_in_one_file_for_each_core),
        TEST(multiplies_and_adds_are_not_fused),
        TEST(a_library_stays_loaded_while_it_is_retained),
        TEST(debug_reports_compiles_and_loads),
        TEST(a_failed_compile_gives_the_output),
        TEST(a_bad_compiler_is_named),
        TEST(the_host_may_ignore_sigchld),
        TEST(running_out_of_memory_leaves_nothing_behind),
        TEST(the_newest_clang_is_preferred),
        TEST(without_a_compiler_only_cached_kernels_load),
        TEST(cached_kernels_need_no_compile),
        TEST(the_prelude_and_the_compiler_are_in_the_key),
        TEST(the_default_folder_is_private_and_under_xdg),
        TEST(damaged_files_are_rebuilt),
        TEST(processes_can_share_a_cache),
        TEST(the_least_recently_used_files_are_evicted),
        TEST(a_binary_is_found_by_its_own_key_alone),
        TEST(a_cache_that_cannot_be_made_falls_back),
        TEST(a_cache_that_others_can_write_is_not_read),
        TEST(a_read_only_cache_is_read_and_falls_back),
        TEST(a_full_cache_falls_back),
        TEST(the_cache_stands_in_for_a_missing_temporary_folder),
        TEST(digests_are_siphash),
        TEST(the_target_is_the_one_that_the_compiler_sees),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
