/* The Lua modules that the executable carries. The build generates the table with embed.cmake. */
#pragma once

#include <stddef.h>

typedef struct Module {
    const char *name;       /* luagrad.nn */
    const char *chunk_name; /* @luagrad/nn/init.lua */
    const char *source;
    size_t size;
} Module;

extern const Module embedded_modules[]; /* ends with a NULL name */
