/* Counts how often a round of 100,000 calls of a small jitted policy reaches the allocator. Results come from
 * a pool, which grows until it holds as many as Lua's collector leaves lying at most, so rounds go on until
 * one is steady. Prints the last round's count and the number of calls before it, and fails unless it is 0.
 */
#include <luagrad.h>

#include <lualib.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static const char script[] = "local lg = require('luagrad')\n"
                             "local nn = lg.nn\n"
                             "local model = nn.Sequential({ nn.Linear(32, 64), lg.tanh, nn.Linear(64, 64), "
                             "lg.tanh, nn.Linear(64, 1) })\n"
                             "local policy, observation = lg.jit(model), lg.randn(1, 32)\n"
                             "function calls()\n"
                             "  for _ = 1, 100000 do policy(observation):item() end\n"
                             "end\n"
                             "calls()\n";

static void *allocate(void *calls, void *memory, size_t size) {
    ++*(long *)calls;
    if (size) return realloc(memory, size);
    free(memory);
    return NULL;
}

int main(void) {
    enum { MOST_ROUNDS = 10 };
    long calls = 0, rounds = 0;
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    int status = luagrad_register(L, &(luagrad_options){.allocate = allocate, .user = &calls}) ||
                 luaL_dostring(L, script);
    for (; !status && calls && rounds < MOST_ROUNDS; rounds++) {
        calls = 0;
        status = luaL_dostring(L, "calls()");
    }
    if (status)
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    else
        printf("%ld\t%ld\n", calls, rounds * 100000);
    bool is_steady = !status && !calls;
    lua_close(L);
    return is_steady ? EXIT_SUCCESS : EXIT_FAILURE;
}
