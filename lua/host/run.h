/* Runs Lua code as `luajit` does: an error is printed with a traceback, and Ctrl-C raises one.
 * Each function returns whether the code ran to its end. */
#pragma once

#include <lua.h>
#include <stdbool.h>

bool run_string(lua_State *L, const char *code, const char *chunk_name);
/* A NULL path is standard input. */
bool run_file(lua_State *L, const char *path);
/* As run_file, with the entries of the global `arg` as the chunk's arguments. */
bool run_script(lua_State *L, const char *path);
bool run_require(lua_State *L, const char *name);
/* Calls the function under `count` arguments, and returns its result, or 1 if it fails. */
int run_for_exit_code(lua_State *L, int count);

/* The message handler of those calls. It leaves alone an error that has no text. */
int add_traceback(lua_State *L);

/* Whether `status` is success. If not, prints and pops the message. */
bool check_status(lua_State *L, int status);
