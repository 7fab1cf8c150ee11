#include "cpu/library.h"

#include <stdio.h>

static void library_close(Context *ctx, Object *object) {
    (void)ctx;
    loader_close(&((Library *)object)->loaded);
}

Library *library_open(Context *ctx, const char *path) {
    Library *library = object_new(ctx, sizeof *library, library_close);
    return loader_open(&library->loaded, path) ? library : NULL;
}

KernelFunction *library_kernel(const Library *library, Digest key) {
    char symbol[sizeof KERNEL_PREFIX + DIGEST_DIGITS];
    snprintf(symbol, sizeof symbol, KERNEL_PREFIX "%s", digest_name(key).at);
    return (KernelFunction *)loader_symbol(&library->loaded, symbol);
}
