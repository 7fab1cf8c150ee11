#include "os/loader.h"

#include "os/files.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

bool loader_open(Loaded *library, const char *path) {
    library->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return library->handle != NULL;
}

/* The file stays open, because the loader would take the next one with its number for this library. */
bool loader_open_bytes(Loaded *library, const void *bytes, size_t size) {
    library->file = memfd_create("luagrad", MFD_CLOEXEC);
    library->has_file = library->file >= 0;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", library->file);
    return library->has_file && descriptor_write(library->file, bytes, size) && loader_open(library, path);
}

void *loader_symbol(const Loaded *library, const char *name) { return dlsym(library->handle, name); }

void loader_close(Loaded *library) {
    if (library->handle) dlclose(library->handle);
    if (library->has_file) close(library->file);
}

const char *loader_error(void) {
    const char *error = dlerror();
    return error ? error : "the system gave no reason";
}
