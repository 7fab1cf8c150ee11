/* The module `luagrad.executable`, which only the `luagrad` command has: what its Lua parts need from C. */
#pragma once

#include <lua.h>

/* Puts the module in package.loaded. */
void executable_open(lua_State *L);
