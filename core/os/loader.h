/* Shared libraries. After a failure, `loader_error` says why. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Zeroed until it is opened. */
typedef struct Loaded {
    void *handle;
    bool has_file;
    int file;
} Loaded;

bool loader_open(Loaded *library, const char *path);
/* Needs no folder that can be written. Some systems forbid it, and give no reason. */
bool loader_open_bytes(Loaded *library, const void *bytes, size_t size);
void *loader_symbol(const Loaded *library, const char *name);
void loader_close(Loaded *library);
const char *loader_error(void);
