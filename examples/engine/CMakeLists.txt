# Builds the example against an installed luagrad: cmake -S examples/engine -B /tmp/engine -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.18)
project(engine LANGUAGES C)

find_package(luagrad REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LuaJIT REQUIRED IMPORTED_TARGET luajit)

add_executable(engine engine.c)
target_link_libraries(engine PRIVATE luagrad::static PkgConfig::LuaJIT m)
