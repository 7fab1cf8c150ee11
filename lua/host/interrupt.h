/* Turns Ctrl-C into the Lua error "interrupted!", wherever the program is: in the interpreter, in a loop that
 * LuaJIT has compiled, or in a kernel. */
#pragma once

#include "tensor/api.h"

#include <lua.h>

/* Call it once, before any Lua code runs. On an old LuaJIT, a loop that never leaves compiled code is not
 * stopped. */
void interrupt_prepare(lua_State *L);

/* Has those loops stopped too, at the cost of slower compiled code. */
void interrupt_reach_all_loops(lua_State *L);

/* Names the context whose kernels are to be stopped. */
void interrupt_watch(lg_context *ctx);

/* As lua_pcall, and may be nested. If `may_exit`, a second Ctrl-C ends the process when the first has found
 * no place to stop. */
int interrupt_pcall(lua_State *L, int count, int results, int handler, bool may_exit);
