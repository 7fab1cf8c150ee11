/* An engine for tests: a Lua state that can reach no Lua file, with an allocator that counts and a log that
 * remembers. */
#pragma once

#include <luagrad.h>

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>

#include <cmocka.h>

typedef struct Engine {
    lua_State *L;
    atomic_long blocks, requests;
    atomic_size_t most_bytes; /* the largest block that it gives; 0 for any */
    pthread_mutex_t lock;     /* over the log */
    char log[1 << 16];        /* the first lines */
    char error[1024];
} Engine;

/* These three are safe on any thread: rather than assert, they leave the first failure in `error`. */
void engine_open(Engine *engine);
/* The code sees the library as the global `lg`, and may call `note(text)` to add to the log. */
void engine_run(Engine *engine, const char *code);
void engine_close(Engine *engine);

/* That it ran without an error, and has given back all its memory. */
void assert_clean(const Engine *engine);
int occurrences(const char *text, const char *part);
/* Waits a little for `wanted`, since the system still lists a thread just after it has been joined. */
int thread_count(int wanted);
