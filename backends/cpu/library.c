#include "cpu/library.h"

#include <stdio.h>

/* A kernel's symbol is this followed by the name of its key. */
#define KERNEL_PREFIX "k_"

static void library_close(Context *ctx, Object *object) {
    (void)ctx;
    loader_close(&((Library *)object)->loaded);
}

Library *library_open(Context *ctx, const char *path) {
    Library *library = object_new(ctx, sizeof *library, library_close);
    return loader_open(&library->loaded, path) ? library : NULL;
}

Library *library_open_bytes(Context *ctx, const void *bytes, size_t size) {
    Library *library = object_new(ctx, sizeof *library, library_close);
    return loader_open_bytes(&library->loaded, bytes, size) ? library : NULL;
}

KernelFunction *library_kernel(const Library *library, Digest key) {
    char symbol[sizeof KERNEL_PREFIX + DIGEST_DIGITS];
    snprintf(symbol, sizeof symbol, KERNEL_PREFIX "%s", digest_name(key).at);
    return (KernelFunction *)loader_symbol(&library->loaded, symbol);
}

Text library_source(Arena *arena, const char *prelude) {
    Text text = {.arena = arena};
    text_add(&text, "#line 1 \"prelude\"\n%s\n", prelude);
    return text;
}

/* The line marks make the compiler's messages count from the start of each kernel's own source. */
void library_source_add(Text *text, Digest key, const char *kernel) {
    DigestName name = digest_name(key);
    text_add(text, "#define KERNEL " KERNEL_PREFIX "%s\n", name.at);
    text_add(text, "#line 1 \"" KERNEL_PREFIX "%s\"\n%s\n#undef KERNEL\n", name.at, kernel);
}
