/* Wraps the dynamic loader. */
#include "cpu/library.h"

#include <dlfcn.h>
#include <stdio.h>

static void library_close(Context *ctx, Object *object) {
    (void)ctx;
    Library *library = (Library *)object;
    if (library->handle) dlclose(library->handle);
}

Library *library_open(Context *ctx, const char *path) {
    Library *library = object_new(ctx, sizeof *library, library_close);
    library->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return library->handle ? library : NULL;
}

KernelFunction *library_kernel(const Library *library, Digest key) {
    char symbol[sizeof KERNEL_PREFIX + DIGEST_DIGITS];
    snprintf(symbol, sizeof symbol, KERNEL_PREFIX "%s", digest_name(key).at);
    return (KernelFunction *)dlsym(library->handle, symbol);
}
