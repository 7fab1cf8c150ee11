/* Whole-file reads and writes, and temporary folders. */
#include "cpu/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool join(char path[PATH_MAX], const char *start, const char *end) {
    if (snprintf(path, PATH_MAX, "%s%s", start, end) < PATH_MAX) return true;
    errno = ENAMETOOLONG;
    return false;
}

static bool write_and_close(int file, const char *bytes, size_t size) {
    while (size > 0) {
        ssize_t written = write(file, bytes, size);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) break;
        bytes += written;
        size -= written;
    }
    return close(file) == 0 && size == 0;
}

bool file_write(const char *path, const void *bytes, size_t size) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return file >= 0 && write_and_close(file, bytes, size);
}

bool file_replace(const char *path, const void *bytes, size_t size) {
    char draft[PATH_MAX];
    int file = join(draft, path, ".XXXXXX") ? mkostemp(draft, O_CLOEXEC) : -1;
    if (file < 0) return false;
    if (write_and_close(file, bytes, size) && rename(draft, path) == 0) return true;
    int cause = errno;
    unlink(draft);
    errno = cause;
    return false;
}

static void *map(const char *path, size_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return NULL;
    *size = lseek(file, 0, SEEK_END);
    void *bytes = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    return bytes == MAP_FAILED ? NULL : bytes;
}

bool file_replace_with_copy(const char *path, const char *original) {
    size_t size;
    void *bytes = map(original, &size);
    if (!bytes) return false;
    bool replaced = file_replace(path, bytes, size);
    munmap(bytes, size);
    return replaced;
}

bool file_digest(const char *path, Digest *digest) {
    size_t size;
    void *bytes = map(path, &size);
    if (!bytes) return false;
    *digest = digest_bytes((Digest){0}, bytes, size);
    munmap(bytes, size);
    return true;
}

bool folder_make(const char *path) {
    char parent[PATH_MAX];
    if (!join(parent, path, "/")) return false;
    for (char *slash = strchr(parent + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(parent, F_OK) != 0 && mkdir(parent, 0700) != 0 && errno != EEXIST) return false;
        *slash = '/';
    }
    return true;
}

typedef struct Temporary {
    Object object;
    bool exists;
    char path[PATH_MAX];
} Temporary;

static void remove_temporary(Context *ctx, Object *object) {
    (void)ctx;
    Temporary *temporary = (Temporary *)object;
    if (!temporary->exists) return;
    DIR *folder = opendir(temporary->path);
    if (folder) {
        for (struct dirent *entry; (entry = readdir(folder));) unlinkat(dirfd(folder), entry->d_name, 0);
        closedir(folder);
    }
    rmdir(temporary->path);
}

const char *folder_temporary(Context *ctx, const char *parent) {
    Temporary *temporary = object_new(ctx, sizeof *temporary, remove_temporary);
    temporary->exists = join(temporary->path, parent, "/luagrad-XXXXXX") && mkdtemp(temporary->path);
    return temporary->exists ? temporary->path : NULL;
}
