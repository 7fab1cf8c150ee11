/* Protected calls with tracebacks and interruption. */
#include "run.h"

#include <lauxlib.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static lua_State *running; /* a signal handler has no other way to it */

static void raise_interrupt(lua_State *L, lua_Debug *where) {
    (void)where;
    lua_sethook(L, NULL, 0, 0);
    luaL_where(L, 0); /* not luaL_error: a hook has no frame of its own to skip */
    lua_pushliteral(L, "interrupted!");
    lua_concat(L, 2);
    lua_error(L);
}

/* Setting a hook is the one thing that Lua allows from a signal handler. */
static void on_interrupt(int number) {
    (void)number;
    lua_sethook(running, raise_interrupt, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

static int add_traceback(lua_State *L) {
    if (!lua_isstring(L, 1) && !(luaL_callmeta(L, 1, "__tostring") && lua_isstring(L, -1))) return 1;
    luaL_traceback(L, L, lua_tostring(L, -1), 1);
    return 1;
}

bool check_status(lua_State *L, int status) {
    if (status == LUA_OK) return true;
    if (!lua_isnil(L, -1)) {
        const char *message = lua_tostring(L, -1);
        fflush(stdout);
        fprintf(stderr, "luagrad: %s\n", message ? message : "(error object is not a string)");
    }
    lua_pop(L, 1);
    return false;
}

/* Calls the function under `count` arguments. Compiled loops and kernels run no hooks, so the handler resets
 * itself and a second Ctrl-C ends the process. */
static bool call(lua_State *L, int count, int results) {
    int handler = lua_gettop(L) - count;
    lua_pushcfunction(L, add_traceback);
    lua_insert(L, handler);

    running = L;
    struct sigaction before, interrupt = {.sa_handler = on_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &interrupt, &before);
    int status = lua_pcall(L, count, results, handler);
    sigaction(SIGINT, &before, NULL);

    lua_remove(L, handler);
    return check_status(L, status);
}

bool run_string(lua_State *L, const char *code, const char *chunk_name) {
    return check_status(L, luaL_loadbuffer(L, code, strlen(code), chunk_name)) && call(L, 0, 0);
}

bool run_file(lua_State *L, const char *path) {
    return check_status(L, luaL_loadfile(L, path)) && call(L, 0, 0);
}

bool run_script(lua_State *L, const char *path) {
    if (!check_status(L, luaL_loadfile(L, path))) return false;
    lua_getglobal(L, "arg");
    int table = lua_gettop(L);
    int count = lua_istable(L, table) ? (int)lua_objlen(L, table) : 0;
    luaL_checkstack(L, count + 1, "too many arguments to the script");
    for (int i = 1; i <= count; i++) lua_rawgeti(L, table, i);
    lua_remove(L, table);
    return call(L, count, 0);
}

bool run_require(lua_State *L, const char *name) {
    lua_getglobal(L, "require");
    lua_pushstring(L, name);
    return call(L, 1, 0);
}

int run_for_exit_code(lua_State *L, int count) {
    if (!call(L, count, 1)) return EXIT_FAILURE;
    int code = (int)lua_tointeger(L, -1);
    lua_pop(L, 1);
    return code;
}
