// A C++ program that opens the library at run time, privately, and closes it again.
#include <luagrad.h>

#include <dlfcn.h>
#include <lua.hpp>

#include <cstdio>

static bool doubles(const luagrad_package *package) {
    const float in[] = {1, 2, 3};
    const int64_t shape[] = {3};
    float out[3] = {};
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    bool failed = luagrad_register_package(L, package, nullptr) ||
                  luaL_loadstring(L, "return require('luagrad').jit(function(x) return x * 2 end)(...)") ||
                  luagrad_push_floats(L, in, 1, shape) || lua_pcall(L, 1, 1, 0) ||
                  luagrad_read_floats(L, -1, out, 3);
    if (failed) std::puts(lua_tostring(L, -1));
    lua_close(L);
    return out[0] == 2 && out[1] == 4 && out[2] == 6;
}

int main() {
    for (int round = 0; round < 2; round++) {
        void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
        if (!library) {
            std::puts(dlerror());
            return 1;
        }
        auto get = reinterpret_cast<decltype(&luagrad_get_package)>(dlsym(library, "luagrad_get_package"));
        if (!get || !doubles(get())) return 1;
        dlclose(library);
    }
}
