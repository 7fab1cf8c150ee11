#include "runtime/storage.h"

#include <stdlib.h>
#include <string.h>

Bytes read_whole_file(Context *ctx, const char *path) {
    FileInfo info;
    if (!file_info(path, &info)) return (Bytes){0};
    char *bytes = NEW(&ctx->scratch, char, info.bytes + 1); /* so that text ends in a zero */
    int64_t size = file_read(path, bytes, info.bytes);
    return size < 0 ? (Bytes){0} : (Bytes){bytes, size};
}

typedef struct Listing {
    Object object;
    Folder *folder;
} Listing;

static void close_listing(Context *ctx, Object *object) {
    (void)ctx;
    Listing *listing = (Listing *)object;
    if (listing->folder) folder_close(listing->folder);
}

static int alphabetically(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

Names names_in_folder(Context *ctx, const char *path) {
    int held = ctx->held.count;
    Listing *listing = object_new(ctx, sizeof *listing, close_listing);
    listing->folder = folder_open(path);
    Names names = {0};
    for (const char *name; listing->folder && (name = folder_next(listing->folder));)
        PUSH(&ctx->scratch, names, arena_format(&ctx->scratch, "%s", name));
    unhold(ctx, held);
    if (names.at) qsort((void *)names.at, names.count, sizeof *names.at, alphabetically);
    return names;
}

typedef struct Temporary {
    Object object;
    bool exists;
    char path[PATH_MAX];
} Temporary;

static void remove_temporary(Context *ctx, Object *object) {
    (void)ctx;
    Temporary *temporary = (Temporary *)object;
    if (temporary->exists) folder_remove(temporary->path);
}

const char *temporary_folder(Context *ctx, const char *parent) {
    Temporary *temporary = object_new(ctx, sizeof *temporary, remove_temporary);
    temporary->exists = folder_make_unique(parent, temporary->path);
    return temporary->exists ? temporary->path : NULL;
}
