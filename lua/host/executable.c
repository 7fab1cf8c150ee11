#include "executable.h"

#include "contents.h"
#include "editor.h"
#include "interrupt.h"
#include "run.h"
#include "viz.h"

#include <lauxlib.h>
#include <signal.h>

static void push_sources(lua_State *L, const Module *modules) {
    lua_newtable(L);
    for (const Module *module = modules; module->name; module++) {
        char *text = lua_newuserdata(L, module->size);
        module_source(module, text);
        lua_pushlstring(L, text, module->size);
        lua_setfield(L, -3, module->chunk_name + 1);
        lua_pop(L, 1);
    }
}

/* sources() gives the text of each embedded module by its path, and then the same as it is run. */
static int sources(lua_State *L) {
    push_sources(L, commented_modules);
    push_sources(L, embedded_modules);
    return 2;
}

/* watch(pointer) lets Ctrl-C stop the kernels of a context. */
static int watch(lua_State *L) {
    interrupt_watch(*(lg_context *const *)lua_topointer(L, 1));
    return 0;
}

/* attempt(fn, handler) is xpcall with one result, during which Ctrl-C is an error. From then on, Ctrl-C does
 * nothing at other times. */
static int attempt(lua_State *L) {
    signal(SIGINT, SIG_IGN);
    lua_settop(L, 2);
    lua_insert(L, 1);
    bool succeeded = interrupt_pcall(L, 0, 1, 1, false) == LUA_OK;
    lua_pushboolean(L, succeeded);
    lua_insert(L, -2);
    return 2;
}

void executable_open(lua_State *L) {
    static const luaL_Reg functions[] = {{"sources", sources},
                                         {"watch", watch},
                                         {"attempt", attempt},
                                         {"open_editor", editor_open},
                                         {"open_recorder", viz_open},
                                         {"add_traceback", add_traceback},
                                         {0}};
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    luaL_newlib(L, functions);
    lua_setfield(L, -2, "luagrad.executable");
    lua_pop(L, 1);
}
