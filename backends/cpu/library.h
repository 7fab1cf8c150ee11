/* Loaded shared libraries of kernels, which are counted and closed when released. */
#pragma once

#include "os/loader.h"
#include "runtime/digest.h"
#include "runtime/pool.h"

/* A kernel's symbol is this followed by the name of its key. */
#define KERNEL_PREFIX "k_"

typedef struct Library {
    Object object;
    Loaded loaded;
} Library;

/* A library that is held until the call returns, or NULL with the reason in loader_error. */
Library *library_open(Context *ctx, const char *path);
KernelFunction *library_kernel(const Library *library, Digest key); /* NULL when it has no such kernel */
