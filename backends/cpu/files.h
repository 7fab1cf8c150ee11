/* The file operations that the toolchain needs. Those without a context never jump, and leave no descriptor
 * open; they return false or NULL with errno set. */
#pragma once

#include "base/context.h"
#include "cpu/digest.h"

bool file_write(const char *path, const void *bytes, size_t size);
/* Writes beside `path` and renames, so that other processes see the old file or all of the new one. */
bool file_replace(const char *path, const void *bytes, size_t size);
bool file_replace_with_copy(const char *path, const char *original);
bool file_digest(const char *path, Digest *digest);
/* Makes a folder, and any missing parents, for this user alone. */
bool folder_make(const char *path);

/* Makes a private folder in `parent`, which goes, with its files, when the call returns. */
const char *folder_temporary(Context *ctx, const char *parent);
