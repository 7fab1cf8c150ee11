#include "executable.h"

#include "modules.h"

#include <lauxlib.h>

/* sources() gives the text of each embedded module by its path. */
static int sources(lua_State *L) {
    lua_newtable(L);
    for (const Module *module = embedded_modules; module->name; module++) {
        lua_pushlstring(L, module->source, module->size);
        lua_setfield(L, -2, module->chunk_name + 1);
    }
    return 1;
}

void executable_open(lua_State *L) {
    static const luaL_Reg functions[] = {{"sources", sources}, {0}};
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    luaL_newlib(L, functions);
    lua_setfield(L, -2, "luagrad.executable");
    lua_pop(L, 1);
}
