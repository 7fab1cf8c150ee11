rockspec_format = "3.0"
package = "luagrad"
version = "dev-1"
source = { url = "git+file://." } -- `luarocks make` builds the checkout that it is run in
description = {
  summary = "Deep learning for LuaJIT: tensors, gradients and a JIT on generated kernels",
  license = "MIT",
}
supported_platforms = { "linux" }
-- Debian's LuaRocks runs on Lua 5.1, whose tree LuaJIT shares, and would refuse a dependency on luajit. So CMake
-- is what checks for LuaJIT 2.1.
dependencies = { "lua == 5.1" }
build = {
  type = "cmake",
  variables = {
    CMAKE_BUILD_TYPE = "Release",
    CMAKE_INSTALL_PREFIX = "$(PREFIX)",
    LUAGRAD_LUA_DIR = "$(LUADIR)",
    LUAGRAD_ROCK = "ON",
  },
  copy_directories = { "docs", "examples" },
}
