#include "support.h"

#include <glob.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *allocate(void *user, void *memory, size_t size) {
    Engine *engine = user;
    if (size && engine->most_bytes && size > engine->most_bytes) return NULL;
    /* Relaxed, so that counting does not order the threads and hide their races. */
    atomic_fetch_add_explicit(&engine->requests, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&engine->blocks, (size != 0) - (memory != NULL), memory_order_relaxed);
    if (size) return realloc(memory, size);
    free(memory);
    return NULL;
}

static void log_line(void *user, const char *message) {
    Engine *engine = user;
    pthread_mutex_lock(&engine->lock);
    size_t used = strlen(engine->log);
    snprintf(engine->log + used, sizeof engine->log - used, "%s\n", message);
    pthread_mutex_unlock(&engine->lock);
}

static int note(lua_State *L) {
    log_line(lua_touserdata(L, lua_upvalueindex(1)), luaL_checkstring(L, 1));
    return 0;
}

static void check(Engine *engine, int status) {
    if (status && !engine->error[0])
        snprintf(engine->error, sizeof engine->error, "%s", lua_tostring(engine->L, -1));
}

void engine_open(Engine *engine) {
    *engine = (Engine){.L = luaL_newstate(), .lock = PTHREAD_MUTEX_INITIALIZER};
    luaL_openlibs(engine->L);
    check(engine, luagrad_register(engine->L, &(luagrad_options){allocate, log_line, engine}));
    lua_pushlightuserdata(engine->L, engine);
    lua_pushcclosure(engine->L, note, 1);
    lua_setglobal(engine->L, "note");
    engine_run(engine, "package.path, package.cpath = '', ''\n"
                       "setmetatable(_G, { __index = function(_, name)\n"
                       "  return name == 'lg' and require('luagrad') or nil\n"
                       "end })");
}

void engine_run(Engine *engine, const char *code) { check(engine, luaL_dostring(engine->L, code)); }

void engine_close(Engine *engine) { lua_close(engine->L); }

void assert_clean(const Engine *engine) {
    assert_string_equal(engine->error, "");
    assert_true(engine->requests > 0);
    assert_int_equal(engine->blocks, 0);
}

int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

int thread_count(int wanted) {
    for (int tries = 0;; tries++) {
        glob_t found;
        assert_int_equal(glob("/proc/self/task/*", 0, NULL, &found), 0);
        int count = (int)found.gl_pathc;
        globfree(&found);
        if (count == wanted || !wanted || tries == 2000) return count;
        usleep(1000);
    }
}
