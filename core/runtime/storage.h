/* Files and folders as a call uses them: whatever these make lasts until it returns. They give NULL, with
 * errno set, where the system refuses. */
#pragma once

#include "base/context.h"
#include "os/files.h"

typedef struct Bytes {
    const void *at;
    size_t size;
} Bytes;

typedef LIST(const char *) Names;

Bytes read_whole_file(Context *ctx, const char *path);
/* In alphabetical order. Empty if the folder cannot be read. */
Names names_in_folder(Context *ctx, const char *path);
/* A private folder in `parent`, which goes with its files. */
const char *temporary_folder(Context *ctx, const char *parent);
