/* Temporary working folders for tests. */
#include "support_sandbox.h"

#include "os/files.h"

#include <ftw.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char home[PATH_MAX], folder[32];

int sandbox_enter(void **state) {
    (void)state;
    snprintf(folder, sizeof folder, "sandbox-XXXXXX");
    return getcwd(home, sizeof home) && mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int sandbox_leave(void **state) {
    (void)state;
    return chdir(home) == 0 ? nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS) : -1;
}

void sandbox_write(const char *path, const char *format, ...) {
    char parent[PATH_MAX], text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    snprintf(parent, sizeof parent, "%s", path);
    assert_true(folder_make(dirname(parent), false));
    assert_true(file_write(path, text, strlen(text)));
    assert_int_equal(chmod(path, 0700), 0);
}

const char *sandbox_read(const char *path) {
    static char text[4096];
    FILE *file = fopen(path, "r");
    text[file ? fread(text, 1, sizeof text - 1, file) : 0] = '\0';
    if (file) fclose(file);
    return text;
}

int sandbox_count(const char *pattern) {
    glob_t found;
    int count = glob(pattern, 0, NULL, &found) == 0 ? (int)found.gl_pathc : 0;
    globfree(&found);
    return count;
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part)) assert_string_equal(text, part);
}
