/* Protected calls with tracebacks and interruption. */
#include "run.h"

#include "interrupt.h"

#include <lauxlib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_in_library(const char *place) { return strncmp(place, "luagrad/", strlen("luagrad/")) == 0; }

/* The level of the user's line that called the library, if an error was raised under there, or else 1. */
static int callers_level(lua_State *L) {
    bool has_passed_library = false;
    lua_Debug frame;
    for (int level = 1; lua_getstack(L, level, &frame) && lua_getinfo(L, "Sl", &frame); level++) {
        if (is_in_library(frame.short_src))
            has_passed_library = true;
        else if (frame.currentline > 0)
            return has_passed_library ? level : 1;
    }
    return 1;
}

/* The library's frames say nothing about a mistake of the user's, and are shown only for an error at a line
 * of its own. */
int add_traceback(lua_State *L) {
    if (!lua_isstring(L, 1) && !(luaL_callmeta(L, 1, "__tostring") && lua_isstring(L, -1))) return 1;
    const char *message = lua_tostring(L, -1);
    luaL_traceback(L, L, message, is_in_library(message) ? 1 : callers_level(L));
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

/* Calls the function under `count` arguments. */
static bool call(lua_State *L, int count, int results) {
    int handler = lua_gettop(L) - count;
    lua_pushcfunction(L, add_traceback);
    lua_insert(L, handler);
    int status = interrupt_pcall(L, count, results, handler, true);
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
