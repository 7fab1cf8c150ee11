/* luagrad for a program that owns a LuaJIT state. docs/embedding.md is the manual.
 *
 * The functions that take a state are inline, so they call the program's own LuaJIT and the library links to
 * none. Each returns 0, or as lua_pcall does an error code with the message on the stack. */
#ifndef LUAGRAD_H
#define LUAGRAD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#include <lauxlib.h>
#include <lua.h>

/* Any member may be NULL. Once lg.background has been used, both functions are also called from its thread,
 * possibly at the same time. Neither may use the Lua state, throw or jump. */
typedef struct luagrad_options {
    /* As realloc, with a size of 0 to free. NULL means that there is no room, which Lua sees as an error. */
    void *(*allocate)(void *user, void *memory, size_t size);
    /* Gets each warning and each piece of debug output, with no final newline. The default is stderr. */
    void (*log)(void *user, const char *message);
    void *user;
} luagrad_options;

/* The library's Lua modules and native functions. Only luagrad_register_package looks inside. */
typedef struct luagrad_package {
    const char *loader; /* Lua source */
    const void *contents;
} luagrad_package;

/* The only symbol that a program needs from the library. */
__attribute__((visibility("default"))) const luagrad_package *luagrad_get_package(void);

/* luagrad_register, for a program that found luagrad_get_package with dlsym. */
static inline int luagrad_register_package(lua_State *L, const luagrad_package *package,
                                           const luagrad_options *options) {
    lua_getglobal(L, "package");
    int has_libraries = lua_istable(L, -1);
    lua_pop(L, 1);
    if (!has_libraries) {
        lua_pushliteral(L, "luagrad_register: call luaL_openlibs first");
        return LUA_ERRRUN;
    }
    int status = luaL_loadstring(L, package->loader);
    if (status) return status;
    lua_pushlightuserdata(L, (void *)package->contents);
    lua_pushlightuserdata(L, (void *)options);
    return lua_pcall(L, 2, 0, 0);
}

/* Lets require("luagrad") work in a state whose standard libraries are open. `options` is copied, and may be
 * NULL. lua_close frees all that luagrad holds for the state, and ends its threads. */
static inline int luagrad_register(lua_State *L, const luagrad_options *options) {
    return luagrad_register_package(L, luagrad_get_package(), options);
}

/* Private. Calls a function of the registry's with the value on top of the stack and some floats. */
static inline int luagrad_call_(lua_State *L, const char *name, const float *data, lua_Number count,
                                int results) {
    lua_getfield(L, LUA_REGISTRYINDEX, name);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 2);
        lua_pushliteral(L, "luagrad_register has not been called on this Lua state");
        return LUA_ERRRUN;
    }
    lua_insert(L, -2);
    lua_pushlightuserdata(L, (void *)data);
    lua_pushnumber(L, count);
    return lua_pcall(L, 3, results, 0);
}

/* Pushes a float32 tensor with a copy of the row-major elements at `data`. */
static inline int luagrad_push_floats(lua_State *L, const float *data, int ndim, const int64_t *shape) {
    lua_pushlightuserdata(L, (void *)shape);
    return luagrad_call_(L, "luagrad_push_floats", data, ndim, 1);
}

/* Pushes one that shares them: it sees what the program writes there, and the program sees writes to it. The
 * memory has to last until lua_close has returned. */
static inline int luagrad_borrow_floats(lua_State *L, float *data, int ndim, const int64_t *shape) {
    lua_pushlightuserdata(L, (void *)shape);
    return luagrad_call_(L, "luagrad_borrow_floats", data, ndim, 1);
}

/* Copies out the row-major elements of the tensor at `index`, as floats. It must have exactly `count`. */
static inline int luagrad_read_floats(lua_State *L, int index, float *data, size_t count) {
    lua_pushvalue(L, index);
    return luagrad_call_(L, "luagrad_read_floats", data, (lua_Number)count, 0);
}

#ifdef __cplusplus
}
#endif

#endif
