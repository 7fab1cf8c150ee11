/* Packs: kernels that a program ships, in one file with a library for each of several baselines.
 *
 * A kernel is found by the digest of its source as written for the baseline. So a pack from another version
 * of the program, or of luagrad, can only lack a kernel, and never gives a wrong one. */
#pragma once

#include "cpu/baseline.h"
#include "cpu/library.h"
#include "runtime/storage.h"

/* The file */

typedef struct Section {
    const Baseline *baseline; /* NULL if the section is damaged */
    int64_t kernels;
    Bytes library;
} Section;

typedef LIST(Section) Sections;

Bytes pack_write(Arena *arena, Sections sections);
/* Fails unless it is a pack. The sections point into `file`. */
Sections pack_read(Context *ctx, Bytes file);
Digest pack_key(const Baseline *baseline, const char *source);

/* Packs in use. Each stays loaded and unchanged until its context closes, so the background shares them. */

typedef struct Pack {
    Object object;
    const Baseline *baseline;
    Library *library;
    struct Pack *earlier;
} Pack;

/* Loads the best section that is intact and runs here, or fails. */
const Pack *pack_load(Context *ctx, Bytes file);
/* The last to be loaded, or NULL. */
static inline const Pack *packs_of(Context *ctx) { return (ctx->foreground ? ctx->foreground : ctx)->packs; }
